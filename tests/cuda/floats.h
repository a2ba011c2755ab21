// The floats that the libraries' stand-ins compute on.
#pragma once

#include <bit>
#include <cstdint>

#include "ir/scalar/dtype.h"
#include "tests/cuda/device.h"

namespace stand_in {

struct Floats {
  using DType = tiercel::DType;

  const void* data;
  DType dtype;

  bool holds(int64_t count) const { return is_allocated(data, count * size_of(dtype)); }

  double operator[](int64_t place) const {
    if (dtype == DType::Float64) return *at<double>(place);
    if (dtype == DType::Float32) return *at<float>(place);
    return (dtype == DType::Float16 ? tiercel::float16_to_float : tiercel::bfloat16_to_float)(*at<uint16_t>(place));
  }

  void set(int64_t place, double value) const {
    const auto single = static_cast<float>(value);
    if (dtype == DType::Float64) return void(*at<double>(place) = value);
    if (dtype == DType::Float32) return void(*at<float>(place) = single);
    *at<uint16_t>(place) = (dtype == DType::Float16 ? tiercel::float_to_float16 : tiercel::float_to_bfloat16)(single);
  }

  template <typename T>
  T* at(int64_t place) const {
    return static_cast<T*>(const_cast<void*>(data)) + place;
  }
};

// TF32 keeps 10 bits of a float32's 23.
inline double rounded(double x, bool to_tf32) {
  return to_tf32 ? std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(x)) & ~0x1fffU) : x;
}

// Whether alpha is 1 and beta 0, in the type that goes with these operands.
inline bool are_plain_factors(const void* alpha, const void* beta, tiercel::DType operands) {
  return Floats{alpha, compute_type(operands)}[0] == 1 && Floats{beta, compute_type(operands)}[0] == 0;
}

}  // namespace stand_in
