#include "runtime/recorder/segment_outputs.h"

namespace tiercel {

LeavingValue SegmentOutputs::leave(const Arg& arg) {
  if (arg.literal()) return {*arg.literal()};
  if (arg.is_int()) return {arg.sym()};
  if (arg.is_real()) return {arg.number()};
  if (arg.object()) return leave(*arg.object());
  if (arg.is_tensor()) {
    const auto [entry, fresh] = tensors_.try_emplace(arg.tensor().identity, recording_.tensors.size());
    if (fresh) recording_.tensors.push_back(leave(builder_.current(arg.tensor())));
    return {LeavingValue::TensorIndex{entry->second}};
  }
  std::vector<LeavingValue> items;
  for (const Arg& item : arg.list()) items.push_back(leave(item));
  return {std::move(items)};
}

LeavingValue SegmentOutputs::leave(ObjectRef object) {
  if (!ObjectModel::is_local(object)) return {LeavingValue::ObjectIndex{static_cast<size_t>(object.id)}};
  const size_t place = place_of_made_.try_emplace(object.id, made_.size()).first->second;
  if (place == made_.size()) made_.push_back(object);
  return {LeavingValue::ObjectIndex{inputs_.bindings().objects.size() + place}};
}

LeavingTensor SegmentOutputs::leave(const TensorRef& tensor) {
  using Source = LeavingTensor::Source;
  const auto view_of = [&](Source source, int index) {
    return LeavingTensor{source, index, tensor, tensor.offset, tensor.detached, tensor.dtype, tensor.conjugated};
  };
  if (builder_.is_input(tensor)) {
    const int slot = builder_.slot_of(tensor);
    if (inputs_.references()[slot].identity == tensor.identity) return {Source::Input, slot};
    return view_of(Source::Input, slot);
  }
  const int index = output_of_.try_emplace(tensor.storage, outputs_.size()).first->second;
  if (index == std::ssize(outputs_)) {
    outputs_.push_back(tensor);
    recording_.outputs.emplace_back();
    recording_.output_dtypes.push_back(tensor.dtype);
    allocated_as_.push_back(false);
  }
  // A tensor that fills its storage is allocated as itself. Otherwise it is a view of a flat one.
  if (allocated_as_[index] || tensor.conjugated || !builder_.covers_storage(tensor))
    return view_of(Source::Output, index);
  allocated_as_[index] = true;
  recording_.outputs[index] = tensor;
  recording_.output_dtypes[index] = tensor.dtype;
  return {Source::Output, index};
}

Effect<LeavingValue> SegmentOutputs::leave(const Effect<Arg>& effect) {
  return {effect.change, effect.access, leave(effect.object), leave(effect.key), leave(effect.value)};
}

std::vector<int> SegmentOutputs::finish() && {
  std::vector<Effect<LeavingValue>> stores;
  for (const Effect<Arg>& effect : objects_.effects()) stores.push_back(leave(effect));
  // Filling one may bring out another.
  while (recording_.made_objects.size() < made_.size()) {
    const ObjectRef object = made_[recording_.made_objects.size()];
    recording_.made_objects.push_back(object.kind.value());
    for (const Effect<Arg>& step : objects_.construction_of(object)) recording_.effects.push_back(leave(step));
  }
  recording_.effects.insert(recording_.effects.end(), stores.begin(), stores.end());

  std::vector<int> nodes;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    nodes.push_back(builder_.version_of(outputs_[i]));
    if (allocated_as_[i]) continue;
    // As reals, since their count may be odd.
    TensorRef flat = outputs_[i];
    recording_.output_dtypes[i] = flat.dtype = real_type(flat.dtype);
    recording_.outputs[i] = {{builder_.storage_size(flat)}, {1}};
  }
  return nodes;
}

}  // namespace tiercel
