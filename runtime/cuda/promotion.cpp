#include "runtime/cuda/promotion.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "runtime/compiler_thread.h"
#include "runtime/threads.h"

namespace tiercel::cuda {

// The caller's own CUDA graph may go on launching the kernels, and nothing tells when it has stopped.
Promotion::~Promotion() {
  if (was_captured_) std::ignore = plan_.release();
}

bool Promotion::advance(Host& host, bool is_hot) {
  const bool must = !options_.leans_on(host);
  if (!must && (!is_hot || has_failed_)) return false;
  try {
    const bool is_captured = Gpu::at(trace_.device).is_capturing(host.stream(trace_.device));
    if (!plan() && (must || !is_captured)) prepare(host, must || options_.tier);
    if (!plan() || (!must && is_captured && plan()->waits())) return false;
    if (is_captured) was_captured_ = true;
    return true;
  } catch (const Error& error) {
    // Memory may be had next time.
    if (error.kind() != ErrorKind::Memory && (must || !has_failed_.exchange(true))) {
      emit({.kind = Event::Kind::CompileFailed, .function = function_, .detail = error.what()});
      if (!must) host.warn(stays_on(Tier::Interpreter, function_, error.what()));
    }
    if (must) throw;
    return false;
  }
}

// No thread waits for the lock while it holds the host's.
void Promotion::prepare(Host& host, bool waits) {
  const Stopwatch stopwatch;
  const int threads = usable_threads(host.threads());
  std::unique_lock lock(mutex_, std::defer_lock);
  waits ? host.run_detached([&] { lock.lock(); }) : void(lock.try_lock());
  if (!lock || plan()) return;
  if (!plan_ || waits) {
    host.run_detached([&] {
      const Compiling compiling;
      if (!plan_) plan_ = std::make_unique<Plan>(trace_, options_.allows_tf32);
      waits ? compile_now(threads) : compile_later();
    });
  }
  if (!std::ranges::all_of(plan_->modules(), &Module::is_compiled)) return;
  plan_->load(host);
  ready_.store(plan_.get(), std::memory_order_release);
  if (options_.is_silent) return;
  emit({.kind = Event::Kind::Promoted,
        .function = function_,
        .tier = Tier::Cuda,
        .count = compiled_here_,
        .reused = waits ? std::ssize(plan_->modules()) - compiled_here_ : 0,
        .lap = stopwatch.lap()});
}

void Promotion::compile_now(int threads) {
  const std::vector<std::shared_ptr<Module>>& modules = plan_->modules();
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> fresh = 0;
  parallel_for(modules.size() > 1 ? threads : 1, threads, [&](int, int64_t, int64_t) {
    for (size_t i = next++; i < modules.size(); i = next++) fresh += static_cast<int>(modules[i]->compile());
  });
  compiled_here_ += fresh;
}

void Promotion::compile_later() {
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

}  // namespace tiercel::cuda
