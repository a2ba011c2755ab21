// One recording of a segment, and the tier that it has reached.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/events.h"
#include "runtime/host.h"
#include "runtime/plan.h"
#include "runtime/recorder.h"

namespace tiercel {

class Variant {
 public:
  explicit Variant(Recording recording);

  const Recording& recording() const { return recording_; }

  // Compiles it, once. Other threads go on interpreting meanwhile, and so does everyone if compilation fails.
  // Returns whether this call compiled it.
  bool promote(std::string_view function, Host& host);

  // Runs it, with bindings that its guards gave, applies its effects, and puts its results in the frame.
  Tier run(Bindings& bindings, std::span<Value> frame, Host& host, Tier highest) const;

 private:
  void launch(const Bindings& bindings, std::span<const Tensor> outputs, Host& host, const Plan* plan) const;

  Recording recording_;
  Sym work_;  // loop iterations
  std::atomic<bool> promotion_begun_ = false;
  std::unique_ptr<const Plan> owned_plan_;
  std::atomic<const Plan*> plan_ = nullptr;
};

// Returns once no thread is compiling.
void wait_for_compilations();

}  // namespace tiercel
