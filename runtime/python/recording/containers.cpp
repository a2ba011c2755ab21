// The methods of builtin containers that read or store only a part, and so need not guard the whole.
#include "jit/policy.h"
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

nb::object contents_of(PyObject* container) {
  return is_sequence(container) ? tuple_with(items_in(container)) : keys_of(container);
}

Seen find_item(Recording& r, const Call& call, Numbers numbers = Numbers::MayVary) {
  use(r, Use::Key, call.at(1));
  return r.objects.item(call.at(0), call.at(1), numbers);
}

void get_item(Recording& r, const Call& call) {
  const Seen found = find_item(r, call);
  if (found.value) return r.gives(found);
  PyObject* const missing = r.objects.lookup(Py_TYPE(call.at(0)), "__missing__"_s).value;
  if (!missing || PyFunction_Check(missing)) return;
  look_up_methods(r, call.at(0), {"__setitem__"_s});
  PyObject* const factory = member(r, call.at(0), "default_factory"_s);
  if (!factory || factory == Py_None) return;
  r.objects.store_item(call.at(0), call.at(1));
  python::call(r, factory, {});
}

void set_item(Recording& r, const Call& call) {
  use(r, Use::Key, call.at(1));
  r.objects.store_item(call.at(0), call.at(1));
}

void set_default(Recording& r, const Call& call) {
  look_up_methods(r, call.at(0), {"__contains__"_s, "__getitem__"_s, "__setitem__"_s});
  const Seen found = find_item(r, call);
  found.value ? r.gives(found) : r.objects.store_item(call.at(0), call.at(1));
}

void pop_item(Recording& r, const Call& call) {
  if (find_item(r, call, Numbers::Fixed).value) use(r, Use::Changed, call.at(0));
}

void get_from_list(Recording& r, const Call& call) {
  if (!fits_a_register(call.at(1)) || PyFloat_Check(call.at(1))) return apply_uses(r, call);
  r.graph.pin(call.at(1));
  r.gives(r.objects.index(call.at(0), PyLong_AsSsize_t(call.at(1)), Numbers::MayVary));
}

void extend(Recording& r, const Call& call) {
  use(r, Use::Iterable, call.at(1));
  r.objects.append(call.at(0));
}

void set_in_list(Recording& r, const Call& call) {
  apply_uses(r, call);
  if (PySlice_Check(call.at(1))) use(r, Use::Iterable, call.at(2));
}

void has_member(Recording& r, const Call& call) {
  use(r, Use::Key, call.at(1));
  if (!r.objects.is_outside(call.at(0))) return;
  // A changed set has been read whole, and a small one is cheap to.
  const bool is_changed = std::ranges::count(r.objects.changes(), call.at(0), &Changes::object) > 0;
  if (is_changed || length_of(call.at(0)) < policy::kLeastAskedMembers) return r.objects.contents(call.at(0));
  r.objects.keep_distinct(call.at(0));
  r.objects.ask(call.callee, std::array{call.at(0), call.at(1)});
}

// `in`, `index`, `count` and `remove`.
void search(Recording& r, const Call& call) {
  apply_uses(r, call);
  for (PyObject* item : items_in(call.at(0))) {
    equality(r, item, call.at(1));
    if (item == call.at(1) && call.rule.name != "count" && call.size() == 2) break;
  }
}

void compare(Recording& r, const Call& call) {
  // Python's default for `!=` asks `==`.
  if (PyDescr_TYPE(call.callee) == &PyBaseObject_Type &&
      !PyFunction_Check(r.objects.lookup(Py_TYPE(call.at(0)), "__eq__"_s).value))
    return identity(r, call.at(0), call.at(1));
  if (is_container(call.at(0)) && !is_container(call.at(1)) && !is_view_or_iterator(call.at(1))) return;
  equality(r, call.at(0), call.at(1));
}

void length(Recording& r, const Call& call) {
  PyObject* const method = call_special(r, "__len__"_s, {call.at(0)});
  if (!method || !PyFunction_Check(method)) return;
  // It passes through a C integer.
  r.pending().keeps_length = true;
  r.pending().given = [&r](PyObject* answer) {
    if (!PyLong_CheckExact(answer)) return use(r, Use::Plain, answer);
    r.objects.hold(answer);
    r.gives({answer, answer});
  };
}

// A method of a `mappingproxy`, which calls its mapping's.
void through_proxy(Recording& r, const Call& call) {
  Arguments arguments = call.arguments;
  arguments.positional[0] = field_at(call.at(0), sizeof(PyObject));
  python::call(r, r.objects.lookup(Py_TYPE(arguments.positional[0]), PyDescr_NAME(call.callee)).value, arguments);
}

