#include "runtime/python/recording/provenance.h"

#include <bit>

#include "jit/policy.h"
#include "runtime/python/watcher/watcher.h"

namespace tiercel::python {
namespace {

using Kind = Read::Kind;
using Check = Read::Check;

// Nobody sees these being made, and none of them can be changed from outside without a read.
bool needs_no_history(PyObject* object) {
  return PyTuple_Check(object) || PyType_Check(object) || PyMethod_Check(object) || PyCFunction_Check(object) ||
         PySlice_Check(object) || PyCell_Check(object) || PyFrozenSet_CheckExact(object) ||
         PyExceptionInstance_Check(object) || PyTraceBack_Check(object) || Py_IS_TYPE(object, &PySuper_Type) ||
         Py_IS_TYPE(object, &PyDictProxy_Type) || is_view_or_iterator(object) ||
         Library::get().is_a(object, "MethodWrapperType"_s);
}

uint64_t mixed(uint64_t place, uint64_t step) { return (std::rotl(place, 23) ^ step) * 0x9e3779b97f4a7c15; }

uint64_t place_of_item(uint64_t tuple, Py_ssize_t index) {
  return mixed(mixed(tuple, static_cast<uint64_t>(Kind::Index)), index);
}

}  // namespace

bool NumberHistory::has_changed(uint64_t place, PyObject* number) {
  if (entries_.size() > policy::kMostRememberedNumbers) entries_.clear();
  const int64_t bits =
      PyFloat_Check(number) ? std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(number)) : PyLong_AsLongLong(number);
  Entry& entry = entries_.try_emplace(place, Entry{bits}).first->second;
  return entry.has_changed = entry.has_changed || entry.bits != bits;
}

bool Provenance::is_known(PyObject* object) const {
  return is_outside(object) || library_.is_constant(object) || graph_.tensor(object) || was_made(object) ||
         needs_no_history(object);
}

void Provenance::require_known(PyObject* object) const {
  if (!is_known(object)) throw Stop{fmt::format("it uses {}, whose origin was not seen", describe(object))};
}

void Provenance::note_made(PyObject* object) {
  if (!is_known(object) && !library_.is_tensor(object)) made_.set(object, true);
}

Provenance::Outside* Provenance::find(PyObject* object) {
  const auto found = outside_.find(object);
  return found == outside_.end() ? nullptr : &found->second;
}

bool Provenance::is_deeply_constant(PyObject* object) const {
  const Nesting level;
  if (PyTuple_CheckExact(object) || library_.is_a(object, "Size"_s))
    return std::ranges::all_of(items_in(object), [&](PyObject* item) { return is_deeply_constant(item); });
  return library_.is_constant(object) && !graph_.varying(object) && !graph_.is_varying_text(object);
}

Slot Provenance::known_slot(PyObject* object) const {
  if (const auto found = outside_.find(object); found != outside_.end()) return found->second.slot;
  const auto found = constants_.find(object);
  return found == constants_.end() ? kNoSlot : found->second;
}

Slot Provenance::source_of(PyObject* constant) const {
  const auto found = equal_reads_.find(constant);
  return found == equal_reads_.end() ? kNoSlot : found->second;
}

Slot Provenance::slot_of(PyObject* object) {
  graph_.pin(object);
  if (const Slot slot = known_slot(object); slot != kNoSlot) return slot;
  if (is_deeply_constant(object) || PyFrozenSet_CheckExact(object))
    return constants_[object] = push({.kind = Kind::Constant, .key = nb::borrow(object)}, object);
  // A class may hold a model, through the closures of its methods.
  if (PyType_Check(object))
    return constants_[object] = push({.kind = Kind::Weak, .key = checked(PyWeakref_NewRef(object, nullptr))}, object);
  if (!PyTuple_CheckExact(object))
    throw Stop{fmt::format("it looks in a dict, a set or an lru_cache for a {} that it has just made",
                           Py_TYPE(object)->tp_name)};
  std::vector<Slot> items;
  for (PyObject* item : items_in(object)) items.push_back(slot_of(item));
  return constants_[object] = push({.kind = Kind::Tuple}, object, items);
}

