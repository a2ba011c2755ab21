#include "runtime/cpu/executor.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "runtime/cpu/division_report.h"
#include "runtime/cpu/frozen_weights.h"
#include "runtime/cpu/promotion.h"
#include "runtime/interpreter/host_steps.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/system/compiler_thread.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

bool is_out_of_memory(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own ? own->kind() == ErrorKind::Memory : dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
}

// One thread now may be several later.
CpuTarget target_for(int threads) {
  return host_target(threads > 1 ? threads : std::min(omp_get_num_procs(), policy::kAssumedThreads));
}

Sym iterations_of(const Trace& trace) {
  Sym work;
  for (const int id : trace.sequence) {
    const TraceNode& node = trace.nodes[id];
    if (!node.has_no_work()) work = work + product(node.extents);
    for (const Window& window : node.windows) work = work + product(window.sizes);
    if (node.calls<routine::DecodedMatMul>()) work = work + node.numel() * node.windows.front().sizes.back();
  }
  return work;
}

// Without the steps that only keep a host's ops and draws in order.
Summaries shown_steps(const CompiledTrace& compiled) {
  Summaries shown;
  for (size_t place = 0; place < compiled.steps.size(); ++place) {
    const auto* call = std::get_if<RoutineStep>(&compiled.steps[place]);
    const auto* check = std::get_if<CheckStep>(&compiled.steps[place]);
    const TraceNode* node = call    ? &compiled.trace.nodes[call->node]
                            : check ? &compiled.trace.nodes[check->node]
                                    : nullptr;
    if (!node || is_own_work(*node) || node->calls<routine::Host>()) shown.push_back(compiled.summaries[place]);
  }
  return shown;
}

// The plan for the threads that a profile asks about.
struct Imagined {
  int threads;
  CompiledTrace compiled;
};

struct Compiled {
  Compiled(const Trace& trace, const CpuTarget& target, const std::vector<bool>& frozen, std::string_view function)
      : plan(trace, target, frozen, function), promotion(plan, function), weights(plan.preparation()) {}

