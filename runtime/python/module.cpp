// tiercel._core: builds graphs and calls them. It is private to the package.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "ir/op.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "runtime/function.h"
#include "runtime/python/torch_host.h"
#include "runtime/variant.h"

namespace tiercel::python {
namespace {

using Origin = TorchHost::Origin;

Operand operand_of(nb::handle object) {
  if (nb::isinstance<Register>(object)) return {nb::cast<Register>(object)};
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    std::vector<Operand> items;
    for (const nb::handle item : object) items.push_back(operand_of(item));
    return {std::move(items)};
  }
  const Value value = TorchHost::instance().from_python(object, Origin::Result);
  if (!value.literal()) fail(ErrorKind::Type, "a tensor enters a graph as a parameter, not as a literal");
  return {*value.literal()};
}

std::optional<DType> dtype_of(nb::handle object) {
  const Value value = TorchHost::instance().from_python(object, Origin::Result);
  const auto* dtype = std::get_if<DType>(value.literal());
  return dtype ? std::optional(*dtype) : std::nullopt;
}

Register add_parameter(Graph& graph, std::string name, Annotation annotation) {
  if (!graph.nodes.empty()) fail("parameters must be added before nodes");
  graph.parameters.push_back({std::move(name), std::move(annotation)});
  return {graph.register_count() - 1};
}

Tier tier_named(std::string_view name) {
  const auto* found = std::ranges::find(kTierNames, name);
  if (found == kTierNames.end()) fail(ErrorKind::Value, "there is no tier named {}", name);
  return static_cast<Tier>(found - kTierNames.begin());
}

nb::object call(Function& function, const nb::args& args) {
  TorchHost& host = TorchHost::instance();
  Value::List arguments;
  arguments.reserve(function.graph().register_count());  // it becomes the call's frame
  for (const nb::handle arg : args) arguments.push_back(host.from_python(arg, Origin::Argument));
  return host.to_python(function(std::move(arguments), host));
}

nb::dict stats_as_dict() {
  const Stats totals = stats();
  nb::dict calls;
  for (size_t tier = 0; tier < kTierNames.size(); ++tier) calls[nb::cast(kTierNames[tier])] = totals.calls[tier];
  nb::dict result;
  result["calls"] = calls;
  result["host_ops"] = totals.host_ops;
  result["guard_failures"] = totals.guard_failures;
  result["variants_compiled"] = totals.variants_compiled;
  result["kernels_compiled"] = totals.kernels_compiled;
  result["compile_failures"] = totals.compile_failures;
  result["cache_hits"] = totals.cache_hits;
  return result;
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* type = PyExc_RuntimeError;
    if (error.kind() == ErrorKind::Index) type = PyExc_IndexError;
    if (error.kind() == ErrorKind::Type) type = PyExc_TypeError;
    if (error.kind() == ErrorKind::Value) type = PyExc_ValueError;
    if (error.kind() == ErrorKind::Syntax) type = PyExc_SyntaxError;
    PyErr_SetString(type, error.what());
  }
}

void bind_graph(nb::module_& m) {
  const nb::class_<Register> register_type(m, "Register");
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
      .def("add_node",
           [](Graph& self, std::string name, const nb::list& args, const nb::dict& kwargs) {
             Node node{std::move(name), std::get<std::vector<Operand>>(operand_of(args).value)};
             for (const auto [key, value] : kwargs)
               node.kwargs.emplace_back(nb::cast<std::string>(key), operand_of(value));
             return self.add(std::move(node));
           })
      .def("set_result", [](Graph& self, const nb::list& result) { self.result = operand_of(result); });
}

}  // namespace

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // Dynamo's caches hold compiled functions past the interpreter's shutdown
  nb::register_exception_translator(translate_error);
  TorchHost::instance();
  bind_graph(m);
  nb::class_<Function>(m, "Function", nb::is_weak_referenceable())
      .def("__init__",
           [](Function* self, const Graph& graph, std::string_view tier, bool fallback, nb::handle default_float) {
             new (self) Function(
                 graph,
                 {.tier = tier_named(tier), .fallback = fallback, .default_float = dtype_of(default_float).value()});
           })
      .def("__call__", &call);
  m.def("op_signatures", [] {
    std::map<std::string, std::string> signatures;
    for (const Op& op : all_ops()) signatures[op.name] = op.signature;
    return signatures;
  });
  m.def("count_hosted_graph",
        [](std::string_view function, const std::map<std::string, int64_t>& ops, std::string_view reason) {
          for (const auto& [op, count] : ops) {
            emit({.kind = Event::Kind::HostOp, .function = function, .detail = op, .count = count, .reason = reason});
          }
        });
  m.def("stats", &stats_as_dict);
  m.def("wait", &wait_for_compilations, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tiercel::python
