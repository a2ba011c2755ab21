#include "jit/x86/emitter.h"

#include <bit>

#include "ir/support/error.h"

namespace tiercel::x86 {
namespace {

bool is_immediate(int64_t value) { return value == static_cast<int32_t>(value); }

// asmjit's register allocator does not know that a dot product reads its destination. So an FMA stands in until it has
// run.
class DotProducts : public asmjit::Pass {
 public:
  DotProducts(std::vector<std::pair<asmjit::InstNode*, InstId>> nodes, bool avx512)
      : Pass("dots"), nodes_(std::move(nodes)), avx512_(avx512) {}

  asmjit::Error run(asmjit::Zone* /*zone*/, asmjit::Logger* /*logger*/) override {
    for (const auto& [node, id] : nodes_) {
      node->setId(id);
      if (!avx512_) node->addOptions(asmjit::InstOptions::kX86_Vex);  // AVX-VNNI has its own encoding
    }
    return asmjit::kErrorOk;
  }

 private:
  std::vector<std::pair<asmjit::InstNode*, InstId>> nodes_;
  bool avx512_;
};

}  // namespace

void Emitter::emit_function() {
  asmjit::FuncNode* function = cc_.addFunc(asmjit::FuncSignatureT<void, const void*, int64_t, int64_t, void*>());
  function->frame().setAvxEnabled();
  function->frame().setAvxCleanup();
  if (avx512_) function->frame().setAvx512Enabled();
  for (size_t i = 0; i < parameters_.size(); ++i) function->setArg(i, parameters_[i] = cc_.newInt64());
  emit_block(0);
  cc_.endFunc();
  if (!dot_products_.empty()) cc_.addPassT<DotProducts>(std::move(dot_products_), avx512_);
}

void Emitter::add_dot_product(const Instruction& x, InstId id) {
  cc_.emit(Inst::kIdVfmadd231ps, values_[x.a], vec(x.b), vec_or_memory(x.c));
  dot_products_.emplace_back(cc_.cursor()->as<asmjit::InstNode>(), id);
}

void Emitter::emit_block(int block) {
  for (const Reg reg : kernel_.blocks[block]) {
    if (at(reg).code == Code::Loop) {
      emit_loop(reg);
    } else {
      values_[reg] = emit(at(reg));
    }
  }
}

void Emitter::emit_loop(Reg index) {
  const Instruction& x = at(index);
  const asmjit::Label top = cc_.newLabel();
  const asmjit::Label done = cc_.newLabel();
  const Gp counter = copy_of_gp(x.a);
  values_[index] = counter;
  if (!is_constant(x.a) || !is_constant(x.b)) {
    cc_.emit(Inst::kIdCmp, counter, gp_or_immediate(x.b));
    cc_.jge(done);
  }
  cc_.bind(top);
  emit_block(x.body);
  cc_.add(counter, x.imm);
  cc_.emit(Inst::kIdCmp, counter, gp_or_immediate(x.b));
  cc_.jl(top);
  cc_.bind(done);
}

Operand Emitter::emit(const Instruction& x) {
  switch (x.code) {
    case Code::Parameter: return parameters_[x.imm];
    case Code::Argument: {
      const Gp result = cc_.newInt64();
      cc_.mov(result, asmjit::x86::qword_ptr(gp(x.a), static_cast<int32_t>(x.imm * 8)));
      return result;
    }
    case Code::Constant:
      if (x.type == Type::Scalar || (x.type == Type::Mask && avx512_)) return {};
      if (x.type != Type::Mask) return splat(x.type, x.imm);
      return pooled(32 / lanes_, lanes_, [&](int lane) { return -(x.imm >> lane & 1); });
    case Code::LaneNumbers: return pooled(bytes_of(x.type) / lanes_, lanes_, [](int lane) { return lane; });
    case Code::LanesBelow: return lanes_below(x);
    case Code::Broadcast: return x.type == Type::Mask ? broadcast_truth(x.a) : broadcast(x.type, gp(x.a));
    case Code::FirstLane: {
      const Gp result = cc_.newInt64();
      cc_.vpextrq(result, vec(x.a).xmm(), 0);
      if (!is_wide(at(x.a).type)) cc_.movsxd(result, result.r32());
      return result;
    }
    case Code::AnyLane: {
      // Adding all ones carries unless there was none.
      const Gp result = cc_.newInt64();
      cc_.mov(result.r32(), mask_bits(x.a));
      cc_.add(result, (1 << lanes_) - 1);
      cc_.shr(result, lanes_);
      return result;
    }
    case Code::SwapLanes: return swap_lanes(x);
    case Code::Shuffle: return shuffle(x);
    case Code::Apply: return x.type == Type::Scalar ? scalar_apply(x) : vector_apply(x);
    case Code::Patch: return patch(x);
    case Code::FloorDiv: return floor_divide(x);
    case Code::Offset: {
      const Gp result = cc_.newInt64();
      if (is_constant(x.b) && is_immediate(at(x.b).imm * x.imm)) {
        cc_.lea(result, asmjit::x86::ptr(gp(x.a), static_cast<int32_t>(at(x.b).imm * x.imm)));
        return result;
      }
      cc_.lea(result, asmjit::x86::ptr(gp(x.a), gp(x.b), std::countr_zero(static_cast<uint64_t>(x.imm))));
      return result;
    }
    case Code::Convert: return convert(x);
    case Code::Bitcast: return copy_of_vec(x.a);
    case Code::HalfToFloat: return make(bytes_of(x.type), Inst::kIdVcvtph2ps, packed(vec(x.a), 2));
    case Code::FloatToHalf:
      return make(bytes_of(x.type), Inst::kIdVpmovzxwd, make(lanes_ * 2, Inst::kIdVcvtps2ph, vec(x.a), asmjit::Imm(0)));
    case Code::MultiplyBytes: return make(bytes_of(x.type), Inst::kIdVpmaddubsw, vec(x.a), vec_or_memory(x.b));
    case Code::AddHalves: return make(bytes_of(x.type), Inst::kIdVpaddw, vec(x.a), vec_or_memory(x.b));
    case Code::MultiplyHalves: return make(bytes_of(x.type), Inst::kIdVpmaddwd, vec(x.a), vec_or_memory(x.b));
    case Code::Load: return load(x);
    case Code::LoadOne: return load_one(x);
    case Code::LoadApart: return load_apart(x);
    case Code::StoreApart: store_apart(x); return {};
    case Code::Gather: return gather(x);
    case Code::Store: store(x); return {};
    case Code::StoreOne: store_one(x); return {};
    case Code::Scatter: scatter(x); return {};
    case Code::Prefetch: cc_.prefetcht0(address(x, 0)); return {};
    case Code::Accumulate:
      cc_.emit(is_wide(x.type) ? Inst::kIdVfmadd231pd : Inst::kIdVfmadd231ps, values_[x.a], vec(x.b),
               vec_or_memory(x.c));
      return {};
    case Code::AddPairs: add_dot_product(x, Inst::kIdVdpbf16ps); return {};
    case Code::AddQuads: add_dot_product(x, Inst::kIdVpdpbusd); return {};
    case Code::Variable: return copy_of_vec(x.a);
    case Code::Assign: cc_.emit(Inst::kIdVmovaps, values_[x.a], vec(x.b)); return {};
    case Code::Loop: break;
  }
  bug("a loop has no value of its own");
}

Gp Emitter::scalar_apply(const Instruction& x) {
  const auto in_place = [&](InstId id) {
    const Gp result = copy_of_gp(x.a);
    cc_.emit(id, result, gp_or_immediate(x.b));
    return result;
  };
  const auto extreme = [&](InstId move_if_beaten) {
    const Gp result = copy_of_gp(x.a);
    const Gp other = gp(x.b);
    cc_.cmp(result, other);
    cc_.emit(move_if_beaten, result, other);
    return result;
  };
  const auto truth = [&](InstId set) {
    const Gp result = cc_.newInt64();
    const Gp left = gp(x.a);
    const Operand right = gp_or_immediate(x.b);
    cc_.xor_(result.r32(), result.r32());
    cc_.emit(Inst::kIdCmp, left, right);
    cc_.emit(set, result.r8());
    return result;
  };
  switch (x.op) {
    case ScalarOp::Add: return in_place(Inst::kIdAdd);
    case ScalarOp::Sub: return in_place(Inst::kIdSub);
    case ScalarOp::Mul: {
      const auto factor = static_cast<uint64_t>(at(x.b).imm);
      if (!is_constant(x.b) || !std::has_single_bit(factor)) return in_place(Inst::kIdImul);
      const Gp result = copy_of_gp(x.a);
      cc_.shl(result, std::countr_zero(factor));
      return result;
    }
    case ScalarOp::And: return in_place(Inst::kIdAnd);
    case ScalarOp::Or: return in_place(Inst::kIdOr);
    case ScalarOp::Xor: return in_place(Inst::kIdXor);
    case ScalarOp::Min: return extreme(Inst::kIdCmovg);
    case ScalarOp::Max: return extreme(Inst::kIdCmovl);
    case ScalarOp::Equal: return truth(Inst::kIdSete);
    case ScalarOp::NotEqual: return truth(Inst::kIdSetne);
    case ScalarOp::Less: return truth(Inst::kIdSetl);
    case ScalarOp::LessEqual: return truth(Inst::kIdSetle);
    case ScalarOp::Select: {
      const Gp result = copy_of_gp(x.c);
      const Gp chosen = gp(x.b);
      const Gp condition = gp(x.a);
      cc_.test(condition, condition);
      cc_.cmovnz(result, chosen);
      return result;
    }
    default: bug(fmt::format("{} has no scalar form", name_of(x.op)));
  }
}

Gp Emitter::floor_divide(const Instruction& x) {
  const Gp quotient = copy_of_gp(x.a);
  if (const auto divisor = static_cast<uint64_t>(at(x.b).imm); is_constant(x.b) && std::has_single_bit(divisor)) {
    cc_.sar(quotient, std::countr_zero(divisor));
    return quotient;
  }
  const Gp divisor = gp(x.b);
  const Gp remainder = cc_.newInt64();
  cc_.cqo(remainder, quotient);
  cc_.idiv(remainder, quotient, divisor);
  cc_.sar(remainder, 63);
  cc_.add(quotient, remainder);
  return quotient;
}

Vec Emitter::new_vector(int bytes) {
  if (bytes <= 16) return cc_.newXmm();
  if (bytes == 32) return cc_.newYmm();
  return cc_.newZmm();
}

Mem Emitter::splat(Type type, int64_t bits) {
  return pooled(bytes_of(type) / lanes_, lanes_, [=](int) { return bits; });
}

Mem Emitter::splat_real(Type type, double value) {
  return splat(type,
               type == Type::F64 ? std::bit_cast<int64_t>(value) : std::bit_cast<int32_t>(static_cast<float>(value)));
}

Gp Emitter::copy_of_gp(Reg reg) {
  const Gp result = cc_.newInt64();
  cc_.emit(Inst::kIdMov, result, is_constant(reg) ? Operand(asmjit::Imm(at(reg).imm)) : values_[reg]);
  return result;
}

Gp Emitter::gp(Reg reg) { return is_constant(reg) ? copy_of_gp(reg) : values_[reg].as<Gp>(); }

Operand Emitter::gp_or_immediate(Reg reg) {
  return is_constant(reg) && is_immediate(at(reg).imm) ? Operand(asmjit::Imm(at(reg).imm)) : gp(reg);
}

Vec Emitter::copy_of_vec(Reg reg) { return make(bytes_of(at(reg).type), Inst::kIdVmovups, values_[reg]); }
Vec Emitter::vec(Reg reg) { return values_[reg].isMem() ? copy_of_vec(reg) : values_[reg].as<Vec>(); }
Operand Emitter::vec_or_memory(Reg reg) { return values_[reg]; }

KReg Emitter::k(Reg reg) {
  if (reg != kNoReg && !is_constant(reg)) return values_[reg].as<KReg>();
  const KReg result = cc_.newKw();
  cc_.kmovw(result, pooled(2, 1, [&](int) { return reg == kNoReg ? (1 << lanes_) - 1 : at(reg).imm; }));
  return result;
}

Mem Emitter::spill_slot(int number) {
  if (!spill_.hasBase()) spill_ = cc_.newStack(4 * 64, 64);
  return spill_.cloneAdjusted(64L * number);
}

}  // namespace tiercel::x86
