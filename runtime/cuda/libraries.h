// The only doors to cuBLAS and cuDNN, each of which is opened when a program first needs it.
#pragma once

#include "ir/trace/trace.h"
#include "runtime/system/cuda_driver.h"
#include "runtime/values/value.h"

namespace tiercel::cuda {

struct LibraryCall {
  const Gpu& gpu;
  std::array<TensorData, 3> tensors;  // two operands, and then the result
  std::span<std::byte> workspace;     // at a multiple of 256 bytes
  bool allows_tf32;
  Stream stream;
};

// So that a plan can fail to find a library before it has done anything.
void open_cublas(const Gpu& gpu);
void open_cudnn(const Gpu& gpu);

void multiply(const LibraryCall& call);
void convolve(const routine::Convolution& how, const LibraryCall& call);

inline int narrowed(int64_t size, std::string_view library) {
  if (size > INT32_MAX) fail("{} takes no size or stride above {}, but got {}", library, INT32_MAX, size);
  return static_cast<int>(size);
}

// The factors of `result = 1 * product + 0 * result`, which both libraries take in the type that they compute in.
inline const void* factor(int value, DType dtype) {
  static constexpr std::array<float, 2> kSingles = {0, 1};
  static constexpr std::array<double, 2> kDoubles = {0, 1};
  return dtype == DType::Float64 ? static_cast<const void*>(&kDoubles.at(value)) : &kSingles.at(value);
}

}  // namespace tiercel::cuda
