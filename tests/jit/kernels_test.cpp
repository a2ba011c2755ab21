// Generated code against the interpreter, on buffers that end at a page which faults.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "tests/support.h"

namespace tiercel {
namespace {

class FencedHost : public Host {
 public:
  Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides) override {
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
    const Tensor copy = allocate(source.dtype, source.sizes, source.strides);
    std::memcpy(copy->data, source.data, source.end() - source.data);
    return {copy};
  }
};

class Kernels : public testing::TestWithParam<std::tuple<const char*, const char*>> {
 protected:
  void SetUp() override { setenv("TIERCEL_ISA", std::get<0>(GetParam()), 1); }
  void TearDown() override { unsetenv("TIERCEL_ISA"); }
};

TEST_P(Kernels, MatchTheInterpreterAtEveryTailLength) {
  FencedHost host;
  for (int dtype = 0; dtype <= static_cast<int>(DType::Float64); ++dtype) {
    for (const std::string_view length : {"n", "1", "7", "16", "37"}) {
      const Graph graph =
          parse(fmt::format("def f(x: float32[3, {}]):\n    return {}", length, std::get<1>(GetParam())));
      Function reference(graph, {.tier = Tier::Interpreter});
      Function compiled(graph);
      const int64_t first = length == "n" ? 4 : std::stoi(std::string(length));
      for (int64_t n = first; n <= (length == "n" ? 70 : first); ++n) {
        const Value x = host.fenced(tensor({3, n}, {}, static_cast<DType>(dtype)));
        const std::vector<double> expected = elements_of(reference({x}));
        compiled({x}, host);
        const Events events;
        ASSERT_EQ(elements_of(compiled({x}, host)), expected) << describe(x);
        ASSERT_EQ(events.calls, std::vector{Tier::Baseline}) << describe(x);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Baseline, Kernels,
    testing::Combine(testing::Values("avx2", "avx512"),
                     testing::Values("x * x + x", "x[1] > x", "x.to(float64) * 0.5", "x.flip(1)",
                                     "x.T.clone(memory_format=contiguous_format)", "x[:, ::2] + x[2, 0]", "x.sum(1)",
                                     "x.amax(0)", "x.to(int16).argmin(1)", "x.any(1)", "x.cumsum(0)",
                                     "constant_pad_nd(x, [2, 1], 1)", "cat([x, x[:, 1:]], 1)",
                                     "x.gather(0, x.to(int64) % 3)", "x.scatter(0, x.to(int64) % 3, x)")));

}  // namespace
}  // namespace tiercel
