// Loads and stores.
#include <utility>

#include "ir/scalar/bounds.h"
#include "ir/support/error.h"
#include "jit/cpu/lanes/lane_group.h"

namespace tiercel {
namespace {

// What the memory instructions move: booleans and 16-bit floats travel as integers.
DType moved_as(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : is_half(dtype) ? DType::Int16 : dtype; }

}  // namespace

LaneGroup::Access LaneGroup::access(const Expr& place, bool must_scatter, bool is_conditional) {
  using Pattern = Access::Pattern;
  const DType element = moved_as(place->storage);
  const bool interleaved = context_->is_row_buffer(place->id) && context_->row_width() > 1;
  const Sym& address = place->coords.front();
  SplitIndex index = split(interleaved ? address * context_->row_width() + int64_t{number_} * k_->lanes() : address);
  const std::optional<int64_t> step = interleaved ? 1 : k_->constant_value(index.lane_step);
  Pattern pattern = Pattern::Scattered;
  const bool is_apart = index.irregular.is(0) && step && *step != 0 && std::abs(*step) < (1 << 22);
  if (is_apart && size_of(element) == 4 && k_->lanes() <= 8 && mask_ == kNoReg && !is_conditional)
    pattern = Pattern::Apart;
  if (index.irregular.is(0) && step == 1) pattern = Pattern::Consecutive;
  if (index.irregular.is(0) && step == 0 && !must_scatter) pattern = Pattern::Uniform;
  if (index.irregular.is(0) && step == 2 && size_of(element) <= 4 && !context_->is_written(place->id))
    pattern = Pattern::EveryOther;

  Instruction instruction{
      .type = vector_type(compute_type(element)), .a = context_->pointer_to(place->id), .element = element};
  if (std::abs(index.constant) < (1 << 24)) {
    instruction.imm = index.constant;
  } else {
    index.scalars.insert(index.scalars.begin(), k_->scalar(index.constant));
  }
  if (pattern == Pattern::Apart) instruction.step = static_cast<int>(*step);
  if (pattern == Pattern::Scattered) {
    const bool near = has_small_indices_ || (step && std::abs(*step) < (1 << 24) && fits_int32(index.irregular * 2));
    instruction.b = lane_offsets(index, near ? Type::I32 : Type::I64);
  } else if (!index.scalars.empty()) {
    instruction.b = index.scalars.back();
    index.scalars.pop_back();
  }
  for (const Reg part : index.scalars) instruction.a = k_->offset(instruction.a, part, element);
  if (pattern != Pattern::Uniform && !interleaved) instruction.c = mask_;
  return {pattern, instruction};
}

Reg LaneGroup::pointer(const Expr& load) {
  return k_->offset(context_->pointer_to(load->id), sum_of_scalars(split(load->coords.front())), load->storage);
}

// The second load starts one element early, so that it ends at the last one wanted.
Reg LaneGroup::load_every_other(Instruction load, const std::function<Reg(const Instruction&)>& emit) {
  const Reg zero = k_->constant(Type::I32, 0);
  const Reg wanted = load.c == kNoReg ? kNoReg : k_->apply(ScalarOp::Select, load.c, k_->constant(Type::I32, 1), zero);
  const auto half = [&](Shuffle::Kind spread) {
    if (wanted != kNoReg) load.c = k_->apply(ScalarOp::Less, zero, k_->shuffle({spread}, wanted, zero));
    return emit(load);
  };
  const Reg low = half(Shuffle::Kind::SpreadLow);
  load.imm += k_->lanes() - 1;
  return k_->shuffle({Shuffle::Kind::Alternate}, low, half(Shuffle::Kind::SpreadHigh));
}

Reg LaneGroup::lower_load(const Expr& x) {
  if (const auto found = row_values_.find(x->id); found != row_values_.end()) return found->second;
  const Reg condition = x->operands.empty() ? kNoReg : lower(x->operands.front());
  auto [pattern, load] = access(x, condition != kNoReg && k_->type(condition) != Type::Scalar, condition != kNoReg);
  const auto emit = [&](const Instruction& instruction) {
    return context_->is_written(x->id) ? k_->here(instruction) : k_->pure(instruction);
  };
  // Where a condition fails the address may be bad, so the kernel's arguments stand in for it. Even under a mask, a
  // page that is not there costs microseconds.
  if (condition != kNoReg && k_->type(condition) == Type::Scalar && pattern != Access::Pattern::Scattered) {
    const Reg offset = k_->plus(load.b == kNoReg ? k_->scalar(0) : load.b, std::exchange(load.imm, 0));
    load.a = k_->apply(ScalarOp::Select, condition, k_->offset(load.a, offset, load.element),
                       context_->parameter(kArgumentsParameter));
    load.b = kNoReg;
  }
  if (pattern != Access::Pattern::Uniform) {
    load.code = pattern == Access::Pattern::Scattered ? Code::Gather
                : pattern == Access::Pattern::Apart   ? Code::LoadApart
                                                      : Code::Load;
    if (condition != kNoReg) {
      const Reg wanted = as_vector(condition, DType::Bool);
      load.c = load.c == kNoReg ? wanted : k_->apply(ScalarOp::And, load.c, wanted);
    }
    return from_memory(pattern == Access::Pattern::EveryOther ? load_every_other(load, emit) : emit(load), x->storage);
  }
  load.code = Code::LoadOne;
  if (!is_float(x->storage)) load.type = Type::Scalar;
  if (condition == kNoReg) return from_memory(emit(load), x->storage);
  const Reg pick = load.type == Type::Scalar ? condition : as_vector(condition, DType::Bool);
  return from_memory(k_->apply(ScalarOp::Select, pick, emit(load), k_->constant(load.type, 0)), x->storage);
}

void LaneGroup::store(const Expr& destination, Reg value) {
  // Its loads would have been hoisted, and its pattern might be one that only loads have.
  if (!context_->is_written(destination->id)) bug("a kernel stores to a buffer that it took to be read-only");
  // Lanes that all name one place still store in order, so that the last one wins.
  auto [pattern, store] = access(destination, along_ >= 0, false);
  if (pattern == Access::Pattern::Consecutive) {
    store.code = Code::Store;
  } else if (pattern == Access::Pattern::Apart) {
    store.code = Code::StoreApart;
  } else {
    store.code = along_ < 0 && pattern == Access::Pattern::Uniform ? Code::StoreOne : Code::Scatter;
  }
  store.d = to_memory(value, destination->storage);
  k_->here(store);
}

Reg LaneGroup::from_memory(Reg bits, DType dtype) {
  switch (dtype) {
    case DType::Bool: return k_->apply(ScalarOp::NotEqual, bits, k_->constant(k_->type(bits), 0));
    case DType::Float16: return k_->pure({Code::HalfToFloat, Type::F32, bits});
    case DType::BFloat16:
      return k_->pure({Code::Bitcast, Type::F32, k_->apply(ScalarOp::ShiftLeft, bits, k_->constant(Type::I32, 16))});
    default: return bits;
  }
}

Reg LaneGroup::to_memory(Reg value, DType dtype) {
  using enum ScalarOp;
  const auto integer = [&](int64_t x) { return k_->constant(Type::I32, x); };
  if (dtype == DType::Bool) return k_->apply(Select, value, integer(1), integer(0));
  if (dtype == DType::Float16) return k_->pure({Code::FloatToHalf, Type::I32, value});
  if (dtype != DType::BFloat16) return value;
  // To nearest, ties to even. A NaN must not carry into the exponent.
  const Reg bits = k_->pure({Code::Bitcast, Type::I32, value});
  const Reg odd = k_->apply(And, k_->apply(ShiftRight, bits, integer(16)), integer(1));
  const Reg rounded = k_->apply(ShiftRight, k_->add(k_->add(bits, integer(0x7fff)), odd), integer(16));
  return k_->apply(Select, k_->apply(Equal, value, value), rounded, integer(0x7fc0));
}

}  // namespace tiercel
