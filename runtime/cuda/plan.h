// A trace compiled for one GPU, ready to run.
#pragma once

#include <deque>

#include "jit/cuda/pipeline.h"
#include "runtime/cuda/module.h"
#include "runtime/cuda/replays.h"
#include "runtime/interpreter/launch.h"
#include "runtime/values/host.h"

namespace tiercel::cuda {

class Plan {
 public:
  // What one call holds while it gives the stream its work.
  struct Run {
    Stream stream;
    bool is_captured;
    Tensor arena;
    std::span<std::byte> scratch;    // for one step at a time
    std::vector<std::byte*> memory;  // by node
  };

  // Its modules are yet to be compiled, unless another plan shares them.
  Plan(const Trace& trace, bool allows_tf32, const StageDump& dump);
  // It waits for the device, which may still be running its kernels.
  ~Plan();
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  const CompiledTrace& compiled() const { return compiled_; }
  // The distinct ones.
  const std::vector<std::shared_ptr<Module>>& modules() const { return modules_; }
  // Whether a run waits for the device, which it does only to learn the outcome of a check.
  bool waits() const { return waits_; }
  // Whether two runs may give different bits.
  bool races() const { return races_; }

  // Once the modules are compiled, and before the first run.
  void load(Host& host);
  // All the memory is had here, so running out of it leaves nothing half done.
  Run prepare(const Launch& launch, Host& host) const;
  // It touches none of the host's objects.
  void run(const Launch& launch, const Run& run) const;

 private:
  // The steps from one check to the next.
  struct Stretch {
    size_t begin, end;
    bool needs_library = false;
    mutable Replays replays;
  };
  using Calls = std::vector<KernelCall>;

  int blocks_for(const Kernel& kernel, const Launch& launch) const;
  size_t scratch_bytes(size_t step, const Launch& launch) const;
  // Nothing for a step of a library's.
  Calls calls_of(size_t step, const Launch& launch, const Run& run) const;
  Calls merge_passes(size_t step, const Launch& launch, const Run& run) const;
  void enqueue(size_t step, const Launch& launch, const Run& run, Stream stream) const;
  bool replay(const Stretch& stretch, const Launch& launch, const Run& run) const;
  void run_observed(size_t step, const Launch& launch, const Run& run) const;
  void run_check(const TraceNode& check, const Launch& launch, const Run& run) const;

  const Gpu& gpu_;
  bool allows_tf32_, waits_ = false, races_ = false;
  CompiledTrace compiled_;
  std::vector<std::shared_ptr<Module>> modules_;
  std::vector<Module*> step_modules_;  // by step, as the next is
  std::vector<void*> functions_;
  std::map<int, Tensor> constants_;  // by node
  std::deque<Stretch> stretches_;
};

}  // namespace tiercel::cuda
