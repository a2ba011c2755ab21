#include "ir/ops/sequences.h"

#include <algorithm>

#include "ir/ops/op.h"

namespace tiercel {
namespace {

bool is_number(const Arg& x) { return x.is_int() || x.is_real() || x.is_bool(); }

}  // namespace

Arg::List items_of(Builder& b, const Arg& x) {
  if (x.is_tensor()) return invoke(b, "aten.unbind.int", {x}).list();
  return x.object() ? objects(b).contents(*x.object()) : x.list();
}

Arg new_list(Builder& b, const Arg::List& items) {
  const ObjectRef list = objects(b).make(ObjectKind::List);
  for (const Arg& item : items) objects(b).insert(list, {}, item);
  return list;
}

bool truth_of(Builder& b, const Arg& x) {
  if (x.is_tensor()) {
    if (x.tensor().numel() != 1) fail("the truth of {} is ambiguous", x.describe());
    return truth_of(b, b.state().read(x.tensor()));
  }
  if (x.object()) return static_cast<bool>(objects(b).size(*x.object()) != 0);
  if (x.is_list()) return !x.list().empty();
  if (x.is_real()) return b.holds(ne(x.number(), 0));
  if (const auto* text = std::get_if<std::string>(x.literal())) return !text->empty();
  return std::get_if<DType>(x.literal()) || std::get_if<Keyword>(x.literal()) || x.flag();
}

bool are_equal(Builder& b, const Arg& x, const Arg& y) {
  if (is_number(x) && is_number(y)) {
    if (!x.is_real() && !y.is_real()) return static_cast<bool>(x.sym() == y.sym());
    return b.holds(eq(cast(x.number(), DType::Float64), cast(y.number(), DType::Float64)));
  }
  for (const Arg* side : {&x, &y}) {
    if (side->is_tensor()) throw Unsupported("comparing containers that hold tensors");
    if (side->complex_number()) throw Unsupported("comparing complex numbers");
    if (side->object() && !is_sequence(*side)) throw HostAccess("comparing objects", false);
  }
  if (is_sequence(x) && is_sequence(y) && x.is_list() == y.is_list()) {
    if (x.object() && objects(b).identical(*x.object(), *y.object())) return true;
    return std::ranges::equal(items_of(b, x), items_of(b, y), [&](const Arg& p, const Arg& q) {
      // A list may hold itself.
      if (p.object() && q.object()) throw HostAccess("comparing nested objects", false);
      return are_equal(b, p, q);
    });
  }
  return x.literal() && y.literal() && *x.literal() == *y.literal();
}

}  // namespace tiercel
