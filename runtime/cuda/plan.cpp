#include "runtime/cuda/plan.h"

#include "jit/cuda/nvrtc.h"
#include "jit/cuda/schedule.h"
#include "jit/policy.h"
#include "runtime/allocator.h"
#include "runtime/interpreter.h"

namespace tiercel::cuda {

Plan::Plan(const Trace& trace, const Device& device) : device_(device), compiled_(compile(trace, evaluate_constant)) {
  std::map<std::string, Function> by_source;
  for (const auto& step : compiled_.steps) {
    const auto* kernel = std::get_if<Kernel>(&step);
    if (kernel && !by_source.contains(kernel->source))
      by_source[kernel->source] = device.load(cubin_of(kernel->source, device.architecture()), kernel->name);
    functions_.push_back(kernel ? by_source[kernel->source] : nullptr);
  }
  for (const auto [node, region, index] : compiled_.memory.placements) {
    if (region != Placement::Region::Constant) continue;
    const std::vector<std::byte>& contents = *compiled_.trace.nodes[index].contents;
    device.upload((constants_[index] = device.allocate(contents.size())).get(), contents, nullptr);
  }
}

Plan::Shape Plan::shape_of(const Kernel& kernel, const Launch& launch) const {
  const int64_t bytes = kernel.block_bytes.evaluate(launch.symbols);
  const bool is_shared = bytes <= policy::kMostSharedBytes;
  const int64_t most = device_.multiprocessors() *
                       (is_shared ? policy::kBlocksPerMultiprocessor : policy::kSpillingBlocksPerMultiprocessor);
  const int64_t blocks = std::min(kernel.blocks.evaluate(launch.symbols), most);
  return {static_cast<int>(blocks), static_cast<size_t>(is_shared ? bytes : 0),
          static_cast<size_t>(is_shared ? 0 : bytes * blocks)};
}

// All the memory is had before any work is given, so running out of it leaves nothing half done.
std::vector<std::byte*> Plan::place_nodes(const Launch& launch, const Caller& caller, std::byte*& scratch) const {
  size_t bytes = 0;
  for (const auto& step : compiled_.steps) {
    if (const auto* kernel = std::get_if<Kernel>(&step))
      bytes = std::max(bytes, aligned(shape_of(*kernel, launch).scratch_bytes));
  }
  std::vector<size_t> slots_at;
  slots_at.reserve(compiled_.memory.slots.size());
  for (const Sizes& slot : compiled_.memory.slots) slots_at.push_back(reserve_slot(slot, launch, bytes));
  scratch = bytes > 0 ? caller.allocate(bytes) : nullptr;
  std::vector<std::byte*> memory(compiled_.trace.nodes.size());
  for (const auto [node, region, index] : compiled_.memory.placements) {
    switch (region) {
      case Placement::Region::Input: memory[node] = launch.inputs[index]; break;
      case Placement::Region::Output: memory[node] = launch.outputs[index]; break;
      case Placement::Region::Constant: memory[node] = constants_.at(index).get(); break;
      case Placement::Region::Arena: memory[node] = scratch + slots_at[index]; break;
    }
  }
  return memory;
}

void Plan::run_check(const TraceNode& check, std::span<std::byte* const> memory, const Launch& launch,
                     Stream stream) const {
  auto offender = static_cast<int64_t>(check.body->bits);
  if (!is_constant(check.body))
    device_.download(std::as_writable_bytes(std::span(&offender, 1)), memory[check.body->id], stream);
  raise_if_offended(check, offender, launch);
}

void Plan::run(const Launch& launch, const Caller& caller) const {
  const Trace& trace = compiled_.trace;
  std::byte* scratch = nullptr;
  const std::vector<std::byte*> memory = place_nodes(launch, caller, scratch);
  std::vector<int64_t> arguments;
  for (size_t place = 0; place < compiled_.steps.size(); ++place) {
    const auto& step = compiled_.steps[place];
    if (const auto* routine = std::get_if<RoutineStep>(&step)) caller.run_routine(trace, *routine, memory);
    if (const auto* check = std::get_if<CheckStep>(&step))
      run_check(trace.nodes[check->node], memory, launch, caller.stream);
    const auto* kernel = std::get_if<Kernel>(&step);
    if (!kernel) continue;
    const auto [blocks, shared_bytes, scratch_bytes] = shape_of(*kernel, launch);
    arguments.clear();
    for (const auto& [node, scalar] : kernel->arguments)
      arguments.push_back(scalar ? static_cast<int64_t>(evaluate(scalar, launch.symbols))
                                 : reinterpret_cast<int64_t>(memory[node]));
    arguments.push_back(scratch_bytes > 0 ? reinterpret_cast<int64_t>(scratch) : 0);
    if (blocks > 0) device_.launch(functions_[place], blocks, kBlock, shared_bytes, arguments, caller.stream);
  }
  for (const auto [input, value] : compiled_.memory.copies)
    device_.copy(memory[input], memory[value], trace.nodes[value].bytes().evaluate(launch.symbols), caller.stream);
}

}  // namespace tiercel::cuda
