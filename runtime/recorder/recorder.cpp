#include "runtime/recorder/recorder.h"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/ops/op.h"
#include "ir/trace/verify.h"
#include "jit/passes/simplifying.h"
#include "jit/policy.h"
#include "runtime/interpreter/draws.h"
#include "runtime/recorder/host_rules.h"
#include "runtime/recorder/ordered_steps.h"
#include "runtime/recorder/segment_outputs.h"

namespace tiercel {
namespace {

// Takes a number's size, as a tree, off the budget, and stops when that is spent.
void spend(const Sym& x, int& budget) {
  for (const Term& term : x.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (--budget < 0) return;
      spend(atom->a, budget);
      spend(atom->b, budget);
    }
  }
}

void spend(const Expr& x, int& budget) {
  if (--budget < 0) return;
  for (const Sym& coord : x->coords) spend(coord, budget);
  for (const Expr& operand : x->operands) spend(operand, budget);
}

bool is_unwieldy(const Arg& value) {
  int budget = policy::kLargestScalarExpression;
  if (value.is_int()) spend(value.sym(), budget);
  if (value.is_real()) spend(value.number(), budget);
  if (value.is_tensor()) {
    for (const Sym& size : value.tensor().sizes) spend(size, budget);
    spend(value.tensor().offset, budget);
  }
  return budget < 0 || (value.is_list() && std::ranges::any_of(value.list(), is_unwieldy));
}

// Thrown by a read of a tensor that has yet to be computed.
struct NeedsAnswer {
  TensorRef tensor;
};

// One pass from a node. It cannot undo an op, so if one has to be left out the pass is made again.
class Pass : public State {
 public:
  Pass(const Graph& graph, const Flow& flow, int start, std::span<const Value> frame, History& history,
       const Setting& setting, bool inputs_overlap, Host& host, Lessons* lessons)
      : graph_(graph),
        flow_(flow),
        frame_(frame),
        mispredicted_(history.mispredicted),
        host_(host),
        lessons_(lessons),
        next_(start),
        builder_(*this, setting, inputs_overlap),
        inputs_(builder_, assumptions_, history, recording_.guards),
        objects_(inputs_, builder_),
        ordered_(builder_) {}

  int steps() const { return recording_.steps; }

  void run(int most_steps) {
    try {
      for (bool goes_on = true; goes_on && steps() < most_steps && next_ < std::ssize(graph_.nodes);
           ++recording_.steps) {
        const Node& node = graph_.nodes[next_];
        if (!is_recordable(node) && steps() > 0 && !may_be_host_step()) return;
        // All that follows such a write would be thrown away. Looking for one is too slow for every step.
        if (std::has_single_bit(static_cast<unsigned>(steps())) && first_overlapping_write()) return;
        goes_on = node.kind == Node::Kind::Op ? record_op(node) : follow(node);
      }
    } catch (const NeedsAnswer& question) {
      question_ = question.tensor;
    } catch (const Lessons::Question& question) {
      recording_.open_question = question;
      if (steps() == 0) throw Unsupported(question.reason);
    } catch (const HostAccess& access) {
      recording_.host_access = access;
      if (steps() == 0) throw;
    }
  }

  // The first step that writes to an input which shares memory with another.
  std::optional<int> first_overlapping_write() const {
    if (first_writes_.empty()) return std::nullopt;
    const auto overlaps = find_overlaps(inputs_.bindings().slots());
    for (size_t i = 0; i < first_writes_.size(); ++i) {
      if (overlaps[builder_.written_inputs()[i]]) return first_writes_[i];
    }
    return std::nullopt;
  }

