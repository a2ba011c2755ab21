// Generated code against the interpreter, on buffers that end at a page which faults.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "jit/cpu/pipeline.h"
#include "jit/llvm/orc.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/support.h"

namespace tiercel {
namespace {

class FencedHost : public Host {
 public:
  Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides, Device /*device*/) override {
    TensorData tensor{nullptr, dtype, sizes, strides};
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t bytes = tensor.numel() * size_of(dtype);
    const size_t usable = (bytes / page + 1) * page;
    void* start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    tensor.data = static_cast<std::byte*>(start) + usable - bytes;
    EXPECT_EQ(mprotect(tensor.data + bytes, page, PROT_NONE), 0);
    return {new TensorData(tensor), [=](const TensorData* dead) {
              munmap(start, usable + page);
              delete dead;
            }};
  }

  Value fenced(const Value& value) {
    const TensorData& source = **value.tensor();
    const Tensor copy = allocate(source.dtype, source.sizes, source.strides, kCpu);
    std::memcpy(copy->data, source.data, source.end() - source.data);
    return {copy};
  }
};

struct Target {
  const char* isa;
  Tier tier;
};

// "wide" is AVX-512's schedule on any CPU.
constexpr std::array kTargets = {Target{"avx2", Tier::Baseline}, Target{"avx512", Tier::Baseline},
                                 Target{"avx2", Tier::Optimized}, Target{"wide", Tier::Optimized}};

class Kernels : public testing::TestWithParam<std::tuple<Target, const char*>> {
 protected:
  void SetUp() override { setenv("TIERCEL_ISA", std::get<0>(GetParam()).isa, 1); }
  void TearDown() override { unsetenv("TIERCEL_ISA"); }

  // The tensor's last size is `length`, which is "n" for each of many.
  void compare(DType dtype, Dims sizes, std::string_view length) {
    const Tier tier = std::get<0>(GetParam()).tier;
    const Graph graph =
        parse(fmt::format("def f(x: float32[{}, {}]):\n    return {}", sizes[0], length, std::get<1>(GetParam())));
    Function reference(graph, {.tier = Tier::Interpreter});
    Function compiled(graph, {.tier = tier});
    const int64_t first = length == "n" ? 4 : std::stoi(std::string(length));
    for (sizes[1] = first; sizes[1] <= (length == "n" ? 70 : first); ++sizes[1]) {
      const Value x = host_.fenced(tensor(sizes, {}, dtype));
      const std::vector<double> expected = elements_of(reference({x}));
      compiled({x}, host_);
      const Events events;
      ASSERT_EQ(elements_of(compiled({x}, host_)), expected) << describe(x);
      ASSERT_EQ(events.calls, std::vector{tier}) << describe(x);
    }
  }

 private:
  FencedHost host_;
};

class Contractions : public Kernels {};
class KnownTails : public Kernels {};

TEST_P(Kernels, MatchTheInterpreterAtEveryTailLength) {
  for (const DTypeFacts& row : kDTypes) {
    if (is_complex(row.dtype)) continue;  // kernels see only its parts
    for (const std::string_view length : {"n", "1", "7", "16", "37"}) {
      // LLVM is slow, and but for its last store, a constant length only folds what a symbolic one computes.
      if (std::get<0>(GetParam()).tier == Tier::Baseline || length == "n" || length == "37")
        compare(row.dtype, {3, 0}, length);
    }
  }
}

TEST_P(KnownTails, AreStoredWholeAndNoFurther) {
  for (const DType dtype : {DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64}) {
    for (int length = 17; length < 24; ++length) compare(dtype, {3, 0}, std::to_string(length));
  }
}

TEST_P(Contractions, MatchTheInterpreterAtEveryTailLength) {
  for (const std::string_view length : {"n", "7", "32", "37"}) compare(DType::Float32, {13, 0}, length);
}

INSTANTIATE_TEST_SUITE_P(Each, KnownTails,
                         testing::Combine(testing::ValuesIn(kTargets),
                                          testing::Values("x.flip(0)", "x.flip(0).to(float64) > 1")));
INSTANTIATE_TEST_SUITE_P(
    Each, Kernels,
    testing::Combine(testing::ValuesIn(kTargets),
                     testing::Values("x * x + x", "x[1] > x", "x.to(float64) * 0.5", "x.flip(1)",
                                     "x.T.clone(memory_format=contiguous_format)", "x[:, ::2] + x[2, 0]", "x.sum(1)",
                                     "x.amax(0)", "x.to(int16).argmin(1)", "x.any(1)", "x.cumsum(0)",
                                     "constant_pad_nd(x, [2, 1], 1)", "cat([x, x[:, 1:]], 1)",
                                     "x.gather(0, x.to(int64) % 3)", "x.scatter(0, x.to(int64) % 3, x)")));

const auto kContractions = std::to_array<const char*>({
    "x @ x.T",
    "x.T @ x + x[-1]",
    "(x.T @ x.flip(1)).T.contiguous()",
    "x @ x[-1]",
    "x[-2:, -1] @ x[-2:] + x[:, -1] @ x",
    "x[:, -5:].T @ x",
    "conv2d(x[None], x[-5:, -4:].reshape(5, 1, 2, 2), None, [1, 2], [1, 1])",
    "conv1d(x, x[-1, -3:].expand(7, 13, 3), x[:7, 0], [1], [1])",
    "conv1d(x, x[:, None, -3:], None, [2], [1], [1], 13)",
    "(x.T @ x == (x.T @ x).amax(1, True)).float() @ x.T",
});

INSTANTIATE_TEST_SUITE_P(Each, Contractions,
                         testing::Combine(testing::ValuesIn(kTargets), testing::ValuesIn(kContractions)));

// No CPU is needed for this much.
TEST(Avx512, BothCompilersAcceptItsKernels) {
  for (const std::string body : {"x @ x.T", "x.T @ x + x[-1]", "x @ x[-1]", "x[:, ::2].exp().sin() + x[2, 0]",
                                 "x.double().log()[:, ::2] + x[:, ::2]", "x.scatter(0, x.to(int64) % 3, x).to(int8)",
                                 "(x.T @ x).softmax(1) @ x.T"}) {
    const Trace trace = trace_of("def f(x):\n    return " + body, {tensor({13, 37})});
    int kernels = 0;
    compile(trace, target_with(Isa::Avx512, 2), {}, evaluate_constant, [&](std::string_view stage, const auto& text) {
      if (stage == "asm") {
        EXPECT_THAT(text(), testing::HasSubstr("mm")) << body;
      }
      if (stage == "llvm") kernels += static_cast<int>(!llvm::compile(text(), target_with(Isa::Avx512, 2)).empty());
    });
    EXPECT_GT(kernels, 0) << body;
  }
}

}  // namespace
}  // namespace tiercel
