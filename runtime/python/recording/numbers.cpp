// Arithmetic on numbers that vary becomes nodes, and a comparison becomes a condition. Any other use pins the value.
#include "runtime/python/recording/recording.h"
#include "runtime/python/replay/replay_host.h"

namespace tiercel::python {
namespace {

constexpr auto kComparisons =
    std::to_array<std::string_view>({"lt", "le", "eq", "ne", "gt", "ge"});  // in Python's order
constexpr auto kArithmetic =
    std::to_array<std::string_view>({"add", "sub", "mul", "floordiv", "mod", "truediv", "pow", "neg"});

bool any_varies(Recording& r, const Arguments::List& operands) {
  return std::ranges::count_if(operands, [&](PyObject* operand) { return r.graph.varying(operand) != nullptr; }) > 0;
}

bool all_fit(const Arguments::List& operands) {
  return std::ranges::all_of(operands,
                             [](PyObject* operand) { return fits_a_register(operand) || PyBool_Check(operand); });
}

void pin_all(Recording& r, const Arguments::List& operands) {
  for (PyObject* operand : operands) r.graph.pin(operand);
}

Operands operands_of(Recording& r, const Arguments::List& numbers) {
  Operands operands;
  for (PyObject* number : numbers) operands.push_back(r.graph.number(number));
  return operands;
}

void vary_result(Recording& r, Register value) {
  r.pending().must_succeed = true;
  r.pending().finish = [&r, value](nb::object& result) {
    if (!fits_a_register(result.ptr())) throw Stop{"a number that varies does not fit in 64 bits"};
    result = r.graph.vary(result.ptr(), value);
  };
}

// `int`, `float`, `abs` and the like. The rule's name is the engine's op, and its detail is the special method.
void convert(Recording& r, const Call& call) {
  if (call.size() != 1 || !call.arguments.keywords.empty() ||
      (r.library.is_constant(call.at(0)) && !is_number(call.at(0))))
    return apply_uses(r, call);
  if (!is_number(call.at(0))) {
    PyObject* const method = call_special(r, call.rule.detail.ptr(), {call.at(0)});
    if (!method || extends_a_constant(call.at(0))) apply_uses(r, call);
    if (method && PyFunction_Check(method) && call.rule.name != "builtins.abs") use(r, Use::Test, method);
  } else if (const Register* value = r.graph.varying(call.at(0))) {
    vary_result(r, r.graph.compute(call.rule.name, {Operand{*value}}));
  }
}

// A function of `math` that gives a float. Its arguments are pinned until they are seen to change.
void real_function(Recording& r, const Call& call) {
  const Arguments::List& operands = call.arguments.positional;
  if (!call.arguments.keywords.empty() || !all_fit(operands) || !any_varies(r, operands)) return apply_uses(r, call);
  if (call.rule.name == "math.sqrt") return vary_result(r, r.graph.compute(call.rule.name, operands_of(r, operands)));
  const uint64_t place = std::hash<std::string>()(r.place() + call.rule.name);
  bool has_changed = false;
  for (size_t i = 0; i < operands.size(); ++i)
    has_changed = r.history.has_changed(place + i, operands[i]) || has_changed;
  if (!has_changed) return pin_all(r, operands);
  vary_result(r, add_hosted(r, call.callee, call.rule, Node{.args = operands_of(r, operands)}));
}

void on_operator(Recording& r, const Call& call) {
  const std::string& name = call.rule.name;
  if (name == "truth") return call.size() == 0 ? void() : truth(r, call.at(0));
  if (name == "getitem") return void(call_special(r, "__getitem__"_s, {call.at(0), call.at(1)}));
  if (name == "is") return identity(r, call.at(0), call.at(1));
  call.size() == 1 ? unary(r, name, call.at(0)) : binary(r, name, call.at(0), call.at(1));
}

void on_id(Recording& r, const Call& call) {
  r.graph.pin(call.at(0));
  r.objects.keep_distinct(call.at(0));
  r.pending().finish = [&r](nb::object& result) { r.graph.note_address(result.ptr()); };
}

void on_hash(Recording& r, const Call& call) {
  use(r, Use::Key, call.at(0));
  if (r.library.is_constant(call.at(0)) && !r.graph.is_address(call.at(0))) return;
  r.pending().finish = [&r](nb::object& result) {
    result = fits_a_register(result.ptr()) ? copy_of_number(result.ptr()) : result;
    r.graph.note_address(result.ptr());
  };
}

// As in "{0.name}", where C code would read the attribute.
bool has_attribute_field(std::string_view text) {
  for (size_t open = text.find('{'); open != std::string_view::npos; open = text.find('{', open + 1)) {
    const size_t end = text.find_first_of(".:!}", open);
    if (end != std::string_view::npos && text[end] == '.') return true;
  }
  return false;
}

void on_format(Recording& r, const Call& call) {
  if (is_c_method(call.callee) && PyUnicode_Check(call.at(0)) && has_attribute_field(text_of(call.at(0))))
    refuse_call(call.callee);
  for (PyObject* argument : call.arguments.positional) format(r, argument);
  for (const auto& [name, value] : call.arguments.keywords) format(r, value);
}

}  // namespace

void format(Recording& r, PyObject* value) {
  const Nesting level;
  if (PyTuple_CheckExact(value) || r.library.is_a(value, "Size"_s)) {
    for (PyObject* item : items_in(value)) format(r, item);
    return;
  }
  // Its methods are Python, and one of no dimensions shows its `item()`.
  if (r.library.is_tensor(value)) {
    r.pending().given = [&r](PyObject* text) { format(r, text); };
    return look_up_methods(r, value, {"__format__"_s, "__str__"_s, "__repr__"_s});
  }
  if (!r.graph.varying(value) && !r.graph.is_varying_text(value)) return use(r, Use::Plain, value);
  r.pending().must_succeed = true;
  r.pending().finish = [&r, source = nb::borrow(value), earlier = std::move(r.pending().finish)](nb::object& text) {
    if (earlier) earlier(text);
    PyUnicode_CheckExact(text.ptr()) ? r.graph.note_text(text.ptr(), source.ptr()) : r.graph.pin(source.ptr());
  };
}

bool is_comparison(std::string_view operation) { return std::ranges::count(kComparisons, operation) > 0; }

void compute_numbers(Recording& r, std::string_view operation, const Arguments::List& operands) {
  if (!any_varies(r, operands)) return;
  if (!all_fit(operands) || std::ranges::count(kArithmetic, operation) == 0) return pin_all(r, operands);
  // The sign of the exponent decides the result's type.
  if (operation == "pow" && PyLong_Check(operands[0]) && PyLong_Check(operands[1])) r.graph.pin(operands[1]);
  if (any_varies(r, operands))
    vary_result(r, r.graph.compute(fmt::format("operator.{}", operation), operands_of(r, operands)));
}

void compare_numbers(Recording& r, std::string_view operation, PyObject* left, PyObject* right) {
  if ((operation == "eq" || operation == "ne") && r.graph.is_address(left) && r.graph.is_address(right)) return;
  if (!any_varies(r, {left, right})) return;
  if (!all_fit({left, right}) ||
      (PyFloat_Check(left) != PyFloat_Check(right) && !(is_exact_as_float(left) && is_exact_as_float(right))))
    return pin_all(r, {left, right});
  const int code = static_cast<int>(std::ranges::find(kComparisons, operation) - kComparisons.begin());
  r.graph.require(r.graph.compute(fmt::format("operator.{}", operation), operands_of(r, {left, right})),
                  checked(PyObject_RichCompare(left, right, code)).is(Py_True));
}

const Handlers& number_handlers() {
  static const Handlers handlers = {{"convert_number", convert},
                                    {"real_function", real_function},
                                    {"operator", on_operator},
                                    {"format", on_format},
                                    {"id", on_id},
                                    {"hash", on_hash}};
  return handlers;
}

}  // namespace tiercel::python
