// The C interface that every backend exports, and the arithmetic that they share.
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef _WIN32
#define BQ_API extern "C" __declspec(dllexport)
#else
#define BQ_API extern "C" __attribute__((visibility("default")))
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
#define BQ_INLINE __host__ __device__ inline
#else
#define BQ_INLINE inline
#endif

// All pointers are to host memory. `count` is positive, `bits` is 4 or 8, and `block_size` is even.
// The result is null, or the text of an error.
BQ_API const char* bq_quantize(const float* values, int64_t count, int bits, int block_size,
                               uint8_t* codes, float* scales);
BQ_API const char* bq_dequantize(const uint8_t* codes, const float* scales, int64_t count, int bits,
                                 int block_size, float* values);

BQ_INLINE int64_t bq_ceil_div(int64_t size, int64_t part) { return (size + part - 1) / part; }

BQ_INLINE int bq_top_level(int bits) { return (1 << (bits - 1)) - 1; }

// A code is its level plus half the range, so that it has no sign.
BQ_INLINE uint8_t bq_encode(float value, float scale, int bits) {
  const float level = scale > 0 ? rintf(value / scale * bq_top_level(bits)) : 0;
  return static_cast<uint8_t>(static_cast<int>(level) + (1 << (bits - 1)));
}

// Stores the values at an even index and the one after it, which share a byte at 4 bits.
BQ_INLINE void bq_store_pair(const float* values, int64_t index, int64_t count, float scale, int bits,
                             uint8_t* codes) {
  const bool has_second = index + 1 < count;
  const uint8_t first = bq_encode(values[index], scale, bits);
  const uint8_t second = bq_encode(has_second ? values[index + 1] : 0, scale, bits);
  if (bits == 4) {
    codes[index / 2] = first << 4 | second;
    return;
  }
  codes[index] = first;
  if (has_second) codes[index + 1] = second;
}

BQ_INLINE float bq_load(const uint8_t* codes, int64_t index, float scale, int bits) {
  const int code = bits == 8 ? codes[index] : codes[index / 2] >> (index % 2 ? 0 : 4) & 0xF;
  return static_cast<float>(code - (1 << (bits - 1))) / bq_top_level(bits) * scale;
}
