// Shorthand for the ops that are written in terms of others. An exported program keeps such ops whole.
#pragma once

#include "ir/ops/families.h"
#include "ir/ops/op.h"
#include "ir/ops/shapes.h"

namespace tiercel {

// `name` is ATen's, without "aten." and without ".default".
inline Arg aten(Builder& b, std::string_view name, Arg::List args) {
  return invoke(b, fmt::format("aten.{}{}", name, name.find('.') == std::string_view::npos ? ".default" : ""),
                std::move(args));
}

inline Arg whole(const Sym& value) { return value; }
inline Arg real(double value) { return Literal(value); }
inline Arg flag(bool value) { return Literal(value); }
inline Arg wholes(const Sizes& values) { return Arg::List(values.begin(), values.end()); }

inline Arg plus(Builder& b, const Arg& x, const Arg& y) { return aten(b, "add.Tensor", {x, y}); }
inline Arg minus(Builder& b, const Arg& x, const Arg& y) { return aten(b, "sub.Tensor", {x, y}); }
inline Arg times(Builder& b, const Arg& x, const Arg& y) { return aten(b, "mul.Tensor", {x, y}); }
inline Arg over(Builder& b, const Arg& x, const Arg& y) { return aten(b, "div.Tensor", {x, y}); }

}  // namespace tiercel
