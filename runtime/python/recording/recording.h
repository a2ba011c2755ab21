// A call that is being recorded, and the model of Python that each instruction goes through. The model runs nothing: it
// guards what CPython is about to read, and notes what it is about to store. Python code that CPython then calls, such
// as a property, is watched like any other.
#pragma once

#include "runtime/python/host/torch_host.h"
#include "runtime/python/recording/heap_trimmer.h"
#include "runtime/python/recording/provenance.h"
#include "runtime/python/watcher/watcher.h"

namespace tiercel::python {

// What is expected of the instruction that is running in a frame.
struct Pending {
  Seen result;                              // if the model knows it
  std::function<void(nb::object&)> finish;  // gets the result, and may replace it
  std::function<void(PyObject*)> given;     // gets what Python code returns or yields to the C code
  std::function<void()> exhausted;          // runs when a generator ends
  PyTypeObject* instance_of = nullptr;      // an instance is being made
  bool makes_result = false;
  bool must_succeed = false;  // an error would depend on what is not guarded
  bool hides_frames = false;
  bool is_tested = false;  // the result is the truth of the real one
  bool keeps_length = false;
};

// This thread's state in PyTorch, which the call may change if it changes it back.
struct Modes {
  bool had_gradients = false, had_autocast = false;
  bool guards_gradients = false;  // whether each input needs one matters
  bool has_autocast = false;      // for any op
  bool has_inference_block = false;
  std::optional<bool> inference_of_ops;
  std::vector<nb::object> asked, changed;  // groups of questions
};

// A nested tensor, as a dense one and a mask of its padding.
struct Padded {
  Operand values, padding;
};

// A cache, which is an input, was joined to a new place.
struct Join {
  int input;
  PyObject* dict;  // that held it
  nb::object result;
};

struct Warning {
  nb::object function, arguments;
};

struct Recording {
  Recording(Script& script, NumberHistory& history)
      : script(script), history(history), graph(script, [this] { return place(); }), objects(script, graph, history) {}

  Pending& pending() { return pendings.back(); }
  void gives(Seen result) { pending().result = result; }
  // The innermost file and line that are not PyTorch's own.
  std::string place() const;
  // The path of the innermost module.
  std::string module();

