#include "runtime/function.h"

#include <algorithm>
#include <optional>

#include "ir/fork_safe_mutex.h"
#include "ir/op.h"
#include "ir/text/printer.h"
#include "runtime/stopwatch.h"
#include "runtime/variant.h"

namespace tiercel {
namespace {

ForkSafeMutex mutex;

// Variants are only ever appended, so calls walk the list with no lock.
struct VariantList {
  struct Link;
  ~VariantList();
  std::atomic<Link*> first = nullptr;
};

struct VariantList::Link {
  explicit Link(Recording recording) : variant(std::move(recording)) {}
  Variant variant;
  VariantList rest;
};

VariantList::~VariantList() { delete first.load(); }

Value resolve(const Operand& operand, std::span<const Value> frame) {
  if (const auto* reg = std::get_if<Register>(&operand.value)) return frame[reg->id];
  if (const auto* literal = std::get_if<Literal>(&operand.value)) return {*literal};
  Value::List items;
  for (const Operand& item : std::get<std::vector<Operand>>(operand.value)) items.push_back(resolve(item, frame));
  return {std::move(items)};
}

// Names tie sizes together only in the first segment. In later ones they meet values that have no names.
void declare_parameters(const Graph& graph, bool with_labels, History& history) {
  for (const auto& [name, annotation] : graph.parameters) {
    if (annotation.kind == Annotation::Kind::Int || annotation.kind == Annotation::Kind::Float) {
      history.declare_symbolic(name, with_labels ? name : "");
    }
    for (size_t dim = 0; dim < annotation.dims.size(); ++dim) {
      const auto* label = std::get_if<std::string>(&annotation.dims[dim]);
      if (label) history.declare_symbolic(fmt::format(kSizePath, name, dim), with_labels ? *label : "");
    }
  }
}

// What one segment leaves symbolic, the next can take as symbolic without waiting to see it change.
void note_symbolic_results(const Graph& graph, const Recording& recording,
                           std::vector<std::set<std::string>>& by_register) {
  for (const auto& [id, result] : recording.results) {
    std::set<std::string>& paths = by_register[id];
    const std::string name = graph.register_name(id);
    if (const auto* integer = std::get_if<Sym>(&result.value); integer && !integer->is_constant()) paths.insert(name);
    const auto* index = std::get_if<LeavingValue::TensorIndex>(&result.value);
    if (!index) continue;
    const LeavingTensor& tensor = recording.tensors[index->index];
    if (!tensor.view && tensor.source == LeavingTensor::Source::Input) continue;
    const Sizes& sizes = tensor.view ? tensor.view->sizes : recording.outputs[tensor.index].sizes;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (!sizes[dim].is_constant()) paths.insert(fmt::format(kSizePath, name, dim));
    }
  }
}

}  // namespace

struct Function::Segment {
  VariantList variants;
  std::unique_ptr<History> history;
};

struct Function::Call {
  Host& host;
  Value::List frame;  // by register
  std::optional<Tier> lowest_tier;
};

Function::Function(Graph graph, Options options)
    : graph_(std::move(graph)),
      options_(options),
      dying_(graph_.nodes.size()),
      segments_(graph_.nodes.size()),
      symbolic_paths_(graph_.register_count()) {
  verify(graph_);
  last_uses_ = last_uses(graph_);
  for (int id = static_cast<int>(graph_.parameters.size()); id < graph_.register_count(); ++id) {
    const int node = std::max(last_uses_[id], id - graph_.register_of(0));
    if (node < std::ssize(dying_)) dying_[node].push_back(id);
  }
  if (wants_dump("graph")) {
    emit({.kind = Event::Kind::Dump, .function = graph_.name, .detail = to_string(graph_), .stage = "graph"});
  }
}

Function::~Function() = default;

Value Function::operator()(Value::List arguments, Host& host) {
  if (arguments.size() != graph_.parameters.size()) {
    fail(ErrorKind::Type, "{} takes {} arguments, but got {}", graph_.name, graph_.parameters.size(), arguments.size());
  }
  Call call{host, std::move(arguments)};
  call.frame.resize(graph_.register_count());
  const int count = static_cast<int>(graph_.nodes.size());
  for (int next = 0; next < count;) {
    const int start = next;
    if (is_recordable(graph_.nodes[start])) {
      next = run_segment(start, call);
    } else {
      run_in_host(next++, Unsupported(graph_.nodes[start].name + ": Tiercel does not have this op"), call);
    }
    for (int node = start; node < next && next < count; ++node) {
      for (const int id : dying_[node]) call.frame[id] = {};
    }
  }
  emit({.kind = Event::Kind::Call, .function = graph_.name, .tier = call.lowest_tier.value_or(Tier::Interpreter)});
  return resolve(graph_.result, call.frame);
}

