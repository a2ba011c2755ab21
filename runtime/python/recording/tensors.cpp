// Tensors as they enter the graph and leave it, and what Python may ask about them.
#include "ir/ops/op.h"
#include "runtime/python/recording/matching.h"
#include "runtime/python/replay/replay_host.h"

namespace tiercel::python {
namespace {

nb::object attribute_of(PyObject* object, PyObject* name) { return checked(PyObject_GetAttr(object, name)); }

void guard_attribute(Recording& r, PyObject* tensor, PyObject* name) {
  r.objects.ask(r.library.fact("get_computed"_s), {find_in_class(Py_TYPE(tensor), name, nullptr), tensor});
}

// Or -1 if it has none.
int64_t version_of(nb::handle tensor) {
  return tensor.attr("is_inference")().is(Py_True) ? -1 : nb::cast<int64_t>(tensor.attr("_version"));
}

Register add_input(Recording& r, PyObject* tensor) {
  r.objects.require_known(tensor);
  r.input_tensors.push_back(tensor);
  if (r.script.options.checks) r.versions.emplace_back(tensor, r.script.inputs.size(), version_of(tensor));
  const Slot slot = r.objects.slot_of(tensor);
  const Value value = ReplayHost::instance().from_python(tensor);
  r.input_memory.emplace_back();
  if (const Tensor* data = value.tensor()) {
    r.input_memory.back() = {(*data)->data, (*data)->end()};
    return r.graph.add_input({slot, Script::Input::Kind::Tensor, (*data)->dtype, (*data)->device, (*data)->sizes,
                              r.objects.is_weight(tensor)});
  }
  // The engine passes a complex32 one on to the ops that PyTorch runs.
  if (!r.library.fact("can_be_passed_on"_s)(nb::handle(tensor)).is(Py_True))
    throw Stop{
        "it reads a tensor that is sparse, quantised, nested, lazily negated, or on another device than the CPU or "
        "CUDA"};
  for (PyObject* name : {"dtype"_s, "device"_s, "ndim"_s, "layout"_s, "is_nested"_s}) guard_attribute(r, tensor, name);
  return r.graph.add_input({slot, Script::Input::Kind::Opaque});
}

Register add_decoding(Recording& r, PyObject* weight) {
  PyObject* const dict = r.objects.dict_of(weight);
  PyObject* const buffers = r.objects.item(dict, "buffers"_s).value;
  if (!buffers) throw Stop{"it uses a view of a quantised weight that it did not take"};
  Operands operands;
  for (PyObject* name : {"codes"_s, "scales"_s}) operands.push_back(operand_of(r, r.objects.item(buffers, name).value));
  for (PyObject* setting : items_in(r.objects.item(dict, "form"_s).value)) operands.push_back(operand_of(r, setting));
  return add_tensor_op(r, "tiercel.decoded_weight.default", std::move(operands));
}

void adopt_tensor(Recording& r, PyObject* tensor, Register value, bool has_varying_rank) {
  require_no_gradient(r, tensor);
  if (const Register* operand = r.graph.tensor(tensor)) {
    // The op has returned its operand, which it need not do again. That matters only if the program has both: these
    // references are the stack's, the graph's and this result's.
    if (Py_REFCNT(tensor) > 3)
      return r.graph.require(r.graph.compute("operator.is_", {Operand{value}, Operand{*operand}}), true);
  }
  if (r.objects.is_outside(tensor)) throw Stop{"an op gave a tensor that it was not given"};
  r.graph.bind(tensor, value);
  if (has_varying_rank) require_rank(r, tensor);
}

void adopt_items(Recording& r, nb::object& result, Register value, bool has_varying_rank) {
  const Py_ssize_t count = Py_SIZE(result.ptr());
  r.graph.require_equal(r.graph.compute("builtins.len", {Operand{value}}), int64_t{count});
  r.objects.note_made(result.ptr());
  for (Py_ssize_t place = 0; place < count; ++place) {
    PyObject*& own = PySequence_Fast_ITEMS(result.ptr())[place];
    nb::object item = nb::borrow(own);
    adopt_result(r, item, r.graph.compute("operator.getitem", {Operand{value}, Operand{Literal(int64_t{place})}}),
                 has_varying_rank);
    if (!item.is(own)) Py_SETREF(own, item.release().ptr());
  }
}

// `shape`, `size` and `stride`. With no dimension it is all of them.
void measure(Recording& r, std::string op, PyObject* tensor, PyObject* dim) {
  const Register value = tensor_register(r, tensor);
  if (dim && dim != Py_None && !PyLong_CheckExact(dim)) throw Stop{"a dimension is not an int"};
  if (dim) r.graph.pin(dim);
  const int64_t rank = nb::cast<int64_t>(attribute_of(tensor, "ndim"_s));
  const int64_t asked = dim && dim != Py_None ? nb::cast<int64_t>(nb::handle(dim)) : 0;
  r.pending().finish = [&r, op = std::move(op), value, rank, asked](nb::object& result) {
    const auto vary = [&](PyObject* number, int64_t place) {
      return r.graph.vary(number,
                          r.graph.compute(op, {Operand{value}, Operand{Literal(place < 0 ? place + rank : place)}}));
    };
    if (!PyTuple_Check(result.ptr())) return void(result = vary(result.ptr(), asked));
    for (int64_t place = 0; place < rank; ++place) {
      PyObject*& own = PySequence_Fast_ITEMS(result.ptr())[place];
      Py_SETREF(own, vary(own, place).release().ptr());
    }
  };
}

void on_size(Recording& r, const Call& call) {
  measure(r, call.rule.name, call.at(0), call.at(1) ?: call.keyword("dim"_s));
}

void on_count(Recording& r, const Call& call) {
  const Register count = r.graph.compute(call.rule.name, {Operand{tensor_register(r, call.at(0))}});
  r.pending().finish = [&r, count](nb::object& result) { result = r.graph.vary(result.ptr(), count); };
}

void guard_metadata(Recording& r, PyObject* tensor) {
  if (!r.graph.tensor(tensor)) tensor_register(r, tensor);
}

// It follows from dtypes, ranks and devices.
void on_fixed(Recording& r, const Call& call) {
  if (call.size() == 1 && call.arguments.keywords.empty()) return guard_metadata(r, call.at(0));
  verbatim(r, call.arguments);
}

// Without gradients, a custom `autograd.Function` only calls its `forward`, with a new context.
void on_function_apply(Recording& r, const Call& call) {
  PyTypeObject* const type = as_type(reinterpret_cast<PyCFunctionObject*>(call.callee)->m_self);
  for (PyObject* name : {"forward"_s, "setup_context"_s}) {
    get_attribute(r, as_object(type), name);
  }
  const auto look = [&](PyObject* argument) {
    if (r.library.is_tensor(argument)) guard_metadata(r, argument), require_no_gradient(r, argument);
  };
  std::ranges::for_each(call.arguments.positional, look);
  for (const auto& [name, value] : call.arguments.keywords) look(value);
  r.pending() = {.instance_of = as_type(r.objects.lookup(type, "_backward_cls"_s).value)};
}

void on_truth(Recording& r, const Call& call) {
  const Register value = tensor_register(r, call.at(0));
  const int answer = PyObject_IsTrue(call.at(0));
  if (answer < 0) return PyErr_Clear(), throw Stop{"an op raised"};
  const Register truth = add_tensor_op(r, kTruth, {Operand{value}});
  r.graph.note_read_of_data();
  r.graph.require(truth, answer > 0);
}

}  // namespace

Register tensor_register(Recording& r, PyObject* tensor) {
  if (const Register* value = r.graph.tensor(tensor)) {
    if (r.padded.contains(value->id)) throw Stop{"it uses a nested tensor"};
    return *value;
  }
  if (!r.library.is_tensor(tensor)) throw Stop{fmt::format("it gives a {} to a tensor op", Py_TYPE(tensor)->tp_name)};
  const Register value = r.library.is_decoded(tensor) ? add_decoding(r, tensor) : add_input(r, tensor);
  r.graph.bind(tensor, value);
  return value;
}

void get_tensor_attribute(Recording& r, PyObject* descriptor, PyObject* tensor) {
  const std::string name = text_of(PyDescr_NAME(descriptor));
  if (name == "shape") return measure(r, "aten.sym_size.int", tensor, nullptr);
  const nb::handle kind = PyDict_GetItem(r.library.fact("TENSOR_ATTRIBUTES"_s).ptr(), PyDescr_NAME(descriptor));
  if (!kind) throw Stop{fmt::format("it reads a tensor's {}", name)};
  if (kind.is("autograd"_s) && r.objects.is_outside(tensor))
    return guard_attribute(r, tensor, PyDescr_NAME(descriptor));
  if (name == "data" && r.objects.is_outside(tensor)) {
    // It has a version of its own, so it is an input of its own.
    const nb::handle alias = r.objects.ask(r.library.fact("get_computed"_s), {descriptor, tensor}).value;
    r.pending().finish = [alias](nb::object& result) { result = nb::borrow(alias); };
    return;
  }
  r.modes.guards_gradients = r.modes.guards_gradients || kind.is("autograd"_s);
  if (kind.is("autograd"_s) || kind.is("fixed"_s)) return guard_metadata(r, tensor);
  const Register view = add_tensor_op(r, text_of(kind.ptr()), {Operand{tensor_register(r, tensor)}});
  r.pending().must_succeed = r.pending().hides_frames = true;
  r.pending().finish = [&r, view](nb::object& result) { adopt_result(r, result, view); };
}

void adopt_result(Recording& r, nb::object& result, Register value, bool has_varying_rank) {
  PyObject* const object = result.ptr();
  if (r.library.is_tensor(object)) return adopt_tensor(r, object, value, has_varying_rank);
  if (is_sequence(object)) return adopt_items(r, result, value, has_varying_rank);
  if (PyBool_Check(object)) return r.graph.require(r.graph.compute(kTruth, {Operand{value}}), object == Py_True);
  if (fits_a_register(object)) return void(result = r.graph.vary(object, value));
  if (object != Py_None) throw Stop{fmt::format("an op gave a {}", Py_TYPE(object)->tp_name)};
}

void require_no_gradient(Recording& r, PyObject* tensor) {
  if (r.modes.guards_gradients && attribute_of(tensor, "requires_grad"_s).is(Py_True) &&
      r.library.fact("is_grad_enabled"_s)().is(Py_True))
    throw Stop{"it needs gradients; call it under torch.no_grad(), or train with torch.compile"};
}

void pin_element(Recording& r, PyObject* tensor) {
  const Operand value{tensor_register(r, tensor)};
  const nb::object element = nb::steal(PyObject_CallMethodNoArgs(tensor, "item"_s));
  PyErr_Clear();
  if (!element) throw Stop{"a function that is not PyTorch's reads a tensor of several elements"};
  nb::object number = element;
  const Register item = add_tensor_op(r, "aten.item.default", {value});
  r.graph.note_read_of_data();
  adopt_result(r, number, item);
  r.graph.pin(number.ptr());
}

void guard_write(Recording& r, PyObject* tensor) {
  const Value value = ReplayHost::instance().from_python(tensor);
  const std::byte* const start = value.tensor() ? (*value.tensor())->data : nullptr;
  note_write_to_joins(r, start);
  for (size_t place = 0; place < r.input_tensors.size(); ++place) {
    const auto [first, end] = r.input_memory[place];
    if (r.input_tensors[place] != tensor && (std::less<>()(start, first) || !std::less<>()(start, end))) continue;
    r.may_grow = false;
    r.objects.ask(r.library.fact("is_inference"_s), {r.input_tensors[place]});
    if (!r.modes.has_inference_block) r.objects.ask(r.library.fact("is_inference_mode_enabled"_s), {});
  }
}

void require_rank(Recording& r, PyObject* tensor) {
  r.graph.require_equal(r.graph.compute("method.dim", {Operand{tensor_register(r, tensor)}}),
                        nb::cast<int64_t>(attribute_of(tensor, "ndim"_s)));
}

void guard_inputs(Recording& r) {
  // A write through a view shows only in the version, and a norm's does not even there.
  for (auto [tensor, place, version] : r.versions) {
    r.script.inputs[place].may_be_written =
        !r.library.is_parameter(tensor) || version < 0 || version != version_of(tensor);
  }
  bool has_any_gradient = false;
  for (PyObject* tensor : r.input_tensors) {
    if (!r.modes.guards_gradients) break;
    guard_attribute(r, tensor, "requires_grad"_s);
    has_any_gradient = has_any_gradient || attribute_of(tensor, "requires_grad"_s).is(Py_True);
  }
  const nb::object helpers = nb::module_::import_("tiercel._replaying");
  r.script.generators = helpers.attr("default_generators")();
  const nb::object inference = r.modes.inference_of_ops ? nb::object(nb::bool_(*r.modes.inference_of_ops)) : nb::none();
  const nb::object modes =
      helpers.attr("modes_for")(r.modes.had_gradients && has_any_gradient, r.modes.has_autocast, inference);
  if (!modes.is_none()) r.script.modes = modes;
}

const Handlers& tensor_handlers() {
  static const Handlers handlers = {{"size", on_size},
                                    {"count", on_count},
                                    {"fixed", on_fixed},
                                    {"function_apply", on_function_apply},
                                    {"tensor_truth", on_truth}};
  return handlers;
}

}  // namespace tiercel::python
