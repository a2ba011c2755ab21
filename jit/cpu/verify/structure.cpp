#include "jit/cpu/verify/structure.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {
namespace {

bool is_integers(Type type) { return type == Type::I32 || type == Type::I64; }

class Structure {
 public:
  Structure(const KernelIr& kernel, std::string_view name)
      : kernel_(kernel), name_(name), is_in_scope_(kernel.instructions.size()) {}

  void check_block(int block) {
    for (const Reg reg : kernel_.blocks[block]) {
      const Instruction& x = kernel_.instructions[reg];
      const auto is_usable = [&](Reg operand) { return operand == kNoReg || is_in_scope_.at(operand); };
      if (is_in_scope_[reg] || !std::ranges::all_of(x.operands(), is_usable)) report(reg, "an operand out of scope");
      if (!is_well_typed(x)) report(reg, "operands of the wrong types");
      is_in_scope_[reg] = x.code == Code::Loop || !x.has_effect();
      if (x.code != Code::Loop) continue;
      check_block(x.body);
      is_in_scope_[reg] = false;
    }
    for (const Reg reg : kernel_.blocks[block]) is_in_scope_[reg] = false;
  }

 private:
  [[noreturn]] void report(Reg reg, std::string_view fault) const {
    bug(fmt::format("in the kernel {}, {} has {}", name_, to_string(kernel_, reg), fault));
  }

  bool has(Reg reg, Type type) const { return reg != kNoReg && kernel_.instructions[reg].type == type; }
  bool may_have(Reg reg, Type type) const { return reg == kNoReg || has(reg, type); }
  bool has_integers(Reg reg) const { return has(reg, Type::I32) || has(reg, Type::I64); }

  bool is_well_typed(const Instruction& x) const {
    using enum Code;
    switch (x.code) {
      case Parameter: return x.type == Type::Scalar;
      case Constant: return true;
      case LaneNumbers: return is_integers(x.type);
      case Argument: return x.type == Type::Scalar && has(x.a, Type::Scalar);
      case LanesBelow: return x.type == Type::Mask && has(x.a, Type::Scalar);
      case Broadcast: return x.type != Type::Scalar && has(x.a, Type::Scalar);
      case FirstLane: return x.type == Type::Scalar && has_integers(x.a);
      case AnyLane: return x.type == Type::Scalar && has(x.a, Type::Mask);
      case SwapLanes: return has(x.a, x.type) && x.imm > 0 && x.imm < kernel_.lanes;
      case Shuffle:
        return (!is_wide(x.type) || Shuffle::decoded(x.imm).width > 0) && has(x.a, x.type) && has(x.b, x.type);
      case Apply: return is_well_applied(x);
      case Patch: return has(x.a, x.type) && may_have(x.b, x.type) && has(x.c, Type::Mask) && has(x.d, x.type);
      case FloorDiv:
      case Offset: return x.type == Type::Scalar && has(x.a, Type::Scalar) && has(x.b, Type::Scalar);
      case Convert: return x.a != kNoReg && (!has(x.a, Type::Scalar) || is_float(x.type));
      case Bitcast: return x.a != kNoReg && is_wide(kernel_.instructions[x.a].type) == is_wide(x.type);
      case HalfToFloat: return x.type == Type::F32 && has(x.a, Type::I32);
      case FloatToHalf: return x.type == Type::I32 && has(x.a, Type::F32);
      case MultiplyBytes:
      case MultiplyHalves:
      case AddHalves: return x.type == Type::I32 && has(x.a, x.type) && has(x.b, x.type);
      case Variable: return has(x.a, x.type);
      case Assign:
      case Accumulate:
      case AddPairs:
      case AddQuads:
        return has(x.a, x.type) && kernel_.instructions[x.a].code == Variable && has(x.b, x.type) &&
               (x.code == Assign || has(x.c, x.type));
      case Loop: return has(x.a, Type::Scalar) && has(x.b, Type::Scalar) && x.imm > 0;
      default: return is_well_addressed(x);
    }
  }

  bool is_well_applied(const Instruction& x) const {
    if (x.op == ScalarOp::Select)
      return has(x.a, x.type == Type::Scalar ? Type::Scalar : Type::Mask) && has(x.b, x.type) && has(x.c, x.type);
    if (x.a == kNoReg) return false;
    const Type type = kernel_.instructions[x.a].type;
    return may_have(x.b, type) && may_have(x.c, type) &&
           x.type == (is_comparison(x.op) && type != Type::Scalar ? Type::Mask : type);
  }

  bool is_well_addressed(const Instruction& x) const {
    using enum Code;
    const bool has_index_per_lane = x.code == Gather || x.code == Scatter;
    if (!has(x.a, Type::Scalar) || !(has_index_per_lane ? has_integers(x.b) : may_have(x.b, Type::Scalar)))
      return false;
    if (x.code == Prefetch) return true;
    const bool is_apart = x.code == LoadApart || x.code == StoreApart;
    if (is_apart && (kernel_.lanes > 8 || size_of(x.element) != 4)) return false;
    if (is_apart || x.code == LoadOne || x.code == StoreOne ? x.c != kNoReg : !may_have(x.c, Type::Mask)) return false;
    const Type moved = vector_type(compute_type(x.element));
    if (x.has_effect()) return has(x.d, moved);
    return x.type == moved || (x.code == LoadOne && x.type == Type::Scalar && is_integers(moved));
  }

  const KernelIr& kernel_;
  std::string_view name_;
  std::vector<bool> is_in_scope_;
};

}  // namespace

void verify_structure(const KernelIr& kernel, std::string_view name) { Structure(kernel, name).check_block(0); }

}  // namespace tiercel
