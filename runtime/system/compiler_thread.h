// The one thread that compiles in the background. It never enters OpenMP, and it rests between jobs: at a lower
// priority it would starve beside busy calls, and without rests it would slow them several times.
#pragma once

#include <functional>

namespace tiercel {

// Jobs of greater heat run first. A job must not throw.
void compile_in_background(double heat, std::function<void()> job);

// Starts the thread if jobs are waiting without one, as they are after a fork. It costs next to nothing otherwise.
void resume_compiling();

// Counts as compilation, on any thread, for as long as it lives.
struct Compiling {
  Compiling();
  ~Compiling();
  Compiling(const Compiling&) = delete;
  Compiling& operator=(const Compiling&) = delete;
};

// Returns once no job is waiting and no thread is compiling.
void wait_for_compilations();
// The same, but it calls `poll` now and then, which may throw.
void poll_while_compiling(const std::function<void()>& poll);

// For the end of the process. It waits for the running job, and no other starts.
void stop_compiling();

}  // namespace tiercel
