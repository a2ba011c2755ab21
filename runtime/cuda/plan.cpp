#include "runtime/cuda/plan.h"

#include <algorithm>

#include "ir/support/cases.h"
#include "jit/cuda/schedule.h"
#include "jit/cuda/sort.h"
#include "jit/policy.h"
#include "runtime/cuda/libraries.h"
#include "runtime/interpreter/checks.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/interpreter/matrices.h"
#include "runtime/target/placement.h"
#include "runtime/values/transfer.h"

namespace tiercel::cuda {
namespace {

int64_t address(const std::byte* memory) { return reinterpret_cast<int64_t>(memory); }

}  // namespace

Plan::Plan(const Trace& trace, bool allows_tf32, const StageDump& dump)
    : gpu_(Gpu::at(trace.device)), allows_tf32_(allows_tf32), compiled_(compile(trace, evaluate_constant, dump)) {
  const auto module_of = [&](const Kernel& kernel) {
    const std::shared_ptr<Module> module = Module::shared(gpu_, kernel.name, kernel.source);
    if (std::ranges::count(modules_, module) == 0) modules_.push_back(module);
    return module.get();
  };
  stretches_.emplace_back().begin = 0;
  for (const auto& step : compiled_.steps) {
    Module*& module = step_modules_.emplace_back();
    if (const auto* kernel = std::get_if<Kernel>(&step)) {
      module = module_of(*kernel);
      races_ = races_ || kernel->races;
    } else if (const auto* call = std::get_if<RoutineStep>(&step)) {
      const auto* sort = compiled_.trace.nodes[call->node].calls<routine::Sort>();
      if (sort) module = module_of(merge_kernel(call->windows.front().dtype, sort->descending));
      stretches_.back().needs_library |= sort == nullptr;
    } else {
      waits_ = waits_ || !is_constant(compiled_.trace.nodes[std::get<CheckStep>(step).node].body);
      stretches_.emplace_back().begin = step_modules_.size();
    }
    stretches_.back().end = step_modules_.size();
  }
}

Plan::~Plan() {
  if (!functions_.empty()) gpu_.wait_until_idle();
}

void Plan::load(Host& host) {
  std::vector<void*> functions;
  // Loading may wait for the GPU's queue.
  host.run_detached([&] {
    std::ranges::transform(step_modules_, std::back_inserter(functions),
                           [](Module* module) { return module ? module->load() : nullptr; });
  });
  // Tiercel's own memory is freed on the stream that it was had on, and the caller's may be gone by then.
  Host& keeper = host.has_ops() ? host : default_host();
  for (const int id : compiled_.trace.sequence) {
    const TraceNode& node = compiled_.trace.nodes[id];
    if (node.kind == TraceNode::Kind::Constant) {
      const TensorData bytes{node.contents->data(), DType::UInt8, {std::ssize(*node.contents)}, {1}};
      constants_[id] = copied(bytes, gpu_.device(), keeper);
    } else if (node.kind == TraceNode::Kind::Call) {
      std::visit(Cases{[&](const routine::MatMul&) { open_cublas(gpu_); },
                       [&](const routine::Convolution&) { open_cudnn(gpu_); }, [](const auto&) {}},
                 node.routine);
    }
  }
  functions_ = std::move(functions);
}

int Plan::blocks_for(const Kernel& kernel, const Launch& launch) const {
  const bool spills = kernel.block_bytes.evaluate(launch.symbols) > policy::kMostSharedBytes;
  const int64_t each = spills ? policy::kSpillingBlocksPerMultiprocessor : policy::kBlocksPerMultiprocessor;
  return static_cast<int>(std::min(kernel.blocks.evaluate(launch.symbols), each * gpu_.multiprocessors()));
}

size_t Plan::scratch_bytes(size_t step, const Launch& launch) const {
  if (const auto* kernel = std::get_if<Kernel>(&compiled_.steps[step])) {
    const int64_t bytes = kernel->block_bytes.evaluate(launch.symbols);
    return bytes > policy::kMostSharedBytes ? bytes * blocks_for(*kernel, launch) : 0;
  }
  const auto* call = std::get_if<RoutineStep>(&compiled_.steps[step]);
  if (!call) return 0;
  const auto bytes = [&](size_t place) {
    const StridedWindow& window = call->windows[place];
    return product(window.sizes).evaluate(launch.symbols) * size_of(window.dtype);
  };
  return std::visit(
      Cases{[](const routine::MatMul&) { return policy::kLibraryWorkspace; },
            // cuDNN's faster algorithms work on copies in another layout.
            [&](const routine::Convolution&) { return policy::kLibraryWorkspace + bytes(0) + bytes(1) + bytes(2); },
            [&](const routine::Sort&) { return 2 * bytes(0); }, [](const auto&) { return int64_t{0}; }},
      compiled_.trace.nodes[call->node].routine);
}

Plan::Run Plan::prepare(const Launch& launch, Host& host) const {
  size_t scratch = 0;
  for (size_t step = 0; step < compiled_.steps.size(); ++step) scratch = std::max(scratch, scratch_bytes(step, launch));
  size_t bytes = aligned(scratch);
  const SlotOffsets slots = reserve_slots(compiled_.memory, launch, bytes);
  void* const stream = host.stream(gpu_.device());
  Run run{stream, gpu_.is_capturing(stream)};
  if (bytes > 0) run.arena = host.allocate(DType::UInt8, {static_cast<int64_t>(bytes)}, {1}, gpu_.device());
  run.scratch = {run.arena ? run.arena->data : nullptr, scratch};
  run.memory.resize(compiled_.trace.nodes.size());
  place_nodes(
      compiled_.memory, launch, run.scratch.data(), slots, [&](int id) { return constants_.at(id)->data; }, run.memory);
  return run;
}

Plan::Calls Plan::calls_of(size_t step, const Launch& launch, const Run& run) const {
  const auto* kernel = std::get_if<Kernel>(&compiled_.steps[step]);
  if (!kernel) return functions_[step] ? merge_passes(step, launch, run) : Calls();
  const bool spills = scratch_bytes(step, launch) > 0;
  Calls calls;
  KernelCall call{functions_[step], blocks_for(*kernel, launch), kBlock,
                  spills ? 0 : static_cast<size_t>(kernel->block_bytes.evaluate(launch.symbols))};
  call.arguments.reserve(kernel->arguments.size() + 1);
  for (const KernelArgument& argument : kernel->arguments)
    call.arguments.push_back(value_of(argument, launch, run.memory));
  call.arguments.push_back(spills ? address(run.scratch.data()) : 0);
  if (call.blocks > 0) calls.push_back(std::move(call));
  return calls;
}

// Both windows are contiguous. The passes take turns with the two halves of the scratch.
Plan::Calls Plan::merge_passes(size_t step, const Launch& launch, const Run& run) const {
  const std::vector<StridedWindow>& windows = std::get<RoutineStep>(compiled_.steps[step]).windows;
  const TensorData keys = bound(windows[0], run.memory, launch.symbols),
                   places = bound(windows[1], run.memory, launch.symbols);
  const int64_t total = keys.numel(), length = keys.sizes.back();
  const auto blocks =
      std::min((total + kBlock - 1) / kBlock, policy::kBlocksPerMultiprocessor * gpu_.multiprocessors());
  Calls calls;
  for (int64_t merged = 1, from = 0; calls.empty() || merged < length; merged *= 2) {
    const bool is_last = 2 * merged >= length;
    const int64_t to = address(is_last ? places.data : run.scratch.data() + calls.size() % 2 * total * sizeof(int64_t));
    calls.push_back({functions_[step],
                     static_cast<int>(blocks),
                     kBlock,
                     0,
                     {address(keys.data), from, to, total, length, merged, is_last ? places.sizes.back() : length}});
    from = to;
  }
  return calls;
}

void Plan::enqueue(size_t step, const Launch& launch, const Run& run, Stream stream) const {
  for (const KernelCall& call : calls_of(step, launch, run)) gpu_.launch(call, stream);
  if (functions_[step]) return;
  const auto& [node, windows] = std::get<RoutineStep>(compiled_.steps[step]);
  LibraryCall call{gpu_, {}, run.scratch.first(scratch_bytes(step, launch)), allows_tf32_, stream};
  for (size_t place = 0; place < call.tensors.size(); ++place)
    call.tensors[place] = bound(windows[place], run.memory, launch.symbols);
  std::visit(Cases{[&](const routine::MatMul&) { multiply(call); },
                   [&](const routine::Convolution& how) { convolve(how, call); },
                   [](const auto&) { bug("a routine that no library has was given to one"); }},
             compiled_.trace.nodes[node].routine);
}

bool Plan::replay(const Stretch& stretch, const Launch& launch, const Run& run) const {
  if (stretch.end - stretch.begin < policy::kLeastGraphSteps || run.is_captured || launch.observer) return false;
  Replays::Key key(launch.symbols.begin(), launch.symbols.end());
  key.push_back(address(run.scratch.data()));
  for (const Placement& each : compiled_.memory.placements) {
    if (each.region != Placement::Region::Arena) key.push_back(address(run.memory[each.node]));
  }
  const auto make = [&] {
    if (stretch.needs_library) {
      return gpu_.capture([&](Stream own) {
        for (size_t step = stretch.begin; step < stretch.end; ++step) enqueue(step, launch, run, own);
      });
    }
    Calls calls;
    for (size_t step = stretch.begin; step < stretch.end; ++step)
      std::ranges::move(calls_of(step, launch, run), std::back_inserter(calls));
    return gpu_.chain(calls);
  };
  return stretch.replays.launch(gpu_, key, std::ref(make), run.stream);
}

// A step can be timed only by waiting on both sides of it.
void Plan::run_observed(size_t step, const Launch& launch, const Run& run) const {
  const bool is_timed = is_wanted(Extra::Timings) && !run.is_captured;
  if (is_timed) gpu_.wait(run.stream);
  (*launch.observer)(compiled_.summaries[step], Tier::Cuda, [&] {
    enqueue(step, launch, run, run.stream);
    if (is_timed) gpu_.wait(run.stream);
  });
}

void Plan::run_check(const TraceNode& check, const Launch& launch, const Run& run) const {
  auto offender = static_cast<int64_t>(check.body->bits);
  if (!is_constant(check.body))
    gpu_.download(std::as_writable_bytes(std::span(&offender, 1)), run.memory[check.body->id], run.stream);
  raise_if_offended(check, offender, launch);
}

void Plan::run(const Launch& launch, const Run& run) const {
  const Trace& trace = compiled_.trace;
  for (const Stretch& stretch : stretches_) {
    for (size_t step = replay(stretch, launch, run) ? stretch.end : stretch.begin; step < stretch.end; ++step)
      launch.observer ? run_observed(step, launch, run) : enqueue(step, launch, run, run.stream);
    if (stretch.end < compiled_.steps.size())
      run_check(trace.nodes[std::get<CheckStep>(compiled_.steps[stretch.end]).node], launch, run);
  }
  for (const auto [input, value] : compiled_.memory.copies)
    gpu_.copy(run.memory[input], run.memory[value], trace.nodes[value].bytes().evaluate(launch.symbols), run.stream);
}

}  // namespace tiercel::cuda
