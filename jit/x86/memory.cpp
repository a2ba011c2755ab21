// Loads and stores. None touches a byte outside its mask.
#include <bit>

#include "jit/x86/emitter.h"

namespace tiercel::x86 {
namespace {

uint32_t shift_for(int bytes) { return std::countr_zero(static_cast<unsigned>(bytes)); }
bool is_under_32_bits(const Instruction& x) { return size_of(x.element) < 4; }

Gp low_part(const Gp& reg, int bytes) {
  if (bytes == 1) return reg.r8();
  if (bytes == 2) return reg.r16();
  return bytes == 4 ? Gp(reg.r32()) : Gp(reg.r64());
}

}  // namespace

Mem Emitter::address(const Instruction& x, int bytes) {
  const int size = size_of(x.element);
  const auto displacement = static_cast<int32_t>(x.imm * size);
  if (x.b == kNoReg) return asmjit::x86::ptr(gp(x.a), displacement, bytes);
  if (at(x.b).type == Type::Scalar) return asmjit::x86::ptr(gp(x.a), gp(x.b), shift_for(size), displacement, bytes);
  return asmjit::x86::ptr(gp(x.a), vec(x.b), shift_for(size), displacement);
}

Vec Emitter::load(const Instruction& x) {
  if (!avx512_ && x.c != kNoReg && is_under_32_bits(x)) return move_lane_by_lane(x);
  const Mem from = address(x, lanes_ * size_of(x.element));
  InstId id = is_wide(x.type) ? Inst::kIdVmovupd : Inst::kIdVmovups;
  if (x.element == DType::UInt8) id = Inst::kIdVpmovzxbd;
  if (x.element == DType::Int8) id = Inst::kIdVpmovsxbd;
  if (x.element == DType::Int16) id = Inst::kIdVpmovsxwd;
  if (x.c == kNoReg) return make(bytes_of(x.type), id, from);
  if (!avx512_) return make(bytes_of(x.type), Inst::kIdVmaskmovps, mask_for(x.c, x.type), from);
  const Vec result = new_vector(x.type);
  const KReg mask = k(x.c);
  cc_.k(mask).z().emit(id, result, from);
  return result;
}

void Emitter::load_element(const Gp& to, const Mem& from, DType element) {
  InstId id = element == DType::UInt8 ? Inst::kIdMovzx : Inst::kIdMovsx;
  if (size_of(element) >= 4) id = size_of(element) == 4 ? Inst::kIdMovsxd : Inst::kIdMov;
  cc_.emit(id, to, from);
}

Operand Emitter::load_one(const Instruction& x) {
  const Mem from = address(x, size_of(x.element));
  if (x.type != Type::Scalar && !is_under_32_bits(x))
    return make(bytes_of(x.type), is_wide(x.type) ? Inst::kIdVbroadcastsd : Inst::kIdVbroadcastss, from);
  const Gp value = cc_.newInt64();
  load_element(value, from, x.element);
  return x.type == Type::Scalar ? Operand(value) : broadcast(x.type, value);
}

Vec Emitter::load_apart(const Instruction& x) {
  const Mem first = address(x, 4);
  const int bytes = bytes_of(x.type);
  const auto element = [&](int lane) {
    return make(bytes, Inst::kIdVbroadcastss, first.cloneAdjusted(4L * lane * x.step));
  };
  Vec result = element(0);
  for (int lane = 1; lane < lanes_; ++lane) {
    if (!avx512_) {
      result = make(bytes, Inst::kIdVblendps, result, element(lane), asmjit::Imm(1 << lane));
      continue;
    }
    // That blend cannot reach AVX-512's further registers.
    const Vec sources = make(bytes, Inst::kIdVmovups, pooled(4, lanes_, [&](int i) { return i == lane ? lanes_ : i; }));
    cc_.emit(Inst::kIdVpermt2ps, result, sources, element(lane));
  }
  return result;
}

void Emitter::store_apart(const Instruction& x) {
  const Mem first = address(x, 4);
  Vec four = vec(x.d).xmm();
  for (int lane = 0; lane < lanes_; ++lane) {
    if (lane == 4) four = make(16, avx512_ ? Inst::kIdVextractf32x4 : Inst::kIdVextractf128, vec(x.d), asmjit::Imm(1));
    cc_.emit(Inst::kIdVextractps, first.cloneAdjusted(4L * lane * x.step), four, asmjit::Imm(lane % 4));
  }
}

Vec Emitter::gather(const Instruction& x) {
  if (is_under_32_bits(x)) return move_lane_by_lane(x);
  const InstId by_narrow = is_wide(x.type) ? Inst::kIdVgatherdpd : Inst::kIdVgatherdps;
  const InstId by_wide = is_wide(x.type) ? Inst::kIdVgatherqpd : Inst::kIdVgatherqps;
  const InstId id = is_wide(at(x.b).type) ? by_wide : by_narrow;
  const Mem from = address(x, 0);
  const Vec result = make(bytes_of(x.type), Inst::kIdVmovups, splat(x.type, 0));
  // The instruction clears its mask, so it gets a copy.
  if (avx512_) {
    const KReg mask = cc_.newKw();
    cc_.kmovw(mask, k(x.c));
    cc_.k(mask).emit(id, result, from);
  } else {
    cc_.emit(id, result, from, make(bytes_of(x.type), Inst::kIdVmovups, mask_for(x.c, x.type)));
  }
  return result;
}

// The low bytes of each 32-bit lane, side by side.
Vec Emitter::packed(const Vec& lanes, int element_bytes) {
  if (avx512_) return make(lanes_ * element_bytes, element_bytes == 1 ? Inst::kIdVpmovdb : Inst::kIdVpmovdw, lanes);
  const int bytes = bytes_of(Type::I32);
  const Mem picks =
      pooled(1, bytes, [&](int byte) { return (byte % 16 / element_bytes * 4 + byte % element_bytes) % 16; });
  const Vec halves = make(bytes, Inst::kIdVpshufb, lanes, picks);
  if (bytes == 16) return halves;
  return make(16, element_bytes == 1 ? Inst::kIdVpunpckldq : Inst::kIdVpunpcklqdq, halves.xmm(),
              make(16, Inst::kIdVextracti128, halves, asmjit::Imm(1)));
}

// AMD's CPUs take longer over one of AVX2's masked stores than over several plain ones.
void Emitter::store_tail(const Instruction& x, int count) {
  constexpr std::array kExtractions = {Inst::kIdVpextrb, Inst::kIdVpextrw, Inst::kIdVpextrd};
  const int bytes = count * size_of(x.element);
  Vec rest = is_under_32_bits(x) ? packed(vec(x.d), size_of(x.element)) : vec(x.d);
  for (int done = 0, piece = 16; done < bytes; piece /= 2) {
    if (bytes - done < piece) continue;
    if (done == 16) rest = make(16, Inst::kIdVextractf128, rest, asmjit::Imm(1));
    const Mem to = address(x, piece).cloneAdjusted(done);
    if (piece >= 8) {
      cc_.emit(piece == 16 ? Inst::kIdVmovups : Inst::kIdVmovq, to, rest.xmm());
    } else {
      cc_.emit(kExtractions[shift_for(piece)], to, rest.xmm(), asmjit::Imm(done % 16 / piece));
    }
    done += piece;
  }
}

void Emitter::store(const Instruction& x) {
  if (const int count = kernel_.known_tail(x.c); count > 0 && !avx512_) return store_tail(x, count);
  if (!avx512_ && x.c != kNoReg && is_under_32_bits(x)) return void(move_lane_by_lane(x));
  const int size = size_of(x.element);
  const int bytes = lanes_ * size;
  const Mem to = address(x, bytes);
  const Vec value = vec(x.d);
  if (avx512_) {
    InstId id = is_wide(x.type) ? Inst::kIdVmovupd : Inst::kIdVmovups;
    if (is_under_32_bits(x)) id = size == 1 ? Inst::kIdVpmovdb : Inst::kIdVpmovdw;
    if (x.c != kNoReg) cc_.k(k(x.c));
    cc_.emit(id, to, value);
  } else if (x.c != kNoReg) {
    cc_.emit(Inst::kIdVmaskmovps, to, mask_for(x.c, x.type), value);
  } else {
    const InstId id = bytes >= 16 ? Inst::kIdVmovups : bytes == 8 ? Inst::kIdVmovq : Inst::kIdVmovd;
    cc_.emit(id, to, is_under_32_bits(x) ? packed(value, size) : value);
  }
}

void Emitter::store_one(const Instruction& x) {
  const int size = size_of(x.element);
  const Vec value = vec(x.d).xmm();
  if (size >= 4) return void(cc_.emit(size == 4 ? Inst::kIdVmovd : Inst::kIdVmovq, address(x, size), value));
  cc_.emit(size == 1 ? Inst::kIdVpextrb : Inst::kIdVpextrw, address(x, size), value, asmjit::Imm(0));
}

void Emitter::scatter(const Instruction& x) {
  if (!avx512_ || is_under_32_bits(x)) return void(move_lane_by_lane(x));
  const InstId by_narrow = is_wide(x.type) ? Inst::kIdVscatterdpd : Inst::kIdVscatterdps;
  const InstId by_wide = is_wide(x.type) ? Inst::kIdVscatterqpd : Inst::kIdVscatterqps;
  const Mem to = address(x, 0);
  const Vec value = vec(x.d);
  const KReg mask = cc_.newKw();
  cc_.kmovw(mask, k(x.c));
  cc_.k(mask).emit(is_wide(at(x.b).type) ? by_wide : by_narrow, to, value);
}

// Through the stack, for each lane in the mask. Returns the vector if the instruction is a load.
Vec Emitter::move_lane_by_lane(const Instruction& x) {
  const bool is_store = x.d != kNoReg;
  const bool has_offsets = x.b != kNoReg && at(x.b).type != Type::Scalar;
  const int size = size_of(x.element);
  const int lane_bytes = bytes_of(x.type) / lanes_;
  const Gp base = cc_.newIntPtr();
  const Gp stack = cc_.newIntPtr();
  cc_.lea(base, has_offsets ? asmjit::x86::ptr(gp(x.a), static_cast<int32_t>(x.imm * size)) : address(x, 0));
  cc_.lea(stack, spill_slot(0));
  cc_.emit(Inst::kIdVmovups, asmjit::x86::ptr(stack),
           is_store ? vec(x.d) : make(bytes_of(x.type), Inst::kIdVmovups, splat(x.type, 0)));
  if (has_offsets) cc_.emit(Inst::kIdVmovups, asmjit::x86::ptr(stack, 64), vec(x.b));

  const Gp remaining = mask_bits(x.c);
  const Gp lane = cc_.newInt64();
  const Gp value = cc_.newInt64();
  const Gp offset = has_offsets ? cc_.newInt64() : lane;
  const asmjit::Label top = cc_.newLabel();
  const asmjit::Label done = cc_.newLabel();
  cc_.test(remaining, remaining);
  cc_.jz(done);
  cc_.bind(top);
  cc_.tzcnt(lane.r32(), remaining);
  if (has_offsets) {
    const DType index = element_type(at(x.b).type);
    load_element(offset, asmjit::x86::ptr(stack, lane, shift_for(size_of(index)), 64, size_of(index)), index);
  }
  const Mem element = asmjit::x86::ptr(base, offset, shift_for(size), 0, size);
  const Mem held = asmjit::x86::ptr(stack, lane, shift_for(lane_bytes), 0, lane_bytes);
  if (is_store) {
    cc_.mov(low_part(value, lane_bytes), held);
    cc_.mov(element, low_part(value, size));
  } else {
    load_element(value, element, x.element);
    cc_.mov(held, low_part(value, lane_bytes));
  }
  cc_.blsr(remaining, remaining);
  cc_.jnz(top);
  cc_.bind(done);
  return is_store ? Vec() : make(bytes_of(x.type), Inst::kIdVmovups, asmjit::x86::ptr(stack));
}

}  // namespace tiercel::x86
