// Python's operators: which special methods they try, and in what order.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

PyObject* special(std::string_view prefix, std::string_view operation) {
  static std::map<std::string, PyObject*> names;
  const auto [entry, is_new] = names.try_emplace(fmt::format("__{}{}__", prefix, operation));
  if (is_new) entry->second = PyUnicode_InternFromString(entry->first.c_str());
  return entry->second;
}

PyObject* reflection_of(std::string_view operation) {
  static const std::map<std::string_view, std::string_view> kMirrors = {{"lt", "gt"}, {"le", "ge"}, {"eq", "eq"},
                                                                        {"ne", "ne"}, {"gt", "lt"}, {"ge", "le"}};
  return is_comparison(operation) ? special("", kMirrors.at(operation)) : special("r", operation);
}

bool is_numeric(PyObject* object) { return is_number(object) || PyBool_Check(object); }

void combine_constants(Recording& r, std::string_view operation, PyObject* left, PyObject* right) {
  if (is_numeric(left) && is_numeric(right))
    return is_comparison(operation) ? compare_numbers(r, operation, left, right)
                                    : compute_numbers(r, operation, {left, right});
  // No number equals these, whatever its value.
  const auto is_unlike = [](PyObject* object) { return object == Py_None || PyUnicode_Check(object); };
  if (is_comparison(operation) && ((is_unlike(left) && is_numeric(right)) || (is_numeric(left) && is_unlike(right))))
    return;
  r.graph.pin(left), r.graph.pin(right);
}

void compare_items(Recording& r, PyObject* left, PyObject* right) {
  if (left == right && !r.graph.is_varying_text(left)) return;
  if (r.library.is_constant(left) && r.library.is_constant(right)) return combine_constants(r, "eq", left, right);
  const Nesting level;
  for (const auto& [one, other] : {std::pair(left, right), std::pair(right, left)}) {
    if (r.library.is_tensor(one) && other != Py_None && !PyUnicode_Check(other)) throw Stop{"C code compares a tensor"};
    look_up_methods(r, one, {"__eq__"_s});
    PyObject* const method = find_in_class(Py_TYPE(one), "__eq__"_s, nullptr);
    if (PyFunction_Check(method)) r.pending().given = [&r](PyObject* answer) { truth(r, answer); };
    const bool is_understood = PyFunction_Check(method) || PyDescr_TYPE(method) == &PyBaseObject_Type ||
                               is_container(one) || r.library.is_constant(one) || r.library.is_tensor(one) ||
                               extends_a_constant(one);
    if (!is_understood) use(r, Use::Plain, one);
    if (extends_a_constant(other)) r.graph.pin(one);
  }
  if (!PyTuple_Check(left)) identity(r, left, right);
  if (is_sequence(left) && is_sequence(right)) {
    use(r, Use::Whole, left), use(r, Use::Whole, right);
    const auto ours = items_in(left), theirs = items_in(right);
    for (size_t place = 0; place < std::min(ours.size(), theirs.size()); ++place)
      compare_items(r, ours[place], theirs[place]);
  } else if (is_container(left) && is_container(right)) {
    use(r, Use::Plain, left), use(r, Use::Plain, right);
  }
}

}  // namespace

void binary(Recording& r, std::string_view operation, PyObject* left, PyObject* right, bool is_in_place) {
  if (r.library.is_constant(left) && r.library.is_constant(right)) return combine_constants(r, operation, left, right);
  PyObject* const reflection = reflection_of(operation);
  PyObject* const reflected = r.objects.lookup(Py_TYPE(right), reflection).value;
  const auto try_reflected = [&r, reflection, left, right] { call_special(r, reflection, {right, left}); };
  PyObject* method = nullptr;
  if (extends_a_constant(left) && extends_a_constant(right)) r.graph.pin(left), r.graph.pin(right);
  // Any other constant has no operator that takes an object.
  if (!r.library.is_constant(left) || (operation == "mod" && !is_numeric(left)) || PyType_Check(left)) {
    if (is_in_place) method = call_special(r, special("i", operation), {left, right});
    if (method && PyFunction_Check(method)) look_up_methods(r, left, {special("", operation)});
    if (!method) method = call_special(r, special("", operation), {left, right});
  }
  const bool is_python = method && PyFunction_Check(method);
  const bool is_answered = method && (r.library.is_tensor(left) || r.library.is_constant(right));
  if (!is_python && !is_answered && !(method && r.library.is_tensor(right) && is_container(left))) try_reflected();
  if (!is_python && !(reflected && PyFunction_Check(reflected))) return;
  r.pending().given = [&r, is_python, try_reflected, is_tested = r.pending().is_tested](PyObject* answer) {
    if (answer != Py_NotImplemented) return is_tested ? truth(r, answer) : void();
    if (is_python) try_reflected();
  };
}

void unary(Recording& r, std::string_view operation, PyObject* operand) {
  if (is_numeric(operand)) return compute_numbers(r, operation, {operand});
  call_special(r, special("", operation), {operand});
}

void truth(Recording& r, PyObject* object) {
  if (PyUnicode_CheckExact(object)) return r.graph.pin(object);
  if (r.library.is_constant(object)) {
    if (const Register* value = r.graph.varying(object))
      r.graph.require(r.graph.compute(kTruth, {Operand{*value}}), PyObject_IsTrue(object) > 0);
    return;
  }
  if (extends_a_constant(object) || Py_IS_TYPE(object, &PyDictProxy_Type) || is_view_or_iterator(object)) {
    look_up_methods(r, object, {"__bool__"_s, "__len__"_s});
    return use(r, extends_a_constant(object) ? Use::Kept : Use::Iterable, object);
  }
  if (call_special(r, "__bool__"_s, {object})) return;
  PyObject* const length = r.objects.lookup(Py_TYPE(object), "__len__"_s).value;
  if (!length) return;
  if (is_c_method(length) && is_container(object)) return r.objects.emptiness(object);
  if (!PyFunction_Check(length)) refuse_call(length);
  r.consumed_results[length] = Use::Plain;
}

void identity(Recording& r, PyObject* left, PyObject* right) {
  // Unequal constants stay two objects.
  const bool may_be_one = left == right || (Py_TYPE(left) == Py_TYPE(right) && r.objects.is_deeply_constant(left) &&
                                            r.objects.is_deeply_constant(right) && are_equal_constants(left, right));
  if (may_be_one)
    r.objects.keep_identical(r.graph.original_of(left)), r.objects.keep_identical(r.graph.original_of(right));
  if (left == right || Py_TYPE(left) != Py_TYPE(right) || PyType_Check(left)) return;
  if (r.library.is_constant(left)) return r.graph.pin(left), r.graph.pin(right);
  if (r.library.is_tensor(left) && !(r.objects.is_outside(left) && r.objects.is_outside(right))) {
    const Operands both = {{tensor_register(r, left)}, {tensor_register(r, right)}};
    return r.graph.require(r.graph.compute("operator.is_", both), false);
  }
  r.objects.keep_distinct(left), r.objects.keep_distinct(right);
}

void equality(Recording& r, PyObject* left, PyObject* right) { compare_items(r, left, right); }

void contains(Recording& r, PyObject* container, PyObject* item) {
  PyObject* const method = call_special(r, "__contains__"_s, {container, item});
  if (method && PyFunction_Check(method)) r.pending().given = [&r](PyObject* answer) { truth(r, answer); };
  if (method) return;
  use(r, Use::Plain, container);
  use(r, Use::Plain, item);
}

}  // namespace tiercel::python
