// A trace compiled for one GPU, ready to run.
#pragma once

#include "jit/cuda/pipeline.h"
#include "runtime/cuda/driver.h"
#include "runtime/launch.h"

namespace tiercel::cuda {

// What a run needs of whoever owns the stream. Every address is the device's.
struct Caller {
  Stream stream = nullptr;
  // Memory at a multiple of 16 bytes, which lasts until the stream has done the work that the run gives it.
  std::function<std::byte*(size_t bytes)> allocate;
  // `memory` holds the address of each trace node.
  std::function<void(const Trace& trace, const RoutineStep& step, std::span<std::byte* const> memory)> run_routine;
};

class Plan {
 public:
  // Waits for NVRTC. The device must outlive it.
  Plan(const Trace& trace, const Device& device);

  // Gives the stream its work. It waits only to learn the outcome of a check.
  void run(const Launch& launch, const Caller& caller) const;

 private:
  struct Shape {
    int blocks;
    size_t shared_bytes, scratch_bytes;
  };

  Shape shape_of(const Kernel& kernel, const Launch& launch) const;
  std::vector<std::byte*> place_nodes(const Launch& launch, const Caller& caller, std::byte*& scratch) const;
  void run_check(const TraceNode& check, std::span<std::byte* const> memory, const Launch& launch, Stream stream) const;

  const Device& device_;
  CompiledTrace compiled_;
  std::vector<Function> functions_;  // by step
  std::map<int, Memory> constants_;  // by node
};

}  // namespace tiercel::cuda
