// One recording of a segment, and the tier that it has reached.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/cuda/promotion.h"
#include "runtime/events.h"
#include "runtime/host.h"
#include "runtime/options.h"
#include "runtime/plan.h"
#include "runtime/recorder.h"

namespace tiercel {

class Variant {
 public:
  // The name and the options must outlive it.
  Variant(Recording recording, std::string_view function, const Options& options);
  ~Variant();

  const Recording& recording() const { return recording_; }

  // Compiles it, once. Other threads go on interpreting meanwhile, and so does everyone if compilation fails.
  void promote(Host& host);

  // Null unless its work is for a GPU, in which case it runs only once this has let it.
  cuda::Promotion* on_gpu() const { return on_gpu_.get(); }

  // Runs it, with bindings that its guards gave, applies its effects, and puts its results in the frame.
  Tier run(Bindings& bindings, std::span<Value> frame, Host& host, bool may_use_plan) const;
  // From then on no call takes it.
  void retire() { is_retired_ = true; }
  bool is_retired() const { return is_retired_.load(std::memory_order_relaxed); }
  // Whether this is its first run on a tier.
  bool note_run(Tier tier);
  int64_t runs(Tier tier) const { return runs_[static_cast<size_t>(tier)]; }

  // Null until it has been promoted.
  const Plan* plan() const;
  // The steps that it has, or would have, with no machine code. `dump` gets the stages on the way.
  CompiledTrace preview(Host& host, const StageDump& dump) const;

 private:
  struct Compiled;

  std::vector<bool> frozen_slots() const;
  Compiled* usable_code(Host& host) const;
  Tier launch(const Bindings& bindings, std::span<const Tensor> outputs, Host& host, bool may_use_plan) const;
  Tier launch_on_cpu(Launch& launch, Host& host, Compiled* compiled) const;
  void launch_on_gpu(Launch& launch, Host& host) const;
  // One that is brief keeps the host's lock.
  template <typename Work>
  void perform(Launch& launch, Host& host, bool is_brief, const Work& work) const;
  void run_observed(Launch& launch, Host& host, const std::function<void()>& run) const;

  Recording recording_;
  std::string_view function_;
  const Options& options_;
  Sym work_;  // loop iterations
  // The fork depth of the process that has taken its promotion on. A child cannot count on its parent's threads.
  std::atomic<int> promoter_ = -1;
  std::atomic<int64_t> retry_at_ = 0;  // a count of interpreted runs
  std::atomic<bool> is_retired_ = false;
  std::atomic<Compiled*> compiled_ = nullptr;
  std::unique_ptr<cuda::Promotion> on_gpu_;
  std::array<std::atomic<int64_t>, kTierNames.size()> runs_{};
};

}  // namespace tiercel
