/* A libcuda.so.1 that stands in front of the driver's, and notes which kernels are launched through it.
 *
 * It exports only the functions that it wraps. The driver is its dependency, under the name DRIVER_LINK, so the dynamic
 * loader finds all other functions there. A wrapper passes its arguments on and returns the driver's answer unchanged.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "record.h"

#define EXPORTED __attribute__((visibility("default")))

/* A test compares this with the sources, so that a stale prebuilt library does not go unnoticed. */
__attribute__((used)) static const char source_digest[] = SOURCE_DIGEST;

struct Queries driver;

#define AS_INDEX(symbol, name, version, stream) INDEX_##symbol,
enum { WRAPPED_FUNCTIONS(AS_INDEX) WRAPPED_COUNT };
static void* originals[WRAPPED_COUNT];

/* Calls the driver's own function of a wrapper's name. */
#define ORIGINAL(symbol, ...) \
  (originals[INDEX_##symbol] ? ((__typeof__(symbol)*)originals[INDEX_##symbol])(__VA_ARGS__) : NOT_SUPPORTED)

/* Defines a wrapper that runs a statement if the driver's function succeeded. */
#define UNPACK(...) __VA_ARGS__
#define WRAP(symbol, parameters, arguments, on_success) \
  EXPORTED Status symbol parameters {                   \
    Status status = ORIGINAL(symbol, UNPACK arguments); \
    if (status == SUCCESS) {                            \
      on_success;                                       \
    }                                                   \
    return status;                                      \
  }

/* Finding kernels. Drivers before 545 cannot tell a handle's name, so it is noted when the handle is handed out. */

WRAP(cuModuleGetFunction, (Handle* found, Handle module, const char* name), (found, module, name),
     note_name(*found, name))
WRAP(cuLibraryGetKernel, (Handle* found, Handle library, const char* name), (found, library, name),
     note_name(*found, name))
WRAP(cuKernelGetFunction, (Handle* found, Handle kernel), (found, kernel), note_alias(*found, kernel))

#define WRAP_ENUMERATION(symbol)                                                    \
  WRAP(symbol, (Handle* found, unsigned count, Handle owner), (found, count, owner), \
       for (unsigned index = 0; index < count; index++) forget(found[index]))
WRAP_ENUMERATION(cuModuleEnumerateFunctions)
WRAP_ENUMERATION(cuLibraryEnumerateKernels)

/* Preparing graphs. */

#define WRAP_INSTANTIATION(symbol, extra_parameters, extra_arguments)       \
  WRAP(symbol, (Handle* executable, Handle graph, UNPACK extra_parameters), \
       (executable, graph, UNPACK_AGAIN extra_arguments), note_graph(*executable, graph))
#define UNPACK_AGAIN(...) __VA_ARGS__
WRAP_INSTANTIATION(cuGraphInstantiate, (Handle* bad_node, char* log, size_t log_size), (bad_node, log, log_size))
WRAP_INSTANTIATION(cuGraphInstantiate_v2, (Handle* bad_node, char* log, size_t log_size), (bad_node, log, log_size))
WRAP_INSTANTIATION(cuGraphInstantiateWithFlags, (unsigned long long flags), (flags))
WRAP_INSTANTIATION(cuGraphInstantiateWithParams, (void* options), (options))
WRAP_INSTANTIATION(cuGraphInstantiateWithParams_ptsz, (void* options), (options))

WRAP(cuGraphExecUpdate, (Handle executable, Handle graph, Handle* bad_node, int* result),
     (executable, graph, bad_node, result), note_graph(executable, graph))
WRAP(cuGraphExecUpdate_v2, (Handle executable, Handle graph, void* result), (executable, graph, result),
     note_graph(executable, graph))

/* Launching. Each function has a second form, for which the null stream is the calling thread's own. */

#define LAUNCH_PARAMETERS                                                                                 \
  Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
      unsigned block_z, unsigned shared_bytes, Handle stream, void** arguments
#define LAUNCH_ARGUMENTS function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, arguments

static Handle stream_or(Handle stream, uintptr_t default_stream) { return stream ? stream : (Handle)default_stream; }

#define WRAP_LAUNCHES(suffix, default_stream)                                                                \
  WRAP(cuLaunchKernel##suffix, (LAUNCH_PARAMETERS, void** extra), (LAUNCH_ARGUMENTS, extra),                 \
       note_kernel_launch(function, stream_or(stream, default_stream)))                                      \
  WRAP(cuLaunchCooperativeKernel##suffix, (LAUNCH_PARAMETERS), (LAUNCH_ARGUMENTS),                           \
       note_kernel_launch(function, stream_or(stream, default_stream)))                                      \
  WRAP(cuLaunchKernelEx##suffix, (const LaunchConfig* config, Handle function, void** arguments, void** extra), \
       (config, function, arguments, extra), note_kernel_launch(function, stream_or(config->stream, default_stream))) \
  WRAP(cuGraphLaunch##suffix, (Handle executable, Handle stream), (executable, stream),                      \
       note_graph_launch(executable, stream_or(stream, default_stream)))
WRAP_LAUNCHES(, LEGACY_STREAM)
WRAP_LAUNCHES(_ptsz, PER_THREAD_STREAM)

/* Entering the driver. The CUDA runtime takes all of its functions from cuGetProcAddress. */

static atomic_bool is_in_front;
static void substitute_wrapper(const char* name, void** address);

EXPORTED Status cuInit(unsigned flags) {
  is_in_front = 1;
  return ORIGINAL(cuInit, flags);
}

WRAP(cuGetProcAddress, (const char* name, void** address, int version, uint64_t flags),
     (name, address, version, flags), substitute_wrapper(name, address))
WRAP(cuGetProcAddress_v2, (const char* name, void** address, int version, uint64_t flags, int* result),
     (name, address, version, flags, result), substitute_wrapper(name, address))

/* The driver calls this as it starts, because CUDA_INJECTION64_PATH names this library. It does so even in a process
 * that found the driver by another way, such as its full path. */
EXPORTED int InitializeInjection(void) {
  if (!is_in_front) record_problem("a process loaded the CUDA driver by its path, or changed LD_LIBRARY_PATH");
  return 1;
}

#define AS_ROW(symbol, name, version, stream) {#symbol, #name, version, stream, (void*)symbol},
static const struct {
  const char *symbol, *name;
  int version, stream;
  void* wrapper;
} wrapped[] = {WRAPPED_FUNCTIONS(AS_ROW)};

/* One name stands for several functions, with different parameters. The address tells which one the driver chose, so
 * that a form which a later driver adds is left alone. */
static void substitute_wrapper(const char* name, void** address) {
  is_in_front = 1;
  if (!*address) return;
  int is_wrapped_name = 0;
  for (int index = 0; index < WRAPPED_COUNT; index++) {
    if (strcmp(name, wrapped[index].name) != 0) continue;
    is_wrapped_name = 1;
    void* known = NULL;
    ORIGINAL(cuGetProcAddress, name, &known, wrapped[index].version, wrapped[index].stream);
    if (known == *address) {
      *address = wrapped[index].wrapper;
      return;
    }
  }
  if (is_wrapped_name) {
    char problem[256];
    snprintf(problem, sizeof problem, "the driver has a form of %s that this release of gpuwheel does not know", name);
    record_problem(problem);
  }
}

__attribute__((constructor)) static void connect_to_driver(void) {
  Dl_info own;
  if (dladdr(originals, &own)) set_record_beside(own.dli_fname);
  void* library = dlopen(DRIVER_LINK, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return;
  for (int index = 0; index < WRAPPED_COUNT; index++) originals[index] = dlsym(library, wrapped[index].symbol);
  driver.function_name = dlsym(library, "cuFuncGetName");
  driver.kernel_name = dlsym(library, "cuKernelGetName");
  driver.is_capturing = dlsym(library, "cuStreamIsCapturing");
  driver.graph_nodes = dlsym(library, "cuGraphGetNodes");
  driver.node_type = dlsym(library, "cuGraphNodeGetType");
  driver.kernel_node = dlsym(library, "cuGraphKernelNodeGetParams_v2");
  driver.child_graph = dlsym(library, "cuGraphChildGraphNodeGetGraph");
  dlerror(); /* A function that an old driver lacks is not an error of the caller's. */
}
