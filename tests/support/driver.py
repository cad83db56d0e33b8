r"""A stand-in for the CUDA driver's library, through which a test can launch kernels by name without a GPU.

machine = gpu_machine(tmp_path, "NVIDIA H200", 90)
files = {"demo/__init__.py": LAUNCHER, "demo/kernels.ptx": ptx_with("first", "second")}
command = "python -c 'import demo; demo.launch(\"first\")'"
"""

from support.compilers import c_library
from support.nvml import machine_with

# A function, a kernel and a node are each a Node. A stream is a pointer to the graph that it captures into, if any.
SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_HANDLE = 400, NOT_FOUND = 500 };
typedef struct Graph Graph;
typedef struct { int type, is_kernel; const char* name; Graph* child; } Node;
struct Graph { size_t count; Node* nodes[16]; };
typedef struct { unsigned grid[3], block[3], shared_bytes; Graph** stream; } Config;

static Node functions[4096];
static _Atomic int function_count;
static __thread Graph* per_thread_stream;
static Graph* legacy_stream;

static Graph** resolve(Graph** stream) {
  if (stream == (Graph**)2) return &per_thread_stream;
  return stream > (Graph**)2 ? stream : &legacy_stream;
}
static Graph** per_thread(Graph** stream) { return stream ? stream : (Graph**)2; }
static int add(Graph* graph, Node* node) { graph->nodes[graph->count++] = node; return 0; }
static int find(Node** found, const char* name, int is_kernel) {
  *found = &functions[function_count++];
  **found = (Node){0, is_kernel, strdup(name)};
  return 0;
}
static int launch(Node* function, unsigned blocks, Graph** stream) {
  if (!blocks) return INVALID_VALUE;
  Graph* capturing = *resolve(stream);
  return capturing ? add(capturing, function) : 0;
}

int cuInit(unsigned flags) {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  void* tool = path ? dlopen(path, RTLD_NOW) : NULL;
  if (tool) ((int (*)(void))dlsym(tool, "InitializeInjection"))();
  return 0;
}
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }

/* A module is the name of its one kernel. Unloading frees all handles for reuse. */
int cuModuleUnload(void* module) { function_count = 0; return 0; }
int cuModuleGetFunction(Node** found, void* module, const char* name) { return find(found, name, 0); }
int cuLibraryGetKernel(Node** found, void* library, const char* name) { return find(found, name, 1); }
int cuKernelGetFunction(Node** found, Node* kernel) { return find(found, kernel->name, 0); }
int privateGetFunction(Node** found, void* module, const char* name) { return find(found, name, 0); }
#if VERSION >= 12040
int cuModuleEnumerateFunctions(Node** found, unsigned count, const char* module) { return find(found, module, 0); }
int cuLibraryEnumerateKernels(Node** found, unsigned count, const char* library) { return find(found, library, 1); }
int cuFuncGetName(const char** name, Node* node) { *name = node->name; return node->is_kernel ? INVALID_HANDLE : 0; }
int cuKernelGetName(const char** name, Node* node) { *name = node->name; return node->is_kernel ? 0 : INVALID_HANDLE; }
#endif

#define SHAPE unsigned blocks, unsigned y, unsigned z, unsigned a, unsigned b, unsigned c, unsigned shared_bytes
int cuLaunchKernel(Node* f, SHAPE, Graph** stream) { return launch(f, blocks, stream); }
int cuLaunchKernel_ptsz(Node* f, SHAPE, Graph** stream) { return launch(f, blocks, per_thread(stream)); }
int cuLaunchCooperativeKernel(Node* f, SHAPE, Graph** stream) { return launch(f, blocks, stream); }
int cuLaunchCooperativeKernel_ptsz(Node* f, SHAPE, Graph** stream) { return launch(f, blocks, per_thread(stream)); }
int cuLaunchKernelEx(Config* c, Node* f) { return launch(f, c->grid[0], c->stream); }
int cuLaunchKernelEx_ptsz(Config* c, Node* f) { return launch(f, c->grid[0], per_thread(c->stream)); }
int futureLaunchKernel(void) { return 99; }

