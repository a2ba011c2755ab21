// The nodes of a Function that its host runs.
#include "ir/exported/handover.h"
#include "ir/support/short_lock.h"
#include "runtime/call.h"
#include "runtime/variant.h"

namespace tiercel {

// The first tier of a target with no interpreter: the host runs the ops one by one. Returns the node that runs next.
// Its kernels' layouts differ by device and by version, so the call that was recorded also checks the recording.
int Function::run_eagerly(int start, Variant& variant, bool is_new, Call& call) {
  int next = start;
  for (int step = 0;
       step < variant.recording().steps && next < std::ssize(graph_.nodes) && is_recordable(graph_.nodes[next]);
       ++step) {
    const Node& node = graph_.nodes[next];
    if (node.kind != Node::Kind::Op) {
      const bool enters =
          node.kind == Node::Kind::If && Arg(*resolve(graph_, node.args.front(), call.frame).literal()).flag();
      next = enters ? next + 1 : flow_.target(next);
      continue;
    }
    run_in_host(next++, call);
    if (is_new && !variant.recording().predictions.fit(step, call.frame[node.result])) {
      variant.retire();
      const ShortLock lock;
      mispredicted_.insert(next - 1);
      break;
    }
  }
  return next;
}

Value::List Function::arguments_of(const Node& node, const Call& call, Host::Keywords& kwargs) const {
  Value::List args;
  for (const Operand& arg : node.args) args.push_back(resolve(graph_, arg, call.frame));
  for (const auto& [name, arg] : node.kwargs) kwargs.emplace_back(name, resolve(graph_, arg, call.frame));
  return args;
}

void Function::keep_result(int index, Value result, Call& call) const {
  release_operands(index, call);
  const int id = graph_.nodes[index].result;
  if (flow_.is_live(id, index + 1)) call.frame[id] = std::move(result);
}

void Function::run_by_name(int index, Call& call) {
  Host::Keywords kwargs;
  Value::List args = arguments_of(graph_.nodes[index], call, kwargs);
  Value result = options_.call_by_name(graph_.nodes[index], std::move(args), std::move(kwargs));
  for (const Value& value : call.frame) refresh(value, call.host);
  keep_result(index, std::move(result), call);
}

void Function::run_refused(int index, const Error& refusal, bool is_op, Call& call, const Onlooker& look) {
  const Node& node = graph_.nodes[index];
  const auto explained = [&](std::string_view remark) {
    return Error(refusal.kind(), fmt::format("{}{}{}: {}{}", node.source, node.source.empty() ? "" : ": ",
                                             exported::label_of(node), refusal.what(), remark));
  };
  if (!call.host.has_ops() || node.kind != Node::Kind::Op) throw explained("");
  if (is_op && !options_.fallback) throw explained(" (fallback is off)");

  const Stopwatch stopwatch(is_wanted(Extra::Timings));
  run_in_host(index, call, look);
  if (!is_op) return;
  emit({.kind = Event::Kind::HostOp,
        .detail = exported::label_of(node),
        .count = 1,
        .lap = stopwatch.lap(),
        .reason = refusal.what(),
        .place = node.source});
}

Lessons* Function::lessons_for(const Host& host) {
  return options_.leans_on(host) && !options_.device.is_gpu() ? &lessons_ : nullptr;
}

// Runs the op that a variant ends before. Once its results are known, a longer variant can take that one's place.
void Function::run_and_learn(Variant& variant, const Bindings& bindings, Call& call) {
  const Lessons::Question& question = *variant.recording().open_question;
  run_refused(variant.recording().end, Unsupported(question.reason), true, call,
              [&](const Value::List& args, const Host::Keywords& kwargs, const Value& result) {
                if (lessons_.learn(question, bindings.values(), args, kwargs, result)) variant.retire();
              });
}

void Function::run_in_host(int index, Call& call, const Onlooker& look) {
  const Node& node = graph_.nodes[index];
  Host::Keywords kwargs;
  const Value::List args = arguments_of(node, call, kwargs);
  Value result = call.host.run_op(node, args, kwargs);
  if (look) look(args, kwargs, result);
  // An op such as resize_ may have moved memory that other values point into.
  bool changed = false;
  for (const Value& arg : args) changed = refresh(arg, call.host) || changed;
  for (const auto& [name, arg] : kwargs) changed = refresh(arg, call.host) || changed;
  for (size_t id = 0; changed && id < call.frame.size(); ++id) refresh(call.frame[id], call.host);
  call.has_changed_metadata = call.has_changed_metadata || changed;
  keep_result(index, std::move(result), call);
}

}  // namespace tiercel
