// The one thread that compiles in the background. It never enters OpenMP, and it rests between jobs: at a lower
// priority it would starve beside busy calls, and without rests it would slow them several times.
#pragma once

#include <functional>

namespace tiercel {

// Jobs of greater heat run first. A job must not throw.
void compile_in_background(double heat, std::function<void()> job);

// Counts as compilation, on any thread, for as long as it lives.
struct Compiling {
  Compiling();
  ~Compiling();
  Compiling(const Compiling&) = delete;
  Compiling& operator=(const Compiling&) = delete;
};

// Returns once no job is waiting and no thread is compiling.
void wait_for_compilations();

// For the end of the process. It waits for the running job, and no other starts.
void stop_compiling();

}  // namespace tiercel