  Recording finish() && {
    SegmentOutputs leaving(builder_, inputs_, objects_, recording_);
    for (const auto& [id, value] : values_) {
      if (!is_live(id)) {
        if (frame_[id].is_bound()) recording_.dying.push_back(id);
      } else if (assigned_.contains(id)) {
        recording_.results.emplace_back(id, leaving.leave(value));
      }
    }
    if (question_) {
      auto answers = std::get<std::vector<LeavingValue>>(leaving.leave(answers_).value);
      answers.push_back(
          {LeavingValue::Element{std::get<LeavingValue::TensorIndex>(leaving.leave(Arg(*question_)).value).index}});
      recording_.results.emplace_back(answers_register(graph_), LeavingValue{std::move(answers)});
    } else {
      recording_.dying.push_back(answers_register(graph_));
    }
    std::vector<int> outputs = std::move(leaving).finish();

    const auto overlaps = find_overlaps(inputs_.bindings().slots());
    recording_.bumped_slots = builder_.bumped_inputs();
    for (const int slot : builder_.written_inputs()) recording_.guards.overlaps.push_back({slot, overlaps[slot]});
    recording_.guards.size_conditions = assumptions_.conditions();
    recording_.guards.scalar_conditions = builder_.scalar_conditions();
    recording_.trace = std::move(builder_).finish(std::move(outputs));
    ordered_.add_checks(recording_.trace);
    eliminate_dead_code(recording_.trace);
    if (is_verifying()) verify(recording_.trace, "recording");
    recording_.end = next_;
    return std::move(recording_);
  }

  Arg read(const TensorRef& tensor) override {
    if (tensor.numel() != 1) fail("expected a tensor of one element, but got sizes {}", describe(tensor.sizes));
    if (steps() == 0 && answers_.empty()) given_ = inputs_.import_answers(answers_register(graph_), frame_.back());
    if (steps() == 0 && answers_.size() < given_.size()) return answers_.emplace_back(given_[answers_.size()]);
    if (const std::optional<Arg> number = peek(tensor)) return answers_.emplace_back(*number);
    // When the host's kernels stand in for a segment, they could not give the next its answer.
    if (builder_.setting().leans_on_host && (tensor.device.is_gpu() || builder_.uses_gpu()))
      throw Unsupported("it waits for a GPU's data");
    throw NeedsAnswer{tensor};
  }

  // The number in an unwritten input on the CPU is an argument like any other. But a truth would double the variants of
  // all that came before it, so that waits for a segment of its own.
  std::optional<Arg> peek(const TensorRef& tensor) override {
    if (!builder_.is_unwritten_input(tensor) || tensor.device.is_gpu() || (tensor.dtype == DType::Bool && steps() > 0))
      return std::nullopt;
    const int slot = builder_.slot_of(tensor);
    if (inputs_.references()[slot].identity != tensor.identity) return std::nullopt;
    if (!elements_.contains(slot)) elements_[slot] = inputs_.import_element(slot);
    return elements_[slot];
  }

  Objects& objects() override { return objects_; }

  std::optional<Sym> distance(const TensorRef& from, const TensorRef& to) override {
    if (!builder_.inputs_overlap() || !builder_.is_input(from) || !builder_.is_input(to)) return std::nullopt;
    const Source source{
        .kind = Source::Kind::Distance, .id = builder_.slot_of(from), .key = int64_t{builder_.slot_of(to)}};
    const Arg bytes = inputs_.import(source).value();
    return bytes.is_none() ? std::nullopt : std::optional(bytes.sym());
  }

  TensorRef draw(const routine::Draw& how, DType dtype, Geometry geometry) override {
    if (builder_.device().is_gpu()) throw Unsupported("on a GPU, only the host draws random numbers");
    if (!draws_as_host_does(how.distribution, dtype, host_))
      throw Unsupported("this build of the host draws other numbers than Tiercel would");
    if (geometry.empty()) return builder_.map(dtype, std::move(geometry), {});
    if (has_written()) throw NeedsNewSegment{};
    return ordered_.add_draw(how, dtype, std::move(geometry));
  }

 private:
  // Writes land when their segment ends, and those before a step that raises must land.
  bool has_written() const { return !builder_.written_inputs().empty() || !objects_.effects().empty(); }

