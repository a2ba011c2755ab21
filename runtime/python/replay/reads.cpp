#include "runtime/python/replay/reads.h"

#include <fmt/core.h>

#include <bit>

#include "ir/support/join.h"
#include "runtime/python/watcher/cpython.h"

namespace tiercel::python {
namespace {

using Kind = Read::Kind;
using Check = Read::Check;

// `owner` holds it if nothing else does.
[[gnu::noinline]] PyObject* make(const Reads& reads, const Read& read, const Slots& slots, nb::object& owner) {
  boost::container::small_vector<PyObject*, 8> operands(read.count, boost::container::default_init);
  for (int i = 0; i < read.count; ++i) operands[i] = slots[reads.operands[read.number + i]];
  if (read.kind == Kind::Tuple) {
    owner = tuple_with({operands.data(), operands.size()});
  } else if (read.kind == Kind::Length) {
    owner = nb::int_(length_of(slots[read.from]));
  } else if (read.kind == Kind::Keys) {
    owner = keys_of(slots[read.from]);
  } else if (read.kind == Kind::Store) {
    owner = nb::steal(std::exchange(field_at(slots[read.from], read.number), Py_NewRef(slots[read.other])));
    return Py_None;
  } else {
    const size_t named = read.key ? PyTuple_GET_SIZE(read.key.ptr()) : 0;
    owner = nb::steal(PyObject_Vectorcall(slots[read.from], operands.data(), operands.size() - named, read.key.ptr()));
  }
  return owner.ptr();
}

[[gnu::always_inline]] inline PyObject* evaluate(const Reads& reads, const Read& read, std::span<PyObject* const> given,
                                                 const Slots& slots, nb::object& owner) {
  switch (read.kind) {
    case Kind::Argument:
    case Kind::Output: return given[read.number];
    case Kind::Constant: return read.key.ptr();
    case Kind::Weak: return referent_of(read.key.ptr());
    case Kind::Item: return PyDict_GetItemWithError(slots[read.from], read.key ? read.key.ptr() : slots[read.other]);
    case Kind::Index: {
      const auto items = items_in(slots[read.from]);
      const size_t place = read.number < 0 ? items.size() + read.number : read.number;
      return place < items.size() ? items[place] : nullptr;
    }
    case Kind::Lookup:
      return find_in_class(as_type(slots[read.from]), read.key.ptr(),
                           read.other == kNoSlot ? nullptr : slots[read.other]);
    case Kind::Dict: {
      PyObject* const object = slots[read.from];
      owner =
          PyType_Check(object) ? dict_of_class(as_type(object)) : nb::steal(PyObject_GenericGetDict(object, nullptr));
      return owner.ptr();
    }
    case Kind::Field: return field_at(slots[read.from], read.number);
    default: return make(reads, read, slots, owner);
  }
}

bool is_identifier(PyObject* key) { return PyUnicode_Check(key) && PyUnicode_IsIdentifier(key) != 0; }

// nn.Module keeps what looks like its attributes in these.
bool holds_attributes(const Read& read) {
  return read.kind == Kind::Dict ||
         (read.kind == Kind::Item &&
          (read.key.is("_modules"_s) || read.key.is("_parameters"_s) || read.key.is("_buffers"_s)));
}

}  // namespace

PyObject* find_in_class(PyTypeObject* type, PyObject* name, PyObject* after) {
  if (!after) return _PyType_Lookup(type, name);
  bool is_past = false;
  for (PyObject* base : items_in(type->tp_mro)) {
    PyObject* const found = is_past ? PyDict_GetItemWithError(dict_of_class(as_type(base)).ptr(), name) : nullptr;
    if (found) return found;
    is_past = is_past || base == after;
  }
  return nullptr;
}

Py_ssize_t length_of(PyObject* container) {
  if (PyDict_Check(container)) return PyDict_GET_SIZE(container);
  return PyList_Check(container) || PyTuple_Check(container) ? Py_SIZE(container) : PySet_GET_SIZE(container);
}

nb::object keys_of(PyObject* container) {
  const PyTypeObject& type = PyODict_Check(container)  ? PyODict_Type
                             : PyDict_Check(container) ? PyDict_Type
                                                       : PySet_Type;
  return checked(PySequence_Tuple(checked(type.tp_iter(container)).ptr()));
}

bool are_equal_constants(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a))
    return std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(a)) == std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(b));
  if (PyTuple_Check(a)) return std::ranges::equal(items_in(a), items_in(b), are_equal_constants);
  // NumPy's zeros have signs too.
  if (PyNumber_Check(a) != 0 && !PyLong_Check(a)) {
    const nb::object ours = nb::steal(PyObject_Repr(a)), theirs = nb::steal(PyObject_Repr(b));
    return ours && theirs ? ours.equal(theirs) : (PyErr_Clear(), false);
  }
  const int result = PyObject_RichCompareBool(a, b, Py_EQ);
  if (result < 0) PyErr_Clear();
  return result > 0;
}