  Script& script;
  NumberHistory& history;
  Library& library = Library::get();
  GraphWriter graph;
  Provenance objects;
  HeapTrimmer heap;
  std::vector<Frame> frames;
  std::deque<Pending> pendings{1};  // the caller's, and then each frame's
  std::unordered_set<PyObject*> guarded_functions;
  std::unordered_map<PyObject*, Use> consumed_results;  // by the special methods whose results C code looks into
  std::unordered_map<PyObject*, std::string> module_paths;
  std::vector<PyObject*> input_tensors;
  std::vector<std::pair<const std::byte*, const std::byte*>> input_memory;  // of each
  std::vector<std::tuple<PyObject*, size_t, int64_t>>
      versions;                                           // of each, with its place, if the graph is to be checked
  std::map<int, Padded> padded;                           // by register
  std::unordered_set<PyObject*> tensors_with_attributes;  // that the call has made
  std::map<std::string, std::shared_ptr<const Graph>> regions;  // by their text
  Modes modes;
  std::vector<std::pair<nb::object, nb::object>> context_variables;  // that it has set, with their values before
  int open_tokens = 0;
  std::vector<std::pair<nb::object, nb::object>> read_lazily;  // containers, with what they held
  bool maps_in_c = false;                                      // some `map` has a function that is not Python
  std::vector<Warning> warnings;
  std::vector<Join> joins;
  bool may_grow = true;  // nothing has written to an input, or to a join's result
};

// instructions.cpp
void model(Recording& r, Frame frame, const Instruction& instruction, Stack stack);

// attributes.cpp
void get_attribute(Recording& r, PyObject* object, PyObject* name);
void get_from_super(Recording& r, PyObject* after, PyObject* object, PyObject* name);
// With no value, it is deleted.
void set_attribute(Recording& r, PyObject* object, PyObject* name, PyObject* value);
// Of a C type, by its name.
PyObject* member(Recording& r, PyObject* object, PyObject* name);
void check_subclass(Recording& r, PyObject* type, PyObject* bases, PyObject* instance = nullptr);

// calls.cpp
void call(Recording& r, PyObject* callee, const Arguments& arguments);
// The method of the first argument's class, as an operator finds it. Returns it, or null if there is none.
PyObject* call_special(Recording& r, PyObject* name, const Arguments::List& arguments);
void guard_function(Recording& r, PyObject* function);
void require_instances_are_simple(Recording& r, PyTypeObject* type);
[[noreturn]] void refuse_call(PyObject* callee);

// uses.cpp
void use(Recording& r, Use how, PyObject* object);
// Whether each of its items will be seen as Python code returns or yields it, and nothing else will.
bool gives_only_results_of_python(Recording& r, PyObject* iterator);
void apply_uses(Recording& r, const Call& call);
// Guards the special methods that C code may call on it.
void look_up_methods(Recording& r, PyObject* object, std::initializer_list<PyObject*> names);

// containers.cpp
void require_lazy_reads_unchanged(Recording& r);

// operators.cpp
void binary(Recording& r, std::string_view operation, PyObject* left, PyObject* right, bool is_in_place = false);
void unary(Recording& r, std::string_view operation, PyObject* operand);
void truth(Recording& r, PyObject* object);
void identity(Recording& r, PyObject* left, PyObject* right);
// As a container compares its items.
void equality(Recording& r, PyObject* left, PyObject* right);
void contains(Recording& r, PyObject* container, PyObject* item);

// numbers.cpp
void compute_numbers(Recording& r, std::string_view operation, const Arguments::List& operands);
void compare_numbers(Recording& r, std::string_view operation, PyObject* left, PyObject* right);
// The instruction makes a string of it.
void format(Recording& r, PyObject* value);
bool is_comparison(std::string_view operation);

// tensors.cpp
Register tensor_register(Recording& r, PyObject* tensor);
void get_tensor_attribute(Recording& r, PyObject* descriptor, PyObject* tensor);
// From here on the result stands for the register. It may be replaced.
void adopt_result(Recording& r, nb::object& result, Register value, bool has_varying_rank = false);
void require_no_gradient(Recording& r, PyObject* tensor);
// C code takes it for a number.
void pin_element(Recording& r, PyObject* tensor);
// Writes to inference tensors are refused outside inference mode.
void guard_write(Recording& r, PyObject* tensor);
void require_rank(Recording& r, PyObject* tensor);
void guard_inputs(Recording& r);

// tensor_ops.cpp
Register add_node(Recording& r, Node node);
Register add_tensor_op(Recording& r, std::string_view name, Operands operands);
// A replay calls the function itself, with the node's arguments.
Register add_hosted(Recording& r, PyObject* callee, const Rule& rule, Node node);

// growth.cpp
// After the op itself has been recorded.
void note_join(Recording& r, const Call& call);
void note_write_to_joins(Recording& r, const std::byte* start);
// After the steps have been written.
void choose_growths(Recording& r);

// wrapped.cpp
bool is_wrapped(Recording& r, PyObject* object);
// Its dtype, its device and its sizes.
void guard_wrapper(Recording& r, PyObject* weight);
Register add_wrapped_linear(Recording& r, PyObject* input, PyObject* weight, PyObject* bias);

// state.cpp
void guard_modes(Recording& r);
void require_state_restored(Recording& r);
void import_module(Recording& r, Frame frame, PyObject* name, PyObject* level);

// rebuilding.cpp
void write_steps(Recording& r, PyObject* result);

const Handlers& attribute_handlers();
const Handlers& call_handlers();
const Handlers& container_handlers();
const Handlers& fold_handlers();
const Handlers& number_handlers();
const Handlers& op_handlers();
const Handlers& padded_handlers();
const Handlers& state_handlers();
const Handlers& tensor_handlers();

}  // namespace tiercel::python
