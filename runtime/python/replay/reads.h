// A flat list of reads of Python's state. Each takes earlier results, and gives the result of its own number. With
// their checks they are a script's guards. Without, they are the steps that rebuild its objects and make its stores.
#pragma once

#include <boost/container/small_vector.hpp>
#include <vector>

#include "runtime/python/replay/names.h"

namespace tiercel::python {

using Slot = int32_t;
constexpr Slot kNoSlot = -1;

struct Read {
  enum class Kind : uint8_t {
    Argument,  // `number`, where 0 is the function or the module
    Output,    // `number`, of the graph
    Constant,  // `key`
    Weak,      // what `key` refers to
    Item,      // of the dict `from`, by `key` or else by the slot `other`
    Index,     // `number`, of a list or a tuple
    Lookup,    // `key`, in the class `from` and its bases, or in those after the class `other`
    Dict,      // of an instance or a class
    Field,     // the pointer at the offset `number`, which is named `key`
    Length,    // of a builtin container
    Keys,      // of a dict or a set, as a tuple
    Store,     // of `other` in a Field
    Tuple,     // of the operands
    Call,      // of `from`, whose last operands `key` names. It has no result if it raises
  };
  enum class Check : uint8_t {
    Present,
    Absent,
    Type,       // is the slot `expected`
    Same,       // as the slot `expected`
    Equal,      // to `value`, and of its type
    Identical,  // to `value`
    Count,      // a length is `expected`
    NotEmpty,
  };

  Kind kind = Kind::Constant;
  Check check = Check::Present;
  bool is_kept = false;  // something uses its result
  Slot from = kNoSlot, other = kNoSlot, expected = kNoSlot;
  int32_t number = 0, count = 0;  // operands are a range of `Reads::operands`
  nb::object key, value;
};

// The results in one call.
class Slots {
 public:
  explicit Slots(size_t most) : objects_(most, boost::container::default_init) {}
  ~Slots() {
    for (Slot slot = 0; slot < size_; ++slot) Py_XDECREF(objects_[slot]);
  }
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;

  PyObject* operator[](Slot slot) const { return objects_[slot]; }
  Slot size() const { return size_; }
  void replace(Slot slot, PyObject* owned) { Py_SETREF(objects_[slot], owned); }
  void push(PyObject* owned) { objects_[size_++] = owned; }

 private:
  boost::container::small_vector<PyObject*, 256> objects_;
  Slot size_ = 0;
};

struct Reads {
  std::vector<Read> list;
  std::vector<Slot> operands;
  std::vector<std::string> argument_names;

  // Goes on to `end`, with `given` as the arguments or the outputs. On a failure the slots stop short of that read,
  // and a call's error is left set.
  bool run(Slot end, std::span<PyObject* const> given, Slots& slots) const;
  // As Python would spell it, such as `self.layers.0.weight`.
  std::string path_of(Slot slot) const;
  std::string expectation_of(Slot slot) const;
  // What the read after these slots expected, and what it finds.
  std::string describe_failure(std::span<PyObject* const> given, const Slots& slots) const;
  // What one holds is spelled by its variable's name.
  bool is_cell(Slot slot) const;
  void mark_used_results();
};

// What reads give. These ignore the methods of a subclass.
PyObject* find_in_class(PyTypeObject* type, PyObject* name, PyObject* after);
Py_ssize_t length_of(PyObject* container);
nb::object keys_of(PyObject* container);

inline PyObject*& field_at(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

bool are_equal_constants(PyObject* a, PyObject* b);
// It runs none of the program's code.
std::string describe(PyObject* value);

}  // namespace tiercel::python
