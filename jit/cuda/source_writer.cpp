#include "jit/cuda/source_writer.h"

#include <bit>
#include <cmath>

#include "ir/scalar/bounds.h"
#include "ir/support/join.h"

namespace tiercel::cuda {
namespace {

// Whether no partial sum of its terms can leave an int. It keeps room for a loop to step past its end.
bool is_small(const Sym& x) {
  long double reach = std::abs(static_cast<long double>(x.constant_term()));
  for (const Term& term : x.terms()) {
    long double size = std::abs(static_cast<long double>(term.coefficient));
    for (const AtomPtr& factor : term.factors) {
      const auto [low, high] = interval_of(Sym(factor));
      size *= std::max({-low, high, 1.0L});
    }
    reach += size;
  }
  return reach <= 1 << 30;
}

std::string integer_text(int64_t value, bool is_long) {
  if (value == (is_long ? INT64_MIN : INT32_MIN)) return fmt::format("({} - 1)", integer_text(value + 1, is_long));
  return fmt::format("{}{}", value, is_long ? "LL" : "");
}

std::string constant_text(const Expr& x) {
  switch (x->type) {
    case DType::Bool: return x->bits ? "true" : "false";
    case DType::Int32: return integer_text(static_cast<int32_t>(x->bits), false);
    case DType::Int64: return integer_text(static_cast<int64_t>(x->bits), true);
    case DType::Float32:
      if (const auto real = std::bit_cast<float>(static_cast<uint32_t>(x->bits)); std::isfinite(real))
        return fmt::format("{:.8e}f", real);
      return fmt::format("__uint_as_float({:#x}u)", static_cast<uint32_t>(x->bits));
    default:
      if (const auto real = std::bit_cast<double>(x->bits); std::isfinite(real)) return fmt::format("{:.16e}", real);
      return fmt::format("__longlong_as_double({})", integer_text(static_cast<int64_t>(x->bits), true));
  }
}

// CUDA's own, where the prelude has none of this name. Those of float32 end in "f".
std::string function_of(ScalarOp op, DType type) {
  const bool is_own = (op >= ScalarOp::Add && op <= ScalarOp::LessEqual && (op != ScalarOp::Rem || !is_float(type))) ||
                      op == ScalarOp::Neg || op == ScalarOp::Scale || op == ScalarOp::Reinterpret ||
                      (!is_float(type) && (op == ScalarOp::Abs || op == ScalarOp::Pow));
  if (is_own) return fmt::format("t_{}", name_of(op));
  const std::string_view name = op == ScalarOp::Rem        ? "fmod"
                                : op == ScalarOp::Abs      ? "fabs"
                                : op == ScalarOp::Round    ? "rint"
                                : op == ScalarOp::Exponent ? "logb"
                                                           : name_of(op);
  return fmt::format("{}{}", name, type == DType::Float32 ? "f" : "");
}

}  // namespace

std::string_view value_type(DType dtype) { return dtype == DType::Bool ? "bool" : element_type(compute_type(dtype)); }

std::string_view element_type(DType dtype) { return facts_of(dtype).cuda; }

std::string_view index_type(const Sym& x) { return is_small(x) ? "int" : "long long"; }

std::string call_of(ScalarOp op, std::string_view a, std::string_view b) {
  return fmt::format("t_{}({}, {})", name_of(op), a, b);
}

void SourceWriter::block(std::string_view head, const std::function<void()>& body) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  known_.emplace_back();
  body();
  known_.pop_back();
  line("}}");
}

std::string SourceWriter::remembered(Fingerprint key, std::string_view type,
                                     const std::function<std::string()>& compute) {
  for (const auto& names : known_) {
    if (const auto found = names.find(key); found != names.end()) return found->second;
  }
  const std::string text = compute();
  const std::string name = fresh("t");
  line("const {} {} = {};", type, name, text);
  return known_.back()[key] = name;
}

