// Vector arithmetic. What has no instructions calls the reference block function.
#include <immintrin.h>

#include <bit>
#include <cmath>

#include "jit/x86/emitter.h"

namespace tiercel::x86 {
namespace {

using asmjit::Imm;

// `slots` holds three operands and then the result, 64 bytes each.
__attribute__((target("avx"))) void run_block_function(BlockFunction function, std::byte* slots, int lanes) {
  _mm256_zeroupper();  // the C library's SSE code stalls on dirty upper halves
  function(slots + 192, slots, slots + 64, slots + 128, lanes);
}

int64_t sign_bit(Type type) { return is_wide(type) ? INT64_MIN : INT32_MIN; }

}  // namespace

Operand Emitter::vector_apply(const Instruction& x) {
  if (x.type == Type::Mask) return mask_apply(x);
  if (x.op == ScalarOp::Select) return select(x.a, x.type, vec_or_memory(x.b), vec(x.c));
  const std::optional<Vec> result = is_float(x.type) ? float_apply(x) : integer_apply(x);
  return result ? *result : call_reference(x.op, x);
}

std::optional<Vec> Emitter::float_apply(const Instruction& x) {
  const int bytes = bytes_of(x.type);
  const auto sized = [&](InstId narrow, InstId wide) { return is_wide(x.type) ? wide : narrow; };
  const auto binary = [&](InstId narrow, InstId wide) {
    return make(bytes, sized(narrow, wide), vec(x.a), vec_or_memory(x.b));
  };
  const auto rounded = [&](int mode) {
    const InstId id =
        avx512_ ? sized(Inst::kIdVrndscaleps, Inst::kIdVrndscalepd) : sized(Inst::kIdVroundps, Inst::kIdVroundpd);
    return make(bytes, id, vec(x.a), Imm(mode | 8));
  };
  const auto magnitude = [&] { return make(bytes, Inst::kIdVandps, vec(x.a), splat(x.type, ~sign_bit(x.type))); };
  switch (x.op) {
    case ScalarOp::Add: return binary(Inst::kIdVaddps, Inst::kIdVaddpd);
    case ScalarOp::Sub: return binary(Inst::kIdVsubps, Inst::kIdVsubpd);
    case ScalarOp::Mul: return binary(Inst::kIdVmulps, Inst::kIdVmulpd);
    case ScalarOp::Div: return binary(Inst::kIdVdivps, Inst::kIdVdivpd);
    case ScalarOp::Fma: return fused_multiply_add(x);
    case ScalarOp::Min:
    case ScalarOp::Max: return float_extreme(x);
    case ScalarOp::Sqrt: return make(bytes, sized(Inst::kIdVsqrtps, Inst::kIdVsqrtpd), vec(x.a));
    case ScalarOp::Neg: return make(bytes, Inst::kIdVxorps, vec(x.a), splat(x.type, sign_bit(x.type)));
    case ScalarOp::Abs: return magnitude();
    case ScalarOp::CopySign:
      return make(bytes, Inst::kIdVorps, magnitude(),
                  make(bytes, Inst::kIdVandps, vec(x.b), splat(x.type, sign_bit(x.type))));
    case ScalarOp::Round: return rounded(0);
    case ScalarOp::Floor: return rounded(1);
    case ScalarOp::Ceil: return rounded(2);
    case ScalarOp::Trunc: return rounded(3);
    case ScalarOp::Scale: return avx512_ ? binary(Inst::kIdVscalefps, Inst::kIdVscalefpd) : scale_avx2(x);
    case ScalarOp::Exponent:
      return avx512_ ? make(bytes, sized(Inst::kIdVgetexpps, Inst::kIdVgetexppd), vec(x.a)) : exponent_avx2(x);
    default: return std::nullopt;
  }
}

Vec Emitter::fused_multiply_add(const Instruction& x) {
  const Vec result = copy_of_vec(x.a);
  if (is_constant(x.b)) {
    cc_.emit(is_wide(x.type) ? Inst::kIdVfmadd132pd : Inst::kIdVfmadd132ps, result, vec(x.c), vec_or_memory(x.b));
  } else {
    cc_.emit(is_wide(x.type) ? Inst::kIdVfmadd213pd : Inst::kIdVfmadd213ps, result, vec(x.b), vec_or_memory(x.c));
  }
  return result;
}

// The instruction gives its second operand if either is NaN, so only a NaN in the first needs more.
Vec Emitter::float_extreme(const Instruction& x) {
  const bool wide = is_wide(x.type);
  const int bytes = bytes_of(x.type);
  const InstId id =
      x.op == ScalarOp::Max ? (wide ? Inst::kIdVmaxpd : Inst::kIdVmaxps) : (wide ? Inst::kIdVminpd : Inst::kIdVminps);
  const Vec a = vec(x.a);
  const Vec result = make(bytes, id, a, vec_or_memory(x.b));
  const int64_t bits = at(x.a).imm;
  if (is_constant(x.a) &&
      !std::isnan(wide ? std::bit_cast<double>(bits) : std::bit_cast<float>(static_cast<int32_t>(bits)))) {
    return result;
  }
  const InstId compare = wide ? Inst::kIdVcmppd : Inst::kIdVcmpps;
  const Imm unordered = 3;
  if (!avx512_) return make(bytes, Inst::kIdVorps, result, make(bytes, compare, a, a, unordered));  // all ones is a NaN
  const KReg is_nan = cc_.newKw();
  const Vec blended = new_vector(bytes);
  cc_.emit(compare, is_nan, a, a, unordered);
  cc_.k(is_nan).emit(wide ? Inst::kIdVblendmpd : Inst::kIdVblendmps, blended, result, a);
  return blended;
}

// In two steps, since 2^n alone may lie outside the type where the product does not.
Vec Emitter::scale_avx2(const Instruction& x) {
  const bool wide = is_wide(x.type);
  const int bytes = bytes_of(x.type);
  const int int_bytes = bytes_of(Type::I32);
  const int bias = wide ? 1023 : 127;
  Vec n = make(bytes, wide ? Inst::kIdVmaxpd : Inst::kIdVmaxps, vec(x.b), splat_real(x.type, 2 - 2 * bias));
  n = make(bytes, wide ? Inst::kIdVminpd : Inst::kIdVminps, n, splat_real(x.type, 2 * bias));
  n = make(int_bytes, wide ? Inst::kIdVcvttpd2dq : Inst::kIdVcvttps2dq, n);
  const Vec half = make(int_bytes, Inst::kIdVpsrad, n, Imm(1));
  Vec result = vec(x.a);
  for (const Vec& part : {half, make(int_bytes, Inst::kIdVpsubd, n, half)}) {
    const Vec biased = make(int_bytes, Inst::kIdVpaddd, part, splat(Type::I32, bias));
    const Vec power = wide ? make(bytes, Inst::kIdVpsllq, make(bytes, Inst::kIdVpmovzxdq, biased), Imm(52))
                           : make(bytes, Inst::kIdVpslld, biased, Imm(23));
    result = make(bytes, wide ? Inst::kIdVmulpd : Inst::kIdVmulps, result, power);
  }
  return result;
}

// The exponent field becomes the low bits of a float whose last place is 1.
Vec Emitter::exponent_avx2(const Instruction& x) {
  const bool wide = is_wide(x.type);
  const int bytes = bytes_of(x.type);
  const double carrier = wide ? 0x1p52 : 0x1p23;
  const Vec field = make(bytes, wide ? Inst::kIdVpsrlq : Inst::kIdVpsrld, vec(x.a), Imm(wide ? 52 : 23));
  return make(bytes, wide ? Inst::kIdVsubpd : Inst::kIdVsubps,
              make(bytes, Inst::kIdVorps, field, splat_real(x.type, carrier)),
              splat_real(x.type, carrier + (wide ? 1023 : 127)));
}

std::optional<Vec> Emitter::integer_apply(const Instruction& x) {
  const bool wide = is_wide(x.type);
  const int bytes = bytes_of(x.type);
  const bool lacks_wide = wide && !avx512_;
  const auto binary = [&](InstId narrow, InstId wider) {
    return make(bytes, wide ? wider : narrow, vec(x.a), vec_or_memory(x.b));
  };
  const auto zero = [&] { return make(bytes, Inst::kIdVmovups, splat(x.type, 0)); };
  const auto if_less = [&](const Vec& a, const Vec& b, const Vec& chosen, const Vec& otherwise) {
    return make(bytes, Inst::kIdVblendvpd, otherwise, chosen, compare_avx2(ScalarOp::Less, x.type, a, b));
  };
  switch (x.op) {
    case ScalarOp::Add: return binary(Inst::kIdVpaddd, Inst::kIdVpaddq);
    case ScalarOp::Sub: return binary(Inst::kIdVpsubd, Inst::kIdVpsubq);
    case ScalarOp::And: return binary(Inst::kIdVandps, Inst::kIdVandps);
    case ScalarOp::Or: return binary(Inst::kIdVorps, Inst::kIdVorps);
    case ScalarOp::Xor: return binary(Inst::kIdVxorps, Inst::kIdVxorps);
    case ScalarOp::ShiftLeft: return binary(Inst::kIdVpsllvd, Inst::kIdVpsllvq);
    case ScalarOp::Neg: return make(bytes, wide ? Inst::kIdVpsubq : Inst::kIdVpsubd, zero(), vec(x.a));
    case ScalarOp::Min:
      return lacks_wide ? if_less(vec(x.a), vec(x.b), vec(x.a), vec(x.b)) : binary(Inst::kIdVpminsd, Inst::kIdVpminsq);
    case ScalarOp::Max:
      return lacks_wide ? if_less(vec(x.a), vec(x.b), vec(x.b), vec(x.a)) : binary(Inst::kIdVpmaxsd, Inst::kIdVpmaxsq);
    case ScalarOp::Abs:
      if (!lacks_wide) return make(bytes, wide ? Inst::kIdVpabsq : Inst::kIdVpabsd, vec(x.a));
      return if_less(vec(x.a), zero(), make(bytes, Inst::kIdVpsubq, zero(), vec(x.a)), vec(x.a));
    case ScalarOp::ShiftRight: {
      if (!lacks_wide) return binary(Inst::kIdVpsravd, Inst::kIdVpsravq);
      const Vec sign = compare_avx2(ScalarOp::Less, x.type, vec(x.a), zero());
      return make(bytes, Inst::kIdVxorps,
                  make(bytes, Inst::kIdVpsrlvq, make(bytes, Inst::kIdVxorps, vec(x.a), sign), vec_or_memory(x.b)),
                  sign);
    }
    case ScalarOp::Mul: {
      if (!lacks_wide) return binary(Inst::kIdVpmulld, Inst::kIdVpmullq);
      const auto high_by_low = [&](Reg high, Reg low) {
        return make(bytes, Inst::kIdVpmuludq, make(bytes, Inst::kIdVpsrlq, vec(high), Imm(32)), vec_or_memory(low));
      };
      const Vec cross = make(bytes, Inst::kIdVpaddq, high_by_low(x.a, x.b), high_by_low(x.b, x.a));
      return make(bytes, Inst::kIdVpaddq, binary(0, Inst::kIdVpmuludq), make(bytes, Inst::kIdVpsllq, cross, Imm(32)));
    }
    default: return std::nullopt;
  }
}

Vec Emitter::broadcast(Type type, const Gp& bits) {
  const InstId id = is_wide(type) ? Inst::kIdVpbroadcastq : Inst::kIdVpbroadcastd;
  if (avx512_) return make(bytes_of(type), id, is_wide(type) ? bits : Gp(bits.r32()));
  return make(bytes_of(type), id, make(16, Inst::kIdVmovq, bits));
}

Vec Emitter::convert(const Instruction& x) {
  const Type from = at(x.a).type;
  const int bytes = bytes_of(x.type);
  if (from == Type::Scalar) {
    const Vec cleared = make(16, Inst::kIdVmovq, gp(x.a));
    const Vec one = make(16, is_wide(x.type) ? Inst::kIdVcvtsi2sd : Inst::kIdVcvtsi2ss, cleared, gp(x.a));
    return make(bytes, is_wide(x.type) ? Inst::kIdVbroadcastsd : Inst::kIdVbroadcastss, one);
  }
  if (from == Type::I64 && x.type == Type::I32) return low_halves(vec(x.a));
  if (!avx512_ && (from == Type::I64 || (x.type == Type::I64 && from != Type::I32)))
    return call_reference(ScalarOp::Cast, x);
  // Rows are the source and columns the result, both in the order I32, I64, F32, F64.
  constexpr std::array<std::array<InstId, 4>, 4> kConversions = {{
      {0, Inst::kIdVpmovsxdq, Inst::kIdVcvtdq2ps, Inst::kIdVcvtdq2pd},
      {0, 0, Inst::kIdVcvtqq2ps, Inst::kIdVcvtqq2pd},
      {Inst::kIdVcvttps2dq, Inst::kIdVcvttps2qq, 0, Inst::kIdVcvtps2pd},
      {Inst::kIdVcvttpd2dq, Inst::kIdVcvttpd2qq, Inst::kIdVcvtpd2ps, 0},
  }};
  const auto place = [](Type type) { return static_cast<size_t>(type) - static_cast<size_t>(Type::I32); };
  return make(bytes, kConversions[place(from)][place(x.type)], vec(x.a));
}

Vec Emitter::swap_lanes(const Instruction& x) {
  const int bytes = bytes_of(x.type);
  const int64_t distance = x.imm * bytes / lanes_;
  const Vec a = vec(x.a);
  if (distance <= 8) return make(bytes, Inst::kIdVpermilps, a, Imm(distance == 4 ? 0xb1 : 0x4e));
  if (bytes == 32) return make(bytes, Inst::kIdVpermpd, a, Imm(0x4e));
  return make(bytes, Inst::kIdVshuff32x4, a, a, Imm(distance == 16 ? 0xb1 : 0x4e));
}

Vec Emitter::shuffle(const Instruction& x) {
  const int bytes = bytes_of(x.type);
  // A wide lane moves as two narrow ones.
  const int lanes = bytes / 4;
  Shuffle how = Shuffle::decoded(x.imm);
  how.width *= lanes / lanes_;
  const auto source = [&](int lane) { return how.source(lane, lanes); };
  const Vec a = vec(x.a);
  const Vec b = vec(x.b);
  const auto sources = [&] { return make(bytes, Inst::kIdVmovups, pooled(4, lanes, source)); };
  const bool low = how.kind == Shuffle::Kind::Low;
  if (how.width == 2) return make(bytes, Inst::kIdVshufps, a, b, Imm(low ? 0x44 : 0xee));
  if (avx512_) {
    const Vec result = copy_of_vec(x.a);
    cc_.emit(Inst::kIdVpermt2ps, result, sources(), b);
    return result;
  }
  if (how.width == 4)
    return low ? make(bytes, Inst::kIdVinsertf128, a, b.xmm(), Imm(1))
               : make(bytes, Inst::kIdVperm2f128, a, b, Imm(0x31));
  if (how.kind == Shuffle::Kind::Alternate) {
    const Vec pairs = make(bytes, Inst::kIdVshufps, a, b, Imm(0xd8));
    return bytes == 16 ? pairs : make(bytes, Inst::kIdVpermpd, pairs, Imm(0xd8));
  }
  if (how.width == 1) {
    return make(bytes, Inst::kIdVblendps, low ? a : make(bytes, Inst::kIdVmovshdup, a),
                low ? make(bytes, Inst::kIdVmovsldup, b) : b, Imm(0xaa));
  }
  // With its sources in a register, asmjit may spill an operand of vpermilps that cannot be in memory.
  const Vec spread = bytes == 16
                         ? make(bytes, Inst::kIdVpermilps, a, Imm(how.kind == Shuffle::Kind::SpreadLow ? 0x50 : 0xfa))
                         : make(bytes, Inst::kIdVpermps, sources(), a);
  return make(bytes, Inst::kIdVblendps, spread, b, Imm(how.kind == Shuffle::Kind::SpreadLow ? 0xaa : 0x55));
}

Vec Emitter::call_reference(ScalarOp op, const Instruction& x) {
  cc_.emit(Inst::kIdVmovups, spill_slot(0), vec(x.a));
  if (x.b != kNoReg) cc_.emit(Inst::kIdVmovups, spill_slot(1), vec(x.b));
  const Gp function = cc_.newIntPtr();
  const Gp slots = cc_.newIntPtr();
  const Gp trampoline = cc_.newIntPtr();
  cc_.mov(function, Imm(block_function(op, element_type(at(x.a).type), element_type(x.type))));
  cc_.lea(slots, spill_slot(0));
  cc_.mov(trampoline, Imm(&run_block_function));
  asmjit::InvokeNode* call = nullptr;
  if (cc_.invoke(&call, trampoline, asmjit::FuncSignatureT<void, void*, void*, int>()) == asmjit::kErrorOk) {
    call->setArg(0, function);
    call->setArg(1, slots);
    call->setArg(2, Imm(lanes_));
  }
  return make(bytes_of(x.type), Inst::kIdVmovups, spill_slot(3));
}

Vec Emitter::patch(const Instruction& x) {
  const Vec result = copy_of_vec(x.d);
  const Gp lanes = mask_bits(x.c);
  const asmjit::Label done = cc_.newLabel();
  cc_.test(lanes, lanes);
  cc_.jz(done);
  cc_.emit(Inst::kIdVmovaps, result, select(x.c, x.type, call_reference(x.op, x), result));
  cc_.bind(done);
  return result;
}

}  // namespace tiercel::x86