int Function::run_segment(int start, Call& call) {
  Segment& segment = segments_[start];
  Bindings bindings;
  const Variant* variant = nullptr;
  const Variant* newest = nullptr;
  for (auto* link = segment.variants.first.load(); link && !variant; link = link->rest.first.load()) {
    newest = &link->variant;
    if (!newest->recording().guards.check(call.frame, bindings)) continue;
    if (options_.tier != Tier::Interpreter && !newest->recording().refusal)
      link->variant.promote(graph_.name, call.host);
    variant = newest;
  }
  std::optional<Variant> unkept;
  if (!variant) {
    if (std::string why; newest && !newest->recording().guards.check(call.frame, bindings, &why)) {
      emit({.kind = Event::Kind::GuardFailed, .function = graph_.name, .detail = why});
    }
    variant = &record_variant(segment, start, call, unkept);
    if (std::string why; !variant->recording().guards.check(call.frame, bindings, &why))
      bug("a new guard fails: " + why);
  }
  const Recording& recording = variant->recording();
  if (recording.refusal) {
    run_in_host(start, *recording.refusal, call);
    return start + 1;
  }
  const Tier tier = variant->run(bindings, call.frame, call.host);
  call.lowest_tier = std::min(tier, call.lowest_tier.value_or(tier));
  return recording.end;
}

const Variant& Function::record_variant(Segment& segment, int start, Call& call, std::optional<Variant>& unkept) {
  const Stopwatch stopwatch;
  const Variant* variant = nullptr;
  int kept = 0;
  {
    const std::lock_guard lock(mutex);
    if (!segment.history) {
      segment.history = std::make_unique<History>();
      declare_parameters(graph_, start == 0, *segment.history);
    }
    for (int node = start; node < std::ssize(graph_.nodes) && is_recordable(graph_.nodes[node]); ++node) {
      for_each_register(graph_.nodes[node], [&](int id) {
        for (const std::string& path : symbolic_paths_[id]) segment.history->declare_symbolic(path);
      });
    }
    Recording recording = record(graph_, last_uses_, options_.default_float, start, call.frame, *segment.history);
    note_symbolic_results(graph_, recording, symbolic_paths_);
    VariantList* tail = &segment.variants;
    for (; tail->first; tail = &tail->first.load()->rest) ++kept;
    if (recording.reusable && kept < options_.max_variants) {
      tail->first = new VariantList::Link(std::move(recording));
      variant = &tail->first.load()->variant;
    } else {
      variant = &unkept.emplace(std::move(recording));
    }
  }
  const Recording& recording = variant->recording();
  if (recording.refusal) return *variant;
  const std::string what = fmt::format("ops {} to {} {}", start, recording.end - 1,
                                       unkept ? "for one call" : fmt::format("as variant {}", kept + 1));
  emit({.kind = Event::Kind::Recorded,
        .function = graph_.name,
        .detail = what,
        .milliseconds = stopwatch.milliseconds()});
  if (wants_dump("trace")) {
    emit({.kind = Event::Kind::Dump, .function = graph_.name, .detail = to_string(recording.trace), .stage = "trace"});
  }
  return *variant;
}

void Function::run_in_host(int index, const Error& refusal, Call& call) {
  const Node& node = graph_.nodes[index];
  if (!options_.fallback) fail(refusal.kind(), "{} (fallback is off)", refusal.what());
  Value::List args;
  Host::Keywords kwargs;
  for (const Operand& arg : node.args) args.push_back(resolve(arg, call.frame));
  for (const auto& [name, arg] : node.kwargs) kwargs.emplace_back(name, resolve(arg, call.frame));
  call.frame[graph_.register_of(index)] = call.host.run_op(node, args, kwargs, refusal);
  emit({.kind = Event::Kind::HostOp,
        .function = graph_.name,
        .detail = node.name,
        .count = 1,
        .reason = refusal.what()});
}

}  // namespace tiercel
