// Tuples, lists and subscripts, as the bodies of Python's operators need them.
#pragma once

#include "ir/builder/state.h"

namespace tiercel {

inline Objects& objects(Builder& b) { return b.state().objects(); }

inline bool is_object(const Arg& x, ObjectKind kind) { return x.object() && x.object()->kind == kind; }
inline bool is_sequence(const Arg& x) { return x.is_list() || is_object(x, ObjectKind::List); }
inline bool is_keyword(const Arg& x, std::string_view name) {
  return std::get_if<Keyword>(x.literal()) != nullptr && x.text() == name;
}
inline bool is_slice(const Arg& x) {
  return x.is_list() && x.list().size() == 4 && is_keyword(x.list().front(), kSlice);
}

// What iterating over a tuple, a list, a dict or a tensor gives.
Arg::List items_of(Builder& b, const Arg& x);
Arg new_list(Builder& b, const Arg::List& items);
// Python's `bool(x)` and `x == y`, with guards.
bool truth_of(Builder& b, const Arg& x);
bool are_equal(Builder& b, const Arg& x, const Arg& y);

// `x[key]` and `x[key] = value`.
TensorRef subscript(Builder& b, const TensorRef& x, const Arg& key);
void assign_subscript(Builder& b, const TensorRef& x, const Arg& key, const Arg& value);

}  // namespace tiercel
