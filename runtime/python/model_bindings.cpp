#include "runtime/python/model_bindings.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "runtime/python/graph_bindings.h"
#include "runtime/shell/printing.h"

namespace tiercel::python {
namespace {

TorchHost& host() { return TorchHost::instance(TorchHost::Mode::Direct); }

// None for a leaf, a list of the one value for a constant, and otherwise (type, keys, children).
nb::object to_python(const Tree& tree) {
  nb::list keys, children;
  if (tree.kind == Tree::Kind::Leaf) return nb::none();
  if (tree.kind == Tree::Kind::Constant) children.append(host().to_python({tree.constant}));
  for (const Literal& key : tree.keys) keys.append(host().to_python({key}));
  for (const Tree& child : tree.children) children.append(to_python(child));
  return tree.kind == Tree::Kind::Constant ? nb::object(children) : nb::make_tuple(tree.type, keys, children);
}

// A Graph for the text form, and a Model for an exported program.
nb::object read(const nb::bytes& path, std::string_view tier, bool fallback, bool freezes) {
  Program program = read_program(InputFile({path.c_str(), path.size()}));
  if (!program.is_exported) return nb::cast(std::move(program.graph));
  return nb::cast(std::make_shared<Model>(
      std::move(program), Options{.tier = tier_named(tier), .fallback = fallback, .freezes_weights = freezes}, host()));
}

nb::object call(Model& model, const nb::tuple& args, const nb::dict& kwargs) {
  Value::List given;
  Host::Keywords named;
  for (const nb::handle arg : args) given.push_back(host().from_python(arg));
  for (const auto [name, arg] : kwargs) named.emplace_back(nb::cast<std::string>(name), host().from_python(arg));
  return host().to_python(model.run(bind_inputs(model.program(), given, named)));
}

}  // namespace

void bind_model(nb::module_& m) {
  nb::class_<Model>(m, "Model")
      .def("call", &call)
      .def("under_autocast",
           [](const Model& self, nb::handle dtype) { return std::make_shared<Model>(self, dtype_of(dtype).value()); })
      .def("name", [](const Model& self) { return lenient_str(self.name()); })
      .def("signature", [](const Model& self) { return lenient_str(signature_of(self, self.name())); })
      .def("result_tree", [](const Model& self) { return to_python(self.program().result); });
  m.def("read_program", &read);
}

}  // namespace tiercel::python
