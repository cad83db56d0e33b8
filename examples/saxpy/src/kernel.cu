// Kept apart from Python's headers, so that it is compiled once for all Pythons.
#include <cuda_runtime.h>

__global__ void saxpy_kernel(float a, const float* x, float* y, size_t count) {
  const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) y[index] += a * x[index];
}

// Returns null, or the text of an error.
const char* run(float a, const char* x, const char* y, char* result, size_t bytes) {
  const size_t count = bytes / sizeof(float);
  float* both = nullptr;
  cudaError_t status = cudaMalloc(&both, 2 * bytes);
  if (!status) status = cudaMemcpy(both, x, bytes, cudaMemcpyHostToDevice);
  if (!status) status = cudaMemcpy(both + count, y, bytes, cudaMemcpyHostToDevice);
  if (!status) {
    saxpy_kernel<<<count / 256 + 1, 256>>>(a, both, both + count, count);
    status = cudaGetLastError();
  }
  if (!status) status = cudaMemcpy(result, both + count, bytes, cudaMemcpyDeviceToHost);
  cudaFree(both);
  if (!status) return nullptr;
  const char* text = cudaGetErrorString(status);  // On Windows without a driver, CUDA 13 has none.
  return text ? text : "CUDA failed, probably for lack of a driver";
}
