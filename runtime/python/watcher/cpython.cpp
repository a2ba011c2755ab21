#include "runtime/python/watcher/cpython.h"

#include <opcode.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ir/support/error.h"
#include "runtime/system/threads.h"

#define PYTHON_FROM(minor) (PY_MINOR_VERSION >= (minor))
#if PY_MINOR_VERSION > 14 || defined(Py_GIL_DISABLED) || defined(Py_DEBUG)
#define IS_KNOWN_BUILD 0
#else
#define IS_KNOWN_BUILD 1
#endif

namespace tiercel::python {
namespace {

// From 3.14, the lowest bit of a reference says that it is not counted.
constexpr uintptr_t kUncounted = PYTHON_FROM(14) ? 1 : 0;

PyObject* object_in(uintptr_t reference) {
  return reinterpret_cast<PyObject*>(reference & ~kUncounted);  // NOLINT(performance-no-int-to-ptr)
}

struct FrameObject {
  PyObject head;
  PyFrameObject* caller;
  void* layout;
  PyObject* tracer;
  int line;
  char traces_lines, traces_opcodes;
};

enum class Exit : uint8_t { Next, MayJump, MayJumpBack, Jump, JumpBack, End };

#if IS_KNOWN_BUILD

constexpr auto kBinary = std::to_array<std::string_view>(
    {"add", "and", "floordiv", "lshift", "matmul", "mul", "mod", "or", "pow", "rshift", "sub", "truediv", "xor"});
constexpr auto kComparisons = std::to_array<std::string_view>({"lt", "le", "eq", "ne", "gt", "ge"});

Exit exit_of(int opcode) {
  switch (opcode) {
    case JUMP_FORWARD: return Exit::Jump;
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: return Exit::JumpBack;
#if PYTHON_FROM(12)
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
#else
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_NONE:
    case POP_JUMP_BACKWARD_IF_NOT_NONE: return Exit::MayJumpBack;
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
#endif
    case FOR_ITER:
    case SEND: return Exit::MayJump;
#ifdef RETURN_CONST
    case RETURN_CONST:
#endif
    case RETURN_VALUE:
    case RAISE_VARARGS:
    case RERAISE: return Exit::End;
    default: return Exit::Next;
  }
}

int stack_effect(const Instruction& instruction, bool jumps) {
  if (instruction.opcode == RETURN_GENERATOR) return 1;  // what it is first sent
#if !PYTHON_FROM(12)
  // The compiler counts the arguments as gone one instruction early.
  if (instruction.opcode == PRECALL) return 0;
  if (instruction.opcode == CALL) return -1 - instruction.arg;
#endif
  return PyCompile_OpcodeStackEffectWithJump(instruction.opcode, instruction.arg, jumps ? 1 : 0);
}

bool only_moves_values(int opcode) {
  switch (opcode) {
#if !PYTHON_FROM(12)
    case PRECALL:
    case LIST_TO_TUPLE:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
    case POP_JUMP_BACKWARD_IF_NONE:
    case POP_JUMP_BACKWARD_IF_NOT_NONE:
#else
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
    case END_FOR:
    case END_SEND:
    case CLEANUP_THROW:
    case LOAD_FAST_CHECK:
    case LOAD_FAST_AND_CLEAR:
#endif
#if !PYTHON_FROM(13)
    case KW_NAMES:
    case LOAD_CLOSURE:
#else
    case LOAD_FAST_LOAD_FAST:
    case STORE_FAST_LOAD_FAST:
    case STORE_FAST_STORE_FAST:
    case SET_FUNCTION_ATTRIBUTE:
#endif
#if !PYTHON_FROM(14)
    case LOAD_ASSERTION_ERROR:
#else
    case LOAD_COMMON_CONSTANT:
    case LOAD_SMALL_INT:
    case LOAD_FAST_BORROW:
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
    case NOT_TAKEN:
    case POP_ITER:
#endif
#ifdef RETURN_CONST
    case RETURN_CONST:
#endif
    case NOP:
    case RESUME:
    case POP_TOP:
    case PUSH_NULL:
    case COPY:
    case SWAP:
    case LOAD_CONST:
    case LOAD_FAST:
    case STORE_FAST:
    case DELETE_FAST:
    case MAKE_CELL:
    case COPY_FREE_VARS:
    case BUILD_TUPLE:
    case BUILD_SLICE:
    case LIST_APPEND:
    case JUMP_FORWARD:
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
    case FOR_ITER:
    case SEND:
    case RETURN_GENERATOR:
    case RETURN_VALUE:
    case YIELD_VALUE:
    case PUSH_EXC_INFO:
    case POP_EXCEPT:
    case RERAISE:
    case WITH_EXCEPT_START: return true;
    default: return false;
  }
}

// Fills in the action's details too.
Action action_of(Instruction& instruction, PyCodeObject* code) {
  const int arg = instruction.arg;
  const auto named = [&](Action action, int shift = 0) {
    instruction.name = PyTuple_GET_ITEM(code->co_names, arg >> shift);
    instruction.pushes_pair = shift > 0 && (arg & 1) != 0;
    return action;
  };
  const auto with = [&](Action action, int count) { return instruction.arg = count, action; };
  const auto operation = [&](Action action, std::string_view name) { return instruction.operation = name, action; };
  switch (instruction.opcode) {
#if !PYTHON_FROM(12)
    case LOAD_ATTR: return named(Action::LoadAttribute);
    case LOAD_METHOD: named(Action::LoadAttribute); return instruction.pushes_pair = true, Action::LoadAttribute;
    case COMPARE_OP: return operation(Action::Compare, kComparisons[arg]);
    case UNARY_POSITIVE: return operation(Action::Unary, "pos");
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE:
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
#else
    case LOAD_ATTR: return named(Action::LoadAttribute, 1);
    case LOAD_SUPER_ATTR: return named(Action::LoadSuperAttribute, 2);
    case BINARY_SLICE: return Action::GetSlice;
    case STORE_SLICE: return Action::SetSlice;
    case COMPARE_OP:
      instruction.is_tested = PYTHON_FROM(13) && (arg & 16) != 0;
      return operation(Action::Compare, kComparisons[arg >> (PYTHON_FROM(13) ? 5 : 4)]);
    case CALL_INTRINSIC_1: {
      constexpr int kStopIterationError = 3, kPositive = 5, kListToTuple = 6;
      if (arg == kPositive) return operation(Action::Unary, "pos");
      return arg == kStopIterationError || arg == kListToTuple ? Action::Nothing : Action::Unknown;
    }
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
#endif
    case UNARY_NOT: return Action::Truth;
#if !PYTHON_FROM(13)
    case FORMAT_VALUE: return with(Action::Format, (arg & 4) != 0 ? 2 : 1);
#else
    case TO_BOOL: return Action::Truth;
    case CONVERT_VALUE:
    case FORMAT_SIMPLE: return with(Action::Format, 1);
    case FORMAT_WITH_SPEC: return with(Action::Format, 2);
    case CALL_KW:
#endif
    case CALL: return Action::Call;
#if !PYTHON_FROM(14)
    case BINARY_SUBSCR: return Action::GetItem;
    case BEFORE_WITH: return Action::EnterContext;
    case BUILD_CONST_KEY_MAP: return Action::Build;
#else
    case LOAD_SPECIAL: return arg > 1 ? Action::Unknown : operation(Action::LoadSpecial, arg == 0 ? "enter" : "exit");
#endif
    case BINARY_OP: {
      const int count = kBinary.size();
      if (arg == 2 * count) return Action::GetItem;
      return operation(arg < count ? Action::Binary : Action::InPlace, kBinary[arg % count]);
    }
    case UNARY_NEGATIVE: return operation(Action::Unary, "neg");
    case UNARY_INVERT: return operation(Action::Unary, "invert");
    case LOAD_GLOBAL: return named(Action::LoadGlobal, 1);
    case STORE_GLOBAL: return named(Action::StoreGlobal);
    case LOAD_DEREF:
    case STORE_DEREF:
      instruction.name = PyTuple_GET_ITEM(code->co_localsplusnames, arg);
      return instruction.opcode == LOAD_DEREF ? Action::LoadCell : Action::StoreCell;
    case STORE_ATTR: return named(Action::StoreAttribute);
    case DELETE_ATTR: return named(Action::DeleteAttribute);
    case CALL_FUNCTION_EX: return Action::CallUnpacked;
    case IS_OP: return Action::Is;
    case CONTAINS_OP: return Action::Contains;
    case STORE_SUBSCR: return Action::SetItem;
    case DELETE_SUBSCR: return Action::DeleteItem;
    case GET_ITER:
    case GET_YIELD_FROM_ITER:
    case LIST_EXTEND:
    case UNPACK_SEQUENCE: return Action::Iterate;
    case UNPACK_EX: return with(Action::UnpackRest, arg & 0xff);
    case BUILD_LIST:
    case MAKE_FUNCTION: return Action::Build;
    case BUILD_STRING: return Action::Format;
    case BUILD_SET: return Action::BuildSet;
    case BUILD_MAP: return Action::BuildDict;
    case SET_ADD: return with(Action::AddKey, 0);
    case MAP_ADD: return with(Action::AddKey, 1);
    case SET_UPDATE: return Action::AddKeys;
    case DICT_UPDATE:
    case DICT_MERGE: return Action::Merge;
    case IMPORT_NAME: return named(Action::Import);
    case IMPORT_FROM: return named(Action::ImportFrom);
    case RAISE_VARARGS: return Action::Raise;
    case CHECK_EXC_MATCH: return Action::MatchException;
    default: return only_moves_values(instruction.opcode) ? Action::Nothing : Action::Unknown;
  }
}

#else

Exit exit_of(int) { return Exit::End; }
int stack_effect(const Instruction&, bool) { return 0; }
Action action_of(Instruction&, PyCodeObject*) { return Action::Unknown; }

#endif

std::basic_string_view<uint8_t> bytes_in(PyObject* bytes) {
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes)), static_cast<size_t>(PyBytes_GET_SIZE(bytes))};
}

