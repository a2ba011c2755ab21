#include "runtime/python/recording/matching.h"

#include "ir/ops/op.h"

namespace tiercel::python {
namespace {

// How far the arguments may be from the schema. PyTorch's own parser prefers its overloads in the same way.
enum class Leeway : uint8_t { None, NumberAsList, NumberAsTensor };

bool is_integer(PyObject* object) { return PyLong_Check(object) && !PyBool_Check(object); }

bool fits_item(Recording& r, PyObject* object, const Formal& formal, Leeway leeway) {
  const std::string& type = formal.type;
  if (type == "Any") return true;
  if (object == Py_None) return formal.optional;
  if (r.library.is_tensor(object)) return type == "Tensor";
  if (PyLong_Check(object) || PyFloat_Check(object)) {
    if (type == "Scalar" || type == "float" || (type == "Tensor" && leeway == Leeway::NumberAsTensor)) return true;
    return type == "bool" ? PyBool_Check(object) : (type == "int" || type == "SymInt") && is_integer(object);
  }
  if (PyComplex_Check(object)) return type == "Scalar" || (type == "Tensor" && leeway == Leeway::NumberAsTensor);
  if (PyUnicode_Check(object)) return type == "str" || type == "Device";
  const auto is = [&](std::string_view name, PyObject* known) { return type == name && r.library.is_a(object, known); };
  return is("ScalarType", "dtype"_s) || is("Device", "device"_s) || is("MemoryFormat", "memory_format"_s) ||
         is("Layout", "layout"_s);
}

bool fits(Recording& r, PyObject* object, const Formal& formal, Leeway leeway) {
  if (!formal.is_list || object == Py_None) return fits_item(r, object, formal, leeway);
  if (!is_sequence(object)) return leeway != Leeway::None && is_integer(object) && formal.type.ends_with("nt");
  return std::ranges::all_of(items_in(object),
                             [&](PyObject* item) { return fits_item(r, item, formal, Leeway::None); });
}

bool is_named(const Formal& formal, PyObject* keyword) {
  static const std::map<std::string_view, const char*> kOtherNames = {
      {"self", "input"}, {"dim", "axis"}, {"keepdim", "keepdims"}};
  const auto other = kOtherNames.find(formal.name);
  return PyUnicode_CompareWithASCIIString(keyword, formal.name.c_str()) == 0 ||
         (other != kOtherNames.end() && PyUnicode_CompareWithASCIIString(keyword, other->second) == 0);
}

// One value for each formal, or null where it takes its default. `packed` holds the list of `x.view(2, 3)`.
std::optional<std::vector<PyObject*>> bind(Recording& r, const Schema& schema, const Arguments& arguments,
                                           bool is_method, Leeway leeway, nb::object& packed) {
  const std::vector<Formal>& formals = schema.formals;
  std::vector<PyObject*> bound(formals.size());
  std::span<PyObject* const> rest(arguments.positional.data(), arguments.positional.size());
  const auto self = std::ranges::find(formals, "self", &Formal::name);
  if (is_method && self != formals.end()) bound[self - formals.begin()] = rest.front(), rest = rest.subspan(1);
  for (size_t place = 0; place < formals.size() && !formals[place].keyword_only && !rest.empty(); ++place) {
    if (bound[place]) continue;
    const bool is_last = place + 1 == formals.size() || formals[place + 1].keyword_only;
    if (is_last && formals[place].is_list && rest.size() > 1) packed = tuple_with(std::exchange(rest, {}));
    bound[place] = rest.empty() ? packed.ptr() : rest.front();
    rest = rest.subspan(rest.empty() ? 0 : 1);
  }
  if (!rest.empty()) return std::nullopt;
  for (const auto& keyword : arguments.keywords) {
    const auto formal =
        std::ranges::find_if(formals, [&](const Formal& each) { return is_named(each, keyword.first); });
    if (formal == formals.end() || std::exchange(bound[formal - formals.begin()], keyword.second)) return std::nullopt;
  }
  for (size_t place = 0; place < formals.size(); ++place) {
    if (bound[place] ? !fits(r, bound[place], formals[place], leeway) : !formals[place].default_value)
      return std::nullopt;
  }
  return bound;
}

bool has_opaque(const Operand& operand) {
  const auto* items = std::get_if<Operands>(&operand.value);
  return items ? std::ranges::any_of(*items, has_opaque)
               : std::get_if<Opaque>(std::get_if<Literal>(&operand.value)) != nullptr;
}

std::optional<Node> node_for(Recording& r, const Op& op, const std::vector<PyObject*>& bound) {
  Node node{.name = op.name, .op = &op};
  for (size_t place = 0; place < bound.size(); ++place) {
    if (!bound[place]) continue;
    const Formal& formal = op.schema.formals[place];
    Operand operand = operand_of(r, bound[place]);
    if (has_opaque(operand)) return std::nullopt;
    if (formal.type == "Device") {
      const nb::object name = r.library.fact("name_of_plain_gpu"_s)(nb::handle(bound[place]));
      if (!name.is_none()) operand = {Literal(Keyword{text_of(name.ptr())})};
    }
    if (formal.is_list && is_integer(bound[place])) operand = {Operands{operand}};
    if (node.args.size() == place && !formal.keyword_only) {
      node.args.push_back(std::move(operand));
    } else {
      node.kwargs.emplace_back(formal.name, std::move(operand));
    }
  }
  return op.schema.mismatch(node, false) ? std::nullopt : std::optional(std::move(node));
}

// What Python's binding takes and ATen does not.
void drop_python_keywords(Arguments& arguments) {
  std::erase_if(arguments.keywords, [](const auto& keyword) {
    return (keyword.second == Py_False && PyUnicode_Compare(keyword.first, "requires_grad"_s) == 0) ||
           (keyword.second == Py_None && PyUnicode_Compare(keyword.first, "out"_s) == 0);
  });
}

Operand slice_operand(Recording& r, const PySliceObject& slice) {
  Operands parts = {{Literal(Keyword{kSlice})}};
  for (PyObject* part : {slice.start, slice.stop, slice.step}) {
    parts.push_back(operand_of(r, part));
    if (!r.library.is_tensor(part)) continue;
    r.graph.note_read_of_data();
    parts.back() = {add_tensor_op(r, "aten.item.default", {parts.back()})};
  }
  return {std::move(parts)};
}

}  // namespace

Operand operand_of(Recording& r, PyObject* object) {
  const Nesting level;
  if (r.library.is_tensor(object)) return {tensor_register(r, object)};
  if (fits_a_register(object) || PyBool_Check(object)) return r.graph.number(object);
  if (object == Py_None) return {Literal(None{})};
  if (PySlice_Check(object)) return slice_operand(r, *reinterpret_cast<PySliceObject*>(object));
  if (is_sequence(object)) {
    use(r, Use::Whole, object);
    Operands items;
    for (PyObject* item : items_in(object)) items.push_back(operand_of(r, item));
    return {std::move(items)};
  }
  if (!r.library.is_constant(object) && !(extends_a_constant(object) && r.objects.is_outside(object)))
    throw Stop{fmt::format("it gives a {} to a tensor op", Py_TYPE(object)->tp_name)};
  r.graph.pin(object);
  return {*TorchHost::instance(TorchHost::Mode::Captured).from_python(object).literal()};
}

Node verbatim(Recording& r, const Arguments& arguments) {
  Node node;
  for (PyObject* argument : arguments.positional) node.args.push_back(operand_of(r, argument));
  for (const auto& [name, value] : arguments.keywords) node.kwargs.emplace_back(text_of(name), operand_of(r, value));
  return node;
}

std::optional<Node> match(Recording& r, const std::string& name, Arguments arguments, bool is_method) {
  drop_python_keywords(arguments);
  for (auto& [keyword, value] : arguments.keywords) {
    // `dtype=float`
    if (PyType_Check(value)) value = PyDict_GetItem(r.library.fact("DTYPES_OF_TYPES"_s).ptr(), value) ?: value;
  }
  const Op* const exact = find_op(name);
  const std::vector<const Op*> overloads = exact ? std::vector{exact} : find_overloads(name);
  for (const Leeway leeway : {Leeway::None, Leeway::NumberAsList, Leeway::NumberAsTensor}) {
    for (const Op* op : overloads) {
      nb::object packed;
      if (const auto bound = bind(r, op->schema, arguments, is_method, leeway, packed)) return node_for(r, *op, *bound);
    }
  }
  return std::nullopt;
}

}  // namespace tiercel::python
