// Everything in which CUDA and HIP differ.
#pragma once

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define GPU_LAUNCH(kernel, blocks, threads, ...) hipLaunchKernelGGL(kernel, blocks, threads, 0, 0, __VA_ARGS__)
__device__ inline float shuffle_xor(float value, int lanes) { return __shfl_xor(value, lanes); }
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define GPU_LAUNCH(kernel, blocks, threads, ...) kernel<<<blocks, threads>>>(__VA_ARGS__)
__device__ inline float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(0xFFFFFFFF, value, lanes); }
#endif

// warpSize is 32 on NVIDIA and RDNA, and 64 on CDNA. One library serves both, so only device code may read it.
__device__ inline float warp_max(float value) {
  for (int lanes = warpSize / 2; lanes > 0; lanes /= 2) value = fmaxf(value, shuffle_xor(value, lanes));
  return value;
}