bool Provenance::is_weight(PyObject* tensor) {
  const std::vector<Read>& reads = script_.reads.list;
  const Read& read = reads[slot_of(tensor)];
  return library_.is_parameter(tensor) || (read.kind == Kind::Item && reads[read.from].key.is("_buffers"_s));
}

uint64_t Provenance::place_of(const Read& read, std::span<const Slot> operands) const {
  const uint64_t from = read.from == kNoSlot ? 0 : results_[read.from].place;
  if (read.kind == Kind::Index) return place_of_item(from, read.number);
  uint64_t place = mixed(mixed(from, static_cast<uint64_t>(read.kind)), read.number);
  if (read.key) {
    const bool has_value =
        read.kind != Kind::Weak && (PyUnicode_CheckExact(read.key.ptr()) || is_number(read.key.ptr()));
    const PyObject* const key = read.kind == Kind::Weak ? referent_of(read.key.ptr()) : read.key.ptr();
    place = mixed(place, has_value ? PyObject_Hash(read.key.ptr()) : reinterpret_cast<uintptr_t>(key));
  }
  if (read.other != kNoSlot) place = mixed(place, results_[read.other].place);
  for (const Slot operand : operands) place = mixed(place, results_[operand].place);
  return place;
}

Slot Provenance::push(Read read, PyObject* value, std::span<const Slot> operands) {
  if (results_.size() == policy::kMostReads) throw Stop{"it reads too much for its guards to be worth checking"};
  results_.push_back({nb::borrow(value), {}, place_of(read, operands)});
  return add_step(std::move(read), operands);
}

Slot Provenance::add_step(Read step, std::span<const Slot> operands) {
  Reads& reads = script_.reads;
  if (!operands.empty()) {
    step.number = static_cast<int32_t>(reads.operands.size());
    step.count = static_cast<int32_t>(operands.size());
    reads.operands.insert(reads.operands.end(), operands.begin(), operands.end());
  }
  reads.list.push_back(std::move(step));
  return static_cast<Slot>(reads.list.size()) - 1;
}

Seen Provenance::admit(Read read, PyObject* value, Numbers numbers, std::span<const Slot> operands) {
  Hasher hasher;
  hasher.add(read.kind)
      .add(read.from)
      .add(read.other)
      .add(read.number)
      .add(reinterpret_cast<uintptr_t>(read.key.ptr()));
  for (const Slot operand : operands) hasher.add(operand);
  const Fingerprint print = hasher.finish();
  Slot slot = kNoSlot;
  if (const auto found = slots_by_read_.find(print); found != slots_by_read_.end()) {
    const Result& earlier = results_[slot = found->second];
    if (read.kind != Kind::Call && !earlier.value.is(value) &&
        !(value && earlier.value && is_deeply_constant(value) && are_equal_constants(earlier.value.ptr(), value)))
      throw Stop{fmt::format("something else changed {} meanwhile", script_.reads.path_of(slot))};
    if (earlier.stand_in && numbers == Numbers::Fixed) pin_all(earlier.stand_in.ptr());
  } else if (!value) {
    read.check = Check::Absent;
    slot = push(std::move(read), value, operands);
  } else if (fits_a_register(value)) {
    slot = admit_number(std::move(read), value, numbers, operands);
  } else {
    slot = PyTuple_Check(value) ? admit_tuple(std::move(read), value, numbers, operands)
                                : admit_object(std::move(read), value, operands);
  }
  slots_by_read_.try_emplace(print, slot);
  return {results_[slot].value.ptr(), numbers == Numbers::MayVary ? results_[slot].stand_in.ptr() : nullptr};
}

