// What a call stores to outside objects, and which of those must stay apart for the stores to mean the same.
#include "runtime/python/recording/provenance.h"

namespace tiercel::python {

Changes* Provenance::changes_of(PyObject* object) {
  Outside* const outside = find(object);
  if (!outside) return require_known(object), nullptr;
  if (!outside->changes) {
    outside->changes = &changes_.emplace_back(Changes{object});
    if (PyList_Check(object)) outside->changes->length_before = PyList_GET_SIZE(object);
  }
  return outside->changes;
}

void Provenance::store_item(PyObject* dict, PyObject* key) {
  Changes* const changes = changes_of(dict);
  if (!changes || changes->is_rewritten) return;
  slot_of(key);
  const int was_there = PyDict_Contains(dict, key);
  if (was_there < 0 || !PyDict_SetDefault(changes->written_keys.ptr(), key, was_there > 0 ? Py_True : Py_False))
    throw nb::python_error();
}

void Provenance::store_field(PyObject* object, Py_ssize_t offset, PyObject* name) {
  Changes* const changes = changes_of(object);
  if (changes && std::ranges::count(changes->written_fields, offset, &std::pair<int, nb::object>::first) == 0)
    changes->written_fields.emplace_back(offset, nb::borrow(name));
}

void Provenance::append(PyObject* list) { changes_of(list); }

void Provenance::rewrite(PyObject* container) {
  contents(container);
  if (Changes* changes = changes_of(container)) changes->is_rewritten = true;
}

// Whether the read would have seen a store, had its object been one of those that were changed.
bool Provenance::could_be_changed_one(const Read& read) const {
  PyObject* const object = results_[read.from].value.ptr();
  return std::ranges::any_of(changes_, [&](const Changes& changes) {
    if (Py_TYPE(changes.object) != Py_TYPE(object)) return false;
    switch (read.kind) {
      case Read::Kind::Field:
        return std::ranges::count(changes.written_fields, read.number, &std::pair<int, nb::object>::first) > 0;
      case Read::Kind::Item: return changes.is_rewritten || !read.key || changes.written_keys.contains(read.key);
      case Read::Kind::Index:
      case Read::Kind::Length:
      case Read::Kind::Keys: return true;
      default: return false;
    }
  });
}

void Provenance::finish() {
  if (has_key_like_an_id_ && graph_.has_address_key()) throw Stop{"it may look for an object's id among numbers"};
  for (const Changes& changes : changes_) keep_distinct(changes.object);
  for (const Read& read : script_.reads.list) {
    if (read.from != kNoSlot && !distinct_.contains(read.from) && could_be_changed_one(read))
      distinct_.insert(read.from);
  }
  if (distinct_.size() > 1) script_.distinct.assign(distinct_.begin(), distinct_.end());
  script_.first_step = static_cast<Slot>(results_.size());
}

}  // namespace tiercel::python