std::string describe(PyObject* value) {
  constexpr size_t kLongest = 80;
  if (!value) return "nothing";
  if (PyType_Check(value)) return as_type(value)->tp_name;
  const auto is_flat = [](PyObject* item) { return !PyTuple_Check(item); };
  if (PyTuple_Check(value) && Py_SIZE(value) <= 8 && std::ranges::all_of(items_in(value), is_flat))
    return fmt::format("({})", join(items_in(value), describe));
  if (PyCode_Check(value))
    return fmt::format("the code of {}", text_of(reinterpret_cast<PyCodeObject*>(value)->co_qualname));
  if (PyFunction_Check(value))
    return fmt::format("the function {}", text_of(reinterpret_cast<PyFunctionObject*>(value)->func_qualname));
  if (PyCFunction_Check(value)) return reinterpret_cast<PyCFunctionObject*>(value)->m_ml->ml_name;
  // What has no references cannot ask another object for its text.
  if (!PyObject_IS_GC(value) && !PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE)) {
    if (const nb::object text = nb::steal(PyObject_Repr(value))) {
      const nb::object start = checked(PyUnicode_Substring(text.ptr(), 0, kLongest));
      return text_of(start.ptr()) + (nb::len(text) > kLongest ? "..." : "");
    }
    PyErr_Clear();
  }
  return fmt::format("a value of type {}", Py_TYPE(value)->tp_name);
}

bool Reads::run(Slot end, std::span<PyObject* const> given, Slots& slots) const {
  for (const Read& read : std::span(list).subspan(slots.size(), end - slots.size())) {
    if (read.check >= Check::Count) {
      const Py_ssize_t length = length_of(slots[read.from]);
      if (read.check == Check::Count ? length != read.expected : length == 0) return false;
      slots.push(nullptr);
      continue;
    }
    nb::object owner;
    PyObject* const result = evaluate(*this, read, given, slots, owner);
    if (!result != (read.check == Check::Absent)) return false;
    if (!result && read.kind == Kind::Call) PyErr_Clear();
    if (read.check == Check::Type && as_object(Py_TYPE(result)) != slots[read.expected]) return false;
    if (read.check == Check::Same && result != slots[read.expected]) return false;
    if (read.check == Check::Identical && !read.value.is(result)) return false;
    if (read.check == Check::Equal && !read.value.is(result) && !are_equal_constants(read.value.ptr(), result))
      return false;
    slots.push(read.is_kept ? Py_XNewRef(result) : nullptr);
  }
  return true;
}

bool Reads::is_cell(Slot slot) const {
  return list[slot].check == Check::Type && list[list[slot].expected].key.is(as_object(&PyCell_Type));
}

std::string Reads::path_of(Slot slot) const {
  const Read& read = list[slot];
  const auto arguments = [&] {
    return join(std::span(operands).subspan(read.number, read.count), [&](Slot each) { return path_of(each); });
  };
  switch (read.kind) {
    case Kind::Argument: return argument_names[read.number];
    case Kind::Output: return "result";
    case Kind::Constant: return describe(read.key.ptr());
    case Kind::Weak: return describe(referent_of(read.key.ptr()));
    case Kind::Item: {
      if (!read.key) return fmt::format("{}[{}]", path_of(read.from), path_of(read.other));
      Slot owner = read.from;
      if (list[owner].kind == Kind::Field && list[owner].key.is("__globals__"_s) && is_identifier(read.key.ptr()))
        return text_of(read.key.ptr());
      if (!PyUnicode_Check(read.key.ptr()) || !holds_attributes(list[owner]))
        return fmt::format("{}[{}]", path_of(owner), describe(read.key.ptr()));
      if (list[owner].kind == Kind::Item && list[list[owner].from].kind == Kind::Dict) owner = list[owner].from;
      return fmt::format("{}.{}", path_of(list[owner].from), text_of(read.key.ptr()));
    }
    case Kind::Index: return fmt::format("{}[{}]", path_of(read.from), read.number);
    case Kind::Keys: return path_of(read.from) + ".keys()";
    case Kind::Store:
    case Kind::Field:
      if (is_cell(read.from)) return text_of(read.key.ptr());
      [[fallthrough]];
    case Kind::Lookup: return fmt::format("{}.{}", path_of(read.from), text_of(read.key.ptr()));
    case Kind::Dict: return path_of(read.from) + ".__dict__";
    case Kind::Length: return fmt::format("len({})", path_of(read.from));
    case Kind::Tuple: return fmt::format("({})", arguments());
    case Kind::Call: return fmt::format("{}({})", path_of(read.from), arguments());
  }
  return {};
}

std::string Reads::describe_failure(std::span<PyObject* const> given, const Slots& slots) const {
  const Read& read = list[slots.size()];
  if (read.kind == Kind::Weak) return "a class or a key that it used no longer exists";
  nb::object owner;
  PyObject* const found = evaluate(*this, read, given, slots, owner);
  PyErr_Clear();
  return fmt::format("{}: expected {}, got {}", path_of(slots.size()), expectation_of(slots.size()), describe(found));
}

std::string Reads::expectation_of(Slot slot) const {
  const Read& read = list[slot];
  switch (read.check) {
    case Check::Present: return "a value";
    case Check::Absent: return "nothing";
    case Check::Type: return fmt::format("a value of type {}", path_of(read.expected));
    case Check::Same: return path_of(read.expected);
    case Check::Equal: return describe(read.value.ptr());
    case Check::Identical: return "the very object " + describe(read.value.ptr());
    case Check::Count: return std::to_string(read.expected);
    case Check::NotEmpty: return "more than 0";
  }
  return {};
}

void Reads::mark_used_results() {
  const auto mark = [&](Slot slot) {
    if (slot != kNoSlot) list[slot].is_kept = true;
  };
  std::ranges::for_each(operands, mark);
  for (const Read& read : list) {
    mark(read.from), mark(read.other);
    if (read.check == Check::Type || read.check == Check::Same) mark(read.expected);
  }
}

}  // namespace tiercel::python
