#include "runtime/system/compiler_thread.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "ir/support/error.h"
#include "jit/llvm/orc.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Jobs = std::multimap<double, std::function<void()>, std::greater<>>;

struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  Jobs jobs;
  Jobs::node_type running;
  int compiling = 0, waiters = 0;
  bool has_thread = false, is_stopped = false;
};

// Never destroyed. A forked child has none of the threads, so it starts with a new queue of the same jobs.
Queue* new_queue() noexcept { return std::make_unique<Queue>().release(); }
Queue* queue = new_queue();
std::atomic<bool> lacks_thread = false;

void restart_in_child() noexcept {
  Queue* const inherited = std::exchange(queue, new_queue());
  queue->jobs = std::move(inherited->jobs);
  queue->jobs.insert(std::move(inherited->running));
  lacks_thread = !queue->jobs.empty();
}

void lock_queue() noexcept { queue->mutex.lock(); }
void unlock_queue() noexcept { queue->mutex.unlock(); }
[[maybe_unused]] const int kForkHandlers = pthread_atfork(lock_queue, unlock_queue, restart_in_child);

void work(Queue& q) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_setname_np(pthread_self(), "tiercel-llvm");
  std::unique_lock lock(q.mutex);
  while (!q.is_stopped && !q.jobs.empty()) {
    q.running = q.jobs.extract(q.jobs.begin());
    lock.unlock();
    const auto start = std::chrono::steady_clock::now();
    try {
      q.running.mapped()();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it could not even say that it had failed
    }
    // Handlers run in reverse order, and the first job has made LLVM's lazier globals.
    [[maybe_unused]] static const int kExitHandler = std::atexit(stop_compiling);
    lock.lock();
    q.running = {};
    q.changed.notify_all();
    q.changed.wait_for(lock, (std::chrono::steady_clock::now() - start) * policy::kRestPerCompilation,
                       [&] { return q.waiters > 0; });
  }
  q.has_thread = false;
}

// Returns false if no thread can be had. The jobs then wait for the next attempt.
bool start_thread(Queue& q) {
  lacks_thread = false;
  if (q.has_thread || q.jobs.empty() || q.is_stopped) return true;
  [[maybe_unused]] static const int kExitHandler = std::atexit(stop_compiling);
  try {
    std::thread(work, std::ref(q)).detach();
  } catch (const std::system_error&) {
    return !(lacks_thread = true);
  }
  return q.has_thread = true;
}

}  // namespace

void compile_in_background(double heat, std::function<void()> job) {
  const std::lock_guard lock(queue->mutex);
  queue->jobs.emplace(heat, std::move(job));
  start_thread(*queue);
}

void resume_compiling() {
  if (!lacks_thread.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(queue->mutex);
  start_thread(*queue);
}

Compiling::Compiling() {
  const std::lock_guard lock(queue->mutex);
  ++queue->compiling;
}

Compiling::~Compiling() {
  const std::lock_guard lock(queue->mutex);
  --queue->compiling;
  queue->changed.notify_all();
}

void wait_for_compilations() {
  poll_while_compiling([] {});
}

void poll_while_compiling(const std::function<void()>& poll) {
  constexpr std::chrono::milliseconds kBetweenPolls(50);
  Queue& q = *queue;
  for (bool is_idle = false; !is_idle; poll()) {
    std::unique_lock lock(q.mutex);
    if (!start_thread(q)) fail(ErrorKind::Memory, "out of memory: no thread can be started to compile on");
    ++q.waiters;
    q.changed.notify_all();
    is_idle = q.changed.wait_for(lock, kBetweenPolls,
                                 [&] { return (q.jobs.empty() || q.is_stopped) && !q.running && q.compiling == 0; });
    --q.waiters;
  }
}

void stop_compiling() {
  {
    std::unique_lock lock(queue->mutex);
    queue->is_stopped = true;
    queue->changed.wait(lock, [] { return !queue->running; });
  }
  llvm::shut_down();
}

}  // namespace tiercel
