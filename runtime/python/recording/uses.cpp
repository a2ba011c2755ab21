// What C code reads, unseen, when it uses an argument in one of the usual ways.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

using Visit = std::function<void(PyObject*)>;

void for_each_member(PyObject* container, const Visit& visit) {
  const nb::object members = is_sequence(container) ? nb::borrow(container) : keys_of(container);
  for (Py_ssize_t place = 0; place < PySequence_Fast_GET_SIZE(members.ptr()); ++place)
    visit(PySequence_Fast_GET_ITEM(members.ptr(), place));
}

// What an iterator or a view will give lies somewhere among what it refers to.
void for_each_referent(PyObject* object, const Visit& visit) {
  if (!PyObject_IS_GC(object) || PyGen_Check(object)) return;
  std::vector<PyObject*> referents;
  const auto collect = [](PyObject* referent, void* all) {
    static_cast<std::vector<PyObject*>*>(all)->push_back(referent);
    return 0;
  };
  Py_TYPE(object)->tp_traverse(object, collect, &referents);
  for (PyObject* referent : referents) {
    if (!PyType_Check(referent) && !PyFunction_Check(referent) && !PyMethod_Check(referent)) visit(referent);
  }
}

PyObject* mapping_in(PyObject* proxy) { return field_at(proxy, sizeof(PyObject)); }

void consume_results(Recording& r, PyObject* object, PyObject* name, Use how) {
  PyObject* const method = r.objects.lookup(Py_TYPE(object), name).value;
  if (method && PyFunction_Check(method)) r.consumed_results[method] = how;
}

void whole(Recording& r, PyObject* object) {
  if (Py_IS_TYPE(object, &PyDictProxy_Type)) return use(r, Use::Iterable, mapping_in(object));
  if (!is_container(object)) return r.objects.require_known(object);
  r.objects.contents(object);
  if (r.library.is_a(object, "defaultdict"_s)) member(r, object, "default_factory"_s);  // a copy takes it along
  if (is_immutable(Py_TYPE(object))) return;
  look_up_methods(
      r, object,
      {"__iter__"_s, "__len__"_s, "__getitem__"_s, "__setitem__"_s, "__contains__"_s, "__missing__"_s, "keys"_s});
  consume_results(r, object, "__iter__"_s, Use::Iterable);
}

void iterable(Recording& r, PyObject* object) {
  if (is_container(object) || Py_IS_TYPE(object, &PyDictProxy_Type)) {
    whole(r, object);
    if (!PyAnySet_Check(object)) return;
    return for_each_member(object, [&](PyObject* item) {
      if (r.graph.is_address(item) ||
          !(r.library.is_constant(item) || PyType_Check(item) || extends_a_constant(item) || PyTuple_Check(item)))
        throw Stop{"it steps through a set, whose order depends on addresses"};
    });
  }
  if (r.library.is_constant(object)) return r.graph.pin(object);
  if (is_view_or_iterator(object)) {
    if (r.objects.is_outside(object)) throw Stop{"it steps through an iterator that it did not make"};
    return;
  }
  r.objects.require_known(object);
  look_up_methods(r, object,
                  {"__iter__"_s, "__next__"_s, "__len__"_s, "__length_hint__"_s, "__getitem__"_s, "__reversed__"_s});
  consume_results(r, object, "__iter__"_s, Use::Iterable);
  consume_results(r, object, "__reversed__"_s, Use::Iterable);
  consume_results(r, object, "__len__"_s, Use::Plain);
  for (PyObject* name : {"__iter__"_s, "__next__"_s, "__getitem__"_s}) {
    PyObject* const method = find_in_class(Py_TYPE(object), name, nullptr);
    if (method && method != Py_None && !PyFunction_Check(method)) refuse_call(method);
    if (method && r.library.is_tensor(object)) return;
  }
}

void key(Recording& r, PyObject* object) {
  const Nesting level;
  if (r.graph.is_address(object)) return r.graph.note_address_key();
  if (r.library.is_constant(object)) return r.graph.pin(object), r.objects.note_key(object);
  if (PyTuple_Check(object) || PyFrozenSet_Check(object))
    return for_each_member(object, [&](PyObject* item) { key(r, item); });
  if (is_container(object)) return;
  look_up_methods(r, object, {"__hash__"_s, "__eq__"_s});
  consume_results(r, object, "__hash__"_s, Use::Hash);
  PyObject* const hash = find_in_class(Py_TYPE(object), "__hash__"_s, nullptr);
  if (is_c_method(hash) && PyDescr_TYPE(hash) != &PyBaseObject_Type && !extends_a_constant(object)) refuse_call(hash);
  r.objects.keep_distinct(object);
}

