// Writes the steps that end a replay. New objects are rebuilt from their final state, and no constructor runs.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

using Kind = Read::Kind;

PyTypeObject* builtin_base(PyTypeObject* type) {
  while (!is_immutable(type)) type = type->tp_base;
  return type;
}

class Rebuilder {
 public:
  explicit Rebuilder(Recording& r) : r_(r) {}

  Slot build(PyObject* object) {
    if (const auto found = built_.find(object); found != built_.end()) return found->second;
    r_.objects.hold(object);
    const Slot slot = make(object);
    return built_[object] = slot;
  }

  // Objects are filled after they are made, so that they may refer to each other.
  void fill_new_objects() {
    for (size_t next = 0; next < unfilled_.size(); ++next) fill(unfilled_[next]);
    unfilled_.clear();
  }

  // Gives a function that writes the stores, once every value exists.
  std::function<void()> prepare(const Changes& changes) {
    PyObject* const object = changes.object;
    const Slot target = r_.objects.slot_of(object);
    std::vector<std::vector<Slot>> entries;
    if (changes.is_rewritten || PyList_Check(object)) {
      entries = entries_of(object, changes.is_rewritten ? 0 : changes.length_before);
    } else {
      for (const auto [key, was_there] : changes.written_keys) {
        PyObject* const value = PyDict_GetItemWithError(object, key.ptr());
        if (!value) throw Stop{"a store did not happen"};
        entries.push_back({build(key.ptr()), build(value)});
      }
    }
    std::vector<Read> fields;
    fields.reserve(changes.written_fields.size());
    for (const auto& [offset, name] : changes.written_fields)
      fields.push_back(field_store(target, object, offset, name));
    note_stores(changes);
    return [this, object, target, is_cleared = changes.is_rewritten, entries, fields] {
      if (is_cleared) call(method_of(object, "clear"_s), {target});
      add_entries(object, target, entries);
      for (const Read& field : fields) r_.objects.add_step(field);
    };
  }

  Slot call(PyObject* function, const std::vector<Slot>& operands) {
    return r_.objects.add_step({.kind = Kind::Call, .from = constant(function)}, operands);
  }

 private:
  void note_stores(const Changes& changes) {
    std::string path = r_.objects.path_of(changes.object);
    std::vector<std::string>& stores = r_.script.stores;
    if (changes.is_rewritten || PyList_Check(changes.object))
      return stores.push_back(path + (changes.is_rewritten ? "[:]" : ".append()"));
    constexpr std::string_view kDict = ".__dict__";
    const bool has_attributes = path.ends_with(kDict);
    path.resize(path.size() - (has_attributes ? kDict.size() : 0));
    for (const auto [key, was_there] : changes.written_keys) {
      stores.push_back(has_attributes && PyUnicode_Check(key.ptr()) ? fmt::format("{}.{}", path, text_of(key.ptr()))
                                                                    : fmt::format("{}[{}]", path, describe(key.ptr())));
    }
    for (const auto& [offset, name] : changes.written_fields)
      stores.push_back(PyCell_Check(changes.object) ? text_of(name.ptr())
                                                    : fmt::format("{}.{}", path, text_of(name.ptr())));
  }

  Slot constant(PyObject* object) {
    const auto [entry, is_new] = constants_.try_emplace(object);
    if (is_new) entry->second = r_.objects.add_step({.kind = Kind::Constant, .key = nb::borrow(object)});
    return entry->second;
  }

  Slot output(Register value) {
    return r_.objects.add_step({.kind = Kind::Output, .number = r_.graph.add_output(value)});
  }

  static PyObject* method_of(PyObject* object, PyObject* name) {
    return find_in_class(builtin_base(Py_TYPE(object)), name, nullptr);
  }

  Slot make(PyObject* object) {
    const Nesting level;
    if (const Register* value = r_.graph.varying(object)) return output(*value);
    r_.graph.pin(object);
    if (const Slot slot = r_.objects.known_slot(object); slot != kNoSlot) return slot;
    if (const Slot slot = r_.objects.source_of(object); slot != kNoSlot && PyTuple_Check(object)) return slot;
    // A replay would give a plain copy, and a write to that would be lost.
    if (r_.library.is_decoded(object)) throw Stop{"it returns or stores a view of a quantised weight"};
    if (r_.tensors_with_attributes.contains(object)) unfilled_.push_back(object);
    if (r_.graph.tensor(object)) return output(tensor_register(r_, object));
    if (r_.library.is_constant(object) || PyType_Check(object)) return constant(r_.graph.original_of(object));
    if (PyTuple_Check(object)) return make_tuple(object);
    if (PyFrozenSet_CheckExact(object))
      return require_hashable(object), call(as_object(&PyFrozenSet_Type), {build(keys_of(object).ptr())});
    if (PySlice_Check(object)) {
      const auto& slice = *reinterpret_cast<PySliceObject*>(object);
      return call(as_object(&PySlice_Type), {build(slice.start), build(slice.stop), build(slice.step)});
    }
    if (PyMethod_Check(object))
      return call(as_object(&PyMethod_Type), {build(PyMethod_GET_FUNCTION(object)), build(PyMethod_GET_SELF(object))});
    PyTypeObject* const base = builtin_base(Py_TYPE(object));
    if (!r_.objects.was_made(object) || PySet_Contains(r_.library.fact("REBUILT_TYPES"_s).ptr(), as_object(base)) != 1)
      throw Stop{fmt::format("a {} that it made outlives the call", Py_TYPE(object)->tp_name)};
    unfilled_.push_back(object);
    return call(method_of(object, "__new__"_s), {build(as_object(Py_TYPE(object)))});
  }

