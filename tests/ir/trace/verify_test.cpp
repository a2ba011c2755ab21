#include "ir/trace/verify.h"

#include "tests/support.h"

namespace tiercel {
namespace {

using testing::HasSubstr;

// An input, its exponentials, a sum of those, and a write of the sum to the input.
Trace sound() { return trace_of("def f(x):\n    y = x.exp().sum()\n    x[1:].copy_(y)\n    return y", {tensor({4})}); }

std::string fault_after(const std::function<void(Trace&)>& damage) {
  Trace trace = sound();
  damage(trace);
  return error_of([&] { verify(trace, "damage"); });
}

TEST(TraceVerifier, AcceptsWhatIsRecorded) { EXPECT_NO_THROW(verify(sound(), "recording")); }

TEST(TraceVerifier, NamesThePassTheNodeAndTheRule) {
  EXPECT_THAT(fault_after([](Trace& t) { std::swap(t.sequence[1], t.sequence[2]); }),
              HasSubstr("after damage, it does not hold that v2 reads only what is made"));
}

TEST(TraceVerifier, FindsAReadOfWhatAScatterHasOverwritten) {
  const auto read_again = [](Trace& t) { t.add(t.nodes[1]); };
  EXPECT_THAT(fault_after(read_again), HasSubstr("not yet overwritten"));
}

TEST(TraceVerifier, FindsABadBody) {
  const auto with_body = [](const Expr& body) { return fault_after([&](Trace& t) { t.nodes[1].body = body; }); };
  EXPECT_THAT(with_body(load(0, DType::Float32, {Sym::var(1, 4)})), HasSubstr("its own loop variables"));
  EXPECT_THAT(with_body(load(0, DType::Float16, {0})), HasSubstr("that node's dtype"));
  EXPECT_THAT(with_body(load(0, DType::Float32, {0, 0})), HasSubstr("one coordinate"));
  EXPECT_THAT(with_body(constant(DType::Int32, 0)), HasSubstr("its compute type"));
}

TEST(TraceVerifier, FindsAnOutputThatIsGone) {
  EXPECT_THAT(fault_after([](Trace& t) { t.outputs = {0}; }), HasSubstr("is an output"));
}

}  // namespace
}  // namespace tiercel
