#include "ir/scalar/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tiercel {

static_assert(std::ranges::all_of(kDTypes, [](const DTypeFacts& row) { return &facts_of(row.dtype) == &row; }));

std::optional<DType> dtype_named(std::string_view name, std::string_view DTypeFacts::* column) {
  const auto* row = std::ranges::find(kDTypes, name, column);
  return name.empty() || row == kDTypes.end() ? std::nullopt : std::optional(row->dtype);
}

DType promote_types(DType a, DType b) {
  if (is_complex(a) || is_complex(b)) return complex_type(promote_types(real_type(a), real_type(b)));
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (a == b || size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  // Of two with one size, neither holds the other.
  return std::ranges::find_if(
             kDTypes,
             [&](const DTypeFacts& row) { return row.category == facts_of(a).category && row.size == 2 * size_of(a); })
      ->dtype;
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
