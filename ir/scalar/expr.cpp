#include "ir/scalar/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "ir/scalar/bounds.h"
#include "ir/support/error.h"
#include "ir/support/join.h"

namespace tiercel {
namespace {

Expr make(ExprNode node) {
  Hasher hasher;
  hasher.add(node.op).add(node.type).add(node.storage).add(node.id).add(node.bits).add(node.operands.size());
  for (const Expr& operand : node.operands) {
    hasher.add(operand->fingerprint);
    node.vars |= operand->vars;
  }
  for (const Sym& coord : node.coords) {
    hasher.add(coord.fingerprint());
    node.vars |= coord.vars();
  }
  node.fingerprint = hasher.finish();
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

template <typename Evaluate>
Bits compute(const ExprNode& node, Evaluate evaluate_operand) {
  // Bytes, because the block function reads and writes them as its own types.
  using Word = std::array<std::byte, sizeof(Bits)>;
  alignas(Bits) std::array<Word, 4> words{};
  for (size_t i = 0; i < node.operands.size(); ++i) words[i] = std::bit_cast<Word>(evaluate_operand(node.operands[i]));
  function_of(node)(words[3].data(), words[0].data(), words[1].data(), words[2].data(), 1);
  return std::bit_cast<Bits>(words[3]);
}

Expr fold_or_make(ExprNode node) {
  function_of(node);  // rejects an op that the type lacks
  if (!std::ranges::all_of(node.operands, is_constant)) return make(std::move(node));
  return from_bits(node.type, compute(node, [](const Expr& x) { return x->bits; }));
}

bool equals(const Expr& x, long double value) { return is_constant(x) && value_of(x) == value; }

// Small enough that sums of such values cannot overflow, as a Sym must not.
std::optional<Sym> as_small_index(const Expr& x) {
  if (x->type != DType::Int64) return std::nullopt;
  if (x->op == ScalarOp::Position) return x->coords.front();
  if (is_constant(x) && std::abs(value_of(x)) < 0x1p31L) return Sym(static_cast<int64_t>(x->bits));
  return std::nullopt;
}

Expr simplify_boolean(ScalarOp op, const Expr& a, const Expr& b) {
  const auto absorb = [&](bool absorbing) -> Expr {
    if (is_constant(a)) return equals(a, absorbing) ? a : b;
    if (is_constant(b)) return equals(b, absorbing) ? b : a;
    return same(a, b) ? a : Expr();
  };
  switch (op) {
    case ScalarOp::And: return absorb(false);
    case ScalarOp::Or: return absorb(true);
    case ScalarOp::Add:
    case ScalarOp::Max: return a | b;
    case ScalarOp::Mul:
    case ScalarOp::Min: return a & b;
    case ScalarOp::NotEqual: return a ^ b;
    case ScalarOp::Equal: return ~(a ^ b);
    case ScalarOp::Less: return ~a & b;
    case ScalarOp::LessEqual: return ~a | b;
    default: return {};
  }
}

Expr simplify_binary(ScalarOp op, const Expr& a, const Expr& b) {
  if (a->type == DType::Bool) return simplify_boolean(op, a, b);
  if ((op == ScalarOp::Mul || op == ScalarOp::Div) && equals(b, 1)) return a;
  if (op == ScalarOp::Mul && equals(a, 1)) return b;
  if (is_float(a->type)) return {};
  if ((op == ScalarOp::Add || op == ScalarOp::Sub) && equals(b, 0)) return a;
  if (op == ScalarOp::Add && equals(a, 0)) return b;
  const std::optional<Sym> left = as_small_index(a);
  const std::optional<Sym> right = as_small_index(b);
  if (!left || !right) return {};
  switch (op) {
    case ScalarOp::Less: return nonnegative(*right - *left - 1);
    case ScalarOp::LessEqual: return nonnegative(*right - *left);
    case ScalarOp::Add: return position(*left + *right);
    case ScalarOp::Sub: return position(*left - *right);
    default: return {};
  }
}

Expr simplify(ScalarOp op, const std::vector<Expr>& x) {
  if (op == ScalarOp::Select) {
    if (is_constant(x[0])) return x[0]->bits ? x[1] : x[2];
    if (same(x[1], x[2])) return x[1];
    if (x[1]->type == DType::Bool) return (x[0] & x[1]) | (~x[0] & x[2]);
    return {};
  }
  if (op == ScalarOp::Fma && !is_float(x[0]->type)) return x[0] * x[1] + x[2];
  if (op == ScalarOp::Fma && equals(x[1], 1)) return x[2] + x[0];
  if (op == ScalarOp::Fma && equals(x[1], -1)) return x[2] - x[0];
  return x.size() == 2 ? simplify_binary(op, x[0], x[1]) : Expr();
}

std::vector<Expr> unify(std::initializer_list<ExprLike> values) {
  const auto* typed = std::ranges::find_if(values, [](const ExprLike& x) { return static_cast<bool>(x.expr); });
  if (typed == values.end()) bug("an expression of plain numbers has no type");
  std::vector<Expr> operands;
  for (const ExprLike& x : values) operands.push_back(x.expr ? x.expr : constant(typed->expr->type, x.number));
  return operands;
}

class Printer {
 public:
  explicit Printer(const Expr& root) { count(root); }

  std::string print(const Expr& x) {
    if (x->operands.empty() || uses_[x->fingerprint] == 1) return spell(x);
    const auto [entry, fresh] = names_.try_emplace(x->fingerprint, names_.size() + 1);
    const size_t name = entry->second;
    return fresh ? fmt::format("(t{} := {})", name, spell(x)) : fmt::format("t{}", name);
  }

 private:
  void count(const Expr& x) {
    if (++uses_[x->fingerprint] > 1) return;
    for (const Expr& operand : x->operands) count(operand);
  }

  std::string spell(const Expr& x) {
    const std::string operands = join(x->operands, [&](const Expr& operand) { return print(operand); });
    switch (x->op) {
      case ScalarOp::Constant:
        if (x->type == DType::Bool) return x->bits ? "True" : "False";
        if (x->type == DType::Float32) return fmt::format("{}", static_cast<float>(value_of(x)));
        if (x->type == DType::Float64) return fmt::format("{}", static_cast<double>(value_of(x)));
        return std::to_string(static_cast<int64_t>(value_of(x)));
      case ScalarOp::Param: return fmt::format("s{}", x->id);
      case ScalarOp::Position: return to_string(x->coords.front());
      case ScalarOp::NonNegative: return to_string(x->coords.front()) + " >= 0";
      case ScalarOp::Load:
        if (operands.empty()) return fmt::format("v{}{}", x->id, to_string(x->coords));
        return fmt::format("(v{}{} if {} else 0)", x->id, to_string(x->coords), operands);
      case ScalarOp::Cast: return fmt::format("{}({})", name_of(x->type), operands);
      case ScalarOp::Narrow: return fmt::format("{}({})", name_of(x->storage), operands);
      default: return fmt::format("{}({})", name_of(x->op), operands);
    }
  }

  std::unordered_map<Fingerprint, size_t, Fingerprint::Hash> uses_, names_;
};

}  // namespace

BlockFunction function_of(const ExprNode& node) {
  return block_function(node.op, node.operands.back()->type, node.op == ScalarOp::Narrow ? node.storage : node.type);
}

bool same(const Expr& a, const Expr& b) { return a->fingerprint == b->fingerprint; }

long double value_of(const Expr& constant) {
  const Bits bits = constant->bits;
  switch (constant->type) {
    case DType::Float32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::Float64: return std::bit_cast<double>(bits);
    case DType::Int32: return static_cast<int32_t>(bits);
    default: return static_cast<long double>(static_cast<int64_t>(bits));
  }
}

Expr from_bits(DType type, Bits bits) { return make({.op = ScalarOp::Constant, .type = type, .bits = bits}); }

Expr constant(DType type, long double value) {
  switch (compute_type(type)) {
    case DType::Float32: return from_bits(DType::Float32, std::bit_cast<uint32_t>(static_cast<float>(value)));
    case DType::Float64: return from_bits(DType::Float64, std::bit_cast<Bits>(static_cast<double>(value)));
    case DType::Int32: return from_bits(DType::Int32, static_cast<uint32_t>(static_cast<int64_t>(value)));
    case DType::Int64: return from_bits(DType::Int64, static_cast<Bits>(static_cast<int64_t>(value)));
    default: return boolean(value != 0);
  }
}

Expr boolean(bool value) { return from_bits(DType::Bool, static_cast<Bits>(value)); }
Expr param(int symbol) { return make({.op = ScalarOp::Param, .type = DType::Float64, .id = symbol}); }

Expr position(const Sym& index) {
  if (index.is_constant()) return from_bits(DType::Int64, static_cast<Bits>(index.constant_term()));
  return make({.op = ScalarOp::Position, .type = DType::Int64, .coords = {index}});
}

Expr nonnegative(const Sym& index) {
  if (provably_nonnegative(index)) return boolean(true);
  if (provably_nonnegative(-1 - index)) return boolean(false);
  return make({.op = ScalarOp::NonNegative, .type = DType::Bool, .coords = {index}});
}

Expr in_range(const Sym& index, const Sym& extent) { return nonnegative(index) & nonnegative(extent - 1 - index); }

Sym as_index(const Expr& value, const Sym& bound) {
  if (const std::optional<Sym> index = as_small_index(value)) return *index;
  if (bound.is(1)) return 0;
  const Fingerprint print = Hasher().add(value->fingerprint).add(bound.fingerprint()).finish();
  return Sym(std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Data,
                                               .a = bound,
                                               .data = value.node(),
                                               .vars = value->vars | kReadsData,
                                               .fingerprint = print}));
}

