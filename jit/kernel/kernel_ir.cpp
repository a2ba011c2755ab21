#include "jit/kernel/kernel_ir.h"

#include <algorithm>
#include <bit>

#include "ir/support/error.h"

namespace tiercel {
namespace {

constexpr std::array kElementTypes = {DType::Int64, DType::Bool,    DType::Int32,
                                      DType::Int64, DType::Float32, DType::Float64};
constexpr std::array<std::string_view, 6> kTypeNames = {"scalar", "mask", "i32", "i64", "f32", "f64"};
constexpr std::array kCodeNames = {
#define TIERCEL_NAME(name) std::string_view(#name),
    TIERCEL_KERNEL_CODES(TIERCEL_NAME)
#undef TIERCEL_NAME
};

void print_block(const KernelIr& kernel, int block, int depth, std::string& text) {
  for (const Reg reg : kernel.blocks[block]) {
    const Instruction& x = kernel.instructions[reg];
    text.append(2L * depth, ' ');
    text += to_string(kernel, reg) + "\n";
    if (x.code == Code::Loop) print_block(kernel, x.body, depth + 1, text);
  }
}

}  // namespace

Type vector_type(DType compute) {
  return static_cast<Type>(std::find(kElementTypes.begin() + 1, kElementTypes.end(), compute) - kElementTypes.begin());
}

DType element_type(Type type) { return kElementTypes[static_cast<size_t>(type)]; }

int Shuffle::source(int lane, int lanes) const {
  switch (kind) {
    case Kind::Low: return lane & width ? lanes + lane - width : lane;
    case Kind::High: return lane & width ? lanes + lane : lane + width;
    case Kind::Alternate: return 2 * lane + static_cast<int>(lane >= lanes / 2);
    case Kind::SpreadLow: return lane % 2 == 0 ? lane / 2 : lanes + lane;
    case Kind::SpreadHigh: return lane % 2 == 1 ? (lanes + lane) / 2 : lanes + lane;
  }
  bug("unknown shuffle");
}

void Instruction::hash_into(Hasher& hasher) const {
  hasher.add(code).add(type).add(a).add(b).add(c).add(d).add(imm).add(op).add(element).add(body).add(step);
}

int KernelIr::known_tail(Reg mask) const {
  if (mask == kNoReg || instructions[mask].code != Code::Constant || instructions[mask].type != Type::Mask) return 0;
  const auto bits = static_cast<uint64_t>(instructions[mask].imm);
  const int count = std::countr_one(bits);
  return count < lanes && bits >> count == 0 ? count : 0;
}

Fingerprint KernelIr::fingerprint() const {
  Hasher hasher;
  hasher.add(lanes);
  for (const std::vector<Reg>& block : blocks) {
    hasher.add(block.size());
    for (const Reg reg : block) instructions[reg].hash_into(hasher.add(reg));
  }
  return hasher.finish();
}

std::string to_string(const KernelIr& kernel, Reg reg) {
  const Instruction& x = kernel.instructions[reg];
  std::string text;
  if (!x.has_effect() || x.code == Code::Loop)
    text += fmt::format("r{}: {} = ", reg, kTypeNames[static_cast<size_t>(x.type)]);
  text += kCodeNames[static_cast<size_t>(x.code)];
  if (x.op != ScalarOp::Constant) text += fmt::format(" {}", name_of(x.op));
  if (x.code >= Code::Load && x.code <= Code::Prefetch) text += fmt::format(" {}", name_of(x.element));
  for (const Reg operand : x.operands()) text += operand == kNoReg ? "" : fmt::format(" r{}", operand);
  if (x.step != 0) text += fmt::format(" by {}", x.step);
  if (x.imm != 0 || x.code <= Code::Constant) text += fmt::format(" #{}", x.imm);
  return text;
}

std::string to_string(const KernelIr& kernel) {
  std::string text = fmt::format("{} lanes\n", kernel.lanes);
  print_block(kernel, 0, 0, text);
  return text;
}

}  // namespace tiercel
