// Element types and PyTorch's rules for combining them.
#pragma once

#include <array>
#include <cfloat>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tiercel {

// Their order means nothing. Each has its row in kDTypes.
enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128
};

struct DTypeFacts {
  // Each ranks above those before it. An op may write only to its own category or a higher one.
  enum class Category : uint8_t { Bool, Integer, Float, Complex };
  enum class DlpackCode : uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Complex = 5, Bool = 6 };

  DType dtype;
  std::string_view name;
  Category category;
  int size;
  DType compute;                // what arithmetic on it is done in
  long double lowest, highest;  // that are finite
  DlpackCode dlpack;
  std::string_view npy, safetensors, cuda;  // what those call it, if they have it
};

// clang-format off
inline constexpr auto kDTypes = [] {
  using enum DType;
  using Is = DTypeFacts::Category;
  using Dl = DTypeFacts::DlpackCode;
  return std::to_array<DTypeFacts>({
      {Bool,     "bool",     Is::Bool,    1, Bool,    0,            1,           Dl::Bool,   "b1", "BOOL", "Bool"},
      {UInt8,    "uint8",    Is::Integer, 1, Int32,   0,            UINT8_MAX,   Dl::UInt,   "u1", "U8",   "unsigned char"},
      {Int8,     "int8",     Is::Integer, 1, Int32,   INT8_MIN,     INT8_MAX,    Dl::Int,    "i1", "I8",   "signed char"},
      {Int16,    "int16",    Is::Integer, 2, Int32,   INT16_MIN,    INT16_MAX,   Dl::Int,    "i2", "I16",  "short"},
      {Int32,    "int32",    Is::Integer, 4, Int32,   INT32_MIN,    INT32_MAX,   Dl::Int,    "i4", "I32",  "int"},
      {Int64,    "int64",    Is::Integer, 8, Int64,   INT64_MIN,    INT64_MAX,   Dl::Int,    "i8", "I64",  "long long"},
      {Float16,  "float16",  Is::Float,   2, Float32, -65504,       65504,       Dl::Float,  "f2", "F16",  "Half"},
      {BFloat16, "bfloat16", Is::Float,   2, Float32, -0x1.fep127L, 0x1.fep127L, Dl::BFloat, "",   "BF16", "BFloat"},
      {Float32,  "float32",  Is::Float,   4, Float32, -FLT_MAX,     FLT_MAX,     Dl::Float,  "f4", "F32",  "float"},
      {Float64,  "float64",  Is::Float,   8, Float64, -DBL_MAX,     DBL_MAX,     Dl::Float,  "f8", "F64",  "double"},
      {Complex64,  "complex64",  Is::Complex, 8,  Complex64,  -FLT_MAX, FLT_MAX, Dl::Complex, "c8",  "C64", ""},
      {Complex128, "complex128", Is::Complex, 16, Complex128, -DBL_MAX, DBL_MAX, Dl::Complex, "c16", "",    ""},
  });
}();
// clang-format on

constexpr const DTypeFacts& facts_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

constexpr std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
constexpr int size_of(DType dtype) { return facts_of(dtype).size; }
constexpr int category_of(DType dtype) { return static_cast<int>(facts_of(dtype).category); }
constexpr bool is_float(DType dtype) { return facts_of(dtype).category == DTypeFacts::Category::Float; }
constexpr bool is_integer(DType dtype) { return facts_of(dtype).category == DTypeFacts::Category::Integer; }
// No expression and no trace node is complex. They see pairs of reals, with the real part first.
constexpr bool is_complex(DType dtype) { return facts_of(dtype).category == DTypeFacts::Category::Complex; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }
constexpr DType compute_type(DType dtype) { return facts_of(dtype).compute; }
constexpr long double lowest_of(DType dtype) { return facts_of(dtype).lowest; }
constexpr long double highest_of(DType dtype) { return facts_of(dtype).highest; }

// The dtype of each part of a complex one. Any other is its own.
constexpr DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
// The narrowest complex dtype that holds it.
constexpr DType complex_type(DType dtype) {
  return real_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

// The one that has this name in a column of the table.
std::optional<DType> dtype_named(std::string_view name, std::string_view DTypeFacts::* column = &DTypeFacts::name);

DType promote_types(DType a, DType b);

// 16-bit floats as bit patterns. Narrowing rounds to nearest, ties to even.
float float16_to_float(uint16_t bits);
uint16_t float_to_float16(float value);
float bfloat16_to_float(uint16_t bits);
uint16_t float_to_bfloat16(float value);

}  // namespace tiercel
