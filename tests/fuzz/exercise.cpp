#include "tests/fuzz/exercise.h"

#include <algorithm>

#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "runtime/interpreter/launch.h"
#include "runtime/model.h"
#include "runtime/shell/random_tensors.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
// libFuzzer copies stderr before jit/x86/baseline.cpp has set what stands for it.
extern "C" FILE *__real_stderr, *__wrap_stderr;
[[gnu::constructor(101)]] static void set_stderr() { __wrap_stderr = __real_stderr; }

// A huge block is refused, as it would be on a small machine.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=512:malloc_context_size=2:quarantine_size_mb=32";
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tiercel::fuzz {
namespace {

constexpr int64_t kMostElements = 1 << 16, kMostSegments = 24;

[[noreturn]] void report(std::string_view fault) {
  fmt::print(stderr, "FAULT: {}\n", fault);
  std::abort();
}

// Front ends add to a message, and may change its kind. From memcmp, libFuzzer would learn to put the words in its
// input.
void require_no_bug(std::string_view message) {
  const std::string_view words = "internal error in Tiercel";
  if (std::ranges::search(message, words, [](char a, char b) { return a == b; })) report(message);
}

class SmallHost : public Host {
 public:
  Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides, Device device) override {
    if (device.is_gpu() || TensorData{.dtype = dtype, .sizes = sizes}.numel() > kMostElements)
      fail(ErrorKind::Memory, "out of memory");
    return Host::allocate(dtype, sizes, strides, device);
  }
  void poll() override {
    if (++segments_ > kMostSegments) fail(ErrorKind::Interrupt, "interrupted");
  }
  // Only work that is not brief asks.
  int threads() override {
    if (allows_only_brief_work) fail(ErrorKind::Interrupt, "interrupted");
    return 1;
  }
  void warn(const std::string& message) override { require_no_bug(message); }

  bool allows_only_brief_work = false;

 private:
  int64_t segments_ = 0;
};

}  // namespace

bool attempt(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    require_no_bug(error.what());
    return false;
  }
}

void require_reparse(const Graph& graph) {
  const std::string printed = to_string(graph);
  try {
    parse(printed);
  } catch (const Error& error) {
    // A chain of `elif` is printed as blocks inside each other.
    if (std::string_view(error.what()).find("nest more than") == std::string_view::npos)
      report(fmt::format("what is printed does not parse: {}\n{}", error.what(), printed));
  }
}

void call_briefly(Program program) {
  attempt([&] {
    SmallHost host;
    Model model(std::move(program), {.tier = Tier::Baseline}, host);
    for (int call = 0; call < 3; ++call) {
      Value::List inputs = RandomTensors(host).inputs_for(model.program());
      // Guards may let through a number that recording would have refused. A fused loop could then take years.
      host.allows_only_brief_work = call == 2;
      for (Value& input : inputs) {
        if (call == 2 && std::get_if<int64_t>(input.literal())) input = {Literal(int64_t{1} << 62)};
      }
      const Value result = model.run(std::move(inputs));
      model.outputs_of(result);
      model.nested(result);
    }
  });
}

}  // namespace tiercel::fuzz

// The linker sends the interpreter's callers here, since a view of one element can make it work for years.
namespace tiercel {

void unbounded_interpret(const Trace& trace, const Launch& launch) asm("__real_" TIERCEL_INTERPRET);
void bounded_interpret(const Trace& trace, const Launch& launch) asm("__wrap_" TIERCEL_INTERPRET);

void bounded_interpret(const Trace& trace, const Launch& launch) {
  const auto require_small = [&](const Sizes& sizes) {
    if (product(sizes).evaluate(launch.symbols) > fuzz::kMostElements) fail(ErrorKind::Interrupt, "interrupted");
  };
  for (const int id : trace.sequence) {
    require_small(trace.nodes[id].extents);
    for (const Window& window : trace.nodes[id].windows) require_small(window.sizes);
  }
  unbounded_interpret(trace, launch);
}

}  // namespace tiercel
