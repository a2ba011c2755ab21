#include "runtime/recorder/ordered_steps.h"

#include <algorithm>
#include <utility>

namespace tiercel {
namespace {

void add_tensors(const Arg& arg, std::vector<TensorRef>& tensors) {
  for (size_t i = 0; arg.is_list() && i < arg.list().size(); ++i) add_tensors(arg.list()[i], tensors);
  if (arg.is_tensor() && std::ranges::count(tensors, arg.tensor().identity, &TensorRef::identity) == 0)
    tensors.push_back(arg.tensor());
}

}  // namespace

std::vector<TensorRef> OrderedSteps::after_the_last(std::vector<TensorRef> operands) const {
  if (!receipts_.empty()) operands.push_back(receipts_.back());
  return operands;
}

TensorRef OrderedSteps::add_draw(const routine::Draw& how, DType dtype, Geometry geometry) {
  TensorRef drawn = builder_.call(how, dtype, std::move(geometry), after_the_last({}));
  receipts_.push_back(builder_.call(routine::Receipt{}, DType::Int64, {}, {drawn}));
  receipt_nodes_.push_back(builder_.version_of(receipts_.back()));
  return drawn;
}

Arg OrderedSteps::add_host_op(HostedCall call, const Lessons::Answer& answer, const std::vector<TensorRef>& inputs) {
  std::vector<TensorRef> tensors;
  for (const auto& [id, arg] : call.registers) add_tensors(arg, tensors);
  for (const TensorRef& tensor : tensors)
    call.operands.push_back(
        {tensor, builder_.is_input(tensor) && inputs[builder_.slot_of(tensor)].identity == tensor.identity});
  const auto shared = std::make_shared<HostedCall>(std::move(call));
  const TensorRef receipt = builder_.call(routine::Host{shared}, DType::Int64, {}, after_the_last(tensors));
  receipts_.push_back(receipt);
  receipt_nodes_.push_back(builder_.version_of(receipt));

  int place = 0;
  const std::function<Arg(const Value&)> result_for = [&](const Value& nesting) -> Arg {
    if (nesting.list()) {
      Arg::List items;
      for (const Value& item : *nesting.list()) items.push_back(result_for(item));
      return items;
    }
    if (std::get_if<None>(nesting.literal())) return shared->results.push_back(-1), Arg();
    const auto& [dtype, geometry] = answer.tensors[place];
    TensorRef result = builder_.call(routine::HostResult{place++}, dtype, geometry, {receipt});
    shared->results.push_back(builder_.version_of(result));
    return result;
  };
  return result_for(answer.nesting);
}

void OrderedSteps::add_checks(Trace& trace) const {
  if (receipt_nodes_.empty()) return;
  for (const int id : std::exchange(trace.sequence, {})) {
    trace.sequence.push_back(id);
    if (std::ranges::binary_search(receipt_nodes_, id))
      trace.add({.kind = TraceNode::Kind::Check, .origin = trace.nodes[id].origin, .body = load(id, DType::Int64, {})});
  }
}

}  // namespace tiercel
