#include "runtime/variant.h"

#include <pthread.h>

#include <bit>

#include "jit/policy.h"
#include "runtime/interpreter.h"
#include "runtime/stopwatch.h"
#include "runtime/threads.h"

namespace tiercel {
namespace {

template <typename T>
using Few = boost::container::small_vector<T, 16>;

std::atomic<int> compilations = 0;
// A forked child has none of the threads that were compiling.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { compilations = 0; });

struct Compiling {
  Compiling() { ++compilations; }
  ~Compiling() {
    --compilations;
    compilations.notify_all();
  }
};

Dims evaluate_all(const Sizes& sizes, const Bindings& bindings) {
  Dims values;
  for (const Sym& size : sizes) values.push_back(size.evaluate(bindings.values()));
  return values;
}

Value value_of(const LeavingValue& leaving, std::span<const Tensor> tensors, const Bindings& bindings) {
  if (const auto* tensor = std::get_if<LeavingValue::TensorIndex>(&leaving.value)) return {tensors[tensor->index]};
  if (const auto* object = std::get_if<LeavingValue::ObjectIndex>(&leaving.value))
    return bindings.objects[object->index];
  if (const auto* element = std::get_if<LeavingValue::Element>(&leaving.value))
    return {element_at(*tensors[element->index], 0)};
  if (const auto* literal = std::get_if<Literal>(&leaving.value)) return {*literal};
  if (const auto* integer = std::get_if<Sym>(&leaving.value)) return {Literal(integer->evaluate(bindings.values()))};
  if (const auto* real = std::get_if<Expr>(&leaving.value)) {
    return {Literal(std::bit_cast<double>(evaluate(*real, bindings.values())))};
  }
  Value::List items;
  for (const LeavingValue& item : std::get<std::vector<LeavingValue>>(leaving.value)) {
    items.push_back(value_of(item, tensors, bindings));
  }
  return {std::move(items)};
}

void replay(const Effect<LeavingValue>& effect, std::span<const Tensor> tensors, const Bindings& bindings) {
  Object& object = *bindings.objects[std::get<LeavingValue::ObjectIndex>(effect.object.value).index].object();
  const Literal key = *value_of(effect.key, tensors, bindings).literal();
  Value value = value_of(effect.value, tensors, bindings);
  switch (effect.change) {
    case Change::Store: return object.store(effect.access, key, std::move(value));
    case Change::Erase: return object.erase(effect.access, key);
    case Change::Insert:
      return object.insert(std::holds_alternative<None>(key) ? object.size() : std::get<int64_t>(key),
                           std::move(value));
  }
}

}  // namespace

Variant::Variant(Recording recording) : recording_(std::move(recording)) {
  for (const int id : recording_.trace.sequence) {
    const TraceNode& node = recording_.trace.nodes[id];
    if (!node.has_no_work()) work_ = work_ + product(node.extents);
    for (const Window& window : node.windows) work_ = work_ + product(window.sizes);
  }
}

bool Variant::promote(std::string_view function, Host& host) {
  if (promotion_begun_.load(std::memory_order_relaxed) || promotion_begun_.exchange(true)) return false;
  const Stopwatch stopwatch;
  try {
    host.run_detached([&] {
      const Compiling compiling;
      owned_plan_ = std::make_unique<const Plan>(recording_.trace, function);
      plan_.store(owned_plan_.get(), std::memory_order_release);
      emit({.kind = Event::Kind::Promoted,
            .function = function,
            .tier = Tier::Baseline,
            .count = owned_plan_->kernels_compiled(),
            .reused = owned_plan_->kernels_reused(),
            .milliseconds = stopwatch.milliseconds()});
    });
  } catch (const std::exception& error) {
    emit({.kind = Event::Kind::CompileFailed, .function = function, .detail = error.what()});
    host.warn(fmt::format("{} stays on the interpreter, because compiling it failed: {}", function, error.what()));
  }
  return owned_plan_ != nullptr;
}

void Variant::launch(const Bindings& bindings, std::span<const Tensor> outputs, Host& host, const Plan* plan) const {
  Few<std::byte*> input_data;
  Few<std::byte*> output_data;
  for (const Tensor* tensor : bindings.tensors) input_data.push_back((*tensor)->data);
  for (const Tensor& tensor : outputs) output_data.push_back(tensor->data);
  Launch launch{{input_data.data(), input_data.size()}, {output_data.data(), output_data.size()}, bindings.values()};
  const auto run = [&] { plan ? plan->run(launch) : interpret(recording_.trace, launch); };
  if (work_.evaluate(launch.symbols) < policy::kLeastDetachedWork) {
    run();
  } else {
    launch.threads = usable_threads(host.threads());
    host.run_detached(std::ref(run));
  }
}

Tier Variant::run(Bindings& bindings, std::span<Value> frame, Host& host, Tier highest) const {
  const Trace& trace = recording_.trace;
  Few<Tensor> outputs;
  for (const Geometry& geometry : recording_.outputs) {
    outputs.push_back(host.allocate(trace.nodes[trace.outputs[outputs.size()]].dtype,
                                    evaluate_all(geometry.sizes, bindings), evaluate_all(geometry.strides, bindings)));
  }
  const Plan* plan = highest == Tier::Interpreter ? nullptr : plan_.load(std::memory_order_acquire);
  launch(bindings, {outputs.data(), outputs.size()}, host, plan);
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
  for (const Effect<LeavingValue>& effect : recording_.effects) replay(effect, tensors, bindings);
  for (const int id : recording_.dying) frame[id] = {Unbound{}};
  for (const auto& [id, result] : recording_.results) frame[id] = value_of(result, tensors, bindings);
  for (size_t id = 0; recording_.restride && id < frame.size(); ++id) refresh(frame[id], host);
  return plan ? Tier::Baseline : Tier::Interpreter;
}

void wait_for_compilations() {
  for (int running = compilations; running > 0; running = compilations) compilations.wait(running);
}

}  // namespace tiercel
