// Element types and PyTorch's rules for combining them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tiercel {

enum class DType : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64 };

std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
int size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

// Booleans rank below integers, and integers below floats. An op may write only to its own rank or a higher one.
constexpr int category_of(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype)); }

// The type that arithmetic on `dtype` is done in: bool, int32, int64, float32 or float64.
constexpr DType compute_type(DType dtype) {
  if (is_half(dtype)) return DType::Float32;
  return is_integer(dtype) && dtype != DType::Int64 ? DType::Int32 : dtype;
}

DType promote_types(DType a, DType b);

// The finite range of a dtype.
long double lowest_of(DType dtype);
long double highest_of(DType dtype);

// 16-bit floats as bit patterns. Narrowing rounds to nearest, ties to even.
float float16_to_float(uint16_t bits);
uint16_t float_to_float16(float value);
float bfloat16_to_float(uint16_t bits);
uint16_t float_to_bfloat16(float value);

}  // namespace tiercel