Slot Provenance::admit_constant(Read read, PyObject* value, std::span<const Slot> operands) {
  read.check = Check::Equal;
  read.value = nb::borrow(value);
  const Slot slot = push(std::move(read), value, operands);
  if (PyUnicode_Check(value) || PyTuple_Check(value) || is_number(value)) equal_reads_.emplace(value, slot);
  return slot;
}

Slot Provenance::admit_number(Read read, PyObject* value, Numbers numbers, std::span<const Slot> operands) {
  if (!history_.has_changed(place_of(read, operands), value) || numbers == Numbers::Fixed ||
      !is_exact_as_float(value)) {
    return admit_constant(std::move(read), value, operands);
  }
  read.check = Check::Type;
  read.expected = slot_of(as_object(Py_TYPE(value)));
  const Slot slot = push(std::move(read), value, operands);
  const DType dtype = PyFloat_Check(value) ? DType::Float64 : DType::Int64;
  results_[slot].stand_in = graph_.vary(value, graph_.add_input({slot, Script::Input::Kind::Number, dtype}));
  return slot;
}

bool Provenance::has_changed(uint64_t place, PyObject* constant) {
  if (fits_a_register(constant)) return history_.has_changed(place, constant);
  bool has_any = false;
  for (Py_ssize_t index = 0; PyTuple_Check(constant) && index < PyTuple_GET_SIZE(constant); ++index)
    has_any = has_changed(place_of_item(place, index), PyTuple_GET_ITEM(constant, index)) || has_any;
  return has_any;
}

// All of a tuple is read at once, so that its items are known wherever they go.
Slot Provenance::admit_tuple(Read read, PyObject* value, Numbers numbers, std::span<const Slot> operands) {
  const Nesting level;
  const bool can_be_copied = PyTuple_CheckExact(value) || library_.is_a(value, "Size"_s);
  if (!can_be_copied) numbers = Numbers::Fixed;
  if (is_deeply_constant(value) && (numbers == Numbers::Fixed || !has_changed(place_of(read, operands), value))) {
    return admit_constant(std::move(read), value, operands);
  }
  read.check = Check::Type;
  read.expected = slot_of(as_object(Py_TYPE(value)));
  const Slot slot = push(std::move(read), value, operands);
  require_length(slot, PyTuple_GET_SIZE(value));
  std::vector<PyObject*> items;
  for (PyObject* item : items_in(value)) {
    const Seen seen =
        admit({.kind = Kind::Index, .from = slot, .number = static_cast<int32_t>(items.size())}, item, numbers);
    items.push_back(seen.stand_in ? seen.stand_in : item);
  }
  if (!std::ranges::equal(items, items_in(value))) {
    const nb::object copy = tuple_with(items);
    results_[slot].stand_in = PyTuple_CheckExact(value) ? copy : nb::handle(value).type()(copy);
    value = results_[slot].stand_in.ptr();
  }
  outside_.try_emplace(value, Outside{slot, true});
  return slot;
}

Slot Provenance::admit_object(Read read, PyObject* value, std::span<const Slot> operands) {
  const Nesting level;
  if (library_.is_constant(value)) {
    return admit_constant(std::move(read), value, operands);
  }
  if (was_made(value) || (graph_.tensor(value) && !is_outside(value)))
    throw Stop{fmt::format("a {} that it made was stored unseen", Py_TYPE(value)->tp_name)};
  const auto is_unique = [&](PyObject* object) {
    return extends_a_constant(object) || library_.is_a(object, "Enum"_s);
  };
  if (PyFrozenSet_CheckExact(value)) {
    for (const nb::handle item : nb::handle(value)) {
      if (is_deeply_constant(item.ptr())) note_key(item.ptr());
      if (is_deeply_constant(item.ptr()) || PyType_Check(item.ptr())) continue;
      if (!is_unique(item.ptr())) throw Stop{"it reads a frozenset of objects"};
      adopt(item.ptr());
    }
  }
  if (is_unique(value)) adopt(value);
  const bool is_same = is_outside(value) || PyType_Check(value) || PyFrozenSet_CheckExact(value);
  read.check = is_same ? Check::Same : Check::Type;
  read.expected = slot_of(is_same ? value : as_object(Py_TYPE(value)));
  const Slot slot = push(std::move(read), value, operands);
  if (is_same) return slot;
  outside_[value] = {slot};
  // C code looks into these unseen.
  if (PySlice_Check(value)) {
    field(value, offsetof(PySliceObject, start), "start"_s);
    field(value, offsetof(PySliceObject, stop), "stop"_s);
    field(value, offsetof(PySliceObject, step), "step"_s);
  }
  if (PyMethod_Check(value)) {
    field(value, offsetof(PyMethodObject, im_func), "__func__"_s);
    field(value, offsetof(PyMethodObject, im_self), "__self__"_s);
  }
  if (Py_IS_TYPE(value, &PyDictProxy_Type)) field(value, sizeof(PyObject), "mapping"_s);
  return slot;
}

