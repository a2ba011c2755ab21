// Comparisons, and the masks that they give.
#include "ir/support/error.h"
#include "jit/x86/emitter.h"

namespace tiercel::x86 {
namespace {

using asmjit::Imm;

// vcmpps and vpcmpd number these four alike. For floats, only "not equal" is true of a NaN.
Imm predicate(ScalarOp op) {
  switch (op) {
    case ScalarOp::Equal: return 0;
    case ScalarOp::Less: return 1;
    case ScalarOp::LessEqual: return 2;
    default: return 4;
  }
}

}  // namespace

Operand Emitter::mask_apply(const Instruction& x) {
  const auto logical = [&](InstId on_k, InstId on_vectors) -> Operand {
    if (!avx512_) return make(32, on_vectors, vec(x.a), vec_or_memory(x.b));
    const KReg result = cc_.newKw();
    cc_.emit(on_k, result, k(x.a), k(x.b));
    return result;
  };
  switch (x.op) {
    case ScalarOp::And: return logical(Inst::kIdKandw, Inst::kIdVandps);
    case ScalarOp::Or: return logical(Inst::kIdKorw, Inst::kIdVorps);
    case ScalarOp::Xor: return logical(Inst::kIdKxorw, Inst::kIdVxorps);
    default:
      if (!is_comparison(x.op)) bug(fmt::format("{} is not defined for masks", name_of(x.op)));
      return compare(x.op, at(x.a).type, x.a, x.b);
  }
}

Operand Emitter::compare(ScalarOp op, Type type, Reg a, Reg b) {
  if (!avx512_) {
    const Vec result = compare_avx2(op, type, vec(a), vec(b));
    return bytes_of(type) == 32 ? result : make(32, Inst::kIdVpmovsxdq, result);
  }
  const InstId on_floats = is_wide(type) ? Inst::kIdVcmppd : Inst::kIdVcmpps;
  const InstId on_integers = is_wide(type) ? Inst::kIdVpcmpq : Inst::kIdVpcmpd;
  const KReg result = cc_.newKw();
  cc_.emit(is_float(type) ? on_floats : on_integers, result, vec(a), vec_or_memory(b), predicate(op));
  return result;
}

Vec Emitter::compare_avx2(ScalarOp op, Type type, const Vec& a, const Vec& b) {
  const int bytes = bytes_of(type);
  if (is_float(type)) return make(bytes, is_wide(type) ? Inst::kIdVcmppd : Inst::kIdVcmpps, a, b, predicate(op));
  if (op == ScalarOp::Equal) return make(bytes, is_wide(type) ? Inst::kIdVpcmpeqq : Inst::kIdVpcmpeqd, a, b);
  if (op == ScalarOp::Less) return make(bytes, is_wide(type) ? Inst::kIdVpcmpgtq : Inst::kIdVpcmpgtd, b, a);
  const Vec opposite = compare_avx2(op == ScalarOp::NotEqual ? ScalarOp::Equal : ScalarOp::Less, type, b, a);
  return make(bytes, Inst::kIdVxorps, opposite, splat(type, -1));
}

Operand Emitter::lanes_below(const Instruction& x) {
  if (!avx512_) {
    const Type type = lanes_ == 4 ? Type::I64 : Type::I32;
    return make(32, is_wide(type) ? Inst::kIdVpcmpgtq : Inst::kIdVpcmpgtd, broadcast(type, gp(x.a)),
                pooled(32 / lanes_, lanes_, [](int lane) { return lane; }));
  }
  const Gp bits = mask_bits(kNoReg);
  const KReg result = cc_.newKw();
  cc_.bzhi(bits, bits, gp(x.a).r32());
  cc_.kmovw(result, bits);
  return result;
}

Operand Emitter::broadcast_truth(Reg truth) {
  const Gp bits = copy_of_gp(truth);
  cc_.neg(bits);
  if (!avx512_) return broadcast(lanes_ == 4 ? Type::I64 : Type::I32, bits);
  const KReg result = cc_.newKw();
  cc_.and_(bits, (1 << lanes_) - 1);
  cc_.kmovw(result, bits.r32());
  return result;
}

Vec Emitter::low_halves(const Vec& wide) {
  if (avx512_) return make(32, Inst::kIdVpmovqd, wide);
  return make(16, Inst::kIdVshufps, wide.xmm(), make(16, Inst::kIdVextractf128, wide, Imm(1)), Imm(0x88));
}

Vec Emitter::mask_for(Reg mask, Type type) {
  if (mask == kNoReg) return make(bytes_of(type), Inst::kIdVmovups, splat(type, -1));
  return bytes_of(type) == 32 ? vec(mask) : low_halves(vec(mask));
}

Vec Emitter::select(Reg mask, Type type, const Operand& chosen, const Vec& otherwise) {
  if (!avx512_) return make(bytes_of(type), Inst::kIdVblendvps, otherwise, chosen, mask_for(mask, type));
  const Vec result = new_vector(type);
  const KReg lanes = k(mask);
  cc_.k(lanes).emit(is_wide(type) ? Inst::kIdVblendmpd : Inst::kIdVblendmps, result, otherwise, chosen);
  return result;
}

Gp Emitter::mask_bits(Reg mask) {
  const Gp bits = cc_.newInt32();
  if (mask == kNoReg) {
    cc_.mov(bits, (1 << lanes_) - 1);
  } else if (avx512_) {
    const Mem held = spill_slot(3).cloneResized(2);
    cc_.kmovw(held, k(mask));
    cc_.movzx(bits, held);
    cc_.and_(bits, (1 << lanes_) - 1);  // the register may have more bits than there are lanes
  } else {
    cc_.emit(lanes_ == 4 ? Inst::kIdVmovmskpd : Inst::kIdVmovmskps, bits, vec(mask));
  }
  return bits;
}

}  // namespace tiercel::x86
