// Scalar expressions: what an op computes for one element. They are immutable, shared, and the same for every target.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/scalar/dtype.h"
#include "ir/scalar/scalar_op.h"
#include "ir/scalar/sym.h"

namespace tiercel {

// A value of a compute type, as it lies in the low bytes of a little-endian word.
using Bits = uint64_t;

class Expr {
 public:
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  const std::shared_ptr<const ExprNode>& node() const { return node_; }

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  ScalarOp op;
  DType type;                   // always a compute type
  DType storage = DType::Bool;  // Load: the element in memory. Narrow: the dtype to round or wrap to
  int id = 0;                   // Load: the trace node. Param: the symbol
  Bits bits = 0;                // Constant
  std::vector<Expr> operands;   // Load: its mask, if it has one
  Index coords;                 // Load: where. Position and NonNegative: the one index
  VarSet vars = 0;
  Fingerprint fingerprint;
};

// What computes a node from its operands.
BlockFunction function_of(const ExprNode& node);

bool same(const Expr& a, const Expr& b);
inline bool is_constant(const Expr& x) { return x->op == ScalarOp::Constant; }
// The value of a constant.
long double value_of(const Expr& constant);

Expr from_bits(DType type, Bits bits);
Expr constant(DType type, long double value);
Expr boolean(bool value);
// A float64 argument of the trace.
Expr param(int symbol);
// An index as an int64 value.
Expr position(const Sym& index);
Expr nonnegative(const Sym& index);
Expr in_range(const Sym& index, const Sym& extent);
// An int64 value as an index. The caller has checked that it lies in [0, bound).
Sym as_index(const Expr& value, const Sym& bound);
// Where `mask` is false no memory is read, and the value is 0.
Expr load(int node, DType storage, Index coords, const Expr& mask = {});

// The value as it would be after a conversion to `dtype`, in that dtype's compute type.
Expr cast(const Expr& x, DType dtype);

// Folds constants and applies only those identities that keep every bit: x + 0.0 stays, since -0.0 + 0.0 is 0.0.
Expr apply(ScalarOp op, std::vector<Expr> operands);

// The value of an expression that reads no tensor and no loop variable.
Bits evaluate(const Expr& x, std::span<const int64_t> symbols);

// An expression, or a number that takes the type of the expression beside it.
struct ExprLike {
  ExprLike(Expr x) : expr(std::move(x)) {}  // NOLINT(google-explicit-constructor)
  template <typename T>
    requires std::is_arithmetic_v<T>
  ExprLike(T x) : number(static_cast<long double>(x)) {}  // NOLINT(google-explicit-constructor)

  Expr expr;
  long double number = 0;
};

Expr apply(ScalarOp op, const ExprLike& a, const ExprLike& b);
Expr select(const Expr& condition, const ExprLike& a, const ExprLike& b);
Expr fma(const ExprLike& a, const ExprLike& b, const ExprLike& c);
Expr operator~(const Expr& x);
Expr operator-(const Expr& x);

#define TIERCEL_BINARY(function, op, first, second)                                                 \
  inline Expr function(const Expr& a, const Expr& b) { return apply(ScalarOp::op, first, second); } \
  template <typename T>                                                                             \
    requires std::is_arithmetic_v<T>                                                                \
  Expr function(const Expr& a, T b) {                                                               \
    return apply(ScalarOp::op, first, second);                                                      \
  }                                                                                                 \
  template <typename T>                                                                             \
    requires std::is_arithmetic_v<T>                                                                \
  Expr function(T a, const Expr& b) {                                                               \
    return apply(ScalarOp::op, first, second);                                                      \
  }
TIERCEL_BINARY(operator+, Add, a, b)
TIERCEL_BINARY(operator-, Sub, a, b)
TIERCEL_BINARY(operator*, Mul, a, b)
TIERCEL_BINARY(operator/, Div, a, b)
TIERCEL_BINARY(operator%, Rem, a, b)
TIERCEL_BINARY(operator&, And, a, b)
TIERCEL_BINARY(operator|, Or, a, b)
TIERCEL_BINARY(operator^, Xor, a, b)
TIERCEL_BINARY(operator<, Less, a, b)
TIERCEL_BINARY(operator<=, LessEqual, a, b)
TIERCEL_BINARY(operator>, Less, b, a)
TIERCEL_BINARY(operator>=, LessEqual, b, a)
TIERCEL_BINARY(eq, Equal, a, b)
TIERCEL_BINARY(ne, NotEqual, a, b)
TIERCEL_BINARY(minimum, Min, a, b)
TIERCEL_BINARY(maximum, Max, a, b)
TIERCEL_BINARY(copysign, CopySign, a, b)
TIERCEL_BINARY(pow, Pow, a, b)
#undef TIERCEL_BINARY

inline Expr abs(const Expr& x) { return apply(ScalarOp::Abs, {x}); }
inline Expr floor(const Expr& x) { return apply(ScalarOp::Floor, {x}); }
inline Expr trunc(const Expr& x) { return apply(ScalarOp::Trunc, {x}); }
inline Expr sqrt(const Expr& x) { return apply(ScalarOp::Sqrt, {x}); }
inline Expr exp(const Expr& x) { return apply(ScalarOp::Exp, {x}); }
inline Expr expm1(const Expr& x) { return apply(ScalarOp::Expm1, {x}); }
inline Expr log(const Expr& x) { return apply(ScalarOp::Log, {x}); }
inline Expr log1p(const Expr& x) { return apply(ScalarOp::Log1p, {x}); }
inline Expr tanh(const Expr& x) { return apply(ScalarOp::Tanh, {x}); }
inline Expr erf(const Expr& x) { return apply(ScalarOp::Erf, {x}); }
inline Expr is_nan(const Expr& x) { return is_float(x->type) ? ne(x, x) : boolean(false); }

// A subexpression that is used twice is written once, as `(t1 := ...)`.
std::string to_string(const Expr& x);

}  // namespace tiercel
