// Writes a script's graph. It knows tensors, and numbers that may vary, by their addresses.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/support/fingerprint.h"
#include "runtime/python/replay/script.h"

namespace tiercel::python {

using Operands = std::vector<Operand>;

// Objects that are held only so that their addresses are not used again.
template <typename Note>
class ByAddress {
 public:
  const Note* find(PyObject* object) const {
    const auto found = entries_.find(object);
    return found == entries_.end() ? nullptr : &found->second.second;
  }
  void set(PyObject* object, Note note) { entries_.insert_or_assign(object, std::pair(nb::borrow(object), note)); }
  // Lets go of what the program has let go of, so that activations are freed.
  void sweep() {
    std::vector<nb::object> dead;
    std::erase_if(entries_, [&](auto& entry) {
      return Py_REFCNT(entry.first) == 1 && (dead.push_back(entry.second.first), true);
    });
  }

 private:
  std::unordered_map<PyObject*, std::pair<nb::object, Note>> entries_;
};

class GraphWriter {
 public:
  // `place` says where the program is.
  GraphWriter(Script& script, std::function<std::string()> place) : script_(script), place_(std::move(place)) {}

  Register add_input(Script::Input input);
  Register add(Node node);
  // An op that gives a number, and has no effect. It is written once, and only if something needs it.
  Register compute(std::string_view op, Operands operands);
  // A condition that follows has to wait for all the work so far.
  void note_read_of_data() { work_before_data_ = script_.work; }

  // Conditions. A replay leaves where one fails.
  void require(Register truth, bool expected);
  void require_equal(Register value, const Literal& expected);

  // Gives an equal number, which stands for the register from here on.
  nb::object vary(PyObject* number, Register value);
  const Register* varying(PyObject* object) const;
  // What CPython made, if this is a copy of it.
  PyObject* original_of(PyObject* object) const;
  Operand number(PyObject* number) const;
  // The rest of the call may rely on the value of this number or string.
  void pin(PyObject* value);
  // Many a message is never shown. So what a string was made from is pinned only when the string is.
  void note_text(PyObject* text, PyObject* source) {
    texts_[text].push_back(nb::borrow(source)), held_.push_back(nb::borrow(text));
  }
  bool is_varying_text(PyObject* object) const { return PyUnicode_CheckExact(object) && texts_.contains(object); }
  // What `id` gave. It is good only for telling objects apart.
  void note_address(PyObject* number) { numbers_.set(number, std::nullopt); }
  bool is_address(PyObject* object) const;
  void note_address_key() { has_address_key_ = true; }
  bool has_address_key() const { return has_address_key_; }

  const Register* tensor(PyObject* object) const { return tensors_.find(object); }
  void bind(PyObject* tensor, Register value) { tensors_.set(tensor, value); }
  void sweep() { tensors_.sweep(); }

  // Returns its place among the outputs.
  int add_output(Register value);
  void finish(std::string name);

 private:
  struct Written {
    Node node;
    bool is_optional = false;
  };

  std::string describe(const Operand& number) const;
  void pin_number(PyObject* number);
  void drop_unneeded();

  Script& script_;
  std::function<std::string()> place_;
  std::vector<Written> nodes_;  // an input's register is negative, until they are all known
  Operands outputs_;
  int work_before_data_ = 0;
  bool has_address_key_ = false;
  std::unordered_map<Fingerprint, Register, Fingerprint::Hash> computed_;
  std::unordered_set<int> required_;
  ByAddress<std::optional<Register>> numbers_;
  std::unordered_set<PyObject*> pinned_;
  std::unordered_map<PyObject*, std::vector<nb::object>> texts_;
  std::unordered_map<PyObject*, nb::object> originals_;
  std::vector<nb::object> held_;
  ByAddress<Register> tensors_;
};

// Whether the engine can hold it.
bool fits_a_register(PyObject* number);

}  // namespace tiercel::python