void Provenance::pin_all(PyObject* stand_in) {
  if (!PyTuple_Check(stand_in)) return graph_.pin(stand_in);
  for (PyObject* item : items_in(stand_in)) pin_all(item);
}

void Provenance::require_length(Slot container, Py_ssize_t length) {
  push({.kind = Kind::Length, .check = Check::Count, .from = container, .expected = static_cast<Slot>(length)},
       nullptr);
}

Seen Provenance::argument(int number, PyObject* value) {
  return admit({.kind = Kind::Argument, .number = number}, value, Numbers::MayVary);
}

void Provenance::adopt(PyObject* object) {
  if (!is_outside(object)) outside_[object] = {push({.kind = Kind::Constant, .key = nb::borrow(object)}, object)};
}

Seen Provenance::lookup(PyTypeObject* type, PyObject* name, Numbers numbers, PyObject* after) {
  PyObject* const value = find_in_class(type, name, after);
  if (is_immutable(type) && (!value || library_.is_constant(value))) return {value};
  Read read{.kind = Kind::Lookup, .from = slot_of(as_object(type)), .key = nb::borrow(name)};
  if (after) read.other = slot_of(after);
  return admit(std::move(read), value, numbers);
}

Seen Provenance::item(PyObject* dict, PyObject* key, Numbers numbers) {
  PyObject* const value = PyDict_GetItemWithError(dict, key);
  if (!value && PyErr_Occurred()) throw nb::python_error();
  const Outside* const outside = find(dict);
  if (!outside) require_known(dict);
  if (!outside || outside->is_whole || (outside->changes && outside->changes->written_keys.contains(nb::handle(key))))
    return {value};
  Read read{.kind = Kind::Item, .from = outside->slot};
  if (PyUnicode_CheckExact(key)) {
    read.key = nb::borrow(key);
  } else {
    read.other = slot_of(key);
  }
  return admit(std::move(read), value, numbers);
}

Seen Provenance::index(PyObject* list, Py_ssize_t place, Numbers numbers) {
  const Py_ssize_t size = PyList_GET_SIZE(list);
  PyObject* const value =
      place >= -size && place < size ? PyList_GET_ITEM(list, place < 0 ? place + size : place) : nullptr;
  const Outside* const outside = find(list);
  if (!outside || outside->changes || place != static_cast<int32_t>(place)) contents(list);
  if (!outside || outside->is_whole) return {value};
  return admit({.kind = Kind::Index, .from = outside->slot, .number = static_cast<int32_t>(place)}, value, numbers);
}

Seen Provenance::field(PyObject* object, Py_ssize_t offset, PyObject* name, Numbers numbers) {
  PyObject* const value = field_at(object, offset);
  const Outside* const outside = find(object);
  if (!outside && !(PyType_Check(object) && !is_immutable(as_type(object)))) return require_known(object), Seen{value};
  if (outside && outside->changes &&
      std::ranges::count(outside->changes->written_fields, offset, &std::pair<int, nb::object>::first) > 0)
    return {value};
  return admit(
      {.kind = Kind::Field, .from = slot_of(object), .number = static_cast<int32_t>(offset), .key = nb::borrow(name)},
      value, numbers);
}

