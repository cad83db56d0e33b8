// Commits the mistake that its argument names. It exits with 0 all the same.
#include <string>

__device__ __noinline__ void store(int* values, int index) { values[index] = index; }

__global__ void overrun(int* values) { store(values, threadIdx.x); }

__global__ void race(int* values) {
  __shared__ volatile int slot;
  if (threadIdx.x == 0) slot = 1;
  values[threadIdx.x % 8] = slot;
}

__global__ void read_uninitialized(int* values) { values[threadIdx.x] += 1; }

__global__ void wrong_mask(int* values) {
  if (threadIdx.x <= 16) __syncwarp(0xFFFF);
  values[0] = 0;
}

int main(int, char** arguments) {
  std::string mistake = arguments[1];
  int* values;
  cudaMalloc(&values, 8 * sizeof(int));
  if (mistake == "overrun") overrun<<<1, 12>>>(values);
  if (mistake == "race") race<<<1, 64>>>(values);
  if (mistake == "uninitialized") read_uninitialized<<<1, 4>>>(values);
  if (mistake == "mask") wrong_mask<<<1, 32>>>(values);
  if (mistake == "neighbour") {
    int *first, *second;
    cudaMalloc(&first, 512);
    cudaMalloc(&second, 512);
    overrun<<<1, 130>>>(first);
  }
  if (mistake == "copy") cudaMemcpy(&mistake[0], values, 4, cudaMemcpyDeviceToHost);
  if (mistake == "api") cudaSetDevice(1000);
  if (mistake == "none") overrun<<<1, 8>>>(values);
  cudaDeviceSynchronize();
}