void plain_instance(Recording& r, PyObject* object) {
  r.objects.require_known(object);
  look_up_methods(r, object,
                  {"__repr__"_s, "__str__"_s, "__format__"_s, "__eq__"_s, "__hash__"_s, "__lt__"_s, "__gt__"_s,
                   "__bool__"_s, "__len__"_s, "__iter__"_s, "__int__"_s, "__float__"_s, "__index__"_s});
  if (PyType_Check(object)) {
    if (!is_immutable(as_type(object))) r.objects.ask(r.library.fact("class_text"_s), {object});
  } else if (PyExceptionInstance_Check(object) && !r.objects.is_outside(object)) {
    use(r, Use::Plain, reinterpret_cast<PyBaseExceptionObject*>(object)->args);
  } else if (!is_container(object) && !extends_a_constant(object)) {
    if (!PyFunction_Check(find_in_class(Py_TYPE(object), "__repr__"_s, nullptr)))
      throw Stop{fmt::format("C code looks into a {}", Py_TYPE(object)->tp_name)};
    r.objects.keep_distinct(object);
  }
}

void plain(Recording& r, PyObject* object) {
  if (r.library.is_constant(object)) return r.graph.pin(object);
  const Nesting level;
  const Visit inner = [&](PyObject* part) { plain(r, part); };
  // Python code will give the rest of its value.
  if ((PyGen_Check(object) || !is_immutable(Py_TYPE(object)) || is_view_or_iterator(object)) && !r.pending().given)
    r.pending().given = [&r](PyObject* value) { plain(r, value); };
  if (PySlice_Check(object) || is_view_or_iterator(object) || Py_IS_TYPE(object, &PyDictProxy_Type)) {
    if (!PySlice_Check(object)) iterable(r, object);
    return for_each_referent(object, inner);
  }
  if (r.library.is_tensor(object)) return pin_element(r, object);
  if (is_container(object)) {
    if (PyDict_Check(object) && r.objects.lookup(Py_TYPE(object), "__missing__"_s).value)
      throw Stop{"C code looks into a dict that has defaults"};
    iterable(r, object);
    for_each_member(object, inner);
    if (PyDict_Check(object)) for_each_member(checked(PyDict_Values(object)).ptr(), inner);
    if (is_immutable(Py_TYPE(object))) return;
  }
  plain_instance(r, object);
}

// Where an iterator hides which of its objects will be keys, all may be.
void possible_keys(Recording& r, PyObject* object) {
  const Nesting level;
  const Visit inner = [&](PyObject* part) { possible_keys(r, part); };
  if (is_view_or_iterator(object)) return for_each_referent(object, inner);
  if (!is_container(object)) return key(r, object);
  r.objects.contents(object);
  for_each_member(object, inner);
  if (PyDict_Check(object)) for_each_member(checked(PyDict_Values(object)).ptr(), inner);
}

void keys(Recording& r, PyObject* object) {
  iterable(r, object);
  if (PyDictKeys_Check(object)) object = field_at(object, sizeof(PyObject));
  if (is_container(object)) for_each_member(object, [&](PyObject* item) { key(r, item); });
  if (is_view_or_iterator(object)) possible_keys(r, object);
}

void pair(Recording& r, PyObject* object) {
  if (!is_sequence(object)) return possible_keys(r, object);
  iterable(r, object);
  if (Py_SIZE(object) > 0) key(r, items_in(object).front());
}

void mapping(Recording& r, PyObject* object) {
  if (PyDictItems_Check(object) && !r.objects.is_outside(object)) object = field_at(object, sizeof(PyObject));
  if (Py_IS_TYPE(object, &PyDictProxy_Type)) object = mapping_in(object);
  if (PyDict_Check(object)) return keys(r, object);
  iterable(r, object);
  if (r.objects.lookup(Py_TYPE(object), "keys"_s).value) {
    get_attribute(r, object, "keys"_s);
    return consume_results(r, object, "keys"_s, Use::Keys);
  }
  if (is_container(object)) return for_each_member(object, [&](PyObject* item) { pair(r, item); });
  if (is_view_or_iterator(object)) possible_keys(r, object);
  r.pending().given = [&r, gives_pairs = PyGen_Check(object)](PyObject* item) {
    gives_pairs ? pair(r, item) : possible_keys(r, item);
  };
}

