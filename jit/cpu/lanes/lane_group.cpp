// Values. Indices are in lane_indices.cpp, and loads and stores in lane_memory.cpp.
#include "jit/cpu/lanes/lane_group.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "jit/cpu/lanes/vector_math.h"

namespace tiercel {
namespace {

// int32 values sit sign-extended in Scalars, so only what cannot overflow is done there.
bool has_scalar_form(ScalarOp op, DType type) {
  using enum ScalarOp;
  if (is_float(type)) return false;
  if (is_comparison(op) || op == Select || op == Min || op == Max || op == And || op == Or || op == Xor) return true;
  return type == DType::Int64 && (op == Add || op == Sub || op == Mul);
}

}  // namespace

LaneGroup LaneGroup::at(int var, Reg value, int64_t further) const {
  LaneGroup group = *this;
  group.lowered_.clear();
  const std::optional<int64_t> known = k_->constant_value(value);
  group.vars_[var] = known ? Binding{k_->scalar(0), *known + further} : Binding{value, further};
  return group;
}

LaneGroup LaneGroup::along(int var, Reg first, int number, Reg mask) const {
  LaneGroup group = at(var, first, int64_t{number} * k_->lanes());
  group.along_ = var;
  group.number_ = number;
  group.mask_ = mask;
  return group;
}

Reg LaneGroup::as_vector(Reg reg, DType type) {
  return k_->type(reg) == Type::Scalar ? k_->broadcast(vector_type(type), reg) : reg;
}

Reg LaneGroup::vector(const Expr& x) { return as_vector(lower(x), x->type); }

Reg LaneGroup::lower(const Expr& x) {
  if (const auto found = lowered_.find(x->fingerprint); found != lowered_.end()) return found->second;
  const Reg reg = lower_uncached(x);
  return lowered_[x->fingerprint] = reg;
}

Reg LaneGroup::lower_uncached(const Expr& x) {
  if (x->vars == 0) return is_float(x->type) ? as_vector(context_->invariant(x), x->type) : context_->invariant(x);
  switch (x->op) {
    case ScalarOp::Position: return lower_index(x->coords.front(), Type::I64);
    case ScalarOp::NonNegative: return lower_nonnegative(x->coords.front());
    case ScalarOp::Load: return lower_load(x);
    case ScalarOp::Cast: return lower_cast(x);
    case ScalarOp::Reinterpret: return k_->pure({Code::Bitcast, vector_type(x->type), vector(x->operands.front())});
    case ScalarOp::Narrow: return narrow(vector(x->operands.front()), x->storage);
    default: return lower_apply(x);
  }
}

Reg LaneGroup::lower_apply(const Expr& x) {
  std::array<Reg, 3> operands = {kNoReg, kNoReg, kNoReg};
  bool scalar = has_scalar_form(x->op, x->operands.back()->type);
  for (size_t i = 0; i < x->operands.size(); ++i) {
    operands[i] = x->op == ScalarOp::Select && i > 0 ? lower_arm(x, i == 1) : lower(x->operands[i]);
    scalar = scalar && k_->type(operands[i]) == Type::Scalar;
  }
  for (size_t i = 0; i < x->operands.size() && !scalar; ++i) operands[i] = as_vector(operands[i], x->operands[i]->type);
  const std::optional<VectorForm> form = vector_form(*x, k_->lanes());
  if (!form) return k_->apply(x->op, operands[0], operands[1], operands[2]);
  const Reg value = vector(form->value);
  if (!form->out_of_range) return value;
  return k_->pure({.code = Code::Patch,
                   .type = k_->type(value),
                   .a = operands[0],
                   .b = operands[1],
                   .c = vector(form->out_of_range),
                   .d = value,
                   .op = x->op});
}

Reg LaneGroup::lower_cast(const Expr& x) {
  const Expr& from = x->operands.front();
  if (x->type == DType::Bool) return lower(ne(from, 0));
  const Type type = vector_type(x->type);
  // A small index goes through 32-bit lanes, so that the kernel keeps all of its lanes.
  const bool is_small_index = from->op == ScalarOp::Position && fits_int32(from->coords.front());
  const Reg value = is_small_index ? lower_index(from->coords.front(), Type::I32) : lower(from);
  if (k_->type(value) == Type::Mask) return lower(select(from, constant(x->type, 1), 0));
  if (k_->type(value) != Type::Scalar || is_float(type)) return k_->convert(type, value);
  return from->type == DType::Int64 ? k_->broadcast(type, value) : value;
}

Reg LaneGroup::narrow(Reg value, DType dtype) {
  if (dtype == compute_type(dtype)) return value;
  if (is_float(dtype)) return from_memory(to_memory(value, dtype), dtype);
  if (dtype == DType::UInt8) return k_->apply(ScalarOp::And, value, k_->constant(Type::I32, 0xff));
  const Reg spare_bits = k_->constant(Type::I32, 32 - 8 * size_of(dtype));
  return k_->apply(ScalarOp::ShiftRight, k_->apply(ScalarOp::ShiftLeft, value, spare_bits), spare_bits);
}

}  // namespace tiercel
