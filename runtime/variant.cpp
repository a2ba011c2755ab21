#include "runtime/variant.h"

#include <bit>

#include "runtime/compiler_thread.h"
#include "runtime/frozen_weights.h"
#include "runtime/interpreter.h"
#include "runtime/promotion.h"
#include "runtime/stopwatch.h"
#include "runtime/threads.h"
#include "runtime/transfer.h"

namespace tiercel {
namespace {

template <typename T>
using Few = boost::container::small_vector<T, 16>;

Dims evaluate_all(const Sizes& sizes, const Bindings& bindings) {
  Dims values;
  for (const Sym& size : sizes) values.push_back(size.evaluate(bindings.values()));
  return values;
}

Value value_of(const LeavingValue& leaving, std::span<const Tensor> tensors, const Bindings& bindings, Host& host) {
  if (const auto* tensor = std::get_if<LeavingValue::TensorIndex>(&leaving.value)) return {tensors[tensor->index]};
  if (const auto* object = std::get_if<LeavingValue::ObjectIndex>(&leaving.value))
    return bindings.objects[object->index];
  if (const auto* element = std::get_if<LeavingValue::Element>(&leaving.value))
    return {element_at(**moved({tensors[element->index]}, kCpu, host).tensor(), 0)};
  if (const auto* literal = std::get_if<Literal>(&leaving.value)) return {*literal};
  if (const auto* integer = std::get_if<Sym>(&leaving.value)) return {Literal(integer->evaluate(bindings.values()))};
  if (const auto* real = std::get_if<Expr>(&leaving.value)) {
    return {Literal(std::bit_cast<double>(evaluate(*real, bindings.values())))};
  }
  Value::List items;
  for (const LeavingValue& item : std::get<std::vector<LeavingValue>>(leaving.value)) {
    items.push_back(value_of(item, tensors, bindings, host));
  }
  return {std::move(items)};
}

bool is_out_of_memory(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own ? own->kind() == ErrorKind::Memory : dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
}

// One thread now may be several later.
CpuTarget target_for(int threads) {
  return host_target(threads > 1 ? threads : std::min(omp_get_num_procs(), policy::kAssumedThreads));
}

void replay(const Effect<LeavingValue>& effect, std::span<const Tensor> tensors, const Bindings& bindings, Host& host) {
  Object& object = *bindings.objects[std::get<LeavingValue::ObjectIndex>(effect.object.value).index].object();
  const Literal key = *value_of(effect.key, tensors, bindings, host).literal();
  Value value = value_of(effect.value, tensors, bindings, host);
  switch (effect.change) {
    case Change::Store: return object.store(effect.access, key, std::move(value));
    case Change::Erase: return object.erase(effect.access, key);
    case Change::Insert:
      return object.insert(std::holds_alternative<None>(key) ? object.size() : std::get<int64_t>(key),
                           std::move(value));
  }
}

}  // namespace

struct Variant::Compiled {
  Compiled(const Trace& trace, const CpuTarget& target, const std::vector<bool>& frozen, std::string_view function)
      : plan(trace, target, frozen, function), promotion(plan, function), weights(plan.preparation()) {}

