#include <algorithm>

#include "blockquant.h"

const char* bq_quantize(const float* values, int64_t count, int bits, int block_size, uint8_t* codes,
                        float* scales) {
  for (int64_t start = 0; start < count; start += block_size) {
    const int64_t end = std::min<int64_t>(start + block_size, count);
    float scale = 0;
    for (int64_t index = start; index < end; ++index) scale = std::max(scale, fabsf(values[index]));
    scales[start / block_size] = scale;
    for (int64_t index = start; index < end; index += 2) bq_store_pair(values, index, count, scale, bits, codes);
  }
  return nullptr;
}

const char* bq_dequantize(const uint8_t* codes, const float* scales, int64_t count, int bits, int block_size,
                          float* values) {
  for (int64_t index = 0; index < count; ++index) {
    values[index] = bq_load(codes, index, scales[index / block_size], bits);
  }
  return nullptr;
}
