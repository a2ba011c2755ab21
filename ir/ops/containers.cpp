// Python's operations on tuples, lists, dicts and the attributes of objects.
#include <algorithm>

#include "ir/ops/families.h"
#include "ir/ops/sequences.h"
#include "ir/ops/shapes.h"
#include "ir/support/limits.h"

namespace tiercel {
namespace {

ObjectRef object_of(const Arg& x) {
  if (!x.object()) fail(ErrorKind::Type, "expected a list, a dict or an object, but got {}", x.describe());
  return *x.object();
}

// Any other object may have a method of the same name, which its host can call.
ObjectRef receiver(const Args& a, ObjectKind kind) {
  if (object_of(a.at(0)).kind != kind) throw HostAccess(fmt::format("{} has no such method", a.at(0).describe()), true);
  return *a.at(0).object();
}

std::string key_text(const Arg& key) { return key.is_int() ? std::to_string(key.sym().hint()) : key.describe(); }

Arg found_in(Builder& b, ObjectRef object, Access access, const Arg& key) {
  if (std::optional<Arg> value = objects(b).find(object, access, key)) return *value;
  if (access == Access::Attribute) fail(ErrorKind::Attribute, "there is no attribute {}", key_text(key));
  if (object.kind == ObjectKind::Dict) fail(ErrorKind::Key, "there is no key {}", key_text(key));
  fail(ErrorKind::Index, "index {} is out of range for the list", key_text(key));
}

Arg take(Builder& b, ObjectRef object, Access access, const Arg& key) {
  Arg value = found_in(b, object, access, key);
  objects(b).erase(object, access, key);
  return value;
}

Arg tensor_attribute(Builder& b, const TensorRef& x, const std::string& name) {
  if (name == "shape") return Arg::List(x.sizes.begin(), x.sizes.end());
  if (name == "ndim") return Sym(x.rank());
  if (name == "dtype") return Literal(x.dtype);
  if (name == "device") return Literal(Keyword{name_of(x.device)});
  if (name == "mT" && x.rank() >= 2) return transpose(b, x, x.rank() - 2, x.rank() - 1);
  if (name == "real" || name == "imag") return invoke(b, fmt::format("aten.{}.default", name), {x});
  if (name != "T") throw Unsupported(fmt::format("Tiercel's tensors have no attribute '{}'", name));
  std::vector<int> order = row_major_order(x.rank());
  std::ranges::reverse(order);
  return permute(b, x, order);
}

Arg::List sliced(const Arg::List& items, const Arg::List& slice) {
  const int64_t size = std::ssize(items);
  const int64_t step = slice[3].is_none() ? 1 : slice[3].integer();
  if (step == 0) fail(ErrorKind::Value, "the step cannot be zero");
  const int64_t low = step < 0 ? -1 : 0;
  const auto bound = [&](const Arg& given, bool is_start) {
    if (given.is_none()) return is_start == (step > 0) ? low : size + low;
    return std::clamp(given.integer() < 0 ? given.integer() + size : given.integer(), low, size + low);
  };
  const int64_t stop = bound(slice[2], false);
  const int64_t stride = std::clamp(step, -size - 1, size + 1);
  Arg::List result;
  for (int64_t i = bound(slice[1], true); step > 0 ? i < stop : i > stop; i += stride) result.push_back(items[i]);
  return result;
}

Arg get_item(Builder& b, const Args& a) {
  const Arg& x = a.at(0);
  const Arg& key = a.at(1);
  if (x.is_tensor()) return subscript(b, x.tensor(), key);
  if (is_sequence(x) && is_slice(key)) {
    const Arg::List items = sliced(items_of(b, x), key.list());
    return x.is_list() ? items : new_list(b, items);
  }
  if (x.object()) return found_in(b, *x.object(), Access::Item, key);
  const int64_t size = std::ssize(x.list());
  const int64_t index = key.integer();
  if (index < -size || index >= size) fail(ErrorKind::Index, "index {} is out of range for a tuple of {}", index, size);
  return x.list()[index < 0 ? index + size : index];
}

Arg set_item(Builder& b, const Args& a) {
  if (a.at(0).is_tensor()) {
    assign_subscript(b, a.at(0).tensor(), a.at(1), a.at(2));
    return {};
  }
  const ObjectRef object = object_of(a.at(0));
  if (object.kind == ObjectKind::List) {
    if (is_slice(a.at(1))) throw HostAccess("assigning to a slice of a list", true);
    const Sym size = objects(b).size(object);
    if (a.at(1).sym() < -size || a.at(1).sym() >= size)
      fail(ErrorKind::Index, "index {} is out of range for the list", key_text(a.at(1)));
  }
  objects(b).store(object, Access::Item, a.at(1), a.at(2));
  return {};
}

Sym length(Builder& b, const Arg& x) {
  if (x.object()) return objects(b).size(*x.object());
  if (!x.is_tensor()) return std::ssize(x.list());
  if (x.tensor().rank() == 0) fail(ErrorKind::Type, "a 0-d tensor has no length");
  return x.tensor().sizes[0];
}

Arg contains(Builder& b, const Args& a) {
  if (is_object(a.at(0), ObjectKind::Dict))
    return Literal(objects(b).find(*a.at(0).object(), Access::Item, a.at(1)).has_value());
  if (!is_sequence(a.at(0))) throw HostAccess(fmt::format("`in` of {}", a.at(0).describe()), false);
  return Literal(
      std::ranges::any_of(items_of(b, a.at(0)), [&](const Arg& item) { return are_equal(b, item, a.at(1)); }));
}

Arg is(Builder& b, const Args& a) {
  const Arg& x = a.at(0);
  const Arg& y = a.at(1);
  if (x.object() && y.object()) return Literal(objects(b).identical(*x.object(), *y.object()));
  if ((x.object() && y.is_tensor()) || (x.is_tensor() && y.object())) return Literal(false);
  if (x.literal() || y.literal()) return Literal(x.literal() && y.literal() && *x.literal() == *y.literal());
  if (x.is_tensor() && y.is_tensor()) {
    if (x.tensor().identity == y.tensor().identity) return Literal(true);
    if (!b.is_input(x.tensor()) || !b.is_input(y.tensor())) return Literal(false);
  }
  throw HostAccess("only the host knows whether these are one object", false);
}

// What a `for` steps through by index. A list stays itself, since the loop sees it grow.
Arg iterable(Builder& b, const Args& a) {
  return a.at(0).is_tensor() || is_object(a.at(0), ObjectKind::List) ? a.at(0) : new_list(b, items_of(b, a.at(0)));
}

// Whether a count by `step` has yet to reach `stop`.
bool precedes(const Sym& index, const Sym& stop, const Sym& step) {
  if (step == 0) fail(ErrorKind::Value, "the step of a range cannot be zero");
  return static_cast<bool>(step > 0 ? index < stop : index > stop);
}

Arg range(Builder& /*b*/, const Args& a) {
  const std::vector<int64_t> bounds = a.at(0).integers();
  if (bounds.empty() || bounds.size() > 3) fail(ErrorKind::Type, "expected one to three ints");
  const Sym step = bounds.size() == 3 ? bounds[2] : 1;
  Arg::List items;
  for (Sym i = bounds.size() > 1 ? bounds[0] : 0; precedes(i, bounds[bounds.size() > 1 ? 1 : 0], step); i = i + step) {
    if (std::ssize(items) == limits::kMostItems)
      fail("outside the head of a for loop, a range has at most {} items", limits::kMostItems);
    items.emplace_back(i);
  }
  return items;
}

Arg unpack(Builder& b, const Args& a) {
  const Arg::List items = items_of(b, a.at(0));
  if (a.at(1).sym() != std::ssize(items))
    fail(ErrorKind::Value, "expected {} values to unpack, but got {}", a.at(1).integer(), items.size());
  return items;
}

Arg zip(Builder& b, const Args& a) {
  std::vector<Arg::List> columns;
  for (const Arg& column : a.at(0).list()) columns.push_back(items_of(b, column));
  Arg::List rows;
  while (!columns.empty() &&
         std::ranges::all_of(columns, [&](const Arg::List& column) { return column.size() > rows.size(); })) {
    Arg::List row;
    for (const Arg::List& column : columns) row.push_back(column[rows.size()]);
    rows.emplace_back(std::move(row));
  }
  return rows;
}

Arg pop(Builder& b, const Args& a) {
  const Arg::List& given = a.at(1).list();
  if (is_object(a.at(0), ObjectKind::List) && given.size() <= 1) {
    return take(b, *a.at(0).object(), Access::Item, given.empty() ? Sym(-1) : given[0]);
  }
  const ObjectRef dict = receiver(a, ObjectKind::Dict);
  if (given.empty() || given.size() > 2) fail(ErrorKind::Type, "expected a key and perhaps a default");
  return given.size() == 2 && !objects(b).find(dict, Access::Item, given[0]) ? given[1]
                                                                             : take(b, dict, Access::Item, given[0]);
}

OpBody dict_view(bool keys, bool values) {
  return [=](Builder& b, const Args& a) -> Arg {
    const ObjectRef dict = receiver(a, ObjectKind::Dict);
    Arg::List items = objects(b).contents(dict);
    for (Arg& item : items) {
      if (!values) continue;
      const Arg value = found_in(b, dict, Access::Item, item);
      item = keys ? Arg::List{item, value} : value;
    }
    return items;
  };
}

void define_methods(OpTable& table) {
  table.define("method::append(Any self, Any value)", [](Builder& b, const Args& a) {
    objects(b).insert(receiver(a, ObjectKind::List), {}, a.at(1));
    return Arg();
  });
  table.define("method::extend(Any self, Any values)", [](Builder& b, const Args& a) {
    const ObjectRef list = receiver(a, ObjectKind::List);
    for (const Arg& item : items_of(b, a.at(1))) objects(b).insert(list, {}, item);
    return Arg();
  });
  table.define("method::insert(Any self, int index, Any value)", [](Builder& b, const Args& a) {
    const ObjectRef list = receiver(a, ObjectKind::List);
    const Sym size = objects(b).size(list);
    const Sym index = a.at(1).sym();
    objects(b).insert(list, index < 0 ? max(index + size, 0) : min(index, size), a.at(2));
    return Arg();
  });
  table.define("method::pop(Any self, Any arguments)", pop);
  table.define("method::get(Any self, Any key, Any default=None)", [](Builder& b, const Args& a) {
    return objects(b).find(receiver(a, ObjectKind::Dict), Access::Item, a.at(1)).value_or(a.at(2));
  });
  table.define("method::setdefault(Any self, Any key, Any default=None)", [](Builder& b, const Args& a) {
    const ObjectRef dict = receiver(a, ObjectKind::Dict);
    if (std::optional<Arg> value = objects(b).find(dict, Access::Item, a.at(1))) return *value;
    objects(b).store(dict, Access::Item, a.at(1), a.at(2));
    return a.at(2);
  });
  table.define("method::dim(Tensor self)", [](Builder&, const Args& a) -> Arg { return Sym(a.self().rank()); });
  table.define("method::keys(Any self)", dict_view(true, false));
  table.define("method::values(Any self)", dict_view(false, true));
  table.define("method::items(Any self)", dict_view(true, true));
}

void define_attributes(OpTable& table) {
  table.define("builtins::getattr(Any object, str name)", [](Builder& b, const Args& a) {
    if (a.at(0).is_tensor()) return tensor_attribute(b, a.self(), a.at(1).text());
    if (!a.at(0).object()) fail(ErrorKind::Attribute, "{} has no attribute {}", a.at(0).describe(), a.at(1).describe());
    return found_in(b, *a.at(0).object(), Access::Attribute, a.at(1));
  });
  table.define("builtins::hasattr(Any object, str name)", [](Builder& b, const Args& a) -> Arg {
    if (!a.at(0).object()) throw HostAccess("hasattr of something that is no object", false);
    return Literal(objects(b).find(*a.at(0).object(), Access::Attribute, a.at(1)).has_value());
  });
  table.define("builtins::setattr(Any object, str name, Any value)", [](Builder& b, const Args& a) {
    objects(b).store(object_of(a.at(0)), Access::Attribute, a.at(1), a.at(2));
    return Arg();
  });
  table.define("builtins::delattr(Any object, str name)", [](Builder&, const Args&) -> Arg {
    throw HostAccess("deleting an attribute may uncover its class's", true);
  });
}

}  // namespace

void define_container_ops(OpTable& table) {
  table.define("builtins::assign(Any value)", [](Builder&, const Args& a) { return a.at(0); });
  table.define("tiercel::boundary.default()", [](Builder&, const Args&) { return Arg(); });
  table.define("builtins::tuple(Any items=[])", [](Builder& b, const Args& a) -> Arg { return items_of(b, a.at(0)); });
  table.define("builtins::list(Any items=[])",
               [](Builder& b, const Args& a) { return new_list(b, items_of(b, a.at(0))); });
  table.define("builtins::dict(Any pairs=[])", [](Builder& b, const Args& a) -> Arg {
    const Arg pairs = is_object(a.at(0), ObjectKind::Dict) ? dict_view(true, true)(b, a) : a.at(0);
    const ObjectRef dict = objects(b).make(ObjectKind::Dict);
    for (const Arg& pair : items_of(b, pairs)) {
      const Arg::List parts = items_of(b, pair);
      if (parts.size() != 2) fail(ErrorKind::Value, "expected a key and a value, but got {} items", parts.size());
      objects(b).store(dict, Access::Item, parts[0], parts[1]);
    }
    return dict;
  });
  table.define("builtins::slice(Any start, Any stop, Any step)", [](Builder&, const Args& a) -> Arg {
    return Arg::List{Literal(Keyword{kSlice}), a.at(0), a.at(1), a.at(2)};
  });
  table.define("builtins::len(Any items)", [](Builder& b, const Args& a) -> Arg { return length(b, a.at(0)); });
  table.define("builtins::iterable(Any items)", iterable);
  table.define("builtins::range(Any arguments)", range);
  table.define("builtins::precedes(int index, int stop, int step)", [](Builder&, const Args& a) -> Arg {
    return Literal(precedes(a.at(0).sym(), a.at(1).sym(), a.at(2).sym()));
  });
  table.define("builtins::unpack(Any items, int count)", unpack);
  table.define("builtins::zip(Any arguments)", zip);
  table.define("builtins::enumerate(Any items, int start=0)", [](Builder& b, const Args& a) -> Arg {
    Arg::List pairs;
    for (const Arg& item : items_of(b, a.at(0))) pairs.emplace_back(Arg::List{a.at(1).sym() + std::ssize(pairs), item});
    return pairs;
  });
  table.define("builtins::reversed(Any items)", [](Builder& b, const Args& a) -> Arg {
    const Arg::List items = items_of(b, a.at(0));
    return Arg::List(items.rbegin(), items.rend());
  });

  table.define("operator::getitem(Any a, Any b)", get_item);
  table.define("operator::setitem(Any a, Any b, Any c)", set_item);
  table.define("operator::delitem(Any a, Any b)", [](Builder& b, const Args& a) {
    if (is_slice(a.at(1))) throw HostAccess("deleting a slice", true);
    take(b, object_of(a.at(0)), Access::Item, a.at(1));
    return Arg();
  });
  table.define("operator::contains(Any a, Any b)", contains);
  table.define("operator::is_(Any a, Any b)", is);
  define_attributes(table);
  define_methods(table);
}

}  // namespace tiercel
