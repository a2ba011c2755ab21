#include "runtime/target/executor.h"

namespace tiercel {

Executor::Operands::Operands(const Bindings& bindings, std::span<const Tensor> results) {
  for (const Tensor* tensor : bindings.tensors) inputs.push_back((*tensor)->data);
  for (const Tensor& tensor : results) outputs.push_back(tensor->data);
}

// The host's profiler is entered with the host's lock held, so each step lets go of that for itself.
void Executor::run_observed(Launch& launch, Host& host, const std::function<void()>& run) const {
  const bool is_named = host.is_profiling();
  const StepObserver observer = [&](const std::shared_ptr<const StepSummary>& step, Tier tier,
                                    const std::function<void()>& work) {
    const Stopwatch stopwatch;
    is_named ? host.run_named("tiercel::" + step->name, [&] { host.run_detached(work); }) : work();
    if (!is_wanted(Extra::Timings)) return;
    emit({.kind = Event::Kind::Step,
          .function = function_,
          .tier = tier,
          .lap = stopwatch.lap(),
          .step = &step,
          .bytes = step->bytes.evaluate(launch.symbols),
          .flops = step->flops.evaluate(launch.symbols)});
  };
  launch.observer = &observer;
  is_named ? run() : host.run_detached(run);
  launch.observer = nullptr;
}

StageDump logged_stages(std::string_view function) {
  return [function](std::string_view stage, const std::function<std::string()>& text) {
    if (wants_dump(stage)) emit({.kind = Event::Kind::Dump, .function = function, .detail = text(), .stage = stage});
  };
}

StageDump collected_stage(std::string_view stage, std::string& text) {
  return [stage, &text](std::string_view each, const std::function<std::string()>& part) {
    if (each == stage) text += part() + "\n";
  };
}

}  // namespace tiercel
