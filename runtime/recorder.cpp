#include "runtime/recorder.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/passes/passes.h"

namespace tiercel {
namespace {

bool holds_opaque(const Arg& arg) {
  return arg.is_list() ? std::ranges::any_of(arg.list(), holds_opaque) : std::get_if<Opaque>(arg.literal()) != nullptr;
}

// One pass over a range of nodes. It cannot undo an op, so if one has to be left out the pass is made again.
class Pass {
 public:
  Pass(const Graph& graph, std::span<const Value> frame, History& history, DType default_float, bool inputs_overlap)
      : graph_(graph),
        frame_(frame),
        builder_(default_float, inputs_overlap),
        importer_(builder_, history, recording_.guards) {}

  void record_node(int index) {
    const Node& node = graph_.nodes[index];
    std::vector<Arg> args;
    for (const Operand* operand : node.op->schema.bind(node)) args.push_back(resolve(*operand));
    if (std::ranges::any_of(args, holds_opaque))
      throw Unsupported("an argument is of a kind that Tiercel does not have");
    builder_.set_origin(node.name);
    values_[graph_.register_of(index)] =
        node.op->body ? node.op->body(builder_, Args(node.op->schema, std::move(args))) : item_of(args.front().tensor());
    first_writes_.resize(builder_.written_inputs().size(), index);
  }

  // The first node that writes to an input which shares memory with another.
  std::optional<int> first_overlapping_write() const {
    const auto overlaps = find_overlaps(importer_.tensors());
    for (size_t i = 0; i < first_writes_.size(); ++i) {
      if (overlaps[builder_.written_inputs()[i]]) return first_writes_[i];
    }
    return std::nullopt;
  }

  Recording finish(int start, int end, std::span<const int> last_uses) && {
    for (int id = graph_.register_of(start); id < graph_.register_of(end); ++id) {
      if (last_uses[id] >= end) recording_.results.emplace_back(id, leave(values_.at(id)));
    }
    const auto overlaps = find_overlaps(importer_.tensors());
    recording_.written_slots = builder_.written_inputs();
    for (const int slot : recording_.written_slots) recording_.guards.overlaps.push_back({slot, overlaps[slot]});
    std::vector<int> outputs;
    for (size_t i = 0; i < output_tensors_.size(); ++i) {
      outputs.push_back(builder_.version_of(output_tensors_[i]));
      if (!allocated_as_[i]) recording_.outputs[i] = {{builder_.storage_size(output_tensors_[i])}, {1}};
    }
    recording_.guards.size_conditions = assumptions_.conditions();
    recording_.guards.scalar_conditions = builder_.scalar_conditions();
    recording_.trace = std::move(builder_).finish(std::move(outputs));
    eliminate_dead_code(recording_.trace);
    recording_.end = end;
    return std::move(recording_);
  }

 private:
  // The number in an unwritten input is an argument like any other. Any other tensor is one in the next segment.
  Arg item_of(const TensorRef& tensor) {
    if (tensor.numel() != 1) fail("expected a tensor of one element, but got sizes {}", describe(tensor.sizes));
    const std::vector<TensorRef>& inputs = importer_.references();
    const auto slot = std::ranges::find(inputs, tensor.identity, &TensorRef::identity) - inputs.begin();
    if (slot == std::ssize(inputs) || std::ranges::count(builder_.written_inputs(), slot) > 0) throw NeedsNewSegment{};
    return importer_.import_item(static_cast<int>(slot));
  }

  Arg resolve(const Operand& operand) {
    if (const auto* literal = std::get_if<Literal>(&operand.value)) return *literal;
    if (const auto* reg = std::get_if<Register>(&operand.value)) {
      if (const auto found = values_.find(reg->id); found != values_.end()) return found->second;
      return values_[reg->id] = importer_.import(reg->id, graph_.register_name(reg->id), frame_[reg->id]);
    }
    Arg::List items;
    for (const Operand& item : std::get<std::vector<Operand>>(operand.value)) items.push_back(resolve(item));
    return items;
  }

