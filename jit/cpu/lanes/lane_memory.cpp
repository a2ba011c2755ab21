// Loads and stores.
#include <utility>

#include "ir/scalar/bounds.h"
#include "ir/support/error.h"
#include "jit/cpu/lanes/lane_group.h"

namespace tiercel {
namespace {

// What the memory instructions move: booleans and 16-bit floats travel as integers.
DType moved_as(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : is_half(dtype) ? DType::Int16 : dtype; }

// Whether the low halves of its float32s are surely zero, or it is a quiet NaN.
bool is_bfloat16(const KernelBuilder& k, Reg value, int depth = 0) {
  using enum ScalarOp;
  constexpr int kDeepest = 6;
  const Instruction& x = k.instruction(value);
  if (x.code == Code::Constant) return (x.imm & 0xffff) == 0;
  if (x.code == Code::Bitcast) {
    const Instruction& bits = k.instruction(x.a);
    return (bits.op == ShiftLeft && k.constant_value(bits.b) == 16) ||
           (bits.op == And && (k.constant_value(bits.b).value_or(1) & 0xffff) == 0);
  }
  if (x.code != Code::Apply || depth == kDeepest) return false;
  const auto is_too = [&](Reg operand) { return is_bfloat16(k, operand, depth + 1); };
  if (x.op == Neg || x.op == Abs || x.op == CopySign) return is_too(x.a);
  return x.op == Select ? is_too(x.b) && is_too(x.c) : (x.op == Min || x.op == Max) && is_too(x.a) && is_too(x.b);
}

// The first vector's lanes, the second's and so on, by turns.
std::vector<Reg> by_turns(KernelBuilder& k, std::vector<Reg> values) {
  const size_t half = values.size() / 2;
  for (size_t round = 1; round < values.size(); round *= 2) {
    const std::vector<Reg> before = values;
    for (size_t i = 0; i < half; ++i) std::ranges::copy(k.zip(before[i], before[i + half]), &values[2 * i]);
  }
  return values;
}

}  // namespace

LaneGroup::Access LaneGroup::access(const Expr& place, bool is_store, bool must_scatter, bool is_conditional) {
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
  if (index.irregular.is(0) && (step == 2 || step == -1) && !is_store &&
      (!context_->is_written(place->id) || context_->is_row_buffer(place->id)))
    pattern = step == 2 ? Pattern::EveryOther : Pattern::Reversed;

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

Reg LaneGroup::from_mask(Reg mask) {
  return k_->apply(ScalarOp::Select, mask, k_->constant(Type::I32, 1), k_->constant(Type::I32, 0));
}

Reg LaneGroup::to_mask(Reg numbers) { return k_->apply(ScalarOp::Less, k_->constant(k_->type(numbers), 0), numbers); }

Reg LaneGroup::load_reversed(Instruction load, const std::function<Reg(const Instruction&)>& emit) {
  if (load.c != kNoReg) load.c = to_mask(k_->reversed(from_mask(load.c)));
  load.imm -= k_->lanes() - 1;
  return k_->reversed(emit(load));
}

// The second load starts one element early, so that it ends at the last one wanted.
Reg LaneGroup::load_every_other(Instruction load, const std::function<Reg(const Instruction&)>& emit) {
  const Reg zero = k_->constant(Type::I32, 0);
  const Reg wanted = load.c == kNoReg ? kNoReg : from_mask(load.c);
  const auto half = [&](Shuffle::Kind spread) {
    if (wanted != kNoReg) load.c = to_mask(k_->shuffle({spread}, wanted, zero));
    return emit(load);
  };
  const Reg low = half(Shuffle::Kind::SpreadLow);
  load.imm += k_->lanes() - 1;
  const Reg high = half(Shuffle::Kind::SpreadHigh);
  if (!is_wide(load.type)) return k_->shuffle({Shuffle::Kind::Alternate}, low, high);
  return k_->unzip(low, k_->pure({.code = Code::SwapLanes, .type = load.type, .a = high, .imm = 1})).front();
}

// The same where the memory is whole pairs, so that no load need straddle two cache lines.
Reg LaneGroup::load_from_pairs(Instruction load, bool takes_second,
                               const std::function<Reg(const Instruction&)>& emit) {
  load.imm -= static_cast<int>(takes_second);
  std::array halves = {emit(load), kNoReg};
  load.imm += k_->lanes();
  if (!takes_second) load.c = k_->lanes_below(k_->scalar(k_->lanes() - 1));
  halves.back() = emit(load);
  if (is_wide(load.type)) return k_->unzip(halves.front(), halves.back())[takes_second ? 1 : 0];
  Reg& swapped = halves[takes_second ? 0 : 1];
  swapped = k_->pure({.code = Code::SwapLanes, .type = load.type, .a = swapped, .imm = 1});
  return k_->shuffle({Shuffle::Kind::Alternate}, halves.front(), halves.back());
}

Reg LaneGroup::lower_load(const Expr& x) {
  if (const auto found = row_values_.find(x->id); found != row_values_.end()) return found->second;
  const Reg condition = x->operands.empty() ? kNoReg : lower(x->operands.front());
  auto [pattern, load] =
      access(x, false, condition != kNoReg && k_->type(condition) != Type::Scalar, condition != kNoReg);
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
    const Sym& address = x->coords.front();
    if (pattern == Access::Pattern::EveryOther && load.c == kNoReg && size_of(load.element) >= 4 &&
        exact_quotient(address - address.constant_term(), 2))
      return load_from_pairs(load, address.constant_term() % 2 != 0, emit);
    if (pattern == Access::Pattern::Reversed) return from_memory(load_reversed(load, emit), x->storage);
    return from_memory(pattern == Access::Pattern::EveryOther ? load_every_other(load, emit) : emit(load), x->storage);
  }
  load.code = Code::LoadOne;
  if (!is_float(x->storage)) load.type = Type::Scalar;
  if (condition == kNoReg) return from_memory(emit(load), x->storage);
  const Reg pick = load.type == Type::Scalar ? condition : as_vector(condition, DType::Bool);
  return from_memory(k_->apply(ScalarOp::Select, pick, emit(load), k_->constant(load.type, 0)), x->storage);
}

void LaneGroup::store(const Expr& destination, Reg value) {
  // Its loads would have been hoisted.
  if (!context_->is_written(destination->id)) bug("a kernel stores to a buffer that it took to be read-only");
  // Lanes that all name one place still store in order, so that the last one wins.
  auto [pattern, store] = access(destination, true, along_ >= 0, false);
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

void LaneGroup::store_by_turns(const Expr& destination, std::vector<Reg> values) {
  for (Reg& value : values) value = to_memory(value, destination->storage);
  const std::vector<Reg> vectors = by_turns(*k_, values);
  const std::vector<Reg> masks =
      by_turns(*k_, std::vector(mask_ == kNoReg ? 0 : values.size(), mask_ == kNoReg ? kNoReg : from_mask(mask_)));
  const Reg start = pointer(destination);
  for (int64_t i = 0; i < std::ssize(vectors); ++i) {
    k_->here({.code = Code::Store,
              .type = k_->type(vectors[i]),
              .a = start,
              .c = masks.empty() ? kNoReg : to_mask(masks[i]),
              .d = vectors[i],
              .imm = i * k_->lanes(),
              .element = moved_as(destination->storage)});
  }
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
  const Reg bits = k_->pure({Code::Bitcast, Type::I32, value});
  if (is_bfloat16(*k_, value)) return k_->apply(ShiftRight, bits, integer(16));
  // To nearest, ties to even. A NaN must not carry into the exponent.
  const Reg odd = k_->apply(And, k_->apply(ShiftRight, bits, integer(16)), integer(1));
  const Reg rounded = k_->apply(ShiftRight, k_->add(k_->add(bits, integer(0x7fff)), odd), integer(16));
  return k_->apply(Select, k_->apply(Equal, value, value), rounded, integer(0x7fc0));
}

}  // namespace tiercel
