#include "ir/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace tiercel {
namespace {

struct Facts {
  std::string_view name;
  int size;
  long double lowest, highest;
};

template <typename T>
constexpr Facts facts_of(std::string_view name) {
  return {name, sizeof(T), static_cast<long double>(std::numeric_limits<T>::lowest()),
          static_cast<long double>(std::numeric_limits<T>::max())};
}

constexpr std::array<Facts, 10> kFacts = {
    facts_of<bool>("bool"),
    facts_of<uint8_t>("uint8"),
    facts_of<int8_t>("int8"),
    facts_of<int16_t>("int16"),
    facts_of<int32_t>("int32"),
    facts_of<int64_t>("int64"),
    Facts{"float16", 2, -65504.0L, 65504.0L},
    Facts{"bfloat16", 2, -0x1.fep127L, 0x1.fep127L},
    facts_of<float>("float32"),
    facts_of<double>("float64"),
};

const Facts& facts(DType dtype) { return kFacts[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view name_of(DType dtype) { return facts(dtype).name; }
int size_of(DType dtype) { return facts(dtype).size; }
long double lowest_of(DType dtype) { return facts(dtype).lowest; }
long double highest_of(DType dtype) { return facts(dtype).highest; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::UInt8 && b == DType::Int8) return DType::Int16;
  if (a == DType::Float16 && b == DType::BFloat16) return DType::Float32;
  return b;
}

float float16_to_float(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
uint16_t float_to_float16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }
float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t float_to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

}  // namespace tiercel
