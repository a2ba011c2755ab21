#include "runtime/function.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/exported/handover.h"
#include "ir/join.h"
#include "ir/op.h"
#include "ir/short_lock.h"
#include "ir/text/printer.h"
#include "runtime/compiler_thread.h"
#include "runtime/guard_failures.h"
#include "runtime/report.h"
#include "runtime/stopwatch.h"
#include "runtime/variant.h"

namespace tiercel {
namespace {

Graph verified(Graph graph) {
  verify(graph);
  return graph;
}

Value resolve(const Graph& graph, const Operand& operand, std::span<const Value> frame) {
  if (const auto* reg = std::get_if<Register>(&operand.value)) {
    if (!frame[reg->id].is_bound()) fail("'{}' is read before it is assigned", graph.register_name(reg->id));
    return frame[reg->id];
  }
  if (const auto* literal = std::get_if<Literal>(&operand.value)) return {*literal};
  Value::List items;
  for (const Operand& item : std::get<std::vector<Operand>>(operand.value))
    items.push_back(resolve(graph, item, frame));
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
void note_symbolic_results(const Graph& graph, const Recording& recording, std::set<std::string>& paths) {
  for (const auto& [id, result] : recording.results) {
    if (id == answers_register(graph)) continue;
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

// The lowest that any part of a call has run on. What it does on the CPU counts only if it does nothing on a GPU.
class TierOfCall {
 public:
  void note(Tier tier, Device device) {
    std::optional<Tier>& lowest = device.is_gpu() ? on_gpu_ : on_cpu_;
    lowest = std::min(tier, lowest.value_or(tier));
  }
  Tier get() const { return on_gpu_.value_or(on_cpu_.value_or(Tier::Interpreter)); }

 private:
  std::optional<Tier> on_cpu_, on_gpu_;
};

}  // namespace

struct Function::Segment {
  VariantTable variants;
  std::unique_ptr<History> history;
  std::string last_failure;
};

struct Function::Call {
  Host& host;
  Value::List frame;  // by register
  TierOfCall tier;
  bool is_interpreted = false;  // since a store that cannot be replayed
  bool has_changed_metadata = false;
};

Function::Function(Graph graph, Options options) : Function(std::move(graph), std::move(options), nullptr) {}

Function::Function(Graph graph, Options options, Regions* of_outermost)
    : graph_(verified(std::move(graph))), flow_(graph_), options_(std::move(options)), segments_(graph_.nodes.size()) {
  if (!of_outermost && wants_dump("graph"))
    emit({.kind = Event::Kind::Dump, .detail = to_string(graph_), .stage = "graph"});
  for (int index = 0; const Node& node : graph_.nodes) {
    if (node.callee) callees_[index] = &region_for(node, of_outermost ? *of_outermost : regions_);
    ++index;
  }
}

Function& Function::region_for(const Node& node, Regions& regions) const {
  std::set<int> frozen;
  for (int place = 0; place < std::ssize(node.args); ++place) {
    const auto* reg = std::get_if<Register>(&node.args[place].value);
    if (reg && options_.frozen.contains(reg->id)) frozen.insert(place);
  }
  std::unique_ptr<Function>& region = regions[{node.callee.get(), frozen}];
  if (region) return *region;
  Options options = options_;
  options.frozen = std::move(frozen);
  if (const auto own = options_.regions.find(node.name); own != options_.regions.end()) {
    options.tier = own->second.tier;
    options.max_variants = own->second.max_variants.value_or(options.max_variants);
  }
  region.reset(new Function(*node.callee, std::move(options), &regions));
  return *region;
}

int64_t Function::first_runs() const {
  int64_t count = first_runs_;
  for (const auto& [key, region] : regions_) count += region->first_runs_;
  return count;
}

Function::~Function() {
  if (options_.is_silent || first_runs_ == 0) return;
  regions_.clear();
  segments_.clear();
  release_all_unused_memory();
}

std::vector<Function::SegmentView> Function::segments() const {
  std::vector<SegmentView> views;
  const auto add = [&](const Function& function) {
    for (int start = 0; start < std::ssize(function.segments_); ++start) {
      const Segment& segment = function.segments_[start];
      if (segment.variants.additions() == 0) continue;
      SegmentView& view = views.emplace_back(SegmentView{&function, start, segment.variants.all()});
      const ShortLock lock;
      view.last_failure = segment.last_failure;
    }
  };
  add(*this);
  for (const auto& [key, region] : regions_) add(*region);
  return views;
}

void Function::emit(Event event) const {
  event.function = graph_.name;
  if (!options_.is_silent) tiercel::emit(event);
}

Value Function::operator()(Value::List arguments, Host& host) {
  if (arguments.size() != graph_.parameters.size()) {
    fail(ErrorKind::Type, "{} takes {} arguments, but got {}", graph_.name, graph_.parameters.size(), arguments.size());
  }
  resume_compiling();
  Call call{host, std::move(arguments)};
  const GuardFailures failures;
  const Stopwatch stopwatch(is_wanted(Extra::Timings));
  Value result = run(call);
  emit({.kind = Event::Kind::Call, .tier = call.tier.get(), .lap = stopwatch.lap()});
  if (is_wanted(Extra::Reports)) emit({.kind = Event::Kind::Report, .detail = explanation_of(*this, host)});
  return result;
}

Value Function::run(Call& call) {
  call.frame.resize(answers_register(graph_) + 1, {Unbound{}});
  const Operand* result = &graph_.result;
  const StopSignal stop = StopSignal::of_this_thread();
  bool has_begun = false;
  for (int next = 0; next < std::ssize(graph_.nodes);) {
    const Node& node = graph_.nodes[next];
    if (node.kind == Node::Kind::Return) {
      result = &node.args.front();
      break;
    }
    if (std::exchange(has_begun, true)) call.host.poll();
    stop.check();
    if (is_recordable(node)) {
      next = run_segment(next, call);
    } else if (node.callee) {
      run_region(next++, call);
    } else if (is_call(node) && options_.call_by_name) {
      run_by_name(next++, call);
    } else {
      run_refused(next++, Unsupported("Tiercel does not have this op"), true, call);
    }
  }
  return resolve(graph_, *result, call.frame);
}

void Function::run_region(int index, Call& call) {
  const Node& node = graph_.nodes[index];
  Call inner{call.host, {}, call.tier};
  for (const Operand& arg : node.args) inner.frame.push_back(resolve(graph_, arg, call.frame));
  release_operands(index, call);
  Value result = callees_.at(index)->run(inner);
  call.tier = inner.tier;
  if (inner.has_changed_metadata) {
    for (const Value& value : call.frame) refresh(value, call.host);
    call.has_changed_metadata = true;
  }
  if (flow_.is_live(node.result, index + 1)) call.frame[node.result] = std::move(result);
}

void Function::release_operands(int index, Call& call) const {
  for_each_register(graph_.nodes[index], [&](int id) {
    if (!flow_.is_live(id, index + 1)) call.frame[id] = {Unbound{}};
  });
  call.frame.back() = {Unbound{}};
}

VariantTable::Lease Function::find_variant(Segment& segment, Call& call, Bindings& bindings) const {
  const Stopwatch stopwatch(is_wanted(Extra::Timings));
  VariantTable::Lease last;
  VariantTable::Lease variant = segment.variants.find(
      [&](const Variant& each) { return !each.is_retired() && each.recording().guards.check(call.frame, bindings); },
      last);
  if ((variant || last) && stopwatch.is_running()) emit({.kind = Event::Kind::GuardsChecked, .lap = stopwatch.lap()});
  if (variant || !last) return variant;
  if (std::string why; !last->recording().guards.check(call.frame, bindings, &why)) {
    emit({.kind = Event::Kind::GuardFailed, .detail = why, .count = GuardFailures::count_one()});
    const ShortLock lock;
    segment.last_failure = std::move(why);
  }
  return variant;
}

int Function::run_segment(int start, Call& call) {
  Segment& segment = segments_[start];
  Bindings bindings;
  const int64_t additions = segment.variants.additions();
  VariantTable::Lease variant = find_variant(segment, call, bindings);
  const bool is_new = !variant;
  if (is_new) {
    variant = record_variant(segment, start, call, additions);
    // Only another thread's store to an object can fail it.
    if (std::string why; !variant->recording().guards.check(call.frame, bindings, &why)) {
      if (bindings.objects.empty()) bug("a new guard fails: " + why);
      return start;
    }
  }

  const Recording& recording = variant->recording();
  call.is_interpreted = call.is_interpreted || (recording.host_access && recording.host_access->stores());
  if (call.is_interpreted) call.tier.note(Tier::Interpreter, kCpu);
  if (recording.refusal) {
    run_refused(start, *recording.refusal, !recording.host_access, call);
    return start + 1;
  }
  const bool compiled = options_.tier != Tier::Interpreter && !is_new && !call.is_interpreted;
  cuda::Promotion* const on_gpu = variant->on_gpu();
  if (compiled && !on_gpu) variant->promote(call.host);
  const bool is_eager = on_gpu && !on_gpu->advance(call.host, compiled);
  const int end = is_eager ? run_eagerly(start, *variant, is_new, call) : recording.end;
  const Tier tier = is_eager ? Tier::Interpreter : variant->run(bindings, call.frame, call.host, compiled);
  if (variant->note_run(tier)) ++first_runs_;
  call.has_changed_metadata = call.has_changed_metadata || recording.restride;
  call.tier.note(tier, recording.trace.device);
  return end;
}

// A GPU's first tier: the host runs the segment's ops one by one. Returns the node that runs next.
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

VariantTable::Lease Function::record_variant(Segment& segment, int start, Call& call, int64_t additions) {
  const Stopwatch stopwatch;
  // Recording reads the host's objects, which may take the host's own locks, so it works on a copy and holds none.
  History history;
  {
    const ShortLock lock;
    if (segment.history) {
      history = *segment.history;
    } else {
      declare_parameters(graph_, start == 0, history);
    }
    history.mispredicted = mispredicted_;
  }
  history.is_inherited = [this](const std::string& path) {
    const ShortLock lock;
    return symbolic_paths_.contains(path);
  };
  const Setting setting{options_.default_float, options_.device, options_.leans_on(call.host)};
  Recording fresh = record(graph_, flow_, setting, start, call.frame, history);
  {
    const ShortLock lock;
    segment.history = std::make_unique<History>(std::move(history));
    note_symbolic_results(graph_, fresh, symbolic_paths_);
  }
  VariantTable::Lease variant = segment.variants.add(std::make_unique<Variant>(std::move(fresh), graph_.name, options_),
                                                     options_.max_variants, additions);
  const Recording& recording = variant->recording();
  if (recording.refusal) return variant;
  const std::string what =
      fmt::format("{} from op {} {}", counted(recording.steps, "step"), start,
                  variant.number() == 0 ? "for one call" : fmt::format("as variant {}", variant.number()));
  emit({.kind = Event::Kind::Recorded, .detail = what, .lap = stopwatch.lap()});
  if (wants_dump("trace")) {
    emit({.kind = Event::Kind::Dump, .detail = to_string(recording.trace), .stage = "trace"});
  }
  return variant;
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

void Function::run_refused(int index, const Error& refusal, bool is_op, Call& call) {
  const Node& node = graph_.nodes[index];
  const auto explained = [&](std::string_view remark) {
    return Error(refusal.kind(), fmt::format("{}{}{}: {}{}", node.source, node.source.empty() ? "" : ": ",
                                             exported::label_of(node), refusal.what(), remark));
  };
  if (!call.host.has_ops() || node.kind != Node::Kind::Op) throw explained("");
  if (is_op && !options_.fallback) throw explained(" (fallback is off)");

  const Stopwatch stopwatch(is_wanted(Extra::Timings));
  run_in_host(index, call);
  if (!is_op) return;
  emit({.kind = Event::Kind::HostOp,
        .detail = exported::label_of(node),
        .count = 1,
        .lap = stopwatch.lap(),
        .reason = refusal.what()});
}

void Function::run_in_host(int index, Call& call) {
  const Node& node = graph_.nodes[index];
  Host::Keywords kwargs;
  const Value::List args = arguments_of(node, call, kwargs);
  Value result = call.host.run_op(node, args, kwargs);
  // An op such as resize_ may have moved memory that other values point into.
  bool changed = false;
  for (const Value& arg : args) changed = refresh(arg, call.host) || changed;
  for (const auto& [name, arg] : kwargs) changed = refresh(arg, call.host) || changed;
  for (size_t id = 0; changed && id < call.frame.size(); ++id) refresh(call.frame[id], call.host);
  call.has_changed_metadata = call.has_changed_metadata || changed;
  keep_result(index, std::move(result), call);
}

}  // namespace tiercel