  bool may_be_host_step() const {
    return lessons_ && !builder_.uses_gpu() && !has_written() &&
           lessons_->may_be_step(next_, graph_.nodes[next_], host_);
  }

  Arg record_natively(const Node& node) {
    if (!node.op) throw Unsupported(kMissingOp);
    if (mispredicted_.contains(next_))
      throw Unsupported("the host's kernel lays its result out otherwise than Tiercel's");
    std::vector<Arg> args;
    for (const Operand* operand : node.op->schema.bind(node)) {
      args.push_back(prepare(resolve(*operand), node.op->schema.formals[args.size()]));
    }
    const std::string_view reason = builder_.setting().leans_on_host ? reason_to_prefer_host(node.name, args) : "";
    if (!reason.empty()) throw Unsupported(std::string(reason));
    return node.op->record(builder_, std::move(args));
  }

  // A pure op's body has written nothing, so whatever it recorded before it gave up is merely dead.
  Arg record_anyhow(const Node& node) {
    const Device device = builder_.device();
    try {
      return record_natively(node);
    } catch (const HostAccess&) {
      throw;
    } catch (const Unsupported& refusal) {
      builder_.set_device(device);
      if (!may_be_host_step()) throw;
      HostedCall call{&node, next_, refusal.what()};
      for_each_register(node, [&](int id) { call.registers.emplace(id, as_it_is_now(resolve({Register{id}}))); });
      const std::optional<Lessons::Answer> answer = lessons_->answer(call);
      if (!answer) throw;
      return ordered_.add_host_op(std::move(call), *answer, inputs_.references());
    }
  }

  Arg as_it_is_now(const Arg& arg) const {
    if (!arg.is_list()) return arg.is_tensor() ? builder_.current(arg.tensor()) : arg;
    Arg::List items;
    for (const Arg& item : arg.list()) items.push_back(as_it_is_now(item));
    return items;
  }

  // These two return whether the segment may go on.
  bool record_op(const Node& node) {
    builder_.set_origin({steps(), node.name, node.source, node.module});
    answers_.clear();
    const Arg& result = values_[node.result] = record_anyhow(node);
    if (builder_.uses_gpu() && builder_.setting().leans_on_host) recording_.predictions.add(steps(), result);
    assigned_.insert(node.result);
    first_writes_.resize(builder_.written_inputs().size(), steps());
    ++next_;
    return !has_restrided_an_input() && !is_unwieldy(result) && node.name != kBoundary;
  }

  // A loop is unrolled while its test is constant. Otherwise each iteration is a segment, and they share variants.
  bool follow(const Node& node) {
    const int here = next_;
    const size_t conditions = assumptions_.conditions().size() + builder_.scalar_conditions().size();
    if (node.kind == Node::Kind::Loop) {
      open_test_ = {here, conditions};
      symbolic_loops_.erase(here);
    }
    if (node.kind == Node::Kind::If && open_test_) {
      if (conditions > open_test_->second) symbolic_loops_.insert(open_test_->first);
      open_test_.reset();
    }
    next_ = node.kind == Node::Kind::If && resolve(node.args.front()).flag() ? here + 1 : flow_.target(here);
    return next_ > here || (!symbolic_loops_.contains(next_) && steps() < policy::kMostUnrolledSteps);
  }

  // Another input may be the same tensor, so the change must land before anything more is read.
  bool has_restrided_an_input() {
    if (!builder_.has_restrided()) return false;
    for (int slot = 0; const TensorRef& input : inputs_.references()) {
      if (const TensorRef& now = builder_.current(input); &now != &input) recording_.restride = {slot, now, now.offset};
      ++slot;
    }
    return recording_.restride.has_value();
  }

  bool is_live(int id) const {
    if (next_ == std::ssize(graph_.nodes) || graph_.nodes[next_].kind != Node::Kind::Return)
      return flow_.is_live(id, next_);
    bool returned = false;
    for_each_register(graph_.nodes[next_], [&](int read) { returned = returned || read == id; });
    return returned;
  }

