// CPython's bytecode, frames and hooks, in terms that no version changes. Only cpython.cpp knows the version.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

namespace tiercel::python {

namespace nb = nanobind;

// What an instruction does, beyond moving values about. The comments list its operands, with the stack's top last.
enum class Action : uint8_t {
  Nothing,
  Unknown,
  LoadGlobal,
  StoreGlobal,         // value
  LoadCell,            // `arg` is the cell's place among the locals
  StoreCell,           // value
  LoadAttribute,       // object
  LoadSuperAttribute,  // super, class, self
  LoadSpecial,         // object
  StoreAttribute,      // value, object
  DeleteAttribute,     // object
  EnterContext,        // manager
  Call,                // see Stack::call
  CallUnpacked,        // likewise
  Unary,               // operand
  Binary,              // left, right
  InPlace,             // left, right
  Compare,             // left, right
  Is,                  // left, right
  Contains,            // item, container
  Truth,               // value
  GetItem,             // container, key
  SetItem,             // value, container, key
  DeleteItem,          // container, key
  GetSlice,            // container, start, stop
  SetSlice,            // value, container, start, stop
  Iterate,             // iterable
  UnpackRest,          // iterable; the list that it makes comes to lie `arg` below the top
  Build,               // a list, a function, or a dict with constant keys
  BuildSet,            // `arg` keys
  BuildDict,           // `arg` keys, each with its value
  AddKey,              // `arg` below the top
  AddKeys,             // iterable
  Merge,               // mapping
  Format,              // `arg` values, which make one string
  Import,              // level, names
  ImportFrom,          // module
  Raise,               // `arg` exceptions
  MatchException,      // exception, class
};

struct Instruction {
  Action action = Action::Nothing;
  bool is_handler = false;   // an exception leads here, and nothing else does
  bool is_tested = false;    // it takes the truth of its own result
  bool pushes_pair = false;  // its result comes with a null, or is a method and its object
  bool yields = false;
  int opcode = 0, arg = 0;
  int depth = -1;              // of the stack before it
  int target = -1;             // the instruction that it may jump to
  PyObject* name = nullptr;    // or a call's keywords
  std::string_view operation;  // an operator's special method, without the underscores
};

class Bytecode {
 public:
  explicit Bytecode(PyCodeObject* code);

  const Instruction& at(int offset) const { return instructions_[places_[offset / 2]]; }
  // Whether no instruction that does anything lies between them.
  bool follows(const Instruction& last, const Instruction& next) const;

 private:
  void find_depths(PyCodeObject* code);

  nb::object code_;
  std::vector<Instruction> instructions_;
  std::vector<int> places_;  // by code unit
};

std::string name_of_opcode(int opcode);

struct Arguments {
  using List = std::vector<PyObject*>;

  List positional;
  std::vector<std::pair<PyObject*, PyObject*>> keywords;
};

// A frame's operands. A place counts down from the top, which is 0.
class Stack {
 public:
  struct Call {
    PyObject* callee;
    Arguments arguments;  // if they are unpacked, the iterable and then the dict, or null
  };

  explicit Stack(uintptr_t* end) : end_(end) {}

  PyObject* operator[](int place) const;
  void replace(int place, nb::object value) const;
  Call call(const Instruction& instruction) const;

 private:
  uintptr_t* end_;
};

// It is valid while it runs.
class Frame {
 public:
  explicit Frame(PyFrameObject* frame);

  bool operator==(const Frame&) const = default;
  PyCodeObject* code() const;
  PyObject* function() const;
  PyObject* globals() const;
  PyObject* builtins() const;
  PyObject* local(int place) const;
  // The cell's contents, if it has become one.
  PyObject* argument(int place) const;
  int argument_count() const;  // with *args and **kwargs
  // Of a function that uses `super()`.
  PyObject* class_cell() const;
  // Whether it is not a generator that has been resumed.
  bool is_starting() const;
  int line() const { return PyFrame_GetLineNumber(object_); }
  Stack stack(const Instruction& before) const;
  // Whether the hooks report its instructions.
  void set_stepping(bool is_on) const;

 private:
  struct Layout;

  PyFrameObject* object_;
  Layout* layout_;
};

// Reports what this thread runs. There is at most one in a process.
class Hooks {
 public:
  // Each returns false if it has raised.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual bool enter(Frame frame) noexcept = 0;
    virtual bool step(Frame frame, int offset) noexcept = 0;
    // With what it returns or yields, or with null if it raises.
    virtual bool leave(Frame frame, PyObject* value) noexcept = 0;
  };

  // Whether frames are laid out as expected. The calling frame's first argument is `probe`.
  static bool fit_this_build(PyObject* probe);
  // Whether the process has a compiler of frames, such as Dynamo, installed.
  static bool has_frame_evaluator();
  // Whether a debugger or a coverage tool is watching.
  static bool has_other_watcher();
  static bool are_free();

  static void install(Listener& listener);
  static void stop_steps();
  static void remove();
};

// An equal number at an address of its own, even if it is a small int.
nb::object copy_of_number(PyObject* number);
nb::object dict_of_class(PyTypeObject* type);
// Null if it is gone.
PyObject* referent_of(PyObject* weak);

}  // namespace tiercel::python
