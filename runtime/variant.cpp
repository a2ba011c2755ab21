#include "runtime/variant.h"

#include <bit>

#include "runtime/targets.h"
#include "runtime/values/complex.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

template <typename T>
using Few = boost::container::small_vector<T, 16>;

Dims evaluate_all(const Sizes& sizes, const Bindings& bindings) {
  Dims values;
  for (const Sym& size : sizes) values.push_back(size.evaluate(bindings.values()));
  return values;
}

Tensor view_of(const Tensor& base, const LeavingTensor& tensor, const Bindings& bindings, Host& host) {
  const TensorData view{.dtype = tensor.dtype,
                        .sizes = evaluate_all(tensor.view.value().sizes, bindings),
                        .strides = evaluate_all(tensor.view.value().strides, bindings),
                        .is_conjugated = tensor.conjugated};
  return view_as(base, view, tensor.offset.evaluate(bindings.values()), tensor.detached, host);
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

Variant::Variant(Recording recording, std::string_view function, const Options& options)
    : recording_(std::move(recording)), executor_(make_executor({recording_, function, options})) {}

bool Variant::note_run(Tier tier) {
  // A count that is lost between threads matters less than a locked instruction in every call.
  std::atomic<int64_t>& runs = runs_[static_cast<size_t>(tier)];
  const int64_t before = runs.load(std::memory_order_relaxed);
  if (before == 0) return runs.fetch_add(1) == 0;
  runs.store(before + 1, std::memory_order_relaxed);
  return false;
}

Tier Variant::run(Bindings& bindings, std::span<Value> frame, Host& host, bool is_hot) const {
  const Trace& trace = recording_.trace;
  Few<Tensor> outputs;
  for (const Geometry& geometry : recording_.outputs) {
    outputs.push_back(host.allocate(recording_.output_dtypes[outputs.size()], evaluate_all(geometry.sizes, bindings),
                                    evaluate_all(geometry.strides, bindings), trace.device));
  }
  const Tier tier = executor_->run(bindings, {outputs.data(), outputs.size()}, host, is_hot);
  for (const int slot : recording_.bumped_slots) host.note_write(*bindings.tensors[slot]);
  Few<Tensor> leaving;
  for (const LeavingTensor& tensor : recording_.tensors) {
    const Tensor& base =
        tensor.source == LeavingTensor::Source::Input ? *bindings.tensors[tensor.index] : outputs[tensor.index];
    leaving.push_back(tensor.view ? view_of(base, tensor, bindings, host) : base);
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
