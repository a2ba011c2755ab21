#include "runtime/cpu/plan.h"

#include <algorithm>
#include <cstring>

#include "jit/policy.h"
#include "runtime/cpu/jobs.h"
#include "runtime/interpreter/checks.h"
#include "runtime/interpreter/draws.h"
#include "runtime/interpreter/host_steps.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/interpreter/routines.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"
#include "runtime/target/executor.h"
#include "runtime/target/placement.h"
#include "runtime/values/value.h"

namespace tiercel {
namespace {

Sym cost_of(const TraceNode& node, const RoutineStep& step) {
  if (node.calls<routine::Draw>()) return node.numel() * kDrawCost;
  return needs_host(node.routine) ? Sym(0) : product(step.windows.front().sizes) * policy::kRoutineCost;
}

}  // namespace

Plan::Plan(const Trace& trace, const CpuTarget& target, const std::vector<bool>& frozen, std::string_view function)
    : compiled_(compile(trace, target, frozen, evaluate_constant, logged_stages(function))) {
  for (const auto& step : compiled_.steps) {
    const auto* kernel = std::get_if<KernelStep>(&step);
    if (const auto* routine = std::get_if<RoutineStep>(&step))
      cost_ = cost_ + cost_of(compiled_.trace.nodes[routine->node], *routine);
    if (!kernel) continue;
    cost_ = cost_ + kernel->cost;
    kernels_.push_back(kernel);
    argument_count_ += kernel->arguments.size();
    if (std::ranges::none_of(scratch_sizes_, [&](const Sym& size) { return same(size, kernel->scratch_bytes); })) {
      scratch_sizes_.push_back(kernel->scratch_bytes);
    }
  }
  follow_host_results();
}

void Plan::follow_host_results() {
  const Trace& trace = compiled_.trace;
  std::map<int, size_t> last_uses;  // by result
  std::set<size_t> host_steps;
  for (size_t place = 0; place < compiled_.steps.size(); ++place) {
    const auto use = [&](int id) {
      if (const auto found = last_uses.find(trace.home_of(id)); found != last_uses.end()) found->second = place;
    };
    if (const auto* kernel = std::get_if<KernelStep>(&compiled_.steps[place])) {
      for (const KernelArgument& argument : kernel->arguments) {
        if (!argument.scalar) use(argument.node);
      }
    } else if (const auto* step = std::get_if<RoutineStep>(&compiled_.steps[place])) {
      for (const StridedWindow& window : step->windows) use(window.node);
      if (const auto* op = trace.nodes[step->node].calls<routine::Host>()) {
        host_steps.insert(place);
        for (const int result : op->call->results) {
          if (result >= 0) last_uses[result] = place;
        }
      }
    }
  }
  for (const int id : trace.sequence) {
    if (trace.home_of(id) != id && last_uses.contains(trace.home_of(id))) scatters_.emplace(trace.home_of(id), id);
  }
  for (const Commit& commit : trace.commits) last_uses.erase(trace.home_of(commit.value));
  for (const auto& [result, last] : last_uses) {
    if (const auto next = host_steps.upper_bound(last); next != host_steps.end())
      expiring_results_.emplace(*next, result);
  }
}

// A host's result stays where the host made it, so the steps after it get its address.
void Plan::run_with_host(const RoutineStep& step, size_t place, std::span<std::byte*> memory, const Launch& launch,
                         Workspace& arena) const {
  for (auto [each, end] = expiring_results_.equal_range(place); each != end; ++each)
    launch.host_steps->release(each->second);
  launch.host_steps->run(compiled_.trace, step.node, step.windows, memory, launch, &arena);
  for (auto [each, end] = scatters_.equal_range(step.node); each != end; ++each)
    memory[each->second] = memory[step.node];
}

Tier Plan::run(const Launch& launch, Tier highest, std::span<Timing> timings) const {
  if (compiled_.verifier) compiled_.verifier->verify(launch.symbols);
  const Trace& trace = compiled_.trace;
  const size_t arguments_at = aligned(trace.nodes.size() * sizeof(std::byte*));
  const size_t jobs_at = arguments_at + aligned(argument_count_ * sizeof(int64_t));
  const size_t pieces_at = jobs_at + aligned(kernels_.size() * sizeof(Job));
  const size_t scratch_at = pieces_at + aligned(kernels_.size() * launch.threads);
  const size_t scratch_per_thread = largest(scratch_sizes_, launch);
  size_t bytes = scratch_at + scratch_per_thread * launch.threads;
  const SlotOffsets slots = reserve_slots(compiled_.memory, launch, bytes);
  Workspace workspace(Workspace::Purpose::Arena, bytes);
  const std::span memory(reinterpret_cast<std::byte**>(workspace.data()), trace.nodes.size());
  place_nodes(
      compiled_.memory, launch, workspace.data(), slots, [&](int id) { return trace.nodes[id].contents->data(); },
      memory);

  auto* argument = reinterpret_cast<int64_t*>(workspace.data() + arguments_at);
  auto* const jobs = reinterpret_cast<Job*>(workspace.data() + jobs_at);
  size_t made = 0;
  size_t done = 0;
  const auto run_made = [&] {
    run_jobs({jobs + done, made - done}, {workspace.data() + scratch_at, scratch_per_thread}, launch.threads,
             launch.stop);
    done = made;
    launch.stop.check();
  };
  // An observed step runs on its own. Otherwise kernels wait, so that the threads are woken once for a run of them.
  const auto run_now = [&](const auto& step, Tier tier, const auto& work) {
    if (!launch.observer) return work();
    (*launch.observer)(compiled_.summaries[&step - compiled_.steps.data()], tier, std::ref(work));
  };
  Tier lowest = highest;
  for (const auto& step : compiled_.steps) {
    if (const auto* routine = std::get_if<RoutineStep>(&step)) {
      run_made();
      const TraceNode& node = trace.nodes[routine->node];
      const auto work = [&] {
        needs_host(node.routine) ? run_with_host(*routine, &step - compiled_.steps.data(), memory, launch, workspace)
                                 : run_routine(node.routine, routine->windows, memory, launch);
      };
      is_own_work(node) ? run_now(step, highest, work) : work();
    } else if (const auto* check = std::get_if<CheckStep>(&step)) {
      run_made();
      run_check(trace.nodes[check->node], memory, launch);
    } else {
      const auto& [kernel, arguments, tasks, cost, largest_task, scratch_bytes, needs_barrier] =
          std::get<KernelStep>(step);
      const KernelFunction optimized = highest == Tier::Optimized ? kernel->function(Compiler::Llvm) : nullptr;
      const Tier tier = optimized ? Tier::Optimized : Tier::Baseline;
      const int64_t work = cost.evaluate(launch.symbols);
      const int64_t count = tasks.evaluate(launch.symbols);
      lowest = std::min(lowest, tier);
      if (!timings.empty()) timings[made] = {0, work, tier};
      auto* pieces = reinterpret_cast<uint8_t*>(workspace.data() + pieces_at) + made * launch.threads;
      const bool is_helped = count > launch.threads && work >= policy::kLeastHelpedCost * launch.threads;
      if (is_helped) std::fill_n(pieces, launch.threads, 0);
      jobs[made] = {optimized ? optimized : kernel->function(Compiler::Asmjit),
                    argument,
                    count,
                    is_parallel(count, work, launch.threads),
                    needs_barrier,
                    work >= policy::kLeastSlicedCost,
                    is_helped ? pieces : nullptr,
                    timings.empty() ? nullptr : &timings[made].seconds};
      ++made;
      for (const KernelArgument& each : arguments) *argument++ = value_of(each, launch, memory);
      if (launch.observer) run_now(step, tier, run_made);
    }
  }
  run_made();
  for (const auto [input, value] : compiled_.memory.copies) {
    std::memcpy(memory[input], memory[value], trace.nodes[value].bytes().evaluate(launch.symbols));
  }
  return lowest;
}

}  // namespace tiercel
