// Where each object of a watched call came from. An outside one came from a guarded read, and a new one was seen being
// made. Constants and tuples need no history. Every read of an outside object goes through here, and so does each
// store.
#pragma once

#include <deque>

#include "runtime/python/recording/graph_writer.h"
#include "runtime/python/recording/library.h"
#include "runtime/python/recording/nesting.h"

namespace tiercel::python {

// Which numbers have differed between the recordings of one function. They vary from then on.
class NumberHistory {
 public:
  bool has_changed(uint64_t place, PyObject* number);

 private:
  struct Entry {
    int64_t bits;
    bool has_changed = false;
  };

  std::unordered_map<uint64_t, Entry> entries_;
};

struct Seen {
  PyObject* value = nullptr;     // null if it is absent
  PyObject* stand_in = nullptr;  // an equal value whose numbers vary, which the program must get in its place
};

// A read is Fixed unless its result goes straight to the stack, where it can be replaced.
enum class Numbers : uint8_t { Fixed, MayVary };

// What the call has done to an outside container.
struct Changes {
  PyObject* object;
  bool is_rewritten = false;  // in any way, so all of it has been read and all of it is stored
  nb::dict written_keys;      // each to whether it was there before
  Py_ssize_t length_before = 0;
  std::vector<std::pair<int, nb::object>> written_fields;
};

class Provenance {
 public:
  Provenance(Script& script, GraphWriter& graph, NumberHistory& history)
      : script_(script), graph_(graph), history_(history) {}

  bool is_outside(PyObject* object) const { return outside_.contains(object); }
  bool was_made(PyObject* object) const { return made_.find(object) != nullptr; }
  bool is_known(PyObject* object) const;
  bool is_deeply_constant(PyObject* object) const;
  void require_known(PyObject* object) const;
  // If it is not yet known.
  void note_made(PyObject* object);
  void sweep() { made_.sweep(); }
  // So that its address stays its own.
  void hold(PyObject* object) { held_.push_back(nb::borrow(object)); }
  // Of anything that exists before the call.
  Slot slot_of(PyObject* object);
  // kNoSlot unless a guard has read it.
  Slot known_slot(PyObject* object) const;
  // The same, for a tuple that a guard has only compared.
  Slot source_of(PyObject* constant) const;
  std::string path_of(PyObject* object) { return script_.reads.path_of(slot_of(object)); }
  bool is_weight(PyObject* tensor);

  // Reads. They guard nothing of a new object.
  Seen argument(int number, PyObject* value);
  // An object that C code keeps, such as `sys.modules`.
  void adopt(PyObject* object);
  Seen lookup(PyTypeObject* type, PyObject* name, Numbers numbers = Numbers::Fixed, PyObject* after = nullptr);
  Seen item(PyObject* dict, PyObject* key, Numbers numbers = Numbers::Fixed);
  Seen index(PyObject* list, Py_ssize_t place, Numbers numbers);
  Seen field(PyObject* object, Py_ssize_t offset, PyObject* name, Numbers numbers = Numbers::Fixed);
  PyObject* dict_of(PyObject* object);
  Seen length(PyObject* container);
  void emptiness(PyObject* container);
  void contents(PyObject* container);
  // Calls it now, and again in each replay. It must have no effects.
  Seen ask(PyObject* callable, std::span<PyObject* const> arguments, PyObject* keywords = nullptr);
  Seen ask(nb::handle callable, std::initializer_list<PyObject*> arguments) {
    return ask(callable.ptr(), {arguments.begin(), arguments.size()});
  }
  // The call relies on its being no other object that is so marked.
  void keep_distinct(PyObject* object);
  // The same, for whatever a key holds.
  void note_key(PyObject* key);
  // The call relies on which object this constant is, and not just on its value.
  void keep_identical(PyObject* constant);

  // Stores, which are noted before they happen.
  void store_item(PyObject* dict, PyObject* key);
  void store_field(PyObject* object, Py_ssize_t offset, PyObject* name);
  void append(PyObject* list);
  void rewrite(PyObject* container);
  const std::deque<Changes>& changes() const { return changes_; }

  // No guard follows.
  void finish();
  Slot add_step(Read step, std::span<const Slot> operands = {});

 private:
  struct Outside {
    Slot slot;
    bool is_whole = false;  // all that it holds has been read
    Changes* changes = nullptr;
  };

  // What the watched call got from a slot.
  struct Result {
    nb::object value, stand_in;
    uint64_t place;  // the same in each recording
  };

  Seen admit(Read read, PyObject* value, Numbers numbers, std::span<const Slot> operands = {});
  Slot push(Read read, PyObject* value, std::span<const Slot> operands = {});
  uint64_t place_of(const Read& read, std::span<const Slot> operands) const;
  Slot admit_constant(Read read, PyObject* value, std::span<const Slot> operands);
  Slot admit_number(Read read, PyObject* value, Numbers numbers, std::span<const Slot> operands);
  Slot admit_tuple(Read read, PyObject* value, Numbers numbers, std::span<const Slot> operands);
  Slot admit_object(Read read, PyObject* value, std::span<const Slot> operands);
  bool has_changed(uint64_t place, PyObject* constant);
  void pin_all(PyObject* stand_in);
  void require_length(Slot container, Py_ssize_t length);
  Outside* find(PyObject* object);
  Changes* changes_of(PyObject* object);
  bool could_be_changed_one(const Read& read) const;

  Script& script_;
  GraphWriter& graph_;
  NumberHistory& history_;
  Library& library_ = Library::get();
  std::vector<Result> results_;  // by slot
  std::unordered_map<Fingerprint, Slot, Fingerprint::Hash> slots_by_read_;
  std::unordered_map<PyObject*, Outside> outside_;
  std::unordered_map<PyObject*, Slot> constants_;  // and classes
  ByAddress<bool> made_;
  std::deque<Changes> changes_;
  std::unordered_set<Slot> distinct_;
  std::unordered_multimap<PyObject*, Slot> equal_reads_;
  bool has_key_like_an_id_ = false;
  std::vector<nb::object> held_;
};

}  // namespace tiercel::python
