// The same operator as in ops.cpp, with nothing but PyTorch's stable ABI. See stable.toml.
#include <Python.h>

#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

void launch_squared_relu(const float* in, float* out, int64_t count, cudaStream_t stream);

static Tensor squared_relu(const Tensor& tensor) {
  STD_TORCH_CHECK(tensor.is_cuda(), "expected a tensor on a GPU, not ", tensor.numel(), " values on cpu");
  STD_TORCH_CHECK(tensor.scalar_type() == torch::headeronly::ScalarType::Float, "expected float32");
  const torch::stable::accelerator::DeviceGuard guard(tensor.get_device_index());
  const Tensor in = torch::stable::contiguous(tensor);
  Tensor out = torch::stable::empty_like(in);
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(in.get_device_index(), &stream));
  const auto* values = static_cast<const float*>(in.data_ptr());
  launch_squared_relu(values, static_cast<float*>(out.data_ptr()), in.numel(), cudaStream_t(stream));
  const cudaError_t status = cudaGetLastError();
  STD_TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  return out;
}

STABLE_TORCH_LIBRARY(torchop, library) { library.def("squared_relu(Tensor tensor) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(torchop, CompositeExplicitAutograd, library) {
  library.impl("squared_relu", TORCH_BOX(&squared_relu));
}

// Importing the module registers the operator.
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ops"};
PyMODINIT_FUNC PyInit__ops() { return PyModuleDef_Init(&module); }