// Six bits a byte, with the highest first.
int take_number(std::basic_string_view<uint8_t>& table) {
  int number = 0;
  for (bool goes_on = true; goes_on; table.remove_prefix(1)) {
    number = number << 6 | (table.front() & 63);
    goes_on = (table.front() & 64) != 0;
  }
  return number;
}

}  // namespace

Bytecode::Bytecode(PyCodeObject* code) : code_(nb::borrow(reinterpret_cast<PyObject*>(code))) {
  const nb::object plain = nb::steal(PyCode_GetCode(code));
  if (!plain) throw nb::python_error();
  const auto bytes = bytes_in(plain.ptr());
  const int units = static_cast<int>(bytes.size() / 2);
  const auto opcode_at = [&](size_t unit) { return bytes[2 * unit]; };
  for (int unit = 0; unit < units;) {
    Instruction& instruction = instructions_.emplace_back();
    do {
      instruction.opcode = opcode_at(unit);
      instruction.arg = instruction.arg << 8 | bytes[2 * static_cast<size_t>(unit++) + 1];
    } while (instruction.opcode == EXTENDED_ARG);
    instruction.yields = instruction.opcode == YIELD_VALUE;
    while (unit < units && opcode_at(unit) == CACHE) ++unit;
    places_.resize(unit, static_cast<int>(instructions_.size()) - 1);
    const Exit exit = exit_of(instruction.opcode);
    if (exit == Exit::Jump || exit == Exit::MayJump) instruction.target = unit + instruction.arg;
    if (exit == Exit::JumpBack || exit == Exit::MayJumpBack) instruction.target = unit - instruction.arg;
  }
  for (Instruction& instruction : instructions_) {
    if (instruction.target >= 0) instruction.target = places_.at(instruction.target);
  }
  find_depths(code);
  [[maybe_unused]] PyObject* keywords = nullptr;
  for (Instruction& instruction : instructions_) {
#ifdef KW_NAMES
    if (instruction.opcode == KW_NAMES) keywords = PyTuple_GET_ITEM(code->co_consts, instruction.arg);
    if (instruction.opcode == CALL) instruction.name = std::exchange(keywords, nullptr);
#endif
    instruction.action = action_of(instruction, code);
  }
}