int cuStreamBeginCapture(Graph** stream) { *resolve(stream) = calloc(1, sizeof(Graph)); return 0; }
int cuStreamEndCapture(Graph** stream, Graph** graph) { *graph = *resolve(stream); *resolve(stream) = NULL; return 0; }
int cuStreamIsCapturing(Graph** stream, int* status) { *status = *resolve(stream) != NULL; return 0; }
int cuGraphAddNode(Graph* graph, int type, Graph* child) {
  Node* node = malloc(sizeof *node);
  *node = (Node){type, 0, NULL, child};
  return add(graph, node);
}
int cuGraphGetNodes(Graph* graph, Node** nodes, size_t* count) {
  *count = graph->count;
  if (nodes) memcpy(nodes, graph->nodes, graph->count * sizeof *nodes);
  return 0;
}
int cuGraphNodeGetType(Node* node, int* type) { *type = node->type; return 0; }
int cuGraphKernelNodeGetParams_v2(Node* node, Node** function) { *function = node; return 0; }
int cuGraphChildGraphNodeGetGraph(Node* node, Graph** child) { *child = node->child; return 0; }
int cuGraphInstantiateWithFlags(void** executable) { *executable = malloc(1); return 0; }
int cuGraphExecUpdate_v2(void* executable) { return 0; }
int cuGraphLaunch(void* executable) { return 0; }

int cuGetProcAddress_v2(const char* name, void** address, int version, unsigned long flags, int* result) {
  char symbol[200];
  Dl_info own;
  dladdr(functions, &own);
  void* library = dlopen(own.dli_fname, RTLD_NOW);
  if (version >= 99000 && !strcmp(name, "cuLaunchKernel")) name = "futureLaunchKernel";
  const char* suffixes[] = {flags == 2 ? "_ptsz" : "_none", version >= 12000 ? "_v2" : "_none", ""};
  *address = NULL;
  for (int index = 0; index < 3 && !*address; index++) {
    snprintf(symbol, sizeof symbol, "%s%s", name, suffixes[index]);
    *address = dlsym(library, symbol);
  }
  return *address ? 0 : NOT_FOUND;
}
int cuGetProcAddress(const char* name, void** address, int version, unsigned long flags) {
  return cuGetProcAddress_v2(name, address, version, flags, NULL);
}
"""

LAUNCHER = """
import ctypes

def load_driver(name="libcuda.so.1"):
    driver = ctypes.CDLL(name)
    driver.cuInit(0)
    return driver

def launch(name, blocks=1, driver=None):
    "Launch a kernel, and return the driver's status. A launch of no blocks fails."
    driver = driver or load_driver()
    function = ctypes.c_void_p()
    driver.cuModuleGetFunction(ctypes.byref(function), None, name.encode())
    return driver.cuLaunchKernel(function, blocks, 1, 1, 1, 1, 1, 0, None, None, None)
"""
"""A Python module, for a test wheel or a script."""


def ptx_with(*kernels):
    """Return a PTX file that gives a wheel these kernels, without a compiler."""
    entries = "".join(f".visible .entry {name}()\n{{\n  ret;\n}}\n" for name in kernels)
    return f".version 8.0\n.target sm_75\n.address_size 64\n{entries}"


def machine_with_driver(folder, version=13000):
    """Return the variable that makes programs load the stand-in. It shares its folder with the one for NVML."""
    (folder / "nvml").mkdir(exist_ok=True)
    flags = f"-DVERSION={version} -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic -ldl"
    (folder / "nvml" / "libcuda.so.1").write_bytes(c_library(SOURCE, flags))
    return {"LD_LIBRARY_PATH": folder / "nvml"}


def gpu_machine(folder, model, capability):
    """Return the variables that make gpuwheel see this GPU, and let its tests launch kernels."""
    return machine_with(folder, model, capability) | machine_with_driver(folder)
