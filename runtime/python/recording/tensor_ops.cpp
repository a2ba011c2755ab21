// PyTorch's functions as nodes. They are recorded as Python called them, since the dispatcher would lose their sizes.
#include "ir/ops/autocast_rules.h"
#include "ir/ops/op.h"
#include "ir/text/parser.h"
#include "jit/policy.h"
#include "runtime/python/recording/matching.h"
#include "runtime/python/replay/replay_host.h"

namespace tiercel::python {
namespace {

Operand literal_of(nb::handle object) { return {*ReplayHost::instance().from_python(object).literal()}; }

// What is on, by kind of device, or None.
nb::object autocast_now(Recording& r) {
  if (!r.modes.had_autocast && r.modes.changed.empty()) return nb::none();
  return r.library.fact("autocast_if_on"_s)();
}

void note_inference_mode(Recording& r) {
  if (!r.modes.has_inference_block) return;
  const bool is_on = r.library.fact("is_inference_mode_enabled"_s)().is(Py_True);
  if (r.modes.inference_of_ops.value_or(is_on) != is_on || (!r.modes.inference_of_ops && r.script.work > 0))
    throw Stop{"only some of its ops are in inference mode"};
  r.modes.inference_of_ops = is_on;
}

void for_each_tensor(Recording& r, const Arguments& arguments, const std::function<void(PyObject*)>& visit) {
  const std::function<void(PyObject*)> look = [&](PyObject* object) {
    const Nesting level;
    if (is_sequence(object)) std::ranges::for_each(items_in(object), look);
    if (r.library.is_tensor(object)) visit(object);
  };
  std::ranges::for_each(arguments.positional, look);
  for (const auto& [name, value] : arguments.keywords) look(value);
}

// Makes autocast's conversions. Returns false if only PyTorch knows them.
bool convert_operands(Recording& r, Node& node, const Arguments& arguments, nb::handle autocast) {
  std::map<int, DType> eligible;  // by register
  bool is_on_gpu = false;
  for_each_tensor(r, arguments, [&](PyObject* tensor) {
    const Value value = ReplayHost::instance().from_python(tensor, true);
    const TensorData* const data = value.tensor() ? value.tensor()->get() : nullptr;
    is_on_gpu = is_on_gpu || (data && data->device.is_gpu());
    if (data && (data->dtype == DType::Float32 || is_half(data->dtype)))
      eligible[tensor_register(r, tensor).id] = data->dtype;
  });
  const nb::object own = autocast[is_on_gpu ? 1 : 0];
  if (eligible.empty() || own[1].is(Py_False)) return true;
  // Many more of a GPU's ops call one that it keeps in float32.
  const AutocastRule rule = autocast_rule_for(node.name, is_on_gpu);
  if (rule == AutocastRule::Inside || rule == AutocastRule::Hidden ||
      (is_on_gpu && rule == AutocastRule::Untouched && node.op->is_composite))
    return false;
  if (rule == AutocastRule::Untouched) return true;
  const DType lower = std::get<DType>(std::get<Literal>(literal_of(own[0]).value));
  const bool has_float32 =
      std::ranges::any_of(eligible, [](const auto& each) { return each.second == DType::Float32; });
  const DType wanted =
      rule == AutocastRule::Lower || (rule == AutocastRule::Widest && !has_float32) ? lower : DType::Float32;
  const std::function<void(Operand&)> convert = [&](Operand& operand) {
    if (auto* items = std::get_if<Operands>(&operand.value)) std::ranges::for_each(*items, convert);
    const auto* value = std::get_if<Register>(&operand.value);
    if (value && eligible.contains(value->id) && eligible[value->id] != wanted)
      operand = {add_tensor_op(r, "aten.to.dtype", {operand, Operand{Literal(wanted)}})};
  };
  std::ranges::for_each(node.args, convert);
  for (auto& [name, operand] : node.kwargs) convert(operand);
  return true;
}

void refuse_odd_keywords(const Call& call) {
  if (PyObject* out = call.keyword("out"_s); out && out != Py_None) throw Stop{"an op has the argument `out`"};
  if (PyObject* wants = call.keyword("requires_grad"_s); wants && wants != Py_False)
    throw Stop{"it makes a tensor that needs gradients"};
}

void expect_op(Recording& r, std::function<void(nb::object&)> finish) {
  Pending& pending = r.pending();
  pending.must_succeed = pending.hides_frames = true;
  pending.finish = std::move(finish);
}

Register add_call(Recording& r, const Call& call, const Arguments& arguments, bool& is_hosted) {
  refuse_odd_keywords(call);
  r.objects.sweep();
  r.graph.sweep();
  r.heap.note_op();
  std::optional<Node> node = match(r, call.rule.name, arguments, is_c_method(call.callee));
  const nb::object autocast = autocast_now(r);
  r.modes.has_autocast = r.modes.has_autocast || !autocast.is_none();
  is_hosted = !node || (!autocast.is_none() && !convert_operands(r, *node, arguments, autocast));
  return is_hosted ? add_hosted(r, call.callee, call.rule, verbatim(r, arguments)) : add_node(r, *std::move(node));
}

void record_op(Recording& r, const Call& call, const Arguments& arguments) {
  const std::string& name = call.rule.name;
  // A tensor, or a list of them.
  PyObject* const written = call.rule.writes ? call.at(0) : nullptr;
  const bool reshapes = call.rule.detail.is("reshapes"_s);
  if (reshapes && r.objects.is_outside(written)) throw Stop{"it changes the shape of a tensor that it did not make"};
  bool is_hosted = false;
  const Register value = add_call(r, call, arguments, is_hosted);
  if (written) for_each_tensor(r, {{written}}, [&](PyObject* tensor) { guard_write(r, tensor); });
  const auto varies = [&](PyObject* argument) { return r.graph.varying(argument) != nullptr; };
  const bool has_varying_rank =
      is_hosted || name.starts_with("aten.squeeze") || std::ranges::any_of(arguments.positional, varies) ||
      std::ranges::any_of(arguments.keywords, varies, &std::pair<PyObject*, PyObject*>::second);
  expect_op(r, [&r, value, written, reshapes, has_varying_rank, is_tested = r.pending().is_tested](nb::object& result) {
    if (written && r.graph.tensor(written)) require_no_gradient(r, written);
    if (result.is(written) && !reshapes) return;
    if (result.is(written)) return r.graph.bind(written, value), require_rank(r, written);
    if (!r.library.is_tensor(result.ptr()) && !PyTuple_Check(result.ptr()) && !result.is_none())
      r.graph.note_read_of_data();
    adopt_result(r, result, is_tested ? add_tensor_op(r, kTruth, {Operand{value}}) : value, has_varying_rank);
  });
}

// The op has made a copy, and might return its operand another time. That matters if the program still has both.
void require_copy(Recording& r, PyObject* operand, PyObject* result) {
  if (operand == result || Py_REFCNT(operand) == 1) return;
  r.graph.require(
      r.graph.compute("operator.is_", {Operand{tensor_register(r, result)}, Operand{tensor_register(r, operand)}}),
      false);
}

void on_contiguous(Recording& r, const Call& call) {
  record_op(r, call, call.arguments);
  r.pending().finish = [&r, operand = call.at(0), adopt = std::move(r.pending().finish)](nb::object& result) {
    adopt(result);
    require_copy(r, operand, result.ptr());
  };
}

void on_op(Recording& r, const Call& call) { record_op(r, call, call.arguments); }

void on_join(Recording& r, const Call& call) {
  on_op(r, call);
  note_join(r, call);
}

void on_linear(Recording& r, const Call& call) {
  if (!is_wrapped(r, call.at(1)) || !autocast_now(r).is_none()) return on_op(r, call);
  const Register value = add_wrapped_linear(r, call.at(0), call.at(1), call.at(2) ?: call.keyword("bias"_s) ?: Py_None);
  expect_op(r, [&r, value](nb::object& result) { adopt_result(r, result, value); });
}

// It gives NotImplemented for an operand that is no number, and Python goes on to other ways.
void on_operator(Recording& r, const Call& call) {
  PyObject* const other = call.at(1);
  if (other && (other == Py_None || PyUnicode_Check(other))) return void(tensor_register(r, call.at(0)));
  on_op(r, call);
}

// The graph has no lists, so a list of places goes inside a tuple, which means the same.
void on_subscript(Recording& r, const Call& call) {
  Arguments arguments = call.arguments;
  nb::object key;
  if (PyList_Check(call.at(1))) {
    if (!std::ranges::all_of(items_in(call.at(1)), [](PyObject* item) { return PyLong_Check(item); }))
      throw Stop{"it indexes a tensor by a list of other things than ints"};
    arguments.positional[1] = (key = tuple_with(std::array{call.at(1)})).ptr();
  }
  record_op(r, call, arguments);
}

// Outside training it returns its operand, whatever the sizes.
void on_dropout(Recording& r, const Call& call) {
  PyObject* const probability = call.at(1);
  if ((call.at(2) ?: call.keyword("train"_s)) != Py_False || !probability || !is_number(probability) ||
      r.graph.varying(probability))
    return on_op(r, call);
  tensor_register(r, call.at(0));
}

// `to`, `float` and their like. The dtype and the device that they give depend on nothing that varies.
void on_convert(Recording& r, const Call& call) {
  if (!r.library.is_tensor(call.at(0))) return on_op(r, call);
  refuse_odd_keywords(call);
  verbatim(r, call.arguments);
  Node node{.name = "aten.to.dtype_layout", .args = {Operand{tensor_register(r, call.at(0))}}};
  PyObject* const format = call.keyword("memory_format"_s);
  if (format) node.kwargs.emplace_back("memory_format", operand_of(r, format));
  const bool may_ask_for_copy = call.keyword("copy"_s) || std::ranges::count(call.arguments.positional, Py_True) > 0;
  if (may_ask_for_copy && format) return on_op(r, call);
  expect_op(r, [&r, node, format, may_ask_for_copy, given = call.at(0)](nb::object& result) mutable {
    if (PyUnicode_Check(result.ptr()) || (result.is(given) && !format)) return;
    for (const char* option : {"dtype", "device"}) node.kwargs.emplace_back(option, literal_of(result.attr(option)));
    if (may_ask_for_copy) node.kwargs.emplace_back("copy", Operand{Literal(true)});
    node.op = find_op(node.name);
    adopt_result(r, result, add_node(r, std::move(node)));
    if (format) require_copy(r, given, result.ptr());
  });
}

void on_recurrent(Recording& r, const Call& call) {
  enum Place : uint8_t {
    kInput,
    kStates,
    kWeights,
    kHasBiases,
    kLayers,
    kDropout,
    kTrains,
    kBothWays,
    kBatchFirst,
    kCount
  };
  // A packed sequence has other arguments.
  if (call.size() != kCount || !is_sequence(call.at(kWeights)) || !autocast_now(r).is_none()) return on_op(r, call);
  for (int place = kHasBiases; place < kCount; ++place) use(r, Use::Plain, call.at(place));
  const auto given = [&](Place place) { return nb::handle(call.at(place)); };
  if ((given(kTrains).is(Py_True) && PyObject_IsTrue(call.at(kDropout)) != 0) ||
      given(kInput).attr("is_cpu").is(Py_False))
    return on_op(r, call);
  const nb::object source =
      r.library.fact("source_of_recurrent"_s)(call.rule.detail, nb::len(given(kWeights)), given(kHasBiases),
                                              given(kLayers), given(kBothWays), given(kBatchFirst));
  std::shared_ptr<const Graph>& layers = r.regions[text_of(source.ptr())];
  if (!layers) layers = std::make_shared<const Graph>(parse(text_of(source.ptr())));
  Node node{.name = layers->name, .callee = layers};
  for (const Place place : {kInput, kStates, kWeights}) node.args.push_back(operand_of(r, call.at(place)));
  expect_op(r, [&r, value = add_node(r, std::move(node))](nb::object& result) { adopt_result(r, result, value); });
  r.graph.note_read_of_data();
}

// Returns false if there are too many, or if any is not a number.
bool collect_numbers(Recording& r, PyObject* data, Operands& numbers) {
  const Nesting level;
  if (fits_a_register(data) || PyBool_Check(data))
    return numbers.push_back(r.graph.number(data)), numbers.size() <= policy::kMostWrittenElements;
  if (!is_sequence(data)) return false;
  use(r, Use::Whole, data);
  return std::ranges::all_of(items_in(data), [&](PyObject* item) { return collect_numbers(r, item, numbers); });
}

// `torch.tensor` and its like. The detail is the place of the data among the arguments.
void on_literal(Recording& r, const Call& call) {
  PyObject* const data = call.at(nb::cast<size_t>(call.rule.detail));
  if (data && r.library.is_tensor(data) && call.rule.name == "aten.as_tensor") return on_convert(r, call);
  Operands numbers;
  if (!data || !collect_numbers(r, data, numbers) || call.keyword("pin_memory"_s)) return on_op(r, call);
  refuse_odd_keywords(call);
  verbatim(r, call.arguments);
  expect_op(r, [&r, numbers](nb::object& result) {
    const auto make = [&](std::string name, Operands operands) {
      Node node{.name = std::move(name), .args = std::move(operands)};
      for (const char* option : {"dtype", "device"}) node.kwargs.emplace_back(option, literal_of(result.attr(option)));
      node.op = find_op(node.name);
      return Operand{add_node(r, std::move(node))};
    };
    const Operand sizes = operand_of(r, nb::object(result.attr("shape")).ptr());
    Operands elements;
    for (const Operand& number : numbers)
      elements.push_back(make("aten.full.default", {numbers.size() == 1 ? sizes : Operand{Operands{}}, number}));
    Operand whole = numbers.empty() ? make("aten.zeros.default", {sizes}) : elements.front();
    if (numbers.size() > 1) {
      const Operand flat{add_tensor_op(r, "aten.stack.default", {Operand{elements}})};
      whole = {add_tensor_op(r, "aten.clone.default", {Operand{add_tensor_op(r, "aten.view.default", {flat, sizes})}})};
    }
    adopt_result(r, result, std::get<Register>(whole.value));
  });
}

}  // namespace

Register add_node(Recording& r, Node node) {
  note_inference_mode(r);
  node.source = r.place();
  node.module = r.module();
  return r.graph.add(std::move(node));
}

Register add_tensor_op(Recording& r, std::string_view name, Operands operands) {
  const Op* const op = find_op(name);
  if (!op) bug(fmt::format("there is no op {}", name));
  return add_node(r, {.name = op->name, .args = std::move(operands), .op = op});
}

Register add_hosted(Recording& r, PyObject* callee, const Rule& rule, Node node) {
  if (!r.script.options.engine.fallback) throw Stop{fmt::format("{} would run in PyTorch", rule.name)};
  Operands first(kFirstArgument);
  first[kCallable] = literal_of(callee);
  first[kWrites] = {Literal(rule.writes)};
  first[kAutocast] = operand_of(r, autocast_now(r).ptr());
  node.args.insert(node.args.begin(), first.begin(), first.end());
  node.name = rule.name;
  const Register value = add_node(r, std::move(node));
  r.graph.note_read_of_data();
  return value;
}

const Handlers& op_handlers() {
  static const Handlers handlers = {{"op", on_op},
                                    {"tensor_operator", on_operator},
                                    {"join", on_join},
                                    {"linear", on_linear},
                                    {"subscript", on_subscript},
                                    {"contiguous", on_contiguous},
                                    {"recurrent", on_recurrent},
                                    {"dropout", on_dropout},
                                    {"convert", on_convert},
                                    {"literal", on_literal}};
  return handlers;
}

}  // namespace tiercel::python