// Python 3.12 and 3.13 do not save a running frame's depth.
void Bytecode::find_depths(PyCodeObject* code) {
  std::vector<std::pair<int, int>> waiting = {{0, 0}};
  for (auto table = bytes_in(code->co_exceptiontable); !table.empty();) {
    take_number(table), take_number(table);
    const int handler = places_.at(take_number(table));
    const int depth_and_offset_flag = take_number(table);
    instructions_[handler].is_handler = true;
    waiting.emplace_back(handler, (depth_and_offset_flag >> 1) + (depth_and_offset_flag & 1) + 1);
  }
  while (!waiting.empty()) {
    const auto [place, depth] = waiting.back();
    waiting.pop_back();
    if (place == std::ssize(instructions_) || instructions_[place].depth >= 0) continue;
    Instruction& instruction = instructions_[place];
    instruction.depth = depth;
    if (instruction.target >= 0) waiting.emplace_back(instruction.target, depth + stack_effect(instruction, true));
    if (exit_of(instruction.opcode) <= Exit::MayJumpBack)
      waiting.emplace_back(place + 1, depth + stack_effect(instruction, false));
  }
}

// Some instructions have no event, such as the one that ends a loop.
bool Bytecode::follows(const Instruction& last, const Instruction& next) const {
  const auto leads_there = [&](const Instruction* from) {
    while (from < &next && from->action == Action::Nothing && from->target < 0) ++from;
    return from == &next;
  };
  return leads_there(&last + 1) || (last.target >= 0 && leads_there(&instructions_[last.target]));
}