  Plan plan;
  Promotion promotion;
  FrozenWeights weights;
};

Variant::Variant(Recording recording, std::string_view function, const Options& options)
    : recording_(std::move(recording)), function_(function), options_(options) {
  if (recording_.trace.device.is_gpu())
    on_gpu_ = std::make_unique<cuda::Promotion>(recording_.trace, function, options);
  for (const int id : recording_.trace.sequence) {
    const TraceNode& node = recording_.trace.nodes[id];
    if (!node.has_no_work()) work_ = work_ + product(node.extents);
    for (const Window& window : node.windows) work_ = work_ + product(window.sizes);
  }
}

Variant::~Variant() { delete compiled_.load(); }

std::vector<bool> Variant::frozen_slots() const {
  const Guards& guards = recording_.guards;
  if (options_.frozen.empty() || recording_.trace.inputs_overlap) return {};
  std::vector<bool> frozen(guards.slot_paths.size());
  for (const auto& [slot, id] : guards.slot_registers) frozen[slot] = options_.frozen.contains(id);
  for (const Guards::Overlap& written : guards.overlaps) frozen[written.slot] = false;
  return frozen;
}

void Variant::promote(Host& host) {
  if (compiled_.load(std::memory_order_relaxed) || runs(Tier::Interpreter) < retry_at_ ||
      promoter_.exchange(fork_depth()) == fork_depth())
    return;
  const Stopwatch stopwatch;
  const int threads = usable_threads(host.threads());
  std::string failure;
  bool lacked_memory = false;
  host.run_detached([&] {
    const Compiling compiling;
    try {
      const CpuTarget target = target_for(threads);
      auto compiled = std::make_unique<Compiled>(recording_.trace, target, frozen_slots(), function_);
      failure = compiled->promotion.begin(options_.tier, target, threads, stopwatch);
      compiled_.store(compiled.release(), std::memory_order_release);
      release_unused_memory();
    } catch (const std::exception& error) {
      lacked_memory = is_out_of_memory(error);
      failure = lacked_memory ? "out of memory" : error.what();
    }
  });
  if (lacked_memory) {
    const bool has_warned = retry_at_.exchange(2 * runs(Tier::Interpreter) + policy::kCallsBeforeRetry) > 0;
    promoter_ = -1;
    if (has_warned) return;
  }
  if (failure.empty()) return;
  emit({.kind = Event::Kind::CompileFailed, .function = function_, .detail = failure});
  host.warn(stays_on(compiled_ ? Tier::Baseline : Tier::Interpreter, function_, failure));
}

bool Variant::note_run(Tier tier) {
  // A count that is lost between threads matters less than a locked instruction in every call.
  std::atomic<int64_t>& runs = runs_[static_cast<size_t>(tier)];
  const int64_t before = runs.load(std::memory_order_relaxed);
  if (before == 0) return runs.fetch_add(1) == 0;
  runs.store(before + 1, std::memory_order_relaxed);
  return false;
}

const Plan* Variant::plan() const {
  const Compiled* compiled = compiled_.load(std::memory_order_acquire);
  return compiled ? &compiled->plan : nullptr;
}

CompiledTrace Variant::preview(Host& host, const StageDump& dump) const {
  return compile(recording_.trace, target_for(usable_threads(host.threads())), frozen_slots(), evaluate_constant, dump);
}

// The host's profiler is entered with the host's lock held, so each step lets go of that for itself.
void Variant::run_observed(Launch& launch, Host& host, const std::function<void()>& run) const {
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

template <typename Work>
void Variant::perform(Launch& launch, Host& host, bool is_brief, const Work& work) const {
  if (!options_.is_silent && (is_wanted(Extra::Timings) || host.is_profiling())) {
    run_observed(launch, host, std::ref(work));
  } else {
    is_brief ? work() : host.run_detached(std::ref(work));
  }
}

Variant::Compiled* Variant::usable_code(Host& host) const {
  Compiled* compiled = compiled_.load(std::memory_order_acquire);
  if (!compiled) return nullptr;
  if (const auto failure = compiled->promotion.take_failure())
    host.warn(stays_on(std::min(compiled->promotion.highest(), Tier::Baseline), function_, *failure));
  return compiled->promotion.highest() == Tier::Interpreter ? nullptr : compiled;
}

Tier Variant::launch(const Bindings& bindings, std::span<const Tensor> outputs, Host& host, bool may_use_plan) const {
  Compiled* const compiled = may_use_plan ? usable_code(host) : nullptr;
  Few<std::byte*> input_data;
  Few<std::byte*> output_data;
  for (const Tensor* tensor : bindings.tensors) input_data.push_back((*tensor)->data);
  for (const Tensor& tensor : outputs) output_data.push_back(tensor->data);
  std::shared_ptr<const FrozenWeights::Prepared> prepared;
  if (compiled && !compiled->plan.preparation().outputs.empty()) {
    prepared = compiled->weights.get(bindings, recording_.guards, function_, host);
    for (const Buffer& result : prepared->results) input_data.push_back(result.get());
  }
  Launch launch{{input_data.data(), input_data.size()}, {output_data.data(), output_data.size()}, bindings.values()};
  if (!on_gpu_) return launch_on_cpu(launch, host, compiled);
  launch_on_gpu(launch, host);
  return Tier::Cuda;
}

void Variant::launch_on_gpu(Launch& launch, Host& host) const {
  const cuda::Plan& plan = *on_gpu_->plan();
  const cuda::Plan::Run run = plan.prepare(launch, host);
  const bool is_brief = !plan.waits() && plan.compiled().steps.size() < policy::kLeastGraphSteps;
  perform(launch, host, is_brief, [&] { plan.run(launch, run); });
}

Tier Variant::launch_on_cpu(Launch& launch, Host& host, Compiled* compiled) const {
  const Tier highest = compiled ? compiled->promotion.highest() : Tier::Interpreter;
  launch.stop = StopSignal::of_this_thread();
  Tier tier = Tier::Interpreter;
  const auto run = [&] {
    if (!compiled) return interpret(recording_.trace, launch);
    const int weight = compiled->promotion.begin_call();
    std::vector<Plan::Timing> timings(weight > 0 ? compiled->plan.kernels().size() : 0);
    tier = compiled->plan.run(launch, highest, timings);
    if (weight > 0) compiled->promotion.learn(timings, weight);
  };
  const bool is_brief = compiled ? compiled->plan.cost().evaluate(launch.symbols) < policy::kLeastParallelCost
                                 : work_.evaluate(launch.symbols) < policy::kLeastDetachedWork;
  if (!is_brief) launch.threads = usable_threads(host.threads());
  perform(launch, host, is_brief, run);
  return tier;
}

Tier Variant::run(Bindings& bindings, std::span<Value> frame, Host& host, bool may_use_plan) const {
  const Trace& trace = recording_.trace;
  Few<Tensor> outputs;
  for (const Geometry& geometry : recording_.outputs) {
    outputs.push_back(host.allocate(trace.nodes[trace.outputs[outputs.size()]].dtype,
                                    evaluate_all(geometry.sizes, bindings), evaluate_all(geometry.strides, bindings),
                                    trace.device));
  }
  const Tier tier = launch(bindings, {outputs.data(), outputs.size()}, host, may_use_plan);
  for (const int slot : recording_.bumped_slots) host.note_write(*bindings.tensors[slot]);
  Few<Tensor> leaving;
  for (const LeavingTensor& tensor : recording_.tensors) {
    const Tensor& base =
        tensor.source == LeavingTensor::Source::Input ? *bindings.tensors[tensor.index] : outputs[tensor.index];
    leaving.push_back(!tensor.view ? base
                                   : host.view(base, evaluate_all(tensor.view->sizes, bindings),
                                               evaluate_all(tensor.view->strides, bindings),
                                               tensor.offset.evaluate(bindings.values()), tensor.detached));
  }
  if (const auto& change = recording_.restride) {
    host.restride(*bindings.tensors[change->slot], evaluate_all(change->geometry.sizes, bindings),
                  evaluate_all(change->geometry.strides, bindings), change->offset.evaluate(bindings.values()));
  }
  const std::span<const Tensor> tensors(leaving.data(), leaving.size());
  for (const ObjectKind kind : recording_.made_objects) bindings.objects.push_back({host.make(kind)});
  for (const Effect<LeavingValue>& effect : recording_.effects) replay(effect, tensors, bindings, host);
  for (const int id : recording_.dying) frame[id] = {Unbound{}};
  for (const auto& [id, result] : recording_.results) frame[id] = value_of(result, tensors, bindings, host);
  for (size_t id = 0; recording_.restride && id < frame.size(); ++id) refresh(frame[id], host);
  return tier;
}

}  // namespace tiercel
