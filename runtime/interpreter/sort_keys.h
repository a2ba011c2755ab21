// Elements as unsigned keys that are ordered as the numbers are. Every NaN is equal and greatest, and the zeros are
// equal.
#pragma once

#include <cstdint>
#include <limits>

#include "ir/scalar/dtype.h"

namespace tiercel {

// `kInfinity` is the bits of a float's infinity, and 0 for an integer. `Held` has the element's bits.
template <typename Held, uint64_t kInfinity = 0>
struct KeyRow {
  using Element = Held;
  using Key = std::make_unsigned_t<Held>;
  static constexpr bool kIsFloat = kInfinity != 0;
  static constexpr Key kAll = std::numeric_limits<Key>::max(), kSign = kAll / 2 + 1;

  const Held* data;
  int64_t step, length;
  Key flip;  // every bit, for a descending order

  Key key_of(Held element) const {
    const auto bits = static_cast<Key>(element);
    if constexpr (!kIsFloat) {
      return bits ^ flip ^ (std::is_signed_v<Held> ? kSign : 0);
    } else {
      const Key magnitude = bits & (kSign - 1);
      const Key key = bits & kSign ? kSign - magnitude : kSign + magnitude;
      return (magnitude > kInfinity ? kAll : key) ^ flip;
    }
  }

  Key operator[](int64_t place) const { return key_of(data[place * step]); }
};

// Calls `work` with an empty row of the type that reads this dtype.
template <typename Work>
void with_key_row(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: return work(KeyRow<uint8_t>{});
    case DType::Int8: return work(KeyRow<int8_t>{});
    case DType::Int16: return work(KeyRow<int16_t>{});
    case DType::Int32: return work(KeyRow<int32_t>{});
    case DType::Float16: return work(KeyRow<uint16_t, 0x7c00>{});
    case DType::BFloat16: return work(KeyRow<uint16_t, 0x7f80>{});
    case DType::Float32: return work(KeyRow<uint32_t, 0x7f800000>{});
    case DType::Float64: return work(KeyRow<uint64_t, 0x7ff0000000000000>{});
    default: return work(KeyRow<int64_t>{});
  }
}

}  // namespace tiercel
