// All that the rest of the runtime knows of a target. An executor takes one recording up its target's tiers, and runs
// it.
#pragma once

#include <boost/container/small_vector.hpp>

#include "jit/loops/plan_steps.h"
#include "jit/passes/pass_list.h"
#include "runtime/interpreter/launch.h"
#include "runtime/recorder/recording.h"
#include "runtime/values/options.h"

namespace tiercel {

class Executor {
 public:
  // All of it must outlive the executor.
  struct Subject {
    const Recording& recording;
    std::string_view function;
    const Options& options;
  };

  explicit Executor(const Subject& subject)
      : recording_(subject.recording), function_(subject.function), options_(subject.options) {}
  virtual ~Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  // Comes before each call, and may compile if the call is hot. False if the host is to run the ops one by one instead.
  virtual bool advance(Host& host, bool is_hot) = 0;
  // Computes the trace's outputs and commits its writes. Returns the tier that did so. An output may be replaced by
  // a tensor of the same geometry.
  virtual Tier run(const Bindings& bindings, std::span<Tensor> outputs, Host& host, bool is_hot) = 0;
  // A call's tier is the lowest among those of its parts that have the highest precedence.
  virtual int precedence() const = 0;

  // The rest is for reports. One that has not been compiled shows what it would be compiled to.
  // As in "3, of which 1 optimized". Empty until it has been compiled.
  virtual std::string kernel_count() const = 0;
  virtual Summaries summaries(Host& host) const = 0;
  virtual std::string stage_text(std::string_view stage, Host& host) const = 0;

 protected:
  using Addresses = boost::container::small_vector<std::byte*, 16>;

  // Where a call's tensors lie.
  struct Operands {
    Operands(const Bindings& bindings, std::span<const Tensor> results);
    Launch launch(const Bindings& bindings) const {
      return {{inputs.data(), inputs.size()}, {outputs.data(), outputs.size()}, bindings.values()};
    }

    Addresses inputs, outputs;
  };

  // Does `work`, in view of any profiler. Brief work keeps the host's lock.
  template <typename Work>
  void perform(Launch& launch, Host& host, bool is_brief, const Work& work) const {
    if (!options_.is_silent && (is_wanted(Extra::Timings) || host.is_profiling())) {
      run_observed(launch, host, std::ref(work));
    } else {
      is_brief ? work() : host.run_detached(std::ref(work));
    }
  }

  const Recording& recording_;
  std::string_view function_;
  const Options& options_;

 private:
  void run_observed(Launch& launch, Host& host, const std::function<void()>& run) const;
};

// Sends the stages that TIERCEL_LOG asks for to the log.
StageDump logged_stages(std::string_view function);
// Adds the parts of one stage to `text`.
StageDump collected_stage(std::string_view stage, std::string& text);

}  // namespace tiercel