std::string name_of_opcode(int opcode) {
  return nb::str(nb::module_::import_("opcode").attr("opname")[opcode]).c_str();
}

PyObject* Stack::operator[](int place) const { return object_in(end_[-1 - place]); }

void Stack::replace(int place, nb::object value) const {
  const uintptr_t old = std::exchange(end_[-1 - place], reinterpret_cast<uintptr_t>(value.release().ptr()));
  if ((old & kUncounted) == 0) Py_DECREF(object_in(old));
}

Stack::Call Stack::call(const Instruction& instruction) const {
  const Stack& stack = *this;
  Call call{};
  PyObject* keywords = instruction.name;
  int top = 0;
  int count = instruction.arg;
#ifdef CALL_KW
  if (instruction.opcode == CALL_KW) keywords = stack[top++];
#endif
  if (instruction.action == Action::CallUnpacked) count = PYTHON_FROM(14) ? 2 : 1 + (instruction.arg & 1);
  // Below the arguments lie a callable and a null, in either order, or a method and its object.
  PyObject *const first = stack[top + count + 1], *const second = stack[top + count];
  call.callee = first ? first : second;
  if (first && second) call.arguments.positional.push_back(second);
  const int named = keywords ? static_cast<int>(PyTuple_GET_SIZE(keywords)) : 0;
  for (int i = count - 1; i >= named; --i) call.arguments.positional.push_back(stack[top + i]);
  for (int i = 0; i < named; ++i)
    call.arguments.keywords.emplace_back(PyTuple_GET_ITEM(keywords, i), stack[top + named - 1 - i]);
  if (instruction.action == Action::CallUnpacked) call.arguments.positional.resize(2);
  return call;
}

// CPython's _PyInterpreterFrame, whose header only C can include.
struct Frame::Layout {
#if PYTHON_FROM(12)
  uintptr_t code;
  Layout* previous;
  uintptr_t function;
  PyObject *globals, *builtins, *names, *object;
#else
  uintptr_t function;
  PyObject *globals, *builtins, *names;
  uintptr_t code;
  PyObject* object;
  Layout* previous;
#endif
  void* instruction;
#if PYTHON_FROM(14)
  void* stack_end;
#endif
  std::array<char, 8> flags;
  uintptr_t locals[1];  // and then the stack
};

Frame::Frame(PyFrameObject* frame)
    : object_(frame), layout_(static_cast<Layout*>(reinterpret_cast<FrameObject*>(frame)->layout)) {}

PyCodeObject* Frame::code() const { return reinterpret_cast<PyCodeObject*>(object_in(layout_->code)); }
PyObject* Frame::function() const { return object_in(layout_->function); }
PyObject* Frame::globals() const { return layout_->globals; }
PyObject* Frame::builtins() const { return layout_->builtins; }
PyObject* Frame::local(int place) const { return object_in(*(&layout_->locals[0] + place)); }

