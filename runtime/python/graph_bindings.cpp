#include "runtime/python/graph_bindings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "ir/graph/flow.h"
#include "ir/ops/op_nodes.h"
#include "ir/ops/restored_writes.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"

namespace tiercel::python {
namespace {

using Mode = TorchHost::Mode;

struct Callee {
  std::shared_ptr<const Graph> graph;
};

Operand operand_of(nb::handle object) {
  if (nb::isinstance<Register>(object)) return {nb::cast<Register>(object)};
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    std::vector<Operand> items;
    for (const nb::handle item : object) items.push_back(operand_of(item));
    return {std::move(items)};
  }
  const Value value = TorchHost::instance(Mode::Captured).from_python(object);
  if (!value.literal()) fail(ErrorKind::Type, "a tensor enters a graph as a parameter, not as a literal");
  return {*value.literal()};
}

Register add_parameter(Graph& graph, std::string name, Annotation annotation) {
  if (!graph.locals.empty()) fail("parameters must be added before anything else");
  graph.parameters.push_back({std::move(name), std::move(annotation)});
  return {graph.register_count() - 1};
}

Graph hosted(Graph graph) {
  for (Node& node : graph.nodes) {
    if (node.name.starts_with("aten.")) node.op = nullptr;
    if (node.callee) node.callee = std::make_shared<const Graph>(hosted(*node.callee));
  }
  return graph;
}

Node::Kind control_named(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames = {"", "if", "else", "loop", "end", "break"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail(ErrorKind::Value, "there is no control named {}", name);
  return static_cast<Node::Kind>(found - kNames.begin());
}

}  // namespace

std::optional<DType> dtype_of(nb::handle object) {
  const Value value = TorchHost::instance(Mode::Captured).from_python(object);
  const auto* dtype = std::get_if<DType>(value.literal());
  return dtype ? std::optional(*dtype) : std::nullopt;
}

void bind_graph(nb::module_& m) {
  const nb::class_<Register> register_type(m, "Register");
  nb::class_<Callee>(m, "Callee").def("__init__", [](Callee* self, const Graph& graph) {
    new (self) Callee{std::make_shared<const Graph>(graph)};
  });
  nb::class_<Graph>(m, "Graph")
      .def("__init__", [](Graph* self, std::string name) { new (self) Graph{std::move(name)}; })
      .def_static("parse", &parse)
      .def("__str__", [](const Graph& self) { return to_string(self); })
      .def("add_tensor",
           [](Graph& self, std::string name, nb::handle dtype, std::vector<Annotation::Dim> dims) {
             const std::optional<DType> known = dtype_of(dtype);
             return add_parameter(self, std::move(name),
                                  known ? Annotation{Annotation::Kind::Tensor, *known, std::move(dims)} : Annotation{});
           })
      .def("add_int",
           [](Graph& self, std::string name) { return add_parameter(self, std::move(name), {Annotation::Kind::Int}); })
      .def("add_value", [](Graph& self, std::string name) { return add_parameter(self, std::move(name), {}); })
      .def(
          "add_node",
          [](Graph& self, std::string name, const nb::list& args, const nb::dict& kwargs, std::string source,
             std::optional<Register> result, std::string module) {
            Node node{.name = std::move(name),
                      .args = std::get<std::vector<Operand>>(operand_of(args).value),
                      .result = result ? result->id : -1,
                      .source = std::move(source),
                      .module = std::move(module)};
            for (const auto [key, value] : kwargs)
              node.kwargs.emplace_back(nb::cast<std::string>(key), operand_of(value));
            return add_op(self, std::move(node));
          },
          nb::arg("name"), nb::arg("args"), nb::arg("kwargs"), nb::arg("source") = "",
          nb::arg("result").none() = nb::none(), nb::arg("module") = "")
      .def("add_call",
           [](Graph& self, const Callee& callee, const nb::list& args, std::string source) {
             return add_op(self, {.name = callee.graph->name,
                                  .args = std::get<std::vector<Operand>>(operand_of(args).value),
                                  .source = std::move(source),
                                  .callee = callee.graph});
           })
      .def("leave_last_to_host", [](Graph& self) { self.nodes.back().op = nullptr; })
      .def("add_control",
           [](Graph& self, std::string_view kind, const nb::list& args) {
             self.add_control(control_named(kind), std::get<std::vector<Operand>>(operand_of(args).value));
           })
      .def("set_result", [](Graph& self, const nb::list& result) { self.result = operand_of(result); })
      .def_rw("name", &Graph::name)
      .def("parameter_names",
           [](const Graph& self) {
             std::vector<std::string> names;
             names.reserve(self.parameters.size());
             for (const Parameter& parameter : self.parameters) names.push_back(parameter.name);
             return names;
           })
      .def("top_level_nodes", &top_level_nodes)
      .def("prefix", &prefix_of)
      .def("describe_node",
           [](const Graph& self, size_t index) {
             return std::vector{self.nodes.at(index).name, self.nodes.at(index).source};
           })
      .def("restore_writes", &restore_writes)
      .def("hosted", &hosted);
}

}  // namespace tiercel::python
