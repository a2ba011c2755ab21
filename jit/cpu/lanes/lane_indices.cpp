// Index arithmetic. Whatever is the same in every lane stays in Scalars, and lanes are 32 bits wide where that is
// enough.
#include <algorithm>
#include <bit>

#include "ir/scalar/bounds.h"
#include "ir/trace/trace.h"
#include "jit/cpu/lanes/lane_group.h"

namespace tiercel {
Type LaneGroup::lane_type(const Sym& x) const { return has_small_indices_ || fits_int32(x) ? Type::I32 : Type::I64; }

LaneGroup::SplitIndex LaneGroup::split(const Sym& x) {
  SplitIndex index{.constant = x.constant_term(), .lane_step = k_->scalar(0)};
  std::map<int, Sym> steps;
  Sym invariant;
  for (const Term& term : x.terms()) {
    Term rest = term;
    const auto varying = std::ranges::find_if(term.factors, &Atom::vars);
    const size_t count = std::erase_if(rest.factors, [](const AtomPtr& atom) { return atom->vars != 0; });
    if (count == 0) {
      invariant = invariant + Sym(0, {term});
    } else if (count == 1 && (*varying)->kind == Atom::Kind::Var) {
      steps[(*varying)->id] = steps[(*varying)->id] + Sym(0, {rest});
    } else if (const Reg value = lower_term(term, Type::I32); k_->type(value) == Type::Scalar) {
      index.scalars.push_back(value);
    } else {
      index.irregular = index.irregular + Sym(0, {term});
    }
  }
  for (const auto& [var, step] : steps) {
    const Binding& binding = vars_.at(var);
    index.scalars.push_back(k_->multiply(binding.base, context_->invariant(step)));
    if (var == along_) index.lane_step = context_->invariant(step);
    index.constant += binding.offset * step.constant_term();
    invariant = invariant + (step - step.constant_term()) * binding.offset;
  }
  index.scalars.push_back(context_->invariant(invariant));
  std::erase_if(index.scalars, [&](Reg reg) {
    index.constant += k_->constant_value(reg).value_or(0);
    return k_->constant_value(reg).has_value();
  });
  // Outermost first, so that partial sums are hoisted.
  std::ranges::stable_sort(index.scalars, {}, [&](Reg reg) { return k_->depth(reg); });
  return index;
}

Reg LaneGroup::sum_of_scalars(const SplitIndex& index) {
  Reg sum = k_->scalar(index.constant);
  for (const Reg part : index.scalars) sum = k_->add(sum, part);
  return sum;
}

Reg LaneGroup::as_index_vector(Reg reg, Type type) {
  return k_->type(reg) == Type::Scalar ? k_->broadcast(type, reg) : k_->convert(type, reg);
}

Reg LaneGroup::lane_offsets(const SplitIndex& index, Type type) {
  Reg sum = k_->multiply(k_->pure({Code::LaneNumbers, type}), k_->broadcast(type, index.lane_step));
  for (const Term& term : index.irregular.terms()) sum = k_->add(sum, lower_term(term, type));
  return sum;
}

Reg LaneGroup::lower_index(const Sym& x, Type type) {
  const SplitIndex index = split(x);
  const Reg uniform = sum_of_scalars(index);
  if (k_->constant_value(index.lane_step) == 0 && index.irregular.is(0)) return uniform;
  return k_->add(lane_offsets(index, type), k_->broadcast(type, uniform));
}

Reg LaneGroup::scalar(const Sym& x) {
  const Reg value = lower_index(x, Type::I64);
  if (k_->type(value) != Type::Scalar) bug("a loop's extent varies from lane to lane");
  return value;
}

Reg LaneGroup::lower_term(const Term& term, Type type) {
  Reg uniform = k_->scalar(term.coefficient);
  Reg lanes = kNoReg;
  for (const AtomPtr& atom : term.factors) {
    Reg factor = kNoReg;
    if (atom->vars == 0) {
      factor = context_->invariant(Sym(atom));
    } else {
      factor = atom->kind == Atom::Kind::Var ? lower_index(Sym(atom), type) : lower_atom(*atom);
    }
    if (k_->type(factor) == Type::Scalar) {
      uniform = k_->multiply(uniform, factor);
    } else {
      lanes = lanes == kNoReg ? k_->convert(type, factor) : k_->multiply(lanes, k_->convert(type, factor));
    }
  }
  return lanes == kNoReg ? uniform : k_->multiply(lanes, k_->broadcast(type, uniform));
}

Reg LaneGroup::lower_atom(const Atom& atom) {
  if (const auto found = lowered_.find(atom.fingerprint); found != lowered_.end()) return found->second;
  const Reg reg = lower_uncached(atom);
  return lowered_[atom.fingerprint] = reg;
}

Reg LaneGroup::lower_uncached(const Atom& atom) {
  if (atom.kind == Atom::Kind::Data) {
    const Reg value = lower(Expr(atom.data));
    context_->note_data_index(value, atom.a);
    return k_->type(value) != Type::Scalar && k_->is_uniform(value) ? k_->pure({Code::FirstLane, Type::Scalar, value})
                                                                    : value;
  }
  if (atom.kind == Atom::Kind::Div) return lower_division(atom);
  const Type type = std::max(lane_type(atom.a), lane_type(atom.b));
  const Reg a = lower_index(atom.a, type);
  const Reg b = lower_index(atom.b, type);
  const ScalarOp op = atom.kind == Atom::Kind::Min ? ScalarOp::Min : ScalarOp::Max;
  if (k_->type(a) == Type::Scalar && k_->type(b) == Type::Scalar) return k_->apply(op, a, b);
  return k_->apply(op, as_index_vector(a, type), as_index_vector(b, type));
}

Reg LaneGroup::lower_division(const Atom& atom) {
  const Type type = lane_type(atom.a);
  const Reg dividend = lower_index(atom.a, type);
  const Reg divisor = context_->invariant(atom.b);
  if (k_->type(dividend) == Type::Scalar) return k_->floor_divide(dividend, divisor);
  if (const auto known = static_cast<uint64_t>(atom.b.constant_term());
      atom.b.is_constant() && std::has_single_bit(known)) {
    return k_->apply(ScalarOp::ShiftRight, dividend, k_->constant(type, std::countr_zero(known)));
  }
  // A correctly rounded quotient of integers that the float type holds never rounds across a whole number.
  const Interval range = interval_of(atom.a);
  const bool small = has_small_indices_ || std::max({-range.low, range.high, interval_of(atom.b).high}) < kSmallIndex;
  const Type real = small ? Type::F32 : Type::F64;
  const Reg quotient = k_->apply(ScalarOp::Div, k_->convert(real, dividend), k_->convert(real, divisor));
  return k_->convert(type, k_->apply(ScalarOp::Floor, quotient));
}

Reg LaneGroup::lower_nonnegative(const Sym& x) {
  const SplitIndex index = split(x);
  const std::optional<int64_t> step = k_->constant_value(index.lane_step);
  Reg uniform = sum_of_scalars(index);
  if (step == 0 && index.irregular.is(0)) return k_->apply(ScalarOp::LessEqual, k_->scalar(0), uniform);
  Type type = lane_type(x);
  // Lanes that lie close together have the same signs after their common part is clamped.
  if (type == Type::I64 && index.irregular.is(0) && step && std::abs(*step) < (1 << 20)) {
    uniform = k_->apply(ScalarOp::Max, k_->apply(ScalarOp::Min, uniform, k_->scalar(1 << 30)), k_->scalar(-(1 << 30)));
    type = Type::I32;
  }
  return k_->apply(ScalarOp::Less, k_->constant(type, -1),
                   k_->add(lane_offsets(index, type), k_->broadcast(type, uniform)));
}

}  // namespace tiercel
