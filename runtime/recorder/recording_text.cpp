#include "runtime/recorder/recording_text.h"

#include "ir/scalar/rewrite.h"
#include "ir/support/join.h"

namespace tiercel {
namespace {

using Lines = std::vector<std::string>;

std::string text_of(const Sym& value, const Guards& guards) {
  return to_string(value, [&](int id) { return guards.symbol_paths[id]; });
}

void add_lines(const Guard& guard, const Guards& guards, Lines& lines) {
  const auto integer = [&](const IntegerGuard& each) { return each.binds ? "any" : text_of(each.expected, guards); };
  const auto is = [&](std::string_view what) { lines.push_back(fmt::format("{} is {}", guard.path, what)); };
  switch (guard.kind) {
    case Guard::Kind::Literal: return is(to_string(guard.literal));
    case Guard::Kind::Opaque: return is("a host object");
    case Guard::Kind::Int: return is(guard.integer.binds ? "any int" : integer(guard.integer));
    case Guard::Kind::Float: return is("any float");
    case Guard::Kind::Absent: return is("absent");
    case Guard::Kind::NotPlain: return is("a property or a custom method");
    case Guard::Kind::Object:
      return is(guard.same_as < 0 ? name_of(guard.object_kind) : guards.object_paths[guard.same_as]);
    case Guard::Kind::Tensor:
      return is(fmt::format("{}[{}] with strides ({}){}", name_of(guard.dtype), join(guard.sizes, integer),
                            join(guard.strides, integer), guard.device.is_gpu() ? " on " + name_of(guard.device) : ""));
    case Guard::Kind::Tuple:
      is(fmt::format("a tuple of {}", guard.items.size()));
      for (const Guard& item : guard.items) add_lines(item, guards, lines);
  }
}

std::string text_of(const LeavingValue& leaving, const Recording& recording) {
  const Guards& guards = recording.guards;
  if (const auto* literal = std::get_if<Literal>(&leaving.value)) return to_string(*literal);
  if (const auto* integer = std::get_if<Sym>(&leaving.value)) return text_of(*integer, guards);
  if (const auto* real = std::get_if<Expr>(&leaving.value)) return to_string(*real);
  if (const auto* items = std::get_if<std::vector<LeavingValue>>(&leaving.value))
    return "(" + join(*items, [&](const LeavingValue& item) { return text_of(item, recording); }) + ")";
  if (const auto* object = std::get_if<LeavingValue::ObjectIndex>(&leaving.value)) {
    const size_t bound = guards.object_paths.size();
    return object->index < bound ? guards.object_paths[object->index]
                                 : fmt::format("<new {}>", object->index - bound + 1);
  }
  const auto* index = std::get_if<LeavingValue::TensorIndex>(&leaving.value);
  if (!index) return "a computed number";
  const LeavingTensor& tensor = recording.tensors[index->index];
  if (tensor.source == LeavingTensor::Source::Output) return "a new tensor";
  return (tensor.view ? "a view of " : "") + guards.slot_paths[tensor.index];
}

std::string text_of(const Effect<LeavingValue>& effect, const Recording& recording) {
  const std::string object = text_of(effect.object, recording);
  const std::string key = text_of(effect.key, recording);
  const std::string value = text_of(effect.value, recording);
  if (effect.change == Change::Insert)
    return key == "None" ? fmt::format("{}.append({})", object, value)
                         : fmt::format("{}.insert({}, {})", object, key, value);
  const std::string place = effect.access == Access::Item
                                ? fmt::format(kItemPath, object, key)
                                : object + "." + std::get<std::string>(std::get<Literal>(effect.key.value));
  return effect.change == Change::Erase ? "del " + place : place + " = " + value;
}

}  // namespace

Lines guard_lines(const Guards& guards) {
  Lines lines;
  for (const auto& [source, guard, conditions_first] : guards.reads) {
    if (source.use == Object::Use::Read || guard.kind == Guard::Kind::NotPlain) {
      add_lines(guard, guards, lines);
    } else {
      lines.push_back(guard.path + " takes a plain store");
    }
  }
  for (const Condition& condition : guards.size_conditions)
    lines.push_back(condition.text([&](int id) { return guards.symbol_paths[id]; }));
  for (const Expr& condition : guards.scalar_conditions) {
    lines.push_back(to_string(condition));
    for_each_node({&condition, 1}, [&](const Expr& x) {
      if (x->op == ScalarOp::Param) lines.back() += fmt::format(", where s{} is {}", x->id, guards.symbol_paths[x->id]);
    });
  }
  for (const auto [slot, is_shared] : guards.overlaps)
    lines.push_back(
        fmt::format("{} shares memory with {} input", guards.slot_paths[slot], is_shared ? "another" : "no other"));
  for (const int id : guards.distinct_objects)
    lines.push_back(guards.object_paths[id] + " is reached by no other path");
  return lines;
}

Lines effect_lines(const Recording& recording) {
  Lines lines;
  for (const int id : recording.trace.sequence) {
    const TraceNode& node = recording.trace.nodes[id];
    if (node.kind == TraceNode::Kind::Check) lines.push_back("checks the operands of " + node.origin.back()->op);
  }
  for (const Guards::Overlap& written : recording.guards.overlaps)
    lines.push_back("writes to " + recording.guards.slot_paths[written.slot]);
  if (recording.restride)
    lines.push_back("changes the sizes or strides of " + recording.guards.slot_paths[recording.restride->slot]);
  for (const Effect<LeavingValue>& effect : recording.effects) lines.push_back(text_of(effect, recording));
  return lines;
}

}  // namespace tiercel
