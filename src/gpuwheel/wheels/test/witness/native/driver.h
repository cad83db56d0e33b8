/* The part of the CUDA driver's interface that the witness uses. It is declared here so that no toolkit is needed. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef int Status;
typedef void* Handle; /* A module, library, function, kernel, stream, graph, node or executable graph. */

enum { SUCCESS = 0, NOT_SUPPORTED = 801 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 }; /* Both the flags of cuGetProcAddress and the streams' handles. */
enum { KERNEL_NODE = 0, CHILD_GRAPH_NODE = 4, CONDITIONAL_NODE = 13 };

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
} LaunchConfig; /* The start of CUlaunchConfig. */

typedef struct {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
  Handle kernel, context;
} KernelNode; /* CUDA_KERNEL_NODE_PARAMS_v2 */

/* Each row has a function's exported symbol, then the name, version and stream flag that cuGetProcAddress knows it by. */
#define WRAPPED_FUNCTIONS(ROW)                                                                \
  ROW(cuInit, cuInit, 2000, LEGACY_STREAM)                                                    \
  ROW(cuGetProcAddress, cuGetProcAddress, 11030, LEGACY_STREAM)                               \
  ROW(cuGetProcAddress_v2, cuGetProcAddress, 12000, LEGACY_STREAM)                            \
  ROW(cuModuleGetFunction, cuModuleGetFunction, 2000, LEGACY_STREAM)                          \
  ROW(cuLibraryGetKernel, cuLibraryGetKernel, 12000, LEGACY_STREAM)                           \
  ROW(cuKernelGetFunction, cuKernelGetFunction, 12000, LEGACY_STREAM)                         \
  ROW(cuModuleEnumerateFunctions, cuModuleEnumerateFunctions, 12040, LEGACY_STREAM)           \
  ROW(cuLibraryEnumerateKernels, cuLibraryEnumerateKernels, 12040, LEGACY_STREAM)             \
  ROW(cuLaunchKernel, cuLaunchKernel, 4000, LEGACY_STREAM)                                    \
  ROW(cuLaunchKernel_ptsz, cuLaunchKernel, 7000, PER_THREAD_STREAM)                           \
  ROW(cuLaunchKernelEx, cuLaunchKernelEx, 11060, LEGACY_STREAM)                               \
  ROW(cuLaunchKernelEx_ptsz, cuLaunchKernelEx, 11060, PER_THREAD_STREAM)                      \
  ROW(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 9000, LEGACY_STREAM)              \
  ROW(cuLaunchCooperativeKernel_ptsz, cuLaunchCooperativeKernel, 9000, PER_THREAD_STREAM)     \
  ROW(cuGraphInstantiate, cuGraphInstantiate, 10000, LEGACY_STREAM)                           \
  ROW(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, LEGACY_STREAM)                        \
  ROW(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, LEGACY_STREAM)         \
  ROW(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000, LEGACY_STREAM)       \
  ROW(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12000, PER_THREAD_STREAM) \
  ROW(cuGraphExecUpdate, cuGraphExecUpdate, 10020, LEGACY_STREAM)                             \
  ROW(cuGraphExecUpdate_v2, cuGraphExecUpdate, 12000, LEGACY_STREAM)                          \
  ROW(cuGraphLaunch, cuGraphLaunch, 10000, LEGACY_STREAM)                                     \
  ROW(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, PER_THREAD_STREAM)

/* The functions through which the witness asks the driver. An old driver leaves some of them null. */
extern struct Queries {
  Status (*function_name)(const char** name, Handle function);
  Status (*kernel_name)(const char** name, Handle kernel);
  Status (*is_capturing)(Handle stream, int* capture_status);
  Status (*graph_nodes)(Handle graph, Handle* nodes, size_t* count);
  Status (*node_type)(Handle node, int* type);
  Status (*kernel_node)(Handle node, KernelNode* parameters);
  Status (*child_graph)(Handle node, Handle* graph);
} driver;
