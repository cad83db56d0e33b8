// Stands in for an AMD GPU: runs a kernel one warp at a time, with a thread for each of LANES lanes.
#pragma once
#include <barrier>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __host__

struct Index { unsigned x; };
inline thread_local Index threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = LANES;

inline std::barrier<> warp_barrier(LANES);
inline float warp_values[LANES];

inline float __shfl_xor(float value, int mask) {
  warp_values[threadIdx.x % LANES] = value;
  warp_barrier.arrive_and_wait();
  const float other = warp_values[(threadIdx.x % LANES) ^ mask];
  warp_barrier.arrive_and_wait();
  return other;
}

template <typename Kernel, typename... Arguments>
void hipLaunchKernelGGL(Kernel kernel, unsigned blocks, unsigned threads, int, int, Arguments... arguments) {
  std::vector<std::jthread> lanes;
  for (unsigned lane = 0; lane < LANES; ++lane) {
    lanes.emplace_back([=] {
      gridDim.x = blocks;
      blockDim.x = threads;
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        for (threadIdx.x = lane; threadIdx.x < threads; threadIdx.x += LANES) kernel(arguments...);
      }
    });
  }
}

enum hipError_t { hipSuccess };
enum { hipMemcpyHostToDevice, hipMemcpyDeviceToHost };
inline hipError_t hipMalloc(void** data, size_t size) { return *data = malloc(size), hipSuccess; }
inline hipError_t hipFree(void* data) { return free(data), hipSuccess; }
inline hipError_t hipMemcpy(void* to, const void* from, size_t size, int) { return memcpy(to, from, size), hipSuccess; }
inline hipError_t hipGetLastError() { return hipSuccess; }
inline const char* hipGetErrorString(hipError_t) { return "no error"; }