Expr load(int node, DType storage, Index coords, const Expr& mask) {
  if (mask && equals(mask, 0)) return constant(storage, 0);
  return make({.op = ScalarOp::Load,
               .type = compute_type(storage),
               .storage = storage,
               .id = node,
               .operands = mask && !is_constant(mask) ? std::vector{mask} : std::vector<Expr>{},
               .coords = std::move(coords),
               .vars = kReadsData});
}

Expr cast(const Expr& x, DType dtype) {
  const DType type = compute_type(dtype);
  // Eager takes a float to a uint8 through int64. A float32 beyond int32 has no low bits either way.
  if (dtype == DType::UInt8 && x->type == DType::Float64) return cast(cast(x, DType::Int64), dtype);
  if (x->type != type) return cast(fold_or_make({.op = ScalarOp::Cast, .type = type, .operands = {x}}), dtype);
  const auto is_from = [](const Expr& y) { return y->op == ScalarOp::Load || y->op == ScalarOp::Narrow; };
  const bool is_byte =
      x->op == ScalarOp::Cast && is_from(x->operands.front()) && size_of(x->operands.front()->storage) == 1;
  const bool fits = dtype == type || (is_from(x) && x->storage == dtype) || (is_byte && is_half(dtype));
  return fits ? x : fold_or_make({.op = ScalarOp::Narrow, .type = type, .storage = dtype, .operands = {x}});
}

