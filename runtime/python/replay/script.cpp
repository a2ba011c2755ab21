#include "runtime/python/replay/script.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ir/support/join.h"
#include "ir/text/printer.h"
#include "runtime/profile/report.h"
#include "runtime/python/replay/context.h"
#include "runtime/python/replay/replay_host.h"

namespace tiercel::python {
namespace {

using Outcome = Script::Outcome;
using Input = Script::Input;

bool has_same_form(const Script& script, const Invocation& call) {
  if (call.values.size() != script.argument_count || !call.keywords != !script.keywords) return false;
  return !call.keywords || are_equal_constants(call.keywords, script.keywords.ptr());
}

std::string describe_form(size_t count, PyObject* keywords) {
  const std::string positional = counted(static_cast<int64_t>(count) - 1, "argument");
  return keywords ? fmt::format("{} with the keywords {}", positional, join(items_in(keywords), text_of)) : positional;
}

// The first two that are one object.
std::optional<std::pair<Slot, Slot>> find_meeting(const std::vector<Slot>& distinct, const Slots& slots) {
  if (distinct.empty()) return std::nullopt;
  boost::container::small_vector<std::pair<PyObject*, Slot>, 32> objects;
  for (const Slot slot : distinct) objects.emplace_back(slots[slot], slot);
  std::ranges::sort(objects);
  const auto found = std::ranges::adjacent_find(objects, {}, &std::pair<PyObject*, Slot>::first);
  return found == objects.end() ? std::nullopt : std::optional(std::pair(found[0].second, found[1].second));
}

bool fits(const Input& input, const Value& value) {
  if (input.kind == Input::Kind::Opaque) return true;
  if (input.kind == Input::Kind::Number) {
    const auto* integer = std::get_if<int64_t>(value.literal());
    return integer ? std::abs(static_cast<double>(*integer)) < 0x1p53 : input.dtype == DType::Float64;
  }
  const TensorData* tensor = value.tensor() ? value.tensor()->get() : nullptr;
  return tensor && tensor->dtype == input.dtype && tensor->device == input.device &&
         tensor->sizes.size() == input.watched_sizes.size();
}

std::string describe_misfit(const Input& input, const Value& value) {
  if (input.kind == Input::Kind::Number) return "expected an int of at most 53 bits";
  const auto text = [](DType dtype, Device device, size_t rank) {
    return fmt::format("{} with {} on {}", name_of(dtype), counted(static_cast<int64_t>(rank), "dimension"),
                       name_of(device));
  };
  const TensorData* tensor = value.tensor() ? value.tensor()->get() : nullptr;
  return fmt::format(
      "expected {}, got {}", text(input.dtype, input.device, input.watched_sizes.size()),
      tensor ? text(tensor->dtype, tensor->device, tensor->sizes.size()) : "a tensor that Tiercel cannot read");
}

// A size that has changed since the watched call is symbolic at once. Those that changed alike share a symbol.
void declare_changed_sizes(Graph& graph, const std::vector<Input>& inputs, const Value::List& arguments) {
  for (size_t place = 0; place < inputs.size(); ++place) {
    if (inputs[place].kind != Input::Kind::Tensor) continue;
    Annotation& annotation = graph.parameters[place].annotation = {Annotation::Kind::Tensor, inputs[place].dtype};
    for (size_t dim = 0; const int64_t size : (*arguments[place].tensor())->sizes) {
      const int64_t watched = inputs[place].watched_sizes[dim++];
      annotation.dims.push_back(size == watched ? Annotation::Dim(size) : fmt::format("was_{}", watched));
    }
  }
}

void make_function(Script& script, const Value::List& arguments) {
  Options options = script.options.engine;
  for (int place = 0; script.options.freezes && place < std::ssize(script.inputs); ++place) {
    if (script.inputs[place].is_weight) options.frozen.insert(place);
  }
  declare_changed_sizes(script.graph, script.inputs, arguments);
  if (script.options.checks) {
    std::vector<bool> written;
    written.reserve(script.inputs.size());
    for (const Input& input : script.inputs) written.push_back(input.may_be_written);
    const nb::object check = nb::module_::import_("tiercel._check").attr("checked_script");
    script.checked_function =
        check(nb::cast(script.graph, nb::rv_policy::copy), script.options.tier_name, options.fallback,
              std::vector(options.frozen.begin(), options.frozen.end()), written);
    if (script.function) return;  // another thread has made it meanwhile
  }
  const bool grows = !script.growth.inputs.empty();
  script.function = std::make_shared<Function>(
      grows ? with_growth(script.graph, script.growth) : std::move(script.graph), std::move(options));
}

std::string describe_exit(const Script::Exit& exit, std::span<const Value> compared) {
  static const std::map<std::string_view, std::string_view> kSigns = {{"operator.lt", "<"},  {"operator.le", "<="},
                                                                      {"operator.eq", "=="}, {"operator.ne", "!="},
                                                                      {"operator.gt", ">"},  {"operator.ge", ">="}};
  const char* const expected = exit.expected ? "True" : "False";
  if (exit.op == "operator.is_")
    return fmt::format("{}: expected two tensors {}to be one object", exit.place, exit.expected ? "" : "not ");
  if (compared.size() != 2)
    return fmt::format("{}: expected a test to give {}, got {}", exit.place, expected,
                       exit.expected ? "False" : "True");
  const std::string left = tiercel::describe(compared[0]), right = tiercel::describe(compared[1]);
  if (exit.op == (exit.expected ? "operator.eq" : "operator.ne"))
    return fmt::format("{}: expected {}, got {}", exit.place, right, left);
  return fmt::format("{}: expected {} {} {} to be {}", exit.place, left, kSigns.at(exit.op), right, expected);
}

Value call_graph(const Script& script, Function& function, Value::List arguments, Script::Attempt& attempt) {
  ReplayHost& host = ReplayHost::instance();
  if (script.checked_function) {
    const nb::object checked = script.checked_function(*host.to_python({std::move(arguments)}));
    if (!checked[1].is_none()) {
      PyErr_SetObject(PyExc_RuntimeError, nb::object(checked[1]).ptr());
      throw Interruption{nb::python_error()};
    }
    return host.from_python(checked[0]);
  }
  const int64_t unkept = function.unkept_variants();
  Value result = function(std::move(arguments), host);
  if (function.unkept_variants() != unkept) attempt.wasted = 1, attempt.why = "its graph has too many variants";
  return result;
}

// Gives the outputs, or else says in `attempt` why it has undone the call.
std::optional<Value> run_graph(const Script& script, Function& function, const Growth& growth, Slots& slots,
                               Value::List arguments, Script::Attempt& attempt) {
  const Context context(script.modes ? script.modes() : nb::object());
  if (!growth.inputs.empty() && !make_room(script, growth, slots, arguments)) {
    attempt.outcome = Outcome::Left;
    attempt.why = "its caches no longer have one length";
    return std::nullopt;
  }
  Journal journal(script.generators);
  for (const int input : growth.inputs) journal.spare(arguments[input]);
  try {
    Value result = call_graph(script, function, std::move(arguments), attempt);
    const Value::List& items = *result.list();
    if (items.empty() || !std::get_if<std::string>(items.front().literal())) return result;
    const Script::Exit& exit = script.exits[std::get<int64_t>(*items[1].literal())];
    attempt.outcome = Outcome::Left;
    attempt.may_need_strides = exit.op == "operator.is_" || exit.op == kTruth;
    attempt.why = describe_exit(exit, std::span(items).subspan(2));
    attempt.wasted = static_cast<double>(exit.work_before) / std::max(script.work, 1);
  } catch (Interruption& interruption) {
    journal.undo();
    throw std::move(interruption.error);
  } catch (const std::exception& error) {
    const auto* raised = dynamic_cast<const nb::python_error*>(&error);
    if (raised && !raised->matches(PyExc_Exception)) {
      journal.undo();
      throw;
    }
    attempt.outcome = Outcome::Raised;
    attempt.may_need_strides = true;
    attempt.why = raised ? text_of(nb::str(raised->value()).ptr()) : error.what();
    attempt.wasted = 1;
  }
  journal.undo();
  return std::nullopt;
}

// Checks every guard, and gathers the graph's arguments. On a failure, it fills `why` if that is given.
bool passes_guards(const Script& script, const Invocation& call, Slots& slots, Value::List& arguments,
                   std::string* why) {
  const Reads& reads = script.reads;
  const auto fails = [&](const auto& describe) {
    if (why) *why = describe();
    return false;
  };
  if (!has_same_form(script, call)) {
    return fails([&] {
      return fmt::format("expected {}, got {}", describe_form(script.argument_count, script.keywords.ptr()),
                         describe_form(call.values.size(), call.keywords));
    });
  }
  if (!reads.run(script.first_step, call.values, slots)) {
    PyErr_Clear();
    return fails([&] { return reads.describe_failure(call.values, slots); });
  }
  if (const auto meeting = find_meeting(script.distinct, slots)) {
    return fails([&] {
      return fmt::format("{}: expected an object of its own, got {}", reads.path_of(meeting->second),
                         reads.path_of(meeting->first));
    });
  }
  const ReplayHost& host = ReplayHost::instance();
  arguments.reserve((script.function ? script.function->graph() : script.graph).register_count() +
                    1);  // it becomes the call's frame
  for (const Input& input : script.inputs) {
    if (!fits(input, arguments.emplace_back(host.from_python(slots[input.slot]))))
      return fails(
          [&] { return fmt::format("{}: {}", reads.path_of(input.slot), describe_misfit(input, arguments.back())); });
  }
  return true;
}

}  // namespace

std::string Script::describe_failure(const Invocation& call) const {
  Slots slots(reads.list.size());
  Value::List arguments;
  std::string why;
  passes_guards(*this, call, slots, arguments, &why);
  return why;
}

Script::Attempt Script::replay(const Invocation& call) {
  footprint.prefetch();
  Slots slots(reads.list.size());
  Value::List arguments;
  const bool passes = passes_guards(*this, call, slots, arguments, nullptr);
  Attempt attempt{.outcome = Outcome::GuardFailed, .progress = slots.size()};
  if (!passes) return attempt;
  if (!function) {
    footprint = Footprint(slots);
    make_function(*this, arguments);
  }
  // Another thread may change these while this one runs.
  const std::shared_ptr<Function> own = function;
  const Growth caches = growth;
  const bool grows = !caches.inputs.empty();
  arguments.resize(own->graph().parameters.size(), {Literal(int64_t{0})});
  const std::optional<Value> outputs = run_graph(*this, *own, caches, slots, std::move(arguments), attempt);
  if (grows && !outputs && attempt.may_need_strides && !caches.has_worked) {
    if (!std::exchange(growth.inputs, {}).empty()) function.reset();
    return replay(call);
  }
  if (!outputs) return attempt;
  growth.has_worked = true;
  const nb::object objects = ReplayHost::instance().to_python(*outputs);
  if (!reads.run(static_cast<Slot>(reads.list.size()), items_in(objects.ptr()), slots)) throw nb::python_error();
  attempt.outcome = Outcome::Done;
  attempt.result = nb::borrow(slots[result]);
  return attempt;
}

std::string Script::describe() const {
  return fmt::format("{}, {}, {} and {}", counted(first_step, "guard"), counted(work, "op"),
                     counted(std::ssize(exits), "condition"), counted(std::ssize(stores), "store"));
}

std::string Script::report(std::string_view topic) const {
  std::string text;
  for (Slot slot = 0; topic == "guards" && slot < first_step; ++slot) {
    if (reads.list[slot].check != Read::Check::Present)
      text += fmt::format("    {} is {}\n", reads.path_of(slot), reads.expectation_of(slot));
  }
  if (topic == "effects" || topic == "explain" || topic == "summary") {
    for (const std::string& path : stores) text += fmt::format("    it stores {}\n", path);
  }
  if (topic == "graph") return to_string(function ? function->graph() : graph) + "\n";
  if (!function || topic == "summary") return text;
  return text + report_on(*function, topic, ReplayHost::instance());
}

}  // namespace tiercel::python
