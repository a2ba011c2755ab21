// Both emitters make the integer dot products for every x86 that has them, whichever this CPU is.
#include "jit/kernel/kernel_builder.h"
#include "jit/llvm/module_text.h"
#include "jit/llvm/orc.h"
#include "jit/x86/baseline.h"
#include "tests/support.h"

namespace tiercel {
namespace {

KernelIr kernel_of_dots(int lanes) {
  KernelBuilder k(lanes);
  const Reg memory = k.pure({.code = Code::Parameter, .imm = kScratchParameter});
  const auto access = [&](Code code, int64_t vector, Reg value = kNoReg) {
    return k.here(
        {.code = code, .type = Type::I32, .a = memory, .d = value, .imm = vector * lanes, .element = DType::Int32});
  };
  const Reg a = access(Code::Load, 0), b = access(Code::Load, 1);
  const Reg halves = k.pure({Code::AddHalves, Type::I32, k.pure({Code::MultiplyBytes, Type::I32, a, b}), b});
  const Reg sum = k.variable(k.pure({Code::MultiplyHalves, Type::I32, halves, a}));
  k.here({Code::AddQuads, Type::I32, sum, a, b});
  access(Code::Store, 2, sum);
  return std::move(k).finish();
}

// vpdpbusd is opcode 0x50 in the second map. AVX-VNNI's has a VEX prefix of 3 bytes, and AVX-512's an EVEX one of 4.
bool has_quad_product(std::string_view code, Isa isa) {
  const size_t length = isa == Isa::Avx512 ? 4 : 3;
  const char prefix = isa == Isa::Avx512 ? '\x62' : '\xc4';
  for (size_t place = 0; place + length < code.size(); ++place) {
    if (code[place] == prefix && (code[place + 1] & 7) == 2 && code[place + length] == '\x50') return true;
  }
  return false;
}

TEST(DotProducts, AreEncodedForEachInstructionSet) {
  for (const auto& [isa, lanes] : {std::pair(Isa::Avx2, 4), {Isa::Avx2, 8}, {Isa::Avx512, 8}, {Isa::Avx512, 16}}) {
    CpuTarget target = target_with(isa, 1);
    target.dot_products.int8 = true;
    const KernelIr kernel = kernel_of_dots(lanes);
    const auto baseline = x86::compile(kernel, isa);
    const std::string_view code(reinterpret_cast<const char*>(baseline->function), baseline->bytes);
    EXPECT_TRUE(has_quad_product(code, isa)) << lanes;
    const std::string object = llvm::compile(llvm::module_text(kernel, target), target);
    EXPECT_TRUE(has_quad_product(object, Isa::Avx2) || has_quad_product(object, isa)) << lanes;
  }
}

}  // namespace
}  // namespace tiercel