  Arg resolve(const Operand& operand) {
    if (const auto* literal = std::get_if<Literal>(&operand.value)) return *literal;
    if (const auto* reg = std::get_if<Register>(&operand.value)) {
      if (const auto found = values_.find(reg->id); found != values_.end()) return found->second;
      return values_[reg->id] = inputs_.import_register(reg->id, graph_.register_name(reg->id), frame_[reg->id]);
    }
    Arg::List items;
    for (const Operand& item : std::get<std::vector<Operand>>(operand.value)) items.push_back(resolve(item));
    return items;
  }

  // A tensor op gets a list as a tuple, and nothing that Tiercel cannot look into.
  Arg prepare(const Arg& arg, const Formal& formal, bool is_item = false) {
    if (arg.is_tensor()) return builder_.current(arg.tensor());
    const bool is_anything = formal.type == "Any";
    if (!is_anything && !is_item && arg.object() && arg.object()->kind == ObjectKind::List) {
      return prepare(objects_.contents(*arg.object()), formal);
    }
    if ((arg.object() && !is_anything) || std::get_if<Opaque>(arg.literal())) {
      throw Unsupported(fmt::format("'{}' is of a kind that Tiercel does not have", formal.name));
    }
    if (!arg.is_list()) return arg;
    Arg::List items;
    for (const Arg& item : arg.list()) items.push_back(prepare(item, formal, true));
    return items;
  }

  const Graph& graph_;
  const Flow& flow_;
  std::span<const Value> frame_;
  const std::set<int>& mispredicted_;
  Host& host_;
  Lessons* lessons_;
  int next_;
  Assumptions assumptions_;
  Recording recording_;
  Builder builder_;
  SegmentInputs inputs_;
  ObjectModel objects_;
  OrderedSteps ordered_;
  std::map<int, Arg> values_;    // by register
  std::map<int, Arg> elements_;  // by slot
  std::set<int> assigned_;
  std::vector<int> first_writes_;  // the step, for each written input
  Arg::List given_, answers_;      // what the segment before has read for the first op, and what this op has read
  std::optional<TensorRef> question_;
  std::optional<std::pair<int, size_t>> open_test_;  // the Loop just entered, and the conditions before it
  std::set<int> symbolic_loops_;
};

}  // namespace

bool is_recordable(const Node& node) {
  return node.kind == Node::Kind::Op ? node.op != nullptr : node.kind != Node::Kind::Return;
}

Recording record(const Graph& graph, const Flow& flow, const Setting& setting, int start, std::span<const Value> frame,
                 History& history, Host& host, Lessons* lessons) {
  history.begin_recording();
  int most_steps = INT_MAX;
  bool inputs_overlap = false;
  bool reusable = true;
  while (true) {
    Pass pass(graph, flow, start, frame, history, setting, inputs_overlap, host, lessons);
    std::optional<Error> refusal;
    try {
      pass.run(most_steps);
    } catch (const NeedsNewSegment&) {
      if (pass.steps() == 0) bug(graph.nodes[start].name + " checks after it writes");
      most_steps = pass.steps();
      continue;
    } catch (const Error& error) {
      reusable = reusable && dynamic_cast<const Unsupported*>(&error) != nullptr;
      most_steps = pass.steps();
      if (most_steps > 0) continue;
      refusal = error;
    }
    // Such a write lands at once, so that whatever reads the other input afterwards sees it.
    if (const std::optional<int> write = pass.first_overlapping_write();
        write && (!inputs_overlap || *write + 1 < pass.steps())) {
      most_steps = *write + 1;
      inputs_overlap = true;
      continue;
    }
    Recording recording = std::move(pass).finish();
    recording.refusal = refusal;
    recording.reusable = reusable;
    return recording;
  }
}

}  // namespace tiercel
