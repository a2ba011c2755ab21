// nn.TransformerEncoder turns a padded batch into a nested tensor for its layers. The graph keeps the padding instead.
#include "runtime/python/recording/matching.h"

namespace tiercel::python {
namespace {

Operand integer(int64_t value) { return {Literal(value)}; }

// A nested tensor takes each row up to its first gap.
Operand leading_run(Recording& r, const Operand& mask) {
  const Operand run{add_tensor_op(r, "aten.cumprod.default", {mask, integer(1)})};
  return {add_tensor_op(r, "aten.ne.Scalar", {run, integer(0)})};
}

Operand filled(Recording& r, const Operand& values, const Operand& padding, const Operand& fill) {
  const Operand places{add_tensor_op(r, "aten.unsqueeze.default", {padding, integer(2)})};
  return {add_tensor_op(r, "aten.masked_fill.Scalar", {values, places, fill})};
}

// The padding holds zeros, so that it adds no NaN to a sum.
void expect_nested(Recording& r, const Operand& values, const Operand& padding) {
  r.pending().must_succeed = true;
  r.pending().finish = [&r, padded = Padded{filled(r, values, padding, integer(0)), padding}](nb::object& result) {
    require_no_gradient(r, result.ptr());
    r.graph.bind(result.ptr(), std::get<Register>(padded.values.value));
    r.padded[std::get<Register>(padded.values.value).id] = padded;
  };
}

const Padded* padded_form(Recording& r, PyObject* tensor) {
  const Register* const value = r.graph.tensor(tensor);
  const auto found = value ? r.padded.find(value->id) : r.padded.end();
  return found == r.padded.end() ? nullptr : &found->second;
}

void on_is_aligned(Recording& r, const Call& call) {
  const Operand mask{tensor_register(r, call.at(1))};
  const Register is_aligned = add_tensor_op(r, "aten.equal.default", {leading_run(r, mask), mask});
  r.graph.note_read_of_data();
  r.pending().must_succeed = true;
  r.pending().finish = [&r, is_aligned](nb::object& result) { adopt_result(r, result, is_aligned); };
}

void on_nest(Recording& r, const Call& call) {
  if ((call.at(2) ?: call.keyword("mask_check"_s)) != Py_False) refuse_call(call.callee);
  const Operand run = leading_run(r, {tensor_register(r, call.at(1))});
  expect_nested(r, {tensor_register(r, call.at(0))}, {add_tensor_op(r, "aten.logical_not.default", {run})});
}

void on_layer(Recording& r, const Call& call) {
  const Padded* const source = padded_form(r, call.at(0));
  if (!source) return op_handlers().at("op")(r, call);
  constexpr size_t kMask = 18;
  if (!call.arguments.keywords.empty() || call.size() != kMask + 2 || call.at(kMask) != Py_None || r.modes.has_autocast)
    refuse_call(call.callee);
  Operands operands = {source->values};
  for (size_t place = 1; place < kMask; ++place) operands.push_back(operand_of(r, call.at(place)));
  operands.insert(operands.end(), {source->padding, integer(1)});
  expect_nested(r, {add_tensor_op(r, "aten._transformer_encoder_layer_fwd.default", std::move(operands))},
                source->padding);
}

void on_pad(Recording& r, const Call& call) {
  const Padded* const source = padded_form(r, call.at(0));
  if (!source || call.size() != 3 || !is_sequence(call.at(2))) refuse_call(call.callee);
  const Operand sizes{r.graph.compute("aten.sym_size.default", {source->values})};
  r.graph.require(r.graph.compute("operator.eq", {sizes, operand_of(r, call.at(2))}), true);
  const Operand whole = filled(r, source->values, source->padding, operand_of(r, call.at(1)));
  const Register dense = add_tensor_op(r, "aten.contiguous.default", {whole});
  r.pending().must_succeed = true;
  r.pending().finish = [&r, dense](nb::object& result) { adopt_result(r, result, dense); };
}

}  // namespace

const Handlers& padded_handlers() {
  static const Handlers handlers = {
      {"is_aligned", on_is_aligned}, {"nest", on_nest}, {"encoder_layer", on_layer}, {"pad_nested", on_pad}};
  return handlers;
}

}  // namespace tiercel::python
