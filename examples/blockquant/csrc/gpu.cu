#include "portability.h"

#include "blockquant.h"

// A multiple of every warp width. Kernels stride over their work, so any grid gives the same result.
constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 4096;

// One warp takes one block of values. Lanes past the block's end still take part in the shuffle.
__global__ void quantize_kernel(const float* values, int64_t count, int bits, int block_size, uint8_t* codes,
                                float* scales) {
  const int lane = threadIdx.x % warpSize;
  const int64_t warp = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / warpSize;
  const int64_t warps = int64_t{gridDim.x} * blockDim.x / warpSize;
  for (int64_t start = warp * block_size; start < count; start += warps * block_size) {
    const int64_t end = start + block_size < count ? start + block_size : count;
    float scale = 0;
    for (int64_t index = start + lane; index < end; index += warpSize) scale = fmaxf(scale, fabsf(values[index]));
    scale = warp_max(scale);
    if (lane == 0) scales[start / block_size] = scale;
    for (int64_t index = start + 2 * lane; index < end; index += 2 * warpSize) {
      bq_store_pair(values, index, count, scale, bits, codes);
    }
  }
}

__global__ void dequantize_kernel(const uint8_t* codes, const float* scales, int64_t count, int bits,
                                  int block_size, float* values) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += threads) {
    values[index] = bq_load(codes, index, scales[index / block_size], bits);
  }
}

#define RETURN_ERROR(call) \
  if (const GPU(Error_t) status = (call); status != GPU(Success)) return text_of(status)

namespace {

// Never null, which callers take for success. On Windows without a driver, CUDA 13 has no text for an error.
const char* text_of(GPU(Error_t) status) {
  const char* text = GPU(GetErrorString)(status);
  return text ? text : "the GPU's runtime failed, probably for lack of a driver";
}

template <typename T>
class DeviceArray {
 public:
  explicit DeviceArray(int64_t count) : bytes_(count * sizeof(T)) {}
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { static_cast<void>(GPU(Free)(data)); }

  GPU(Error_t) allocate() { return GPU(Malloc)(reinterpret_cast<void**>(&data), bytes_); }
  GPU(Error_t) download(T* host) const { return GPU(Memcpy)(host, data, bytes_, GPU(MemcpyDeviceToHost)); }
  GPU(Error_t) upload(const T* host) {
    const GPU(Error_t) status = allocate();
    return status != GPU(Success) ? status : GPU(Memcpy)(data, host, bytes_, GPU(MemcpyHostToDevice));
  }

  T* data = nullptr;

 private:
  size_t bytes_;
};

unsigned grid_for(int64_t count) {
  const int64_t blocks = bq_ceil_div(count, 4 * kThreads);
  return static_cast<unsigned>(blocks < kMostBlocks ? blocks : kMostBlocks);
}

}  // namespace

const char* bq_quantize(const float* values, int64_t count, int bits, int block_size, uint8_t* codes,
                        float* scales) {
  DeviceArray<float> gpu_values(count), gpu_scales(bq_ceil_div(count, block_size));
  DeviceArray<uint8_t> gpu_codes(bq_ceil_div(count * bits, 8));
  RETURN_ERROR(gpu_values.upload(values));
  RETURN_ERROR(gpu_codes.allocate());
  RETURN_ERROR(gpu_scales.allocate());
  GPU_LAUNCH(quantize_kernel, grid_for(count), kThreads, gpu_values.data, count, bits, block_size, gpu_codes.data,
             gpu_scales.data);
  RETURN_ERROR(GPU(GetLastError)());
  RETURN_ERROR(gpu_codes.download(codes));
  RETURN_ERROR(gpu_scales.download(scales));
  return nullptr;
}

const char* bq_dequantize(const uint8_t* codes, const float* scales, int64_t count, int bits, int block_size,
                          float* values) {
  DeviceArray<float> gpu_values(count), gpu_scales(bq_ceil_div(count, block_size));
  DeviceArray<uint8_t> gpu_codes(bq_ceil_div(count * bits, 8));
  RETURN_ERROR(gpu_codes.upload(codes));
  RETURN_ERROR(gpu_scales.upload(scales));
  RETURN_ERROR(gpu_values.allocate());
  GPU_LAUNCH(dequantize_kernel, grid_for(count), kThreads, gpu_codes.data, gpu_scales.data, count, bits, block_size,
             gpu_values.data);
  RETURN_ERROR(GPU(GetLastError)());
  RETURN_ERROR(gpu_values.download(values));
  return nullptr;
}
