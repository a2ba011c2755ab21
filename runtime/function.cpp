#include "runtime/function.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/ops/op.h"
#include "ir/ops/op_nodes.h"
#include "ir/support/join.h"
#include "ir/support/short_lock.h"
#include "ir/support/stopwatch.h"
#include "ir/text/printer.h"
#include "runtime/call.h"
#include "runtime/events/guard_failures.h"
#include "runtime/interpreter/host_steps.h"
#include "runtime/system/allocator.h"
#include "runtime/system/compiler_thread.h"
#include "runtime/variant.h"

namespace tiercel {
namespace {

Graph verified(Graph graph) {
  verify(graph);
  return graph;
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

// Whether such a call has run before, by a variant that ended at an op which can now be one of its steps.
bool was_cut_short(VariantTable& variants, std::span<const Value> frame) {
  return std::ranges::any_of(variants.all(), [&](const VariantTable::Lease& each) {
    Bindings bindings;
    return each->is_retired() && each->recording().open_question && each->recording().guards.check(frame, bindings);
  });
}

}  // namespace

struct Function::Segment {
  VariantTable variants;
  std::unique_ptr<History> history;
  std::string last_failure;
};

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

Function::Function(Graph graph, Options options) : Function(std::move(graph), std::move(options), nullptr) {}

Function::Function(Graph graph, Options options, Regions* of_outermost)
    : graph_(verified(std::move(graph))),
      flow_(graph_),
      options_(std::move(options)),
      segments_(graph_.nodes.size()),
      lessons_(graph_.nodes.size()) {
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

int64_t Function::unkept_variants() const {
  int64_t count = unkept_variants_;
  for (const auto& [key, region] : regions_) count += region->unkept_variants_;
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
  if (const ReportWriter write = report_writer()) emit({.kind = Event::Kind::Report, .detail = write(*this, host)});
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
    if (is_recordable(node) || (lessons_for(call.host) && lessons_.may_be_step(next, node, call.host))) {
      next = run_segment(next, call);
    } else if (node.callee) {
      run_region(next++, call);
    } else if (is_call(node) && options_.call_by_name) {
      run_by_name(next++, call);
    } else {
      run_refused(next++, Unsupported(kMissingOp), true, call);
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
    emit({.kind = Event::Kind::GuardFailed,
          .detail = why,
          .count = GuardFailures::count_one(),
          .place = graph_.nodes[&segment - segments_.data()].source});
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
  const bool has_run_in_parts = is_new && was_cut_short(segment.variants, call.frame);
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
  if (call.is_interpreted) call.tier.note(Tier::Interpreter, 0);
  if (recording.refusal) {
    recording.open_question ? run_and_learn(*variant, bindings, call)
                            : run_refused(start, *recording.refusal, !recording.host_access, call);
    return start + 1;
  }
  const bool will_return = !is_new || has_run_in_parts || (options_.skips_interpreter && variant.number() != 0);
  const bool is_hot = options_.tier != Tier::Interpreter && will_return && !call.is_interpreted;
  for (const Guards::Overlap& written : recording.guards.overlaps) {
    call.host.require_writable(*bindings.tensors[written.slot]);
    if (recording.end < std::ssize(graph_.nodes)) call.host.before_early_write(*bindings.tensors[written.slot]);
  }
  const bool is_eager = !variant->executor().advance(call.host, is_hot);
  const int end = is_eager ? run_eagerly(start, *variant, is_new, call) : recording.end;
  Tier tier = Tier::Interpreter;
  try {
    if (!is_eager) tier = variant->run(bindings, call.frame, call.host, is_hot);
  } catch (const HostSteps::Surprise& surprise) {
    lessons_.bar(surprise.node);
    variant->retire();
    return start;
  }
  if (variant->note_run(tier)) ++first_runs_;
  call.has_changed_metadata = call.has_changed_metadata || recording.restride;
  call.tier.note(tier, variant->executor().precedence());
  if (!recording.open_question || end != recording.end) return end;
  run_and_learn(*variant, bindings, call);
  return end + 1;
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
  Recording fresh = record(graph_, flow_, setting, start, call.frame, history, call.host, lessons_for(call.host));
  {
    const ShortLock lock;
    segment.history = std::make_unique<History>(std::move(history));
    note_symbolic_results(graph_, fresh, symbolic_paths_);
  }
  VariantTable::Lease variant = segment.variants.add(std::make_unique<Variant>(std::move(fresh), graph_.name, options_),
                                                     options_.max_variants, additions);
  const Recording& recording = variant->recording();
  if (recording.refusal) return variant;
  if (variant.number() == 0) ++unkept_variants_;
  const std::string what =
      fmt::format("{} from op {} {}", counted(recording.steps, "step"), start,
                  variant.number() == 0 ? "for one call" : fmt::format("as variant {}", variant.number()));
  emit({.kind = Event::Kind::Recorded, .detail = what, .lap = stopwatch.lap()});
  if (wants_dump("trace")) {
    emit({.kind = Event::Kind::Dump, .detail = to_string(recording.trace), .stage = "trace"});
  }
  return variant;
}

}  // namespace tiercel
