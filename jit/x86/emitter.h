// Chooses x86 instructions for Kernel IR; asmjit allocates the registers.
//
// A Mask is a k register with AVX-512. With AVX2 it is a whole ymm register, so in a kernel of 64-bit lanes it is
// narrowed to meet 32-bit values. Constants are never kept in registers: each use reads the function's pool.
//
// Never move a vector or a mask to a general register with vmovq or kmov. If the source has been spilled, asmjit makes
// it a memory operand, and that is another instruction.
#pragma once

#include <asmjit/x86.h>

#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "jit/kernel/kernel_ir.h"

namespace tiercel::x86 {

using asmjit::InstId;
using asmjit::Operand;
using asmjit::x86::Gp;
namespace Inst = asmjit::x86::Inst;
using asmjit::x86::KReg;
using asmjit::x86::Mem;
using asmjit::x86::Vec;

class Emitter {
 public:
  Emitter(asmjit::x86::Compiler& cc, const KernelIr& kernel, bool avx512)
      : cc_(cc), kernel_(kernel), avx512_(avx512), lanes_(kernel.lanes), values_(kernel.instructions.size()) {}

  void emit_function();

 private:
  // emitter.cpp: control flow, operands and Scalars.
  void emit_block(int block);
  Operand emit(const Instruction& x);
  void emit_loop(Reg index);
  Gp scalar_apply(const Instruction& x);
  Gp floor_divide(const Instruction& x);
  void add_dot_product(const Instruction& x, InstId id);

  const Instruction& at(Reg reg) const { return kernel_.instructions[reg]; }
  bool is_constant(Reg reg) const { return at(reg).code == Code::Constant; }
  int bytes_of(Type type) const { return type == Type::Mask ? 32 : lanes_ * (is_wide(type) ? 8 : 4); }
  Vec new_vector(int bytes);
  Vec new_vector(Type type) { return new_vector(bytes_of(type)); }
  // A vector in the constant pool, whose lanes are `width` bytes each.
  template <typename Lane>
  Mem pooled(int width, int lanes, Lane lane) {
    std::array<uint8_t, 64> bytes{};
    for (int i = 0; i < lanes; ++i) {
      const int64_t value = lane(i);
      std::memcpy(&bytes[static_cast<size_t>(i) * width], &value, width);
    }
    return cc_.newConst(asmjit::ConstPoolScope::kLocal, bytes.data(), static_cast<size_t>(width) * lanes);
  }
  Mem splat(Type type, int64_t bits);
  Mem splat_real(Type type, double value);
  Gp gp(Reg reg);
  Gp copy_of_gp(Reg reg);
  Operand gp_or_immediate(Reg reg);
  Vec vec(Reg reg);
  Vec copy_of_vec(Reg reg);
  Operand vec_or_memory(Reg reg);
  KReg k(Reg reg);
  // Emits an instruction whose first operand is a new vector.
  template <typename... Operands>
  Vec make(int bytes, InstId id, const Operands&... operands) {
    const Vec result = new_vector(bytes);
    cc_.emit(id, result, operands...);
    return result;
  }
  // A piece of the stack with room for a vector.
  Mem spill_slot(int number);

  // masks.cpp
  Operand mask_apply(const Instruction& x);
  Operand lanes_below(const Instruction& x);
  Operand broadcast_truth(Reg truth);
  Operand compare(ScalarOp op, Type type, Reg a, Reg b);
  Vec compare_avx2(ScalarOp op, Type type, const Vec& a, const Vec& b);
  Vec select(Reg mask, Type type, const Operand& chosen, const Vec& otherwise);
  // With AVX2, the mask in lanes as wide as the type's.
  Vec mask_for(Reg mask, Type type);
  Vec low_halves(const Vec& wide);
  // One bit per lane. An absent mask has them all.
  Gp mask_bits(Reg mask);

  // arithmetic.cpp
  Operand vector_apply(const Instruction& x);
  std::optional<Vec> float_apply(const Instruction& x);
  std::optional<Vec> integer_apply(const Instruction& x);
  Vec fused_multiply_add(const Instruction& x);
  Vec float_extreme(const Instruction& x);
  Vec scale_avx2(const Instruction& x);
  Vec exponent_avx2(const Instruction& x);
  Vec convert(const Instruction& x);
  Vec broadcast(Type type, const Gp& bits);
  Vec swap_lanes(const Instruction& x);
  Vec shuffle(const Instruction& x);
  Vec patch(const Instruction& x);
  Vec call_reference(ScalarOp op, const Instruction& x);

  // memory.cpp
  Mem address(const Instruction& x, int bytes);
  Vec load(const Instruction& x);
  Operand load_one(const Instruction& x);
  Vec load_apart(const Instruction& x);
  Vec gather(const Instruction& x);
  void store_apart(const Instruction& x);
  void store_tail(const Instruction& x, int count);
  void store(const Instruction& x);
  void store_one(const Instruction& x);
  void scatter(const Instruction& x);
  Vec packed(const Vec& lanes, int element_bytes);
  void load_element(const Gp& to, const Mem& from, DType element);
  Vec move_lane_by_lane(const Instruction& x);

  asmjit::x86::Compiler& cc_;
  const KernelIr& kernel_;
  bool avx512_;
  int lanes_;
  std::vector<Operand> values_;
  std::array<Gp, 4> parameters_;
  Mem spill_;
  std::vector<std::pair<asmjit::InstNode*, InstId>> dot_products_;
};

}  // namespace tiercel::x86
