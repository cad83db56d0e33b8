#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

using Quantize = const char*(const float*, int64_t, int, int, uint8_t*, float*);
using Dequantize = const char*(const uint8_t*, const float*, int64_t, int, int, float*);
extern "C" Quantize bq_quantize, cpu_quantize;
extern "C" Dequantize bq_dequantize, cpu_dequantize;

auto round_trip(Quantize quantize, Dequantize dequantize, std::vector<float> values, int bits, int block_size) {
  std::vector<uint8_t> codes(values.size());
  std::vector<float> scales(values.size());
  quantize(values.data(), values.size(), bits, block_size, codes.data(), scales.data());
  dequantize(codes.data(), scales.data(), values.size(), bits, block_size, values.data());
  return std::make_tuple(codes, scales, values);
}

int main() {
  std::mt19937 generator(1);
  int cases = 0;
  for (int count : {1, 63, 2501}) {
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(generator);
    for (int bits : {4, 8}) {
      for (int block_size : {64, 128, 1024}) {
        cases += round_trip(bq_quantize, bq_dequantize, values, bits, block_size) ==
                 round_trip(cpu_quantize, cpu_dequantize, values, bits, block_size);
      }
    }
  }
  printf("%d cases agree\n", cases);
}
