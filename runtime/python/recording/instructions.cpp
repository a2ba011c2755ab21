// Takes each instruction to the model of what it does.
#include "ir/support/limits.h"
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

constexpr Py_ssize_t kCellContents = offsetof(PyCellObject, ob_ref);

void load_global(Recording& r, Frame frame, PyObject* name) {
  if (!PyDict_CheckExact(frame.globals()) || !PyDict_CheckExact(frame.builtins()))
    throw Stop{"its globals are not a plain dict"};
  const Seen global = r.objects.item(frame.globals(), name, Numbers::MayVary);
  r.gives(global.value ? global : r.objects.item(frame.builtins(), name, Numbers::MayVary));
}

// The call comes as soon as the generator has given all of the arguments.
void call_after_generator(Recording& r, PyObject* callee, Arguments named) {
  const auto given = std::make_shared<std::vector<nb::object>>();
  r.pending().given = [given](PyObject* argument) { given->push_back(nb::borrow(argument)); };
  r.pending().exhausted = [&r, callee, given, arguments = std::move(named)]() mutable {
    for (const nb::object& argument : *given) arguments.positional.push_back(argument.ptr());
    r.pending() = {};
    call(r, callee, arguments);
  };
}

void call_unpacked(Recording& r, const Stack::Call& packed) {
  PyObject *const iterable = packed.arguments.positional[0], *const named = packed.arguments.positional[1];
  use(r, Use::Iterable, iterable);
  if (named && !PyDict_CheckExact(named)) throw Stop{"its keywords are not a dict"};
  Arguments arguments;
  if (named) {
    r.objects.contents(named);
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(named, &place, &key, &value) != 0;) {
      if (!PyUnicode_Check(key)) throw Stop{"a keyword is not a string"};
      arguments.keywords.emplace_back(key, value);
    }
  }
  if (is_sequence(iterable) && is_c_method(find_in_class(Py_TYPE(iterable), "__iter__"_s, nullptr))) {
    arguments.positional.assign(items_in(iterable).begin(), items_in(iterable).end());
    return call(r, packed.callee, arguments);
  }
  if (PyRange_Check(iterable) && PyObject_Length(iterable) <= limits::kMostDimensions) {
    const nb::object numbers = checked(PySequence_Tuple(iterable));
    r.objects.hold(numbers.ptr());
    arguments.positional.assign(items_in(numbers.ptr()).begin(), items_in(numbers.ptr()).end());
    return call(r, packed.callee, arguments);
  }
  if (PyGen_Check(iterable)) return call_after_generator(r, packed.callee, std::move(arguments));
  // The arguments do not exist yet, and only Python code will show them.
  PyObject* const function = PyMethod_Check(packed.callee) ? PyMethod_GET_FUNCTION(packed.callee) : packed.callee;
  PyObject* const own_call = find_in_class(Py_TYPE(function), "__call__"_s, nullptr);
  if (r.library.is_constant(function) || !(PyFunction_Check(function) || (own_call && PyFunction_Check(own_call))))
    throw Stop{fmt::format("it unpacks a {} into a call of C code", Py_TYPE(iterable)->tp_name)};
  call(r, packed.callee, arguments);
}

void get_item(Recording& r, PyObject* container, PyObject* key) {
  if (call_special(r, "__getitem__"_s, {container, key}) || !PyType_Check(container)) return;
  // As in `list[int]`, which gives a constant.
  if (!is_immutable(as_type(container))) throw Stop{"it subscripts a class"};
  use(r, Use::Plain, key);
}

void with_slice(Stack stack, const std::function<void(PyObject*)>& work) {
  work(checked(PySlice_New(stack[1], stack[0], nullptr)).ptr());
}

void enter_context(Recording& r, PyObject* manager) {
  // If the block raises, this is called unseen.
  PyObject* const exit = r.objects.lookup(Py_TYPE(manager), "__exit__"_s).value;
  if (exit && is_c_method(exit)) refuse_call(exit);
  call_special(r, "__enter__"_s, {manager});
}

void raise(Recording& r, Stack stack, int count) {
  for (int place = 0; place < count; ++place) {
    if (r.objects.is_outside(stack[place])) throw Stop{"it raises an exception that it did not make"};
    if (PyType_Check(stack[place])) call(r, stack[place], {});
  }
}

}  // namespace