namespace {
constexpr uint8_t kIsCell = 0x40;
}

PyObject* Frame::argument(int place) const {
  return (bytes_in(code()->co_localspluskinds)[place] & kIsCell) != 0 ? PyCell_GET(local(place)) : local(place);
}

int Frame::argument_count() const {
  const PyCodeObject& own = *code();
  return own.co_argcount + own.co_kwonlyargcount + static_cast<int>((own.co_flags & CO_VARARGS) != 0) +
         static_cast<int>((own.co_flags & CO_VARKEYWORDS) != 0);
}

PyObject* Frame::class_cell() const {
  for (int place = code()->co_nlocalsplus - code()->co_nfreevars; place < code()->co_nlocalsplus; ++place) {
    if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(code()->co_localsplusnames, place), "__class__") == 0)
      return local(place);
  }
  return nullptr;
}

bool Frame::is_starting() const { return PyFrame_GetLasti(object_) <= 2 * code()->_co_firsttraceable; }

Stack Frame::stack(const Instruction& before) const {
  return Stack(&layout_->locals[0] + code()->co_nlocalsplus + before.depth);
}

void Frame::set_stepping([[maybe_unused]] bool is_on) const {
#if !PYTHON_FROM(12)
  auto& object = *reinterpret_cast<FrameObject*>(object_);
  object.traces_opcodes = static_cast<char>(is_on);
  object.traces_lines = static_cast<char>(!is_on);
#endif
}

namespace {

struct Installed {
  Hooks::Listener* listener = nullptr;
  PyThreadState* thread = nullptr;
  int fork_depth = 0;
  int tool = -1;
} installed;

#if PYTHON_FROM(12)

// Python 3.12's `PyEval_SetTrace` loses instructions, and `sys.monitoring` does not. But that reports every thread.
nb::handle monitoring() {
  static const nb::handle module = nb::object(nb::module_::import_("sys").attr("monitoring")).release();
  return module;
}

bool is_taken(int tool) {
  static const nb::handle get_tool = nb::object(monitoring().attr("get_tool")).release();
  return !get_tool(tool).is_none();
}

// The others are set aside for debuggers, coverage and profilers.
int free_tool() {
  for (const int tool : {5, 4, 3}) {
    if (!is_taken(tool)) return tool;
  }
  return -1;
}

enum class Report : uint8_t { Entry, Step, Result, Unwinding };

template <Report kReport>
PyObject* receive(PyObject* /*self*/, PyObject* const* args, Py_ssize_t /*count*/) {
  if (!installed.listener || PyThreadState_Get() != installed.thread) Py_RETURN_NONE;
  const Frame frame(PyEval_GetFrame());
  Hooks::Listener& listener = *installed.listener;
  const bool is_fine = kReport == Report::Entry  ? listener.enter(frame)
                       : kReport == Report::Step ? listener.step(frame, static_cast<int>(PyLong_AsLong(args[1])))
                                                 : listener.leave(frame, kReport == Report::Result ? args[2] : nullptr);
  return is_fine ? Py_NewRef(Py_None) : nullptr;
}

template <Report kReport>
int subscribe(std::initializer_list<const char*> events) {
  static PyMethodDef method = {
      "tiercel_watcher", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&receive<kReport>)), METH_FASTCALL};
  int all = 0;
  for (const char* name : events) {
    const nb::object event = monitoring().attr("events").attr(name);
    monitoring().attr("register_callback")(installed.tool, event, nb::steal(PyCFunction_New(&method, nullptr)));
    all |= nb::cast<int>(event);
  }
  return all;
}

int subscribe_to_frames() {
  return subscribe<Report::Entry>({"PY_START", "PY_RESUME", "PY_THROW"}) |
         subscribe<Report::Result>({"PY_RETURN", "PY_YIELD"}) | subscribe<Report::Unwinding>({"PY_UNWIND"});
}

void set_events(int events) { monitoring().attr("set_events")(installed.tool, events); }

#else

