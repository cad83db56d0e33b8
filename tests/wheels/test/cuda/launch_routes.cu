// Launches one kernel by each route of the CUDA runtime. A kernel's name says whether it runs.
#include <cstdio>
#include <cstdlib>
#include <thread>

#define CHECK(call)                                                  \
  if (cudaError_t status = (call)) {                                 \
    std::printf("%s: %s\n", #call, cudaGetErrorString(status));      \
    std::exit(1);                                                    \
  }
#define KERNEL(name) extern "C" __global__ void name() {}

KERNEL(runs_plainly)
KERNEL(runs_in_a_thread)
KERNEL(runs_with_attributes)
KERNEL(runs_cooperatively)
KERNEL(runs_captured)
KERNEL(runs_as_a_node)
KERNEL(runs_in_a_child_graph)
KERNEL(runs_after_an_update)
KERNEL(runs_after_a_reset)
KERNEL(idle_unused)
KERNEL(idle_only_inspected)
KERNEL(idle_launch_fails)
KERNEL(idle_only_captured)
KERNEL(idle_replaced_by_an_update)

namespace {
template <typename T>
__global__ void runs_as_a_template(T) {}
}  // namespace

cudaGraph_t captured(void (*kernel)()) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  kernel<<<1, 1>>>();
#else
  kernel<<<1, 1, 0, cudaStreamPerThread>>>();
#endif
  CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  return graph;
}

cudaGraphExec_t instantiated(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return executable;
}

void launch_graphs() {
  CHECK(cudaGraphExecDestroy(instantiated(captured(idle_only_captured))));
  CHECK(cudaGraphLaunch(instantiated(captured(runs_captured)), 0));

  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaKernelNodeParams parameters = {(void*)runs_as_a_node, dim3(1), dim3(1)};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
  CHECK(cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, captured(runs_in_a_child_graph)));
  cudaGraphExec_t executable;
  cudaGraphInstantiateParams options = {};
  CHECK(cudaGraphInstantiateWithParams(&executable, graph, &options));
  CHECK(cudaGraphLaunch(executable, 0));

  cudaGraphExecUpdateResultInfo result;
  executable = instantiated(captured(idle_replaced_by_an_update));
  CHECK(cudaGraphExecUpdate(executable, captured(runs_after_an_update), &result));
  CHECK(cudaGraphLaunch(executable, 0));
}

int main() {
  runs_plainly<<<1, 1>>>();
  runs_as_a_template<<<1, 1>>>(1.0f);
  CHECK(cudaGetLastError());
  std::thread([] { runs_in_a_thread<<<1, 1>>>(); }).join();

  cudaLaunchConfig_t config = {dim3(1), dim3(1)};
  CHECK(cudaLaunchKernelEx(&config, runs_with_attributes));
  CHECK(cudaLaunchCooperativeKernel((void*)runs_cooperatively, dim3(1), dim3(1), nullptr));

  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, idle_only_inspected));
  idle_launch_fails<<<1, 1, 1 << 30>>>();
  if (cudaGetLastError() == cudaSuccess) return 1;

  launch_graphs();
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaDeviceReset());
  runs_after_a_reset<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}