void model(Recording& r, Frame frame, const Instruction& instruction, Stack stack) {
  PyObject* const name = instruction.name;
  const int arg = instruction.arg;
  switch (instruction.action) {
    case Action::Nothing: return;
    case Action::Unknown:
      throw Stop{fmt::format("the instruction {} is not supported", name_of_opcode(instruction.opcode))};
    case Action::LoadGlobal: return load_global(r, frame, name);
    case Action::StoreGlobal: return r.objects.store_item(frame.globals(), name);
    case Action::LoadCell: return r.gives(r.objects.field(frame.local(arg), kCellContents, name, Numbers::MayVary));
    case Action::StoreCell: return r.objects.store_field(frame.local(arg), kCellContents, name);
    case Action::LoadAttribute:
    case Action::ImportFrom: return get_attribute(r, stack[0], name);
    case Action::LoadSuperAttribute:
      if (stack[2] != as_object(&PySuper_Type)) throw Stop{"`super` is not Python's own"};
      return get_from_super(r, stack[1], stack[0], name);
    case Action::LoadSpecial: {
      PyObject* const method =
          r.objects.lookup(Py_TYPE(stack[0]), instruction.operation == "enter" ? "__enter__"_s : "__exit__"_s).value;
      if (method && is_c_method(method)) refuse_call(method);
      return;
    }
    case Action::StoreAttribute: return set_attribute(r, stack[0], name, stack[1]);
    case Action::DeleteAttribute: return set_attribute(r, stack[0], name, nullptr);
    case Action::EnterContext: return enter_context(r, stack[0]);
    case Action::Call: {
      const Stack::Call direct = stack.call(instruction);
      return call(r, direct.callee, direct.arguments);
    }
    case Action::CallUnpacked: return call_unpacked(r, stack.call(instruction));
    case Action::Unary: return unary(r, instruction.operation, stack[0]);
    case Action::Compare: r.pending().is_tested = instruction.is_tested; [[fallthrough]];
    case Action::Binary: return binary(r, instruction.operation, stack[1], stack[0]);
    case Action::InPlace: return binary(r, instruction.operation, stack[1], stack[0], true);
    case Action::Is:
      identity(r, stack[1], stack[0]);
      for (const int place : {0, 1}) stack.replace(place, nb::borrow(r.graph.original_of(stack[place])));
      return;
    case Action::Contains: return contains(r, stack[0], stack[1]);
    case Action::Truth: return truth(r, stack[0]);
    case Action::GetItem: return get_item(r, stack[1], stack[0]);
    case Action::SetItem: return void(call_special(r, "__setitem__"_s, {stack[1], stack[0], stack[2]}));
    case Action::DeleteItem: return void(call_special(r, "__delitem__"_s, {stack[1], stack[0]}));
    case Action::GetSlice: return with_slice(stack, [&](PyObject* slice) { get_item(r, stack[2], slice); });
    case Action::SetSlice:
      return with_slice(stack, [&](PyObject* slice) { call_special(r, "__setitem__"_s, {stack[2], slice, stack[3]}); });
    case Action::Iterate: return use(r, Use::Iterable, stack[0]);
    case Action::UnpackRest: use(r, Use::Iterable, stack[0]); break;
    case Action::Build: break;
    case Action::BuildSet:
      for (int place = 0; place < arg; ++place) use(r, Use::Key, stack[place]);
      break;
    case Action::BuildDict:
      for (int place = 0; place < arg; ++place) use(r, Use::Key, stack[2 * place + 1]);
      break;
    case Action::AddKey: return use(r, Use::Key, stack[arg]);
    case Action::AddKeys: return use(r, Use::Keys, stack[0]);
    case Action::Merge: return use(r, Use::Mapping, stack[0]);
    case Action::Format:
      for (int place = 0; place < arg; ++place) format(r, stack[place]);
      return;
    case Action::Import: return import_module(r, frame, name, stack[1]);
    case Action::Raise: return raise(r, stack, arg);
    case Action::MatchException: return check_subclass(r, as_object(Py_TYPE(stack[1])), stack[0]);
  }
  r.pending().makes_result = true;
}

}  // namespace tiercel::python