  Plan plan;
  Promotion promotion;
  FrozenWeights weights;
  std::atomic<std::shared_ptr<const Imagined>> imagined;
};

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(const Subject& subject)
      : Executor(subject),
        iterations_(iterations_of(recording_.trace)),
        needs_host_(std::ranges::any_of(recording_.trace.nodes, needs_host, &TraceNode::routine)) {}
  ~CpuExecutor() override { delete compiled_.load(); }

  // It compiles once. Other threads go on interpreting meanwhile, and so does everyone if compilation fails.
  bool advance(Host& host, bool is_hot) override {
    if (is_hot && !compiled_.load(std::memory_order_relaxed) && interpreted_ >= retry_at_ &&
        promoter_.exchange(fork_depth()) != fork_depth())
      promote(host);
    return true;
  }

  Tier run(const Bindings& bindings, std::span<Tensor> outputs, Host& host, bool is_hot) override {
    Compiled* const compiled = is_hot ? usable_code(host) : nullptr;
    Operands operands(bindings, outputs);
    std::shared_ptr<const FrozenWeights::Prepared> prepared;
    if (compiled && !compiled->plan.preparation().outputs.empty()) {
      prepared = compiled->weights.get(bindings, recording_.guards, function_, host);
      for (const Buffer& result : prepared->results) operands.inputs.push_back(result.get());
    }
    Launch launch = operands.launch(bindings);
    launch.stop = StopSignal::of_this_thread();
    const auto run_trace = [&] { return compiled ? run_plan(*compiled, launch, host) : run_interpreter(launch, host); };
    if (!needs_host_) return run_trace();
    HostSteps steps(host, bindings.slots(), outputs, options_.is_silent ? std::nullopt : std::optional(function_));
    launch.host_steps = &steps;
    const Tier tier = run_trace();
    steps.hand_over_outputs();
    return tier;
  }

  int precedence() const override { return 0; }

  std::string kernel_count() const override {
    const Compiled* compiled = compiled_.load(std::memory_order_acquire);
    if (!compiled) return {};
    const auto is_optimized = [](const KernelStep* step) { return step->kernel->function(Compiler::Llvm) != nullptr; };
    return fmt::format("{}, of which {} optimized", compiled->plan.kernels().size(),
                       std::ranges::count_if(compiled->plan.kernels(), is_optimized));
  }

  Summaries summaries(Host& host) const override {
    const Compiled* compiled = compiled_.load(std::memory_order_acquire);
    return compiled ? shown_steps(compiled->plan.compiled()) : shown_steps(preview(host, no_dump));
  }

  std::string stage_text(std::string_view stage, Host& host) const override {
    std::string text;
    preview(host, collected_stage(stage, text));
    return text;
  }

 private:
  std::vector<bool> frozen_slots() const {
    const Guards& guards = recording_.guards;
    if (options_.frozen.empty() || recording_.trace.inputs_overlap) return {};
    std::vector<bool> frozen(guards.slot_paths.size());
    for (const auto& [slot, id] : guards.slot_registers) frozen[slot] = options_.frozen.contains(id);
    for (const Guards::Overlap& written : guards.overlaps) frozen[written.slot] = false;
    return frozen;
  }

  CompiledTrace preview(Host& host, const StageDump& dump) const {
    return compile(recording_.trace, target_for(usable_threads(host.threads())), frozen_slots(), evaluate_constant,
                   dump);
  }

  void promote(Host& host) {
    const Stopwatch stopwatch;
    const int threads = usable_threads(host.threads());
    std::string failure;
    bool lacked_memory = false;
    host.run_detached([&] {
      const Compiling compiling;
      try {
        const CpuTarget target = target_for(threads);
        auto compiled = std::make_unique<Compiled>(recording_.trace, target, frozen_slots(), function_);
        failure = compiled->promotion.begin(options_.tier, target, threads, stopwatch);
        compiled_.store(compiled.release(), std::memory_order_release);
        release_unused_memory();
      } catch (const std::exception& error) {
        lacked_memory = is_out_of_memory(error);
        failure = lacked_memory ? "out of memory" : error.what();
      }
    });
    if (lacked_memory) {
      const bool has_warned = retry_at_.exchange(2 * interpreted_ + policy::kCallsBeforeRetry) > 0;
      promoter_ = -1;
      if (has_warned) return;
    }
    if (failure.empty()) return;
    emit({.kind = Event::Kind::CompileFailed, .function = function_, .detail = failure});
    host.warn(stays_on(compiled_ ? Tier::Baseline : Tier::Interpreter, function_, failure));
  }

  Compiled* usable_code(Host& host) const {
    Compiled* compiled = compiled_.load(std::memory_order_acquire);
    if (!compiled) return nullptr;
    if (const auto failure = compiled->promotion.take_failure())
      host.warn(stays_on(std::min(compiled->promotion.highest(), Tier::Baseline), function_, *failure));
    return compiled->promotion.highest() == Tier::Interpreter ? nullptr : compiled;
  }

  Tier run_interpreter(Launch& launch, Host& host) {
    const bool is_brief = iterations_.evaluate(launch.symbols) < policy::kLeastDetachedWork;
    if (!is_brief) launch.threads = usable_threads(host.threads());
    perform(launch, host, is_brief, [&] { interpret(recording_.trace, launch); });
    interpreted_.fetch_add(1, std::memory_order_relaxed);
    return Tier::Interpreter;
  }

  Tier run_plan(Compiled& compiled, Launch& launch, Host& host) const {
    Tier tier = compiled.promotion.highest();
    const bool is_brief = compiled.plan.cost().evaluate(launch.symbols) < policy::kLeastParallelCost;
    if (!is_brief) launch.threads = usable_threads(host.threads());
    perform(launch, host, is_brief, [&] {
      const int weight = compiled.promotion.begin_call();
      std::vector<Plan::Timing> timings(weight > 0 ? compiled.plan.kernels().size() : 0);
      tier = compiled.plan.run(launch, tier, timings);
      if (weight > 0) compiled.promotion.learn(timings, weight);
    });
    if (const int threads = imagined_threads(); threads > 0 && !options_.is_silent) imagine(compiled, threads, launch);
    return tier;
  }

  void imagine(Compiled& compiled, int threads, const Launch& launch) const {
    std::shared_ptr<const Imagined> imagined = compiled.imagined;
    if (!imagined || imagined->threads != threads) {
      compiled.imagined = imagined = std::make_shared<const Imagined>(Imagined{
          threads, compile(recording_.trace, host_target(threads), frozen_slots(), evaluate_constant, no_dump)});
    }
    report_division(compiled.plan.compiled(), imagined->compiled, threads, launch, function_);
  }

  Sym iterations_;
  bool needs_host_;
  // The fork depth of the process that has taken its promotion on. A child cannot count on its parent's threads.
  std::atomic<int> promoter_ = -1;
  std::atomic<int64_t> interpreted_ = 0, retry_at_ = 0;  // in runs
  std::atomic<Compiled*> compiled_ = nullptr;
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor(const Executor::Subject& subject) {
  return std::make_unique<CpuExecutor>(subject);
}

}  // namespace tiercel
