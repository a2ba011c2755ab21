// One recording of a segment, and the tier that it has reached.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/recorder/recorder.h"
#include "runtime/target/executor.h"

namespace tiercel {

class Variant {
 public:
  // The name and the options must outlive it.
  Variant(Recording recording, std::string_view function, const Options& options);

  const Recording& recording() const { return recording_; }
  Executor& executor() const { return *executor_; }

  // Runs it, with bindings that its guards gave, applies its effects, and puts its results in the frame.
  Tier run(Bindings& bindings, std::span<Value> frame, Host& host, bool is_hot) const;
  // From then on no call takes it.
  void retire() { is_retired_ = true; }
  bool is_retired() const { return is_retired_.load(std::memory_order_relaxed); }
  // Whether this is its first run on a tier.
  bool note_run(Tier tier);
  int64_t runs(Tier tier) const { return runs_[static_cast<size_t>(tier)]; }

 private:
  Recording recording_;
  std::unique_ptr<Executor> executor_;
  std::atomic<bool> is_retired_ = false;
  std::array<std::atomic<int64_t>, kTierNames.size()> runs_{};
};

}  // namespace tiercel
