#include "runtime/values/elements.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {
namespace {

template <typename StoredType, typename ComputedType = StoredType>
struct Plain {
  using Stored = StoredType;
  using Computed = ComputedType;
  static Computed widen(Stored x) { return x; }
  static Stored narrow(Computed x) { return static_cast<Stored>(x); }
};

struct Boolean : Plain<uint8_t> {
  static uint8_t widen(uint8_t x) { return x != 0; }
};

template <float (*Widen)(uint16_t), uint16_t (*Narrow)(float)>
struct Half : Plain<uint16_t, float> {
  static float widen(uint16_t x) { return Widen(x); }
  static uint16_t narrow(float x) { return Narrow(x); }
};

template <typename Visit>
bool with_format(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool: return visit(Boolean{});
    case DType::UInt8: return visit(Plain<uint8_t, int32_t>{});
    case DType::Int8: return visit(Plain<int8_t, int32_t>{});
    case DType::Int16: return visit(Plain<int16_t, int32_t>{});
    case DType::Int32: return visit(Plain<int32_t>{});
    case DType::Int64: return visit(Plain<int64_t>{});
    case DType::Float16: return visit(Half<float16_to_float, float_to_float16>{});
    case DType::BFloat16: return visit(Half<bfloat16_to_float, float_to_bfloat16>{});
    case DType::Float32: return visit(Plain<float>{});
    case DType::Float64: return visit(Plain<double>{});
    case DType::Complex64:
    case DType::Complex128: break;
  }
  bug("complex elements were to be moved as real ones");
}

// They are inside the memory, `step` apart.
bool is_run(const Places& places, int64_t step, int count) {
  return !places.offsets && places.step == step && places.holds(places[0]) && places.holds(places[count - 1]);
}

}  // namespace

bool read_elements(DType dtype, const std::byte* memory, Places places, const uint8_t* mask, void* block, int count) {
  return with_format(dtype, [&]<typename Format>(Format) {
    const auto* from = reinterpret_cast<const typename Format::Stored*>(memory);
    auto* to = static_cast<typename Format::Computed*>(block);
    if (!mask && is_run(places, 0, count)) {
      std::fill_n(to, count, Format::widen(from[places.first]));
    } else if (!mask && is_run(places, 1, count)) {
      std::transform(from + places.first, from + places.first + count, to, [](auto x) { return Format::widen(x); });
    } else {
      for (int i = 0; i < count; ++i) {
        const bool is_read = !mask || mask[i];
        if (is_read && !places.holds(places[i])) return false;
        to[i] = is_read ? Format::widen(from[places[i]]) : 0;
      }
    }
    return true;
  });
}

bool write_elements(DType dtype, std::byte* memory, Places places, const void* block, int count) {
  return with_format(dtype, [&]<typename Format>(Format) {
    const auto* from = static_cast<const typename Format::Computed*>(block);
    auto* to = reinterpret_cast<typename Format::Stored*>(memory);
    if (is_run(places, 1, count)) {
      std::transform(from, from + count, to + places.first, [](auto x) { return Format::narrow(x); });
    } else {
      for (int i = 0; i < count; ++i) {
        if (!places.holds(places[i])) return false;
        to[places[i]] = Format::narrow(from[i]);
      }
    }
    return true;
  });
}

}  // namespace tiercel
