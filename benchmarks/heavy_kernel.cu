// A template-heavy kernel for benchmarks/rebuild.py: number-theoretic transforms in registers, one for each modulus.
#include <cuda_runtime.h>

#include <cstdint>
#include <utility>

constexpr int kLength = 32;
constexpr int kModuli = 24;

template <uint64_t Modulus>
__device__ __forceinline__ uint64_t times(uint64_t a, uint64_t b, uint64_t quotient) {
  const uint64_t rest = a * b - __umul64hi(a, quotient) * Modulus;
  return rest >= Modulus ? rest - Modulus : rest;
}

template <uint64_t Modulus, int Half>
__device__ __forceinline__ void butterflies(uint64_t (&values)[kLength], const uint64_t* roots) {
  if constexpr (Half > 0) {
#pragma unroll
    for (int pair = 0; pair < kLength / 2; ++pair) {
      const int group = pair / Half, low = 2 * group * Half + pair % Half, root = 2 * (kLength / 2 / Half + group);
      const uint64_t even = values[low], odd = times<Modulus>(values[low + Half], roots[root], roots[root + 1]);
      values[low] = (even + odd) % Modulus;
      values[low + Half] = (even + Modulus - odd) % Modulus;
    }
    butterflies<Modulus, Half / 2>(values, roots);
  }
}

template <uint64_t Modulus>
__global__ void transform(uint64_t* rows, const uint64_t* roots) {
  uint64_t values[kLength];
  uint64_t* row = rows + (blockIdx.x * blockDim.x + threadIdx.x) * kLength;
#pragma unroll
  for (int i = 0; i < kLength; ++i) values[i] = row[i];
  butterflies<Modulus, kLength / 2>(values, roots);
#pragma unroll
  for (int i = 0; i < kLength; ++i) row[i] = values[i];
}

template <int... Numbers>
void launch(int number, uint64_t* rows, const uint64_t* roots, int blocks, std::integer_sequence<int, Numbers...>) {
  void (*const kernels[])(uint64_t*, const uint64_t*) = {transform<(1ull << 60) + 2 * kLength * Numbers + 1>...};
  kernels[number]<<<blocks, 128>>>(rows, roots);
}

const char* transform_rows(int number, uint64_t* rows, const uint64_t* roots, int blocks) {
  if (number < 0 || number >= kModuli) return "no such modulus";
  launch(number, rows, roots, blocks, std::make_integer_sequence<int, kModuli>());
  const cudaError_t status = cudaGetLastError();
  return status ? cudaGetErrorString(status) : nullptr;
}