Expr apply(ScalarOp op, std::vector<Expr> operands) {
  const DType type = operands.back()->type;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]->type != (op == ScalarOp::Select && i == 0 ? DType::Bool : type)) {
      bug(fmt::format("{} of {} and {}", name_of(op), name_of(operands[i]->type), name_of(type)));
    }
  }
  if (Expr simpler = simplify(op, operands)) return simpler;
  if (op == ScalarOp::Reinterpret) {
    const DType integer = size_of(type) == 8 ? DType::Int64 : DType::Int32;
    const DType real = size_of(type) == 8 ? DType::Float64 : DType::Float32;
    return fold_or_make({.op = op, .type = is_float(type) ? integer : real, .operands = std::move(operands)});
  }
  return fold_or_make({.op = op, .type = is_comparison(op) ? DType::Bool : type, .operands = std::move(operands)});
}

Expr apply(ScalarOp op, const ExprLike& a, const ExprLike& b) { return apply(op, unify({a, b})); }
Expr fma(const ExprLike& a, const ExprLike& b, const ExprLike& c) { return apply(ScalarOp::Fma, unify({a, b, c})); }
Expr operator~(const Expr& x) { return x ^ -1; }
Expr operator-(const Expr& x) { return apply(ScalarOp::Neg, {x}); }

Expr select(const Expr& condition, const ExprLike& a, const ExprLike& b) {
  std::vector<Expr> operands = unify({a, b});
  operands.insert(operands.begin(), condition);
  return apply(ScalarOp::Select, std::move(operands));
}

Bits evaluate(const Expr& x, std::span<const int64_t> symbols) {
  switch (x->op) {
    case ScalarOp::Constant: return x->bits;
    case ScalarOp::Param: return static_cast<Bits>(symbols[x->id]);
    case ScalarOp::Position: return static_cast<Bits>(x->coords.front().evaluate(symbols));
    case ScalarOp::NonNegative: return static_cast<Bits>(x->coords.front().evaluate(symbols) >= 0);
    case ScalarOp::Load: bug("a load has no value outside a kernel");
    default: return compute(*x, [&](const Expr& operand) { return evaluate(operand, symbols); });
  }
}

std::string to_string(const Expr& x) { return Printer(x).print(x); }

}  // namespace tiercel