int receive(PyObject* /*self*/, PyFrameObject* object, int event, PyObject* value) {
  const Frame frame(object);
  Hooks::Listener& listener = *installed.listener;
  switch (event) {
    case PyTrace_CALL: return listener.enter(frame) ? 0 : -1;
    case PyTrace_OPCODE: return listener.step(frame, PyFrame_GetLasti(object)) ? 0 : -1;
    case PyTrace_RETURN: return listener.leave(frame, value) ? 0 : -1;
    default: return 0;
  }
}

#endif

}  // namespace

bool Hooks::fit_this_build(PyObject* probe) {
  PyFrameObject* const object = PyEval_GetFrame();
  if (!IS_KNOWN_BUILD || !object) return false;
  const Frame frame(object);
  const nb::handle caller(reinterpret_cast<PyObject*>(object));
  return caller.attr("f_code").ptr() == reinterpret_cast<PyObject*>(frame.code()) &&
         caller.attr("f_globals").ptr() == frame.globals() && frame.local(0) == probe;
}

bool Hooks::has_frame_evaluator() {
  return _PyInterpreterState_GetEvalFrameFunc(PyThreadState_Get()->interp) != &_PyEval_EvalFrameDefault;
}

bool Hooks::has_other_watcher() {
  const PyThreadState& thread = *PyThreadState_Get();
#if PYTHON_FROM(12)
  constexpr int kDebugger = 0, kCoverage = 1;
  return thread.c_tracefunc || is_taken(kDebugger) || is_taken(kCoverage);
#else
  return thread.c_tracefunc && thread.c_tracefunc != &receive;
#endif
}

bool Hooks::are_free() {
  // The thread that had them does not exist in a forked child.
  if (installed.listener && installed.fork_depth != fork_depth()) remove();
  // A hook's own code is not reported.
  if (installed.listener || PyThreadState_Get()->tracing > 0) return false;
#if PYTHON_FROM(12)
  return free_tool() >= 0;
#else
  return true;
#endif
}

void Hooks::install(Listener& listener) {
  installed = {&listener, PyThreadState_Get(), fork_depth()};
#if PYTHON_FROM(12)
  installed.tool = free_tool();
  monitoring().attr("use_tool_id")(installed.tool, "tiercel");
  set_events(subscribe_to_frames() | subscribe<Report::Step>({"INSTRUCTION"}));
#else
  PyEval_SetTrace(&receive, nullptr);
#endif
}

void Hooks::stop_steps() {
#if PYTHON_FROM(12)
  set_events(subscribe_to_frames());
#endif
}

void Hooks::remove() {
  const nb::error_scope raised;
#if PYTHON_FROM(12)
  set_events(0);
  monitoring().attr("free_tool_id")(installed.tool);
#else
  if (PyThreadState_Get()->c_tracefunc == &receive) PyEval_SetTrace(nullptr, nullptr);
#endif
  installed = {};
}

nb::object copy_of_number(PyObject* number) {
  if (PyFloat_Check(number)) return nb::float_(PyFloat_AS_DOUBLE(number));
  const int64_t value = PyLong_AsLongLong(number);
  constexpr int64_t kNotShared = 1 << 20;
  if (value >= kNotShared || value <= -kNotShared) return nb::int_(value);
  nb::object copy = nb::int_(kNotShared);
  auto* const digits = reinterpret_cast<PyLongObject*>(copy.ptr());
#if PYTHON_FROM(12)
  constexpr uintptr_t kOneDigit = 8, kZero = 1, kNegative = 2;
  digits->long_value.lv_tag = value == 0 ? kZero : kOneDigit | (value < 0 ? kNegative : 0);
  digits->long_value.ob_digit[0] = std::abs(value);
#else
  Py_SET_SIZE(digits, static_cast<int>(value > 0) - static_cast<int>(value < 0));
  digits->ob_digit[0] = std::abs(value);
#endif
  return copy;
}

nb::object dict_of_class(PyTypeObject* type) {
#if PYTHON_FROM(12)
  return nb::steal(PyType_GetDict(type));
#else
  return nb::borrow(type->tp_dict);
#endif
}

PyObject* referent_of(PyObject* weak) {
  PyObject* const object = reinterpret_cast<PyWeakReference*>(weak)->wr_object;
  return object == Py_None || Py_REFCNT(object) == 0 ? nullptr : object;
}

}  // namespace tiercel::python
