#include "runtime/python/replay/growth.h"

#include <map>
#include <set>

#include "ir/graph/substitution.h"
#include "ir/ops/op_nodes.h"
#include "jit/policy.h"
#include "runtime/python/replay/replay_host.h"
#include "runtime/python/replay/script.h"

namespace tiercel::python {
namespace {

// The first of the two tensors that a node joins, or -1.
int first_joined(const Node& node) {
  const auto* pieces =
      node.name == "aten.cat.default" ? std::get_if<std::vector<Operand>>(&node.args[0].value) : nullptr;
  const auto* first = pieces && pieces->size() == 2 ? std::get_if<Register>(&pieces->front().value) : nullptr;
  return first ? first->id : -1;
}

}  // namespace

Graph with_growth(Graph graph, const Growth& growth) {
  const Operand length{Register{static_cast<int>(graph.parameters.size()) - 1}}, zero{Literal(int64_t{0})},
      one{Literal(int64_t{1})};
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const auto add = [&](Node node, std::string name, std::vector<Operand> args) {
    node.name = std::move(name), node.args = std::move(args), node.kwargs.clear();
    return Operand{add_op(graph, std::move(node))};
  };
  const auto narrow = [&](const Node& like, int block, const Operand& first, const Operand& count) {
    return add(like, "aten.narrow.default", {Operand{Register{block}}, Operand{Literal(Growth::kDim)}, first, count});
  };
  const std::set<int> caches(growth.inputs.begin(), growth.inputs.end());
  for (const int input : caches) graph.parameters[input].annotation.dims[Growth::kDim] = "cache_room";
  const Operand longer = add({}, "operator.add", {length, one});
  std::map<int, int> joins;
  for (const Node& node : nodes) ++joins[first_joined(node)];
  // A view for each use. One that outlived a segment would overlap its block, and each write would then end another.
  const auto as_it_was = [&](Register x) {
    return caches.contains(x.id) ? narrow({}, x.id, zero, length) : Operand{x};
  };
  for (Node& node : nodes) {
    const int cache = first_joined(node);
    // Two joins would write to one place.
    if (!caches.contains(cache) || joins[cache] > 1) {
      substitute(node, as_it_was);
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const Node like{.source = node.source, .module = node.module};
    Operand added = std::get<std::vector<Operand>>(node.args[0].value)[1];
    substitute(added, as_it_was);
    add(like, "aten.copy_.default", {narrow(like, cache, length, one), added});
    narrow(node, cache, zero, longer);
  }
  return graph;
}

bool make_room(const Script& script, const Growth& growth, Slots& slots, Value::List& arguments) {
  static const nb::handle helpers = nb::module_::import_("tiercel._growing").release();
  // The dict's, the slot's and the argument's.
  constexpr Py_ssize_t kOwnReferences = 3;
  const auto data_of = [&](int input) -> TensorData& { return **arguments[input].tensor(); };
  const int64_t length = data_of(growth.inputs.front()).sizes[Growth::kDim];
  if (std::ranges::any_of(growth.inputs, [&](int input) { return data_of(input).sizes[Growth::kDim] != length; }))
    return false;
  const Helper room_in{helpers.attr("room_in")}, with_room{helpers.attr("with_room")};
  for (const int input : growth.inputs) {
    const Slot slot = script.inputs[input].slot;
    const nb::handle old = slots[slot];
    const bool is_alone = Py_REFCNT(old.ptr()) == kOwnReferences;
    int64_t room = is_alone ? nb::cast<int64_t>(room_in(old)) : 0;
    if (room <= length) {
      room = length + policy::kSpareCachePlaces + length / policy::kPlacesPerSparePlace;
      nb::object moved = with_room(old, room);
      arguments[input] = ReplayHost::instance().from_python(moved);
      // Nobody can tell, and the old one's memory is free before the next is copied.
      const Read& read = script.reads.list[slot];
      if (is_alone && PyDict_SetItem(slots[read.from], read.key.ptr(), moved.ptr()) == 0)
        slots.replace(slot, moved.release().ptr());
    }
    data_of(input).sizes[Growth::kDim] = room;
  }
  arguments.back() = {Literal(length)};
  return true;
}

}  // namespace tiercel::python
