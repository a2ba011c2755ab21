#include "runtime/cuda/executor.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/cuda/plan.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/system/compiler_thread.h"
#include "runtime/system/threads.h"

namespace tiercel::cuda {

namespace {

// Freeing a plan waits for the device, which would ruin any capture in progress, and Python collects garbage at any
// time. So its plans stay here until the next is loaded, which waits anyway.
class RetiredPlans {
 public:
  static RetiredPlans& of(Device device) {
    return one_for<RetiredPlans>(device, [] { return new RetiredPlans; });
  }

  void add(std::unique_ptr<Plan> plan) {
    const std::lock_guard lock(mutex_);
    plans_.push_back(std::move(plan));
  }

  void free(const Gpu& gpu, Host& host) {
    std::unique_lock lock(mutex_);
    const std::vector<std::unique_ptr<Plan>> taken = std::exchange(plans_, {});
    lock.unlock();
    if (!taken.empty()) host.run_detached([&] { gpu.wait_until_idle(); });
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Plan>> plans_;
};

class GpuExecutor final : public Executor {
 public:
  using Executor::Executor;
  ~GpuExecutor() override {
    // The caller's own CUDA graph may go on launching the kernels, and nothing tells when it has stopped.
    if (was_captured_) std::ignore = plan_.release();
    if (plan_ && retired_) retired_->add(std::move(plan_));
  }

  // If there is no host to lean on the plan must run, and so a failure is raised.
  bool advance(Host& host, bool is_hot) override;

  Tier run(const Bindings& bindings, std::span<Tensor> outputs, Host& host, bool /*is_hot*/) override {
    const Operands operands(bindings, outputs);
    Launch launch = operands.launch(bindings);
    const Plan& ready = *plan();
    const Plan::Run prepared = ready.prepare(launch, host);
    const bool is_brief = !ready.waits() && ready.compiled().steps.size() < policy::kLeastGraphSteps;
    perform(launch, host, is_brief, [&] { ready.run(launch, prepared); });
    return Tier::Cuda;
  }

  // What a call does on the CPU counts only if it does nothing on a GPU.
  int precedence() const override { return 1; }

  std::string kernel_count() const override { return plan() ? std::to_string(plan()->modules().size()) : ""; }
  Summaries summaries(Host& /*host*/) const override { return compile(trace_, evaluate_constant).summaries; }

  std::string stage_text(std::string_view stage, Host& /*host*/) const override {
    std::string text;
    compile(trace_, evaluate_constant, collected_stage(stage, text));
    return text.empty() ? fmt::format("a GPU has the stages cuda and ptx, and not {}\n", stage) : text;
  }

 private:
  // Null until it is ready.
  const Plan* plan() const { return ready_.load(std::memory_order_acquire); }
  void try_to_prepare(Host& host, bool must, bool is_captured);
  void prepare(Host& host, bool waits, bool is_captured);
  void compile_now(int threads);
  void compile_later();

  const Trace& trace_ = recording_.trace;
  std::mutex mutex_;
  std::unique_ptr<Plan> plan_;
  RetiredPlans* retired_ = nullptr;  // where it goes, once it has been loaded under PyTorch
  int64_t compiled_here_ = 0;
  std::atomic<const Plan*> ready_ = nullptr;
  std::atomic<bool> has_failed_ = false, was_captured_ = false;
};

bool GpuExecutor::advance(Host& host, bool is_hot) {
  const bool must = !options_.leans_on(host);
  if (!must && (!is_hot || has_failed_)) return false;
  const bool is_captured = Gpu::at(trace_.device).is_capturing(host.stream(trace_.device));
  if (!plan() && (must || !is_captured)) try_to_prepare(host, must, is_captured);
  if (!plan() || (!must && is_captured && plan()->waits())) return false;
  if (const Determinism wanted = plan()->races() ? host.determinism() : Determinism::Off; wanted != Determinism::Off) {
    if (!must) return false;
    constexpr std::string_view kCause = "on a GPU, Tiercel's scatters have no deterministic form, and fallback is off";
    wanted == Determinism::Required ? fail("{}", kCause) : host.warn(std::string(kCause));
  }
  if (is_captured) was_captured_ = true;
  return true;
}

void GpuExecutor::try_to_prepare(Host& host, bool must, bool is_captured) {
  try {
    // Otherwise NVRTC's speed decides at which call the last bits change.
    prepare(host, must || options_.tier || host.determinism() != Determinism::Off, is_captured);
  } catch (const Error& error) {
    // Memory may be had next time.
    if (error.kind() != ErrorKind::Memory && (must || !has_failed_.exchange(true))) {
      emit({.kind = Event::Kind::CompileFailed, .function = function_, .detail = error.what()});
      if (!must) host.warn(stays_on(Tier::Interpreter, function_, error.what()));
    }
    if (must) throw;
  }
}

// No thread waits for the lock while it holds the host's.
void GpuExecutor::prepare(Host& host, bool waits, bool is_captured) {
  const Stopwatch stopwatch;
  const int threads = usable_threads(host.threads());
  std::unique_lock lock(mutex_, std::defer_lock);
  waits ? host.run_detached([&] { lock.lock(); }) : void(lock.try_lock());
  if (!lock || plan()) return;
  if (!plan_ || waits) {
    host.run_detached([&] {
      const Compiling compiling;
      if (!plan_) plan_ = std::make_unique<Plan>(trace_, options_.allows_tf32, logged_stages(function_));
      waits ? compile_now(threads) : compile_later();
    });
  }
  if (!std::ranges::all_of(plan_->modules(), &Module::is_compiled)) return;
  RetiredPlans& retired = RetiredPlans::of(trace_.device);
  if (!is_captured) retired.free(Gpu::at(trace_.device), host);
  plan_->load(host);
  if (host.has_ops()) retired_ = &retired;
  ready_.store(plan_.get(), std::memory_order_release);
  if (options_.is_silent) return;
  emit({.kind = Event::Kind::Promoted,
        .function = function_,
        .tier = Tier::Cuda,
        .count = compiled_here_,
        .reused = waits ? std::ssize(plan_->modules()) - compiled_here_ : 0,
        .lap = stopwatch.lap()});
}

void GpuExecutor::compile_now(int threads) {
  const std::vector<std::shared_ptr<Module>>& modules = plan_->modules();
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> fresh = 0;
  parallel_for(modules.size() > 1 ? threads : 1, threads, [&](int, int64_t, int64_t) {
    for (size_t i = next++; i < modules.size(); i = next++) fresh += static_cast<int>(modules[i]->compile());
  });
  compiled_here_ += fresh;
}

void GpuExecutor::compile_later() {
  // Until its last kernel is compiled a plan gains nothing, so these go before any for LLVM, in the order given.
  for (const std::shared_ptr<Module>& module : plan_->modules()) {
    compile_in_background(HUGE_VAL,
                          [function = std::string(function_), held = std::weak_ptr(module), process = getpid()] {
                            // A forked child can use no GPU, and may have inherited NVRTC's locks.
                            if (getpid() != process) return;
                            const Stopwatch stopwatch;
                            const std::shared_ptr<Module> alive = held.lock();
                            if (!alive) return;
                            const bool is_new = alive->compile();
                            emit({.kind = Event::Kind::KernelOptimized,
                                  .function = function,
                                  .tier = Tier::Cuda,
                                  .count = is_new,
                                  .reused = !is_new,
                                  .lap = stopwatch.lap()});
                          });
  }
}

}  // namespace

std::unique_ptr<Executor> make_executor(const Executor::Subject& subject) {
  return std::make_unique<GpuExecutor>(subject);
}

}  // namespace tiercel::cuda