  Slot make_tuple(PyObject* object) {
    std::vector<Slot> items;
    for (PyObject* item : items_in(object)) items.push_back(build(item));
    const Slot tuple = r_.objects.add_step({.kind = Kind::Tuple}, items);
    if (PyTuple_CheckExact(object)) return tuple;
    PyObject* const type = as_object(Py_TYPE(object));
    // torch.Size and PyTorch's named results are C types, which are made from their items.
    if (builtin_base(as_type(type)) != &PyTuple_Type ||
        as_type(type)->tp_dealloc == as_type(r_.library.fact("NamedResult"_s).ptr())->tp_dealloc)
      return call(type, {tuple});
    unfilled_.push_back(object);
    return call(method_of(object, "__new__"_s), {build(type), tuple});
  }

  // A key is hashed as it is stored, which must not need the program's code.
  void require_hashable(PyObject* key) const {
    if (r_.objects.was_made(key) && !PyTuple_Check(key))
      throw Stop{"an object that it made outlives the call as a key"};
    if (!PyTuple_Check(key) && !PyFrozenSet_Check(key)) return;
    const Nesting level;
    const nb::object parts = PyTuple_Check(key) ? nb::borrow(key) : keys_of(key);
    for (PyObject* part : items_in(parts.ptr())) require_hashable(part);
  }

  // A set's order depends on its history, and a program may go on to rely on it.
  void require_same_order(PyObject* members) const {
    if (!r_.objects.is_deeply_constant(members)) return;
    if (!std::ranges::equal(items_in(keys_of(checked(PySet_New(members)).ptr()).ptr()), items_in(members)))
      throw Stop{"a set that outlives the call would be rebuilt in another order"};
  }

  std::vector<std::vector<Slot>> entries_of(PyObject* container, Py_ssize_t first = 0) {
    std::vector<std::vector<Slot>> entries;
    const nb::object members = PyList_Check(container) ? nb::borrow(container) : keys_of(container);
    if (PySet_Check(container)) require_same_order(members.ptr());
    for (PyObject* item : items_in(members.ptr()).subspan(first)) {
      if (!PyList_Check(container)) require_hashable(item);
      entries.push_back({build(item)});
      if (PyDict_Check(container)) entries.back().push_back(build(PyDict_GetItem(container, item)));
    }
    return entries;
  }

  void add_entries(PyObject* container, Slot target, const std::vector<std::vector<Slot>>& entries) {
    for (std::vector<Slot> operands : entries) {
      operands.insert(operands.begin(), target);
      call(method_of(container, PyDict_Check(container)   ? "__setitem__"_s
                                : PyList_Check(container) ? "append"_s
                                                          : "add"_s),
           operands);
    }
  }

  Read field_store(Slot target, PyObject* object, Py_ssize_t offset, nb::object name) {
    if (!field_at(object, offset)) throw Stop{"a store did not happen"};
    return {.kind = Kind::Store,
            .from = target,
            .other = build(field_at(object, offset)),
            .number = static_cast<int32_t>(offset),
            .key = std::move(name)};
  }

  void fill(PyObject* object) {
    const Slot target = built_.at(object);
    if (is_container(object) && !PyTuple_Check(object)) add_entries(object, target, entries_of(object));
    for (PyTypeObject* type = Py_TYPE(object); type; type = type->tp_base) {
      for (const PyMemberDef* field = type->tp_members; field && field->name; ++field) {
        if ((field->type == T_OBJECT_EX || field->type == T_OBJECT) && (field->flags & READONLY) == 0 &&
            field_at(object, field->offset))
          r_.objects.add_step(field_store(target, object, field->offset, nb::str(field->name)));
      }
    }
    if (Py_TYPE(object)->tp_dictoffset == 0) return;
    const nb::object dict = checked(PyObject_GenericGetDict(object, nullptr));
    if (built_.contains(dict.ptr()) || r_.objects.is_outside(dict.ptr()))
      throw Stop{"an object that it made shares its __dict__"};
    const Slot own = built_[dict.ptr()] = r_.objects.add_step({.kind = Kind::Dict, .from = target});
    add_entries(dict.ptr(), own, entries_of(dict.ptr()));
  }

  Recording& r_;
  std::unordered_map<PyObject*, Slot> built_, constants_;
  std::vector<PyObject*> unfilled_;
};

}  // namespace

void write_steps(Recording& r, PyObject* result) {
  Rebuilder rebuilder(r);
  r.script.result = rebuilder.build(result);
  std::vector<std::function<void()>> stores;
  for (const Changes& changes : r.objects.changes()) stores.push_back(rebuilder.prepare(changes));
  rebuilder.fill_new_objects();
  for (const auto& write : stores) write();
  for (const auto& [function, arguments] : r.warnings) {
    std::vector<Slot> operands;
    for (PyObject* argument : items_in(arguments.ptr())) operands.push_back(rebuilder.build(argument));
    rebuilder.call(function.ptr(), operands);
  }
}

}  // namespace tiercel::python