// `x in d.keys()`, whose dict was read when the view was made.
void in_view(Recording& r, const Call& call) {
  use(r, Use::Iterable, call.at(0));
  use(r, Use::Key, call.at(1));
}

void iterate_or_call(Recording& r, const Call& call) {
  if (call.size() > 1) refuse_call(call.callee);
  use(r, Use::Iterable, call.at(0));
}

// C code will compute with the items later, unseen, so they have to be known now.
void read_lazily(Recording& r, const Call& call, PyObject* iterable) {
  if (!is_container(iterable) && !r.library.is_constant(iterable)) refuse_call(call.callee);
  use(r, Use::Plain, iterable);
  if (is_container(iterable)) r.read_lazily.emplace_back(nb::borrow(iterable), contents_of(iterable));
}

void accumulate(Recording& r, const Call& call) {
  if (call.size() > 1 || call.keyword("func"_s)) refuse_call(call.callee);
  if (PyObject* initial = call.keyword("initial"_s)) use(r, Use::Plain, initial);
  read_lazily(r, call, call.at(0));
}

// Only the keys that it is given are stored.
void update(Recording& r, const Call& call) {
  if (!PyDict_CheckExact(call.at(0)) || (call.size() > 1 && !PyDict_CheckExact(call.at(1)))) return apply_uses(r, call);
  if (call.size() > 1) {
    use(r, Use::Mapping, call.at(1));
    for (const auto [key, value] : nb::borrow<nb::dict>(call.at(1))) r.objects.store_item(call.at(0), key.ptr());
  }
  for (const auto& [name, value] : call.arguments.keywords) r.objects.store_item(call.at(0), name);
}

// `map`, `filter` and the like, whose function may be in C if it is pure and its arguments can be seen.
void map(Recording& r, const Call& call) {
  PyObject* const function = call.at(0);
  const bool is_in_c =
      PyCFunction_Check(function) || is_c_method(function) || PyType_Check(function) || function == Py_None;
  if (!is_in_c) return apply_uses(r, call);
  if (function != Py_None && !r.library.fact("is_pure"_s)(nb::handle(function)).is(Py_True)) refuse_call(function);
  r.maps_in_c = true;
  for (size_t place = 1; place < call.size(); ++place) read_lazily(r, call, call.at(place));
}

void flatten(Recording& r, const Call& call) {
  use(r, Use::Iterable, call.at(0));
  if (!is_sequence(call.at(0))) refuse_call(call.callee);
  for (PyObject* part : items_in(call.at(0))) use(r, Use::Iterable, part);
}

// `torch.Size` keeps ints as they are, and converts anything else.
void size_of_items(Recording& r, const Call& call) {
  const auto is_int = [](PyObject* item) { return PyLong_CheckExact(item); };
  for (PyObject* items : call.arguments.positional) {
    use(r, Use::Iterable, items);
    if (!is_sequence(items) || !std::ranges::all_of(items_in(items), is_int)) use(r, Use::Plain, items);
  }
}

}  // namespace

void require_lazy_reads_unchanged(Recording& r) {
  for (const auto& [container, before] : r.read_lazily) {
    if (!std::ranges::equal(items_in(contents_of(container.ptr()).ptr()), items_in(before.ptr())))
      throw Stop{"it changes a container that `map` or `accumulate` reads"};
  }
}

const Handlers& container_handlers() {
  static const Handlers handlers = {
      {"get_item", get_item},
      {"get", [](Recording& r, const Call& call) { r.gives(find_item(r, call)); }},
      {"has_item", [](Recording& r, const Call& call) { find_item(r, call); }},
      {"set_item", set_item},
      {"set_default", set_default},
      {"pop_item", pop_item},
      {"get_from_list", get_from_list},
      {"set_in_list", set_in_list},
      {"append", [](Recording& r, const Call& call) { r.objects.append(call.at(0)); }},
      {"extend", extend},
      {"has_member", has_member},
      {"search", search},
      {"compare", compare},
      {"length", length},
      {"own_length", [](Recording& r, const Call& call) { r.gives(r.objects.length(call.at(0))); }},
      {"through_proxy", through_proxy},
      {"in_view", in_view},
      {"iter", iterate_or_call},
      {"accumulate", accumulate},
      {"update", update},
      {"flatten", flatten},
      {"size_of_items", size_of_items},
      {"map", map}};
  return handlers;
}

}  // namespace tiercel::python
