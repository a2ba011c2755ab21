#include "ir/scalar/scalar_op.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "ir/support/error.h"

namespace tiercel {
namespace {

struct Row {
  std::string_view name;
  int cost;
};

constexpr std::array kRows = {
#define TIERCEL_ROW(name, text, cost) Row{text, cost},
    TIERCEL_SCALAR_OPS(TIERCEL_ROW)
#undef TIERCEL_ROW
};

using Byte = uint8_t;

template <typename T, typename F>
BlockFunction unary(F /*stateless*/) {
  return [](void* out, const void* a, const void*, const void*, int count) {
    using Result = decltype(F{}(T{}));
    for (int i = 0; i < count; ++i) static_cast<Result*>(out)[i] = F{}(static_cast<const T*>(a)[i]);
  };
}

template <typename T, typename F>
BlockFunction binary(F /*stateless*/) {
  return [](void* out, const void* a, const void* b, const void*, int count) {
    using Result = decltype(F{}(T{}, T{}));
    for (int i = 0; i < count; ++i) {
      static_cast<Result*>(out)[i] = F{}(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
    }
  };
}

template <typename First, typename T, typename F>
BlockFunction ternary(F /*stateless*/) {
  return [](void* out, const void* a, const void* b, const void* c, int count) {
    for (int i = 0; i < count; ++i) {
      static_cast<T*>(out)[i] =
          F{}(static_cast<const First*>(a)[i], static_cast<const T*>(b)[i], static_cast<const T*>(c)[i]);
    }
  };
}

template <typename To, typename From>
To convert(From x) {
  if constexpr (std::is_same_v<To, Byte>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To kLeast = std::numeric_limits<To>::min();
    return x >= static_cast<From>(kLeast) && x < -static_cast<From>(kLeast) ? static_cast<To>(x) : kLeast;
  } else {
    return static_cast<To>(x);
  }
}

template <typename T>
BlockFunction cast_function(DType target) {
  switch (target) {
    case DType::Bool: return unary<T>([](T x) { return convert<Byte>(x); });
    case DType::Int32: return unary<T>([](T x) { return convert<int32_t>(x); });
    case DType::Int64: return unary<T>([](T x) { return convert<int64_t>(x); });
    case DType::Float32: return unary<T>([](T x) { return convert<float>(x); });
    case DType::Float64: return unary<T>([](T x) { return convert<double>(x); });
    default: return nullptr;
  }
}

BlockFunction narrow_function(DType target) {
  switch (target) {
    case DType::UInt8: return unary<int32_t>([](int32_t x) -> int32_t { return x & 0xff; });
    case DType::Int8: return unary<int32_t>([](int32_t x) -> int32_t { return x << 24 >> 24; });
    case DType::Int16: return unary<int32_t>([](int32_t x) -> int32_t { return x << 16 >> 16; });
    case DType::Float16: return unary<float>([](float x) { return float16_to_float(float_to_float16(x)); });
    case DType::BFloat16: return unary<float>([](float x) { return bfloat16_to_float(float_to_bfloat16(x)); });
    default: return nullptr;
  }
}

template <typename T>
T integer_power(T base, T exponent) {
  using Unsigned = std::make_unsigned_t<T>;
  if (exponent < 0) {
    if (base == -1) return exponent % 2 == 0 ? 1 : -1;
    return base == 1;
  }
  Unsigned result = 1;
  for (auto square = static_cast<Unsigned>(base); exponent != 0; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return static_cast<T>(result);
}

template <typename T>
BlockFunction bitwise_function(ScalarOp op) {
  switch (op) {
    case ScalarOp::And: return binary<T>([](T a, T b) -> T { return a & b; });
    case ScalarOp::Or: return binary<T>([](T a, T b) -> T { return a | b; });
    case ScalarOp::Xor: return binary<T>([](T a, T b) -> T { return a ^ b; });
    default: return nullptr;
  }
}

template <typename T>
BlockFunction integer_function(ScalarOp op) {
  using U = std::make_unsigned_t<T>;
  constexpr U kBits = sizeof(T) * 8;
  switch (op) {
    case ScalarOp::Add: return binary<U>([](U a, U b) { return a + b; });
    case ScalarOp::Sub: return binary<U>([](U a, U b) { return a - b; });
    case ScalarOp::Mul: return binary<U>([](U a, U b) { return a * b; });
    case ScalarOp::Neg: return unary<U>([](U a) { return 0 - a; });
    case ScalarOp::Abs: return unary<T>([](T a) { return a < 0 ? 0 - static_cast<U>(a) : static_cast<U>(a); });
    case ScalarOp::Div:
      return binary<T>([](T a, T b) -> T {
        if (b == -1) return static_cast<T>(0 - static_cast<U>(a));
        return b == 0 ? 0 : a / b;
      });
    case ScalarOp::Rem: return binary<T>([](T a, T b) -> T { return b == 0 || b == -1 ? 0 : a % b; });
    case ScalarOp::Pow: return binary<T>([](T a, T b) { return integer_power(a, b); });
    case ScalarOp::ShiftLeft: return binary<U>([](U a, U b) -> U { return b < kBits ? a << b : 0; });
    case ScalarOp::ShiftRight:
      return binary<T>([](T a, T b) -> T { return a >> (static_cast<U>(b) < kBits ? static_cast<U>(b) : kBits - 1); });
    default: return bitwise_function<T>(op);
  }
}

template <typename T>
BlockFunction float_function(ScalarOp op) {
#define TIERCEL_UNARY(name, function) \
  case ScalarOp::name: return unary<T>([](T x) -> T { return std::function(x); })
#define TIERCEL_BINARY(name, function) \
  case ScalarOp::name: return binary<T>([](T a, T b) -> T { return std::function(a, b); })
  switch (op) {
    case ScalarOp::Add: return binary<T>([](T a, T b) { return a + b; });
    case ScalarOp::Sub: return binary<T>([](T a, T b) { return a - b; });
    case ScalarOp::Mul: return binary<T>([](T a, T b) { return a * b; });
    case ScalarOp::Div: return binary<T>([](T a, T b) { return a / b; });
    case ScalarOp::Neg: return unary<T>([](T x) { return -x; });
    case ScalarOp::Fma: return ternary<T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
    case ScalarOp::Scale:
      return binary<T>([](T x, T n) { return std::ldexp(x, static_cast<int>(std::fmax(-4096, std::fmin(n, 4096)))); });
    case ScalarOp::Lgamma:
      return unary<T>([](T x) {
        int sign = 0;  // std::lgamma writes to a global
        return static_cast<T>(lgamma_r(x, &sign));
      });
      TIERCEL_BINARY(Rem, fmod);
      TIERCEL_BINARY(CopySign, copysign);
      TIERCEL_BINARY(Pow, pow);
      TIERCEL_BINARY(Atan2, atan2);
      TIERCEL_BINARY(Hypot, hypot);
      TIERCEL_UNARY(Exponent, logb);
      TIERCEL_UNARY(Abs, abs);
      TIERCEL_UNARY(Floor, floor);
      TIERCEL_UNARY(Ceil, ceil);
      TIERCEL_UNARY(Round, rint);
      TIERCEL_UNARY(Trunc, trunc);
      TIERCEL_UNARY(Sqrt, sqrt);
      TIERCEL_UNARY(Exp, exp);
      TIERCEL_UNARY(Expm1, expm1);
      TIERCEL_UNARY(Log, log);
      TIERCEL_UNARY(Log1p, log1p);
      TIERCEL_UNARY(Tanh, tanh);
      TIERCEL_UNARY(Erf, erf);
      TIERCEL_UNARY(Sin, sin);
      TIERCEL_UNARY(Cos, cos);
      TIERCEL_UNARY(Exp2, exp2);
      TIERCEL_UNARY(Log2, log2);
      TIERCEL_UNARY(Log10, log10);
      TIERCEL_UNARY(Erfc, erfc);
      TIERCEL_UNARY(Tan, tan);
      TIERCEL_UNARY(Asin, asin);
      TIERCEL_UNARY(Acos, acos);
      TIERCEL_UNARY(Atan, atan);
      TIERCEL_UNARY(Sinh, sinh);
      TIERCEL_UNARY(Cosh, cosh);
      TIERCEL_UNARY(Asinh, asinh);
      TIERCEL_UNARY(Acosh, acosh);
      TIERCEL_UNARY(Atanh, atanh);
    default: return nullptr;
  }
#undef TIERCEL_UNARY
#undef TIERCEL_BINARY
}

template <typename T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

template <typename T>
BlockFunction function_for(ScalarOp op, DType target) {
  switch (op) {
    case ScalarOp::Cast: return cast_function<T>(target);
    case ScalarOp::Narrow: return narrow_function(target);
    case ScalarOp::Reinterpret:
      return [](void* out, const void* a, const void*, const void*, int count) {
        std::memmove(out, a, count * sizeof(T));
      };
    case ScalarOp::Select: return ternary<Byte, T>([](Byte pick, T a, T b) { return pick ? a : b; });
    case ScalarOp::Min: return binary<T>([](T a, T b) { return (a < b) | is_nan(a) ? a : b; });
    case ScalarOp::Max: return binary<T>([](T a, T b) { return (a > b) | is_nan(a) ? a : b; });
    case ScalarOp::Equal: return binary<T>([](T a, T b) -> Byte { return a == b; });
    case ScalarOp::NotEqual: return binary<T>([](T a, T b) -> Byte { return a != b; });
    case ScalarOp::Less: return binary<T>([](T a, T b) -> Byte { return a < b; });
    case ScalarOp::LessEqual: return binary<T>([](T a, T b) -> Byte { return a <= b; });
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    return float_function<T>(op);
  } else if constexpr (std::is_same_v<T, Byte>) {
    return bitwise_function<T>(op);
  } else {
    return integer_function<T>(op);
  }
}

BlockFunction find_function(ScalarOp op, DType type, DType target) {
  switch (type) {
    case DType::Bool: return function_for<Byte>(op, target);
    case DType::Int32: return function_for<int32_t>(op, target);
    case DType::Int64: return function_for<int64_t>(op, target);
    case DType::Float32: return function_for<float>(op, target);
    case DType::Float64: return function_for<double>(op, target);
    default: return nullptr;
  }
}

}  // namespace

std::string_view name_of(ScalarOp op) { return kRows[static_cast<size_t>(op)].name; }
int cost_of(ScalarOp op) { return kRows[static_cast<size_t>(op)].cost; }

BlockFunction block_function(ScalarOp op, DType type, DType target) {
  const BlockFunction function = find_function(op, type, target);
  if (!function) fail("{} is not defined for {}", name_of(op), name_of(type));
  return function;
}

}  // namespace tiercel
