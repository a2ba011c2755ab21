// The scalar operations that op bodies are made of, and what each one means.
//
// The block functions here are the reference. The interpreter and constant folding call them, and so does a compiled
// kernel for any operation that its emitter has no instructions for.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/scalar/dtype.h"

namespace tiercel {

// X(name, text, cost). The cost is in vector instructions, roughly.
#define TIERCEL_SCALAR_OPS(X) \
  X(Constant, "constant", 0)  \
  X(Param, "param", 0)        \
  X(Position, "index", 1)     \
  X(NonNegative, "nonneg", 1) \
  X(Load, "load", 1)          \
  X(Cast, "cast", 1)          \
  X(Narrow, "narrow", 2)      \
  X(Reinterpret, "bits", 0)   \
  X(Select, "select", 1)      \
  X(Fma, "fma", 1)            \
  X(Add, "add", 1)            \
  X(Sub, "sub", 1)            \
  X(Mul, "mul", 1)            \
  X(Div, "div", 5)            \
  X(Rem, "rem", 16)           \
  X(Min, "min", 1)            \
  X(Max, "max", 1)            \
  X(And, "and", 1)            \
  X(Or, "or", 1)              \
  X(Xor, "xor", 1)            \
  X(ShiftLeft, "shl", 1)      \
  X(ShiftRight, "shr", 1)     \
  X(Equal, "eq", 1)           \
  X(NotEqual, "ne", 1)        \
  X(Less, "lt", 1)            \
  X(LessEqual, "le", 1)       \
  X(CopySign, "copysign", 3)  \
  X(Pow, "pow", 100)          \
  X(Atan2, "atan2", 35)       \
  X(Hypot, "hypot", 16)       \
  X(Scale, "scale", 1)        \
  X(Exponent, "exponent", 1)  \
  X(Neg, "neg", 1)            \
  X(Abs, "abs", 1)            \
  X(Floor, "floor", 1)        \
  X(Ceil, "ceil", 1)          \
  X(Round, "round", 1)        \
  X(Trunc, "trunc", 1)        \
  X(Sqrt, "sqrt", 6)          \
  X(Exp, "exp", 14)           \
  X(Expm1, "expm1", 18)       \
  X(Log, "log", 25)           \
  X(Log1p, "log1p", 32)       \
  X(Tanh, "tanh", 22)         \
  X(Erf, "erf", 30)           \
  X(Sin, "sin", 30)           \
  X(Cos, "cos", 30)           \
  X(Exp2, "exp2", 15)         \
  X(Log2, "log2", 28)         \
  X(Log10, "log10", 28)       \
  X(Erfc, "erfc", 55)         \
  X(Lgamma, "lgamma", 100)    \
  X(Tan, "tan", 35)           \
  X(Asin, "asin", 30)         \
  X(Acos, "acos", 30)         \
  X(Atan, "atan", 30)         \
  X(Sinh, "sinh", 28)         \
  X(Cosh, "cosh", 22)         \
  X(Asinh, "asinh", 55)       \
  X(Acosh, "acosh", 50)       \
  X(Atanh, "atanh", 42)

// Integer arithmetic wraps. Integer Div and Rem truncate, and give 0 for a zero divisor: ops check for that first.
// Min and Max pass on a NaN, and give their second operand for a tie. A shift by a count outside the type shifts
// everything out. A cast of a float that does not fit gives the least integer, as x86 does.
// Reinterpret gives a float's bits as an integer of its width, and the reverse.
// Scale(x, n) is x * 2^n for a whole n, and Exponent is floor(log2(x)) for a positive, normal x.
enum class ScalarOp : uint8_t {
#define TIERCEL_ENUMERATOR(name, text, cost) name,
  TIERCEL_SCALAR_OPS(TIERCEL_ENUMERATOR)
#undef TIERCEL_ENUMERATOR
};

std::string_view name_of(ScalarOp op);
int cost_of(ScalarOp op);
constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::Equal && op <= ScalarOp::LessEqual; }

// out[i] = op(a[i], b[i], c[i]) for i < count. Booleans are bytes that hold 0 or 1.
using BlockFunction = void (*)(void* out, const void* a, const void* b, const void* c, int count);

// `type` is the compute type of the last operand. `target` is what Cast and Narrow convert to.
BlockFunction block_function(ScalarOp op, DType type, DType target);

}  // namespace tiercel