// C code will call it with arguments that nobody sees, so it has to be Python.
void callback(Recording& r, PyObject* callable, Use results) {
  if (callable == Py_None) return;
  if (PyMethod_Check(callable))
    return member(r, callable, "__self__"_s), callback(r, member(r, callable, "__func__"_s), results);
  if (r.library.is_a(callable, "partial"_s)) {
    member(r, callable, "args"_s);
    if (r.objects.is_outside(callable)) r.objects.contents(member(r, callable, "keywords"_s));
    return callback(r, member(r, callable, "func"_s), results);
  }
  if (!PyFunction_Check(callable)) {
    PyObject* const method = r.objects.lookup(Py_TYPE(callable), "__call__"_s).value;
    if (!method || !PyFunction_Check(method)) refuse_call(callable);
    callable = method;
  }
  guard_function(r, callable);
  if (results == Use::Kept) return;
  r.consumed_results[callable] = results;
  r.objects.hold(callable);
}

}  // namespace

void look_up_methods(Recording& r, PyObject* object, std::initializer_list<PyObject*> names) {
  if (is_immutable(Py_TYPE(object))) return;
  for (PyObject* name : names) {
    PyObject* const method = r.objects.lookup(Py_TYPE(object), name).value;
    if (method && method != Py_None && !PyFunction_Check(method) && !is_c_method(method)) refuse_call(method);
  }
}

bool gives_only_results_of_python(Recording& r, PyObject* iterator) {
  if (!r.library.is_a(iterator, "map"_s)) return PyGen_Check(iterator);
  // It refers to its function, which is left out if it is Python's, and to a tuple of iterators.
  bool is_simple = true;
  for_each_referent(iterator, [&](PyObject* part) {
    const auto is_quiet = [](PyObject* source) {
      return Py_IS_TYPE(source, &PyListIter_Type) || Py_IS_TYPE(source, &PyTupleIter_Type);
    };
    is_simple = is_simple && PyTuple_Check(part) && std::ranges::all_of(items_in(part), is_quiet);
  });
  return is_simple && !r.maps_in_c;
}

void use(Recording& r, Use how, PyObject* object) {
  switch (how) {
    case Use::Kept: return;
    case Use::Plain: return plain(r, object);
    case Use::Key: return key(r, object);
    case Use::Hash: return r.graph.is_address(object) ? void() : plain(r, object);
    case Use::Iterable: return iterable(r, object);
    case Use::Keys:
      if (!is_container(object) && !r.pending().given)
        r.pending().given = [&r](PyObject* value) { possible_keys(r, value); };
      return keys(r, object);
    case Use::Mapping: return mapping(r, object);
    case Use::Whole: return whole(r, object);
    case Use::Changed:
      if (!is_container(object) && r.objects.is_outside(object)) throw Stop{"it initializes an object again"};
      if (!is_container(object)) return;
      whole(r, object);
      return r.objects.rewrite(object);
    case Use::Callback: return callback(r, object, Use::Kept);
    case Use::Test: return callback(r, object, Use::Plain);
    case Use::Class:
      if (PyType_Check(object)) require_instances_are_simple(r, as_type(object));
      return;
  }
}

void apply_uses(Recording& r, const Call& call) {
  const Rule& rule = call.rule;
  for (size_t place = 0; place < call.size(); ++place)
    use(r, rule.uses[std::min(place, rule.uses.size() - 1)], call.at(place));
  for (const auto& [name, value] : call.arguments.keywords) {
    // The last serves for every other name.
    const auto own =
        std::find_if(rule.keyword_uses.begin(), rule.keyword_uses.end() - 1,
                     [&name = name](const auto& named) { return PyUnicode_Compare(named.first.ptr(), name) == 0; });
    use(r, own->second, value);
  }
  r.pending().makes_result = true;
}

}  // namespace tiercel::python