PyObject* Provenance::dict_of(PyObject* object) {
  const nb::object dict =
      PyType_Check(object) ? dict_of_class(as_type(object)) : checked(PyObject_GenericGetDict(object, nullptr));
  if (is_outside(object) || PyType_Check(object) || library_.is_constant(object))
    return admit({.kind = Kind::Dict, .from = slot_of(object)}, dict.ptr(), Numbers::Fixed).value;
  require_known(object);
  note_made(dict.ptr());
  return dict.ptr();
}

Seen Provenance::length(PyObject* container) {
  const Outside* const outside = find(container);
  if (!outside || outside->changes) contents(container);
  if (!outside || outside->is_whole) return {};
  const nb::object length = nb::int_(length_of(container));
  return admit({.kind = Kind::Length, .from = outside->slot}, length.ptr(), Numbers::MayVary);
}

void Provenance::emptiness(PyObject* container) {
  const Outside* const outside = find(container);
  if (!outside || outside->changes || length_of(container) == 0) return contents(container);
  if (!outside->is_whole) push({.kind = Kind::Length, .check = Check::NotEmpty, .from = outside->slot}, nullptr);
}

void Provenance::contents(PyObject* container) {
  Outside* const outside = find(container);
  if (!outside) return require_known(container);
  if (outside->is_whole) return;
  const Changes* const changes = outside->changes;
  if (PyList_Check(container)) {
    const Py_ssize_t length = changes ? changes->length_before : PyList_GET_SIZE(container);
    require_length(outside->slot, length);
    for (int32_t place = 0; place < length; ++place) {
      admit({.kind = Kind::Index, .from = outside->slot, .number = place}, PyList_GET_ITEM(container, place),
            Numbers::Fixed);
    }
  } else if (length_of(container) == 0) {
    require_length(outside->slot, 0);
  } else {
    const nb::object present = keys_of(container);
    std::vector<PyObject*> keys;
    for (PyObject* key : items_in(present.ptr())) {
      if (!changes || PyDict_GetItem(changes->written_keys.ptr(), key) != Py_False) keys.push_back(key);
    }
    admit({.kind = Kind::Keys, .from = outside->slot}, tuple_with(keys).ptr(), Numbers::Fixed);
    for (PyObject* key : keys) note_key(key);
    for (size_t i = 0; PyDict_Check(container) && i < keys.size(); ++i) item(container, keys[i]);
  }
  outside->is_whole = true;
}

Seen Provenance::ask(PyObject* callable, std::span<PyObject* const> arguments, PyObject* keywords) {
  std::vector<Slot> operands;
  for (PyObject* argument : arguments) operands.push_back(slot_of(argument));
  const size_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  const nb::object value =
      nb::steal(PyObject_Vectorcall(callable, arguments.data(), arguments.size() - named, keywords));
  if (!value && !PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
  PyErr_Clear();
  return admit({.kind = Kind::Call, .from = slot_of(callable), .key = nb::borrow(keywords)}, value.ptr(),
               Numbers::Fixed, operands);
}

void Provenance::keep_distinct(PyObject* object) {
  require_known(object);
  if (const Outside* outside = find(object)) distinct_.insert(outside->slot);
}

void Provenance::note_key(PyObject* key) {
  const Nesting level;
  constexpr double kLowestAddress = 1 << 22;
  if (PyLong_CheckExact(key) && fits_a_register(key))
    has_key_like_an_id_ = has_key_like_an_id_ || PyLong_AsDouble(key) > kLowestAddress;
  if (!PyTuple_Check(key)) return keep_distinct(key);
  for (PyObject* part : items_in(key)) note_key(part);
}

void Provenance::keep_identical(PyObject* constant) {
  const auto [first, last] = equal_reads_.equal_range(constant);
  for (auto read = first; read != last; ++read) script_.reads.list[read->second].check = Check::Identical;
}

}  // namespace tiercel::python