  LeavingValue leave(const Arg& arg) {
    if (arg.literal()) return {*arg.literal()};
    if (arg.is_int()) return {arg.sym()};
    if (arg.is_real()) return {arg.number()};
    if (arg.is_tensor()) {
      const auto [entry, fresh] = leaving_.try_emplace(arg.tensor().identity, recording_.tensors.size());
      if (fresh) recording_.tensors.push_back(leave(arg.tensor()));
      return {LeavingValue::TensorIndex{entry->second}};
    }
    std::vector<LeavingValue> items;
    for (const Arg& item : arg.list()) items.push_back(leave(item));
    return {std::move(items)};
  }

  LeavingTensor leave(const TensorRef& tensor) {
    using Source = LeavingTensor::Source;
    const auto place_in = [&](const std::vector<TensorRef>& tensors) {
      return static_cast<int>(std::ranges::find(tensors, tensor.storage, &TensorRef::storage) - tensors.begin());
    };
    if (builder_.is_input(tensor)) {
      const int slot = place_in(importer_.references());
      if (importer_.references()[slot].identity == tensor.identity) return {Source::Input, slot};
      return {Source::Input, slot, tensor, tensor.offset, tensor.detached};
    }
    const int index = place_in(output_tensors_);
    if (index == std::ssize(output_tensors_)) {
      output_tensors_.push_back(tensor);
      recording_.outputs.emplace_back();
      allocated_as_.push_back(false);
    }
    // A tensor that fills its storage is allocated as itself. Otherwise it is a view of a flat one.
    if (allocated_as_[index] || !builder_.covers_storage(tensor)) return {Source::Output, index, tensor, tensor.offset};
    allocated_as_[index] = true;
    recording_.outputs[index] = tensor;
    return {Source::Output, index};
  }

  const Graph& graph_;
  std::span<const Value> frame_;
  Assumptions assumptions_;
  Recording recording_;
  Builder builder_;
  Importer importer_;
  std::unordered_map<int, Arg> values_;      // by register
  std::vector<int> first_writes_;            // the node, for each written input
  std::unordered_map<int, size_t> leaving_;  // by identity
  std::vector<TensorRef> output_tensors_;    // one of each storage
  std::vector<bool> allocated_as_;
};

}  // namespace

bool is_recordable(const Node& node) { return node.op != nullptr; }

Recording record(const Graph& graph, std::span<const int> last_uses, DType default_float, int start,
                 std::span<const Value> frame, History& history) {
  history.begin_recording();
  int end = start;
  while (end < std::ssize(graph.nodes) && is_recordable(graph.nodes[end])) ++end;
  bool inputs_overlap = false;
  bool reusable = true;
  while (true) {
    Pass pass(graph, frame, history, default_float, inputs_overlap);
    int index = start;
    try {
      for (; index < end; ++index) pass.record_node(index);
    } catch (const NeedsNewSegment&) {
      if (index == start) bug(graph.nodes[index].name + " checks after it writes");
    } catch (const Error& error) {
      reusable = reusable && dynamic_cast<const Unsupported*>(&error) != nullptr;
      if (index == start) {
        Recording refused = std::move(pass).finish(start, start, last_uses);
        refused.refusal.emplace(error.kind(), fmt::format("{}: {}", graph.nodes[index].name, error.what()));
        refused.reusable = reusable;
        return refused;
      }
    }
    if (index < end) {
      end = index;
      continue;
    }
    // Such a write lands at once, so that whatever reads the other input afterwards sees it.
    if (const std::optional<int> write = pass.first_overlapping_write();
        write && (!inputs_overlap || *write + 1 < end)) {
      end = *write + 1;
      inputs_overlap = true;
      continue;
    }
    Recording recording = std::move(pass).finish(start, end, last_uses);
    recording.reusable = reusable;
    return recording;
  }
}

}  // namespace tiercel
