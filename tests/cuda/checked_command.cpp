// The `tiercel` command, linked so that each trace which it interprets is also run as a CUDA plan. It exits with 3 if
// the two disagree. Routines are the interpreter's own, on copies, since the plan leaves them to its caller.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "runtime/cuda/plan.h"
#include "runtime/routines.h"
#include "runtime/shell/command.h"
#include "runtime/value.h"

namespace tiercel {

void real_interpret(const Trace& trace, const Launch& launch) asm("__real_" INTERPRET);
void checked_interpret(const Trace& trace, const Launch& launch) asm("__wrap_" INTERPRET);

namespace {

// Any but the default, so that work which strays from it is left undone.
char own_stream;

[[noreturn]] void disagree(const Trace& trace, const std::string& how) {
  fmt::print(stderr, "the CUDA plan disagrees with the interpreter: {}\n{}", how, to_string(trace));
  std::_Exit(3);
}

// Sums in another order differ in their last bits. Anything else must be the same.
bool is_exact(const Trace& trace) {
  return std::ranges::none_of(trace.sequence, [&](int id) {
    const TraceNode& node = trace.nodes[id];
    return is_float(node.dtype) && (node.combine == Combine::Sum || node.combine == Combine::Product);
  });
}

void compare(const Trace& trace, int id, int64_t count, std::byte* want, std::byte* got) {
  const DType dtype = trace.nodes[id].dtype;
  const TensorData ours{got, dtype}, theirs{want, dtype};
  double largest = 0;
  for (int64_t i = 0; i < count && is_float(dtype) && !is_exact(trace); ++i) {
    if (const double x = std::get<double>(element_at(theirs, i)); std::isfinite(x))
      largest = std::max(largest, std::abs(x));
  }
  const double allowed = largest * (dtype == DType::Float64 ? 1e-6 : is_half(dtype) ? 1e-2 : 1e-5);
  for (int64_t i = 0; i < count; ++i) {
    const Literal a = element_at(ours, i), b = element_at(theirs, i);
    const auto *x = std::get_if<double>(&a), *y = std::get_if<double>(&b);
    if (a == b || (x && ((std::isnan(*x) && std::isnan(*y)) || std::abs(*x - *y) <= allowed))) continue;
    disagree(trace, fmt::format("element {} of v{} is {}, and not {}", i, id, to_string(a), to_string(b)));
  }
}

// Copies of the inputs on the device, which overlap and are aligned as the originals are.
class Mirror {
 public:
  Mirror(const Trace& trace, const Launch& launch, const cuda::Device& device) {
    std::multimap<std::byte*, size_t> spans;
    for (const int id : trace.sequence) {
      const TraceNode& node = trace.nodes[id];
      if (node.kind == TraceNode::Kind::Input)
        spans.emplace(launch.inputs[node.slot], node.bytes().evaluate(launch.symbols));
    }
    for (const auto& [start, bytes] : spans) {
      if (runs_.empty() || start >= runs_.back().end) runs_.push_back({start, start});
      runs_.back().end = std::max(runs_.back().end, start + bytes);
    }
    for (Run& run : runs_) {
      run.memory = device.allocate(run.skew() + (run.end - run.start));
      device.upload(run.memory.get() + run.skew(), {run.start, run.end}, &own_stream);
    }
  }

  std::byte* operator()(std::byte* original) const {
    for (const Run& run : runs_ | std::views::reverse) {
      if (original >= run.start && original <= run.end) return run.memory.get() + run.skew() + (original - run.start);
    }
    return nullptr;
  }

 private:
  struct Run {
    std::byte *start, *end;
    cuda::Memory memory;

    size_t skew() const { return reinterpret_cast<uintptr_t>(start) % 16; }
  };

  std::vector<Run> runs_;
};

void run_on_copies(const cuda::Device& device, const Trace& trace, const RoutineStep& step,
                   std::span<std::byte* const> memory, const Launch& launch) {
  std::map<int, std::vector<std::byte>> copies;
  std::vector<std::byte*> addresses(memory.size());
  for (const StridedWindow& window : step.windows) {
    std::vector<std::byte>& copy = copies[window.node];
    copy.resize(trace.nodes[window.node].bytes().evaluate(launch.symbols));
    device.download(copy, memory[window.node], &own_stream);
    addresses[window.node] = copy.data();
  }
  run_routine(trace.nodes[step.node].routine, step.windows, addresses, launch);
  device.upload(memory[step.node], copies.at(step.node), &own_stream);
}

std::optional<Error> failure_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace

void checked_interpret(const Trace& trace, const Launch& launch) {
  static const cuda::Device kDevice(0);
  const auto bytes_of = [&](int id) { return trace.nodes[id].bytes().evaluate(launch.symbols); };
  const Mirror mirror(trace, launch, kDevice);
  std::vector<cuda::Memory> held;
  const auto allocate = [&](size_t bytes) { return held.emplace_back(kDevice.allocate(bytes)).get(); };
  std::vector<std::byte*> inputs, outputs;
  std::ranges::transform(launch.inputs, std::back_inserter(inputs), std::ref(mirror));
  for (const int id : trace.outputs) outputs.push_back(allocate(bytes_of(id)));
  const cuda::Plan plan(trace, kDevice);
  const cuda::Caller caller{&own_stream, allocate, [&](const Trace& own, const RoutineStep& step, auto memory) {
                              run_on_copies(kDevice, own, step, memory, launch);
                            }};

  const std::optional<Error> ours = failure_of([&] { plan.run({inputs, outputs, launch.symbols}, caller); });
  if (ours && ours->kind() == ErrorKind::Memory) throw Error(*ours);
  const std::optional<Error> theirs = failure_of([&] { real_interpret(trace, launch); });
  const auto text = [](const std::optional<Error>& error) { return std::string(error ? error->what() : "no error"); };
  if (text(ours) != text(theirs)) disagree(trace, fmt::format("{}, and not {}", text(ours), text(theirs)));

  const auto check = [&](int id, std::byte* want, const std::byte* on_device) {
    std::vector<std::byte> got(bytes_of(id));
    kDevice.download(got, on_device, &own_stream);
    compare(trace, id, trace.nodes[id].numel().evaluate(launch.symbols), want, got.data());
  };
  for (const int id : trace.sequence) {
    if (const TraceNode& node = trace.nodes[id]; node.kind == TraceNode::Kind::Input)
      check(id, launch.inputs[node.slot], inputs[node.slot]);
  }
  if (theirs) throw Error(*theirs);
  for (size_t place = 0; place < outputs.size(); ++place)
    check(trace.outputs[place], launch.outputs[place], outputs[place]);
}

}  // namespace tiercel

int main(int argc, char** argv) { return tiercel_private_command(argc, argv); }
