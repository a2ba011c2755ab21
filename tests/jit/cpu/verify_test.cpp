#include "jit/cpu/lanes/lane_group.h"
#include "jit/cpu/verify/accesses.h"
#include "jit/cpu/verify/structure.h"
#include "tests/support.h"

namespace tiercel {
namespace {

using testing::HasSubstr;
using enum BoundArgument::Kind;

constexpr int kLanes = 8, kSource = 0, kResult = 1, kIndices = 2;

// result[i] = source[index], for each i below `count`, in a loop of vectors under a mask.
LoweredKernel copying(int64_t count, const Sym& index, const Expr& mask = {}, bool masks_tail = true) {
  KernelContext context(kLanes, 1, {kResult});
  KernelBuilder& k = context.k;
  for (const int node : {kSource, kResult, kIndices}) context.pointer_to(node);
  k.loop(k.scalar(0), k.scalar(count), kLanes, [&](Reg first) {
    const Reg left = k.lanes_below(k.lesser(k.subtract(k.scalar(count), first), k.scalar(kLanes)));
    LaneGroup group = LaneGroup(context).along(0, first, 0, masks_tail ? left : kNoReg);
    group.store(load(kResult, DType::Float32, {Sym::var(0, count)}),
                group.vector(load(kSource, DType::Float32, {index}, mask)));
  });
  return std::move(context).finish(0);
}

// With buffers of this many elements. It is empty if the kernel is sound.
std::string fault_of(const LoweredKernel& kernel, int64_t source, int64_t result, BoundArgument::Kind kind = Writable) {
  try {
    verify_structure(kernel.ir, "copy");
    verify_accesses(kernel, "copy", {{{ReadOnly, source * 4}, {kind, result * 4}, {ReadOnly, result * 4}}}, {});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(KernelVerifier, KnowsTheExactReachOfEachKindOfIndex) {
  const Sym i = Sym::var(0, 1001);
  const Sym from_data = as_index(cast(load(kIndices, DType::Int32, {i}), DType::Int64), 50);
  for (const auto& [index, needed] : std::vector<std::pair<Sym, int64_t>>{{i, 1001},
                                                                          {i * 2, 2001},
                                                                          {i * 3 + 4, 3005},
                                                                          {1000 - i, 1001},
                                                                          {i % 7 * 143 + i / 7, 1001},
                                                                          {min(i + 5, 600), 601},
                                                                          {from_data % 5 * 10 + from_data / 5, 50}}) {
    EXPECT_EQ(fault_of(copying(1001, index), needed, 1001), "") << to_string(index);
    EXPECT_THAT(fault_of(copying(1001, index), needed - 1, 1001), HasSubstr("reaches from byte")) << to_string(index);
  }
}

TEST(KernelVerifier, HeedsMasks) {
  const Sym i = Sym::var(0, 21);
  EXPECT_EQ(fault_of(copying(21, i - 2, in_range(i - 2, 17)), 17, 21), "");
  EXPECT_THAT(fault_of(copying(21, i - 2, nonnegative(18 - i)), 17, 21), HasSubstr("from byte -8"));
  EXPECT_THAT(fault_of(copying(21, i, {}, false), 24, 21), HasSubstr("Store"));
}

TEST(KernelVerifier, FindsAStoreToABufferThatThePlanTakesToBeReadOnly) {
  EXPECT_THAT(fault_of(copying(21, 0), 1, 21, ReadOnly), HasSubstr("read-only"));
}

TEST(KernelVerifier, KeepsThePiecesOfScratchMemoryApart) {
  KernelContext context(kLanes, 1, {});
  context.add_scratch(64);
  const Reg piece = context.scratch_at(context.add_scratch(28));
  context.add_scratch(64);
  const Reg zero = context.k.constant(Type::F32, 0);
  context.k.here({.code = Code::Store, .type = Type::F32, .a = piece, .d = zero, .element = DType::Float32});
  EXPECT_THAT(fault_of(std::move(context).finish(0), 0, 0), HasSubstr("to 32 of a buffer of 28"));
}

TEST(KernelVerifier, FindsAScatterWithNoIndexForEachLane) {
  LoweredKernel kernel = copying(21, 0);
  std::ranges::find(kernel.ir.instructions, Code::Store, &Instruction::code)->code = Code::Scatter;
  EXPECT_THAT(fault_of(kernel, 1, 21), HasSubstr("wrong types"));
}

TEST(KernelVerifier, FindsAValueThatIsUsedBeforeItIsMade) {
  LoweredKernel kernel = copying(21, 0);
  std::ranges::reverse(kernel.ir.blocks.back());
  EXPECT_THAT(fault_of(kernel, 1, 21), HasSubstr("out of scope"));
}

}  // namespace
}  // namespace tiercel
