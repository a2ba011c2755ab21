// torchao's weights, which are tensors of a subclass around plain ones. What a linear layer does with one is traced,
// and written into the graph.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ir/graph/substitution.h"
#include "ir/ops/op.h"
#include "runtime/python/recording/matching.h"

namespace tiercel::python {
namespace {

// All of its attributes, and theirs in turn.
void guard_settings(Recording& r, PyObject* object) {
  const Nesting level;
  if (r.library.is_tensor(object) || r.library.is_constant(object) || PyType_Check(object) ||
      r.library.is_a(object, "Enum"_s))
    return;
  PyObject* const held = is_container(object)                  ? object
                         : Py_TYPE(object)->tp_dictoffset != 0 ? r.objects.dict_of(object)
                                                               : nullptr;
  if (!held) throw Stop{fmt::format("a quantised weight holds a {}", Py_TYPE(object)->tp_name)};
  use(r, Use::Whole, held);
  const nb::object items = checked(PyDict_Check(held) ? PyDict_Values(held) : PySequence_List(held));
  for (PyObject* item : items_in(items.ptr())) guard_settings(r, item);
}

// A size of -1 stands for any above 1.
void require_sizes(Recording& r, Register tensor, const std::vector<int64_t>& sizes) {
  for (int64_t dim = 0; const int64_t size : sizes) {
    const Register given = r.graph.compute("aten.sym_size.int", {Operand{tensor}, Operand{Literal(dim++)}});
    size >= 0 ? r.graph.require_equal(given, size)
              : r.graph.require(r.graph.compute("operator.gt", {Operand{given}, Operand{Literal(int64_t{1})}}), true);
  }
}

// Returns its one result.
Register add_in_line(Recording& r, const Graph& graph, std::vector<Register> registers) {
  if (!std::ranges::all_of(graph.nodes, [](const Node& node) { return node.op != nullptr; }))
    throw Stop{"a quantised weight needs an op that Tiercel lacks"};
  registers.resize(graph.register_count());
  for (Node node : graph.nodes) {
    substitute(node, [&](Register x) { return Operand{registers[x.id]}; });
    Register& result = registers[node.result];
    result = add_node(r, std::move(node));
  }
  return registers[std::get<Register>(std::get<Operands>(graph.result.value).front().value).id];
}

}  // namespace

bool is_wrapped(Recording& r, PyObject* object) {
  return object && r.library.is_a(object, "Tensor"_s) && !r.library.is_tensor(object) && r.objects.is_outside(object) &&
         r.library.fact("is_wrapped"_s)(nb::handle(object)).is(Py_True);
}

void guard_wrapper(Recording& r, PyObject* weight) {
  const nb::handle outside_of = r.library.fact("outside_of"_s);
  r.objects.adopt(outside_of.ptr());
  r.objects.ask(outside_of, {weight});
}

Register add_wrapped_linear(Recording& r, PyObject* input, PyObject* weight, PyObject* bias) {
  guard_settings(r, weight);
  guard_wrapper(r, weight);
  const Register given = tensor_register(r, input);
  if (bias != Py_None) tensor_register(r, bias);
  const nb::object traced = r.library.fact("trace_linear"_s)(nb::handle(input), nb::handle(weight), nb::handle(bias));
  if (PyUnicode_Check(traced.ptr())) throw Stop{text_of(traced.ptr())};
  std::vector<Register> operands;
  for (const nb::handle operand : traced[1]) {
    operands.push_back(tensor_register(r, nb::object(operand[0]).ptr()));
    require_sizes(r, operands.back(), nb::cast<std::vector<int64_t>>(operand[1]));
  }
  operands.front() = add_tensor_op(r, "aten.contiguous.default", {Operand{given}});
  return add_in_line(r, nb::cast<const Graph&>(traced[0]), std::move(operands));
}

}  // namespace tiercel::python
