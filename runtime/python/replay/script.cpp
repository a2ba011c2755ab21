#include "runtime/python/replay/script.h"

#include <nanobind/stl/vector.h>

#include "ir/support/join.h"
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
  if (input.kind == Input::Kind::Number) return !std::get_if<Opaque>(value.literal());  // as a huge int is
  const TensorData* tensor = value.tensor() ? value.tensor()->get() : nullptr;
  return tensor && tensor->dtype == input.dtype && tensor->device == input.device &&
         tensor->sizes.size() == input.watched_sizes.size();
}

std::string describe_misfit(const Input& input, const Value& value) {
  if (input.kind == Input::Kind::Number) return "expected an int of 64 bits";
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
  script.function = std::make_unique<Function>(std::move(script.graph), std::move(options));
}

class Context {
 public:
  explicit Context(nb::handle make) : context_(make ? make() : nb::object()) {
    if (context_) context_.attr("__enter__")();
  }
  ~Context() {
    if (context_ && !nb::steal(PyObject_CallMethod(context_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None)))
      PyErr_WriteUnraisable(context_.ptr());
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

 private:
  nb::object context_;
};

// Gives the outputs, or else says in `attempt` why it has undone the call.
std::optional<Value> run_graph(Script& script, Value::List arguments, Script::Attempt& attempt) {
  const Context context(script.modes);
  Journal journal(script.generators);
  try {
    Value result = (*script.function)(std::move(arguments), ReplayHost::instance());
    if (result.list()) return result;
    const Script::Exit& exit = script.exits[std::get<int64_t>(*result.literal())];
    attempt.outcome = Outcome::Left;
    attempt.why = fmt::format("a size, a number or data is not as it was at {}", exit.place);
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
  Slots slots(reads.list.size());
  Value::List arguments;
  const bool passes = passes_guards(*this, call, slots, arguments, nullptr);
  Attempt attempt{.outcome = Outcome::GuardFailed, .progress = slots.size()};
  if (!passes) return attempt;
  if (!function) make_function(*this, arguments);
  const std::optional<Value> outputs = run_graph(*this, std::move(arguments), attempt);
  if (!outputs) return attempt;
  const nb::object objects = ReplayHost::instance().to_python(*outputs);
  if (!reads.run(static_cast<Slot>(reads.list.size()), items_in(objects.ptr()), slots)) throw nb::python_error();
  return {Outcome::Done, nb::borrow(slots[result])};
}

std::string Script::describe() const {
  return fmt::format("{}, {}, {} and {}", counted(first_step, "guard"), counted(work, "op"),
                     counted(std::ssize(exits), "condition"), counted(store_count, "store"));
}

}  // namespace tiercel::python
