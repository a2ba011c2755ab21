// Finds the joins by which Transformers' cache grows, so that a replay can make them in place.
#include "runtime/python/recording/matching.h"
#include "runtime/python/replay/replay_host.h"

namespace tiercel::python {
namespace {

Operand size_of(Recording& r, PyObject* tensor, int64_t dim) {
  return {r.graph.compute("aten.sym_size.int", {Operand{tensor_register(r, tensor)}, Operand{Literal(dim)}})};
}

// Whether one new place joins a cache on the CPU.
bool adds_one_place(const TensorData& old, const TensorData& added) {
  Dims sizes = old.sizes;
  if (sizes.size() != Growth::kRank || old.numel() == 0) return false;
  sizes[Growth::kDim] = 1;
  return added.sizes == sizes && added.dtype == old.dtype && !old.device.is_gpu() && !added.device.is_gpu();
}

bool is_used_by_a_step(const Script& script, Slot slot) {
  const Reads& reads = script.reads;
  return script.result == slot ||
         std::any_of(reads.list.begin() + script.first_step, reads.list.end(), [&](const Read& step) {
           const bool has_operands = step.kind == Read::Kind::Call || step.kind == Read::Kind::Tuple;
           return step.other == slot ||
                  (has_operands &&
                   std::ranges::count(std::span(reads.operands).subspan(step.number, step.count), slot) > 0);
         });
}

}  // namespace

void note_join(Recording& r, const Call& call) {
  PyObject* const pieces = call.at(0);
  if (r.script.options.checks || r.frames.empty() || !is_sequence(pieces) || Py_SIZE(pieces) != 2 ||
      !r.library.fact("is_update_of_cache"_s)(nb::handle(as_object(r.frames.back().code()))).is(Py_True))
    return;
  PyObject *const old = items_in(pieces)[0], *const added = items_in(pieces)[1];
  const Value before = ReplayHost::instance().from_python(old), place = ReplayHost::instance().from_python(added);
  if (!r.objects.is_outside(old) || !before.tensor() || !place.tensor() ||
      !adds_one_place(**before.tensor(), **place.tensor()))
    return;
  PyObject* const dict = r.objects.dict_of(r.frames.back().argument(0));
  const Read& read = r.script.reads.list[r.objects.slot_of(old)];
  if (read.kind != Read::Kind::Item || !read.key || read.from != r.objects.known_slot(dict)) return;
  for (int64_t dim = 0; dim < Growth::kRank; ++dim) {
    const Operand wanted = dim == Growth::kDim ? Operand{Literal(int64_t{1})} : size_of(r, old, dim);
    r.graph.require(r.graph.compute("operator.eq", {size_of(r, added, dim), wanted}), true);
  }
  r.pending().finish = [&r, dict, input = -1 - tensor_register(r, old).id,
                        adopt = std::move(r.pending().finish)](nb::object& result) {
    adopt(result);
    r.joins.push_back({input, dict, result});
  };
}

void note_write_to_joins(Recording& r, const std::byte* start) {
  r.may_grow = r.may_grow && std::ranges::none_of(r.joins, [&](const Join& join) {
                 const Value value = ReplayHost::instance().from_python(join.result);
                 const TensorData& result = **value.tensor();
                 return !std::less<>()(start, result.data) && std::less<>()(start, result.end());
               });
}

void choose_growths(Recording& r) {
  Script& script = r.script;
  const auto length_of = [&](int input) { return script.inputs[input].watched_sizes[Growth::kDim]; };
  for (const auto& [input, dict, result] : r.joins) {
    const Slot slot = script.inputs[input].slot;
    const bool has_replaced_it = result.is(PyDict_GetItem(dict, script.reads.list[slot].key.ptr()));
    const bool has_grown_along_places = nb::cast<int64_t>(result.attr("size")(Growth::kDim)) == length_of(input) + 1;
    if (r.may_grow && has_replaced_it && has_grown_along_places && !is_used_by_a_step(script, slot) &&
        length_of(input) == length_of(r.joins.front().input))
      script.growth.inputs.push_back(input);
  }
}

}  // namespace tiercel::python