std::string SourceWriter::value(const Expr& x) {
  if (is_constant(x)) return constant_text(x);
  if (x->op == ScalarOp::Param) return scalar_parameter(x);
  return remembered(x->fingerprint, value_type(x->type), [&] { return computation(x); });
}

std::string SourceWriter::computation(const Expr& x) {
  std::vector<std::string> operands;
  for (const Expr& operand : x->operands) operands.push_back(value(operand));
  switch (x->op) {
    case ScalarOp::Position: return index(x->coords.front());
    case ScalarOp::NonNegative: return index(x->coords.front()) + " >= 0";
    case ScalarOp::Load: {
      const std::string read = row_values_.contains(x->id) ? row_values_.at(x->id) : fmt::format("widen({})", place(x));
      return operands.empty() ? read : fmt::format("{} ? {} : 0", operands[0], read);
    }
    case ScalarOp::Cast: return fmt::format("convert<{}>({})", value_type(x->type), operands[0]);
    case ScalarOp::Narrow: return fmt::format("widen(narrow<{}>({}))", element_type(x->storage), operands[0]);
    case ScalarOp::Select: return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
    default:
      static_cast<void>(tiercel::function_of(*x));  // raises as the interpreter would, for an op that the type lacks
      return fmt::format("{}({})", function_of(x->op, x->operands.back()->type), join(operands, std::identity()));
  }
}

std::string SourceWriter::index(const Sym& x) {
  const bool is_long = !is_small(x);
  if (x.is_constant()) return integer_text(x.constant_term(), is_long);
  if (x.as_atom()) return atom(x.terms().front().factors.front());
  return remembered(Hasher().add(x.fingerprint()).finish(), index_type(x), [&] {
    const auto product = [&](const Term& term) {
      const std::string factors = join(term.factors, [&](const AtomPtr& factor) { return atom(factor); }, " * ");
      return term.coefficient == 1 && !is_long
                 ? factors
                 : fmt::format("{} * {}", integer_text(term.coefficient, is_long), factors);
    };
    return join(x.terms(), product, " + ") +
           (x.constant_term() == 0 ? "" : " + " + integer_text(x.constant_term(), is_long));
  });
}

std::string SourceWriter::atom(const AtomPtr& factor) {
  if (factor->kind == Atom::Kind::Var) return fmt::format("i{}", factor->id);
  // What is the same for every thread is worked out once, by the host.
  if (factor->vars == 0) return scalar_parameter(position(Sym(factor)));
  const std::string_view type = index_type(Sym(factor));
  return remembered(Hasher().add(Sym(factor).fingerprint()).finish(), type, [&] {
    if (factor->kind == Atom::Kind::Data) return fmt::format("({}){}", type, value(Expr(factor->data)));
    const std::string a = index(factor->a), b = index(factor->b);
    const std::string_view common = is_small(factor->a) && is_small(factor->b) ? "int" : "long long";
    if (factor->kind != Atom::Kind::Div)
      return fmt::format("t_{}<{}>({}, {})", factor->kind == Atom::Kind::Min ? "min" : "max", common, a, b);
    return provably_nonnegative(factor->a) ? fmt::format("(unsigned {0}){1} / (unsigned {0}){2}", common, a, b)
                                           : fmt::format("divide_down<{}>({}, {})", common, a, b);
  });
}

std::string SourceWriter::pointer(int node, DType dtype) {
  const auto [found, is_new] = pointers_.try_emplace(node, fmt::format("p{}", parameters_.size()));
  if (is_new) {
    parameters_.push_back(fmt::format("{}* {}", element_type(dtype), found->second));
    arguments_.push_back({node});
  }
  return found->second;
}

std::string SourceWriter::scalar_parameter(const Expr& scalar) {
  const auto [found, is_new] = scalars_.try_emplace(scalar->fingerprint, fmt::format("s{}", parameters_.size()));
  if (is_new) {
    parameters_.push_back(fmt::format("{} {}", value_type(scalar->type), found->second));
    arguments_.push_back({.scalar = scalar});
  }
  return found->second;
}

}  // namespace tiercel::cuda
