// Copies, conversions and fills. Several of these return their argument itself when there is nothing to do, and a
// later write through the result must then reach it.
#include "ir/builder/state.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/mutation.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

DType target_dtype(const Args& a) {
  return a["other"].is_tensor() ? a["other"].tensor().dtype : a["dtype"].dtype_or(a.self().dtype);
}

Arg clone(Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  return copy_of(b, a.self(), target_dtype(a), format_strides(a["memory_format"], a.self()));
}

Arg to(Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  if (a["other"].is_tensor()) b.require_here(a["other"].tensor());
  const TensorRef& x = a.self();
  const Arg& format = a["memory_format"];
  const auto suggested = [&] {
    if (!suggests_channels_last(x)) return "contiguous_format";
    return x.rank() == 4 ? "channels_last" : "channels_last_3d";
  };
  const bool format_fits = format.is_none() || format.text() == "preserve_format" || format.text() == suggested();
  return target_dtype(a) == x.dtype && x.device == b.device() && format_fits && !a["copy"].flag() ? x : clone(b, a);
}

bool has_format(const TensorRef& x, const std::string& format) {
  return format.starts_with("channels_last") ? x.rank() == (format == "channels_last" ? 4 : 5) && is_channels_last(x)
                                             : is_contiguous(x);
}

Arg contiguous(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const std::string& format = a["memory_format"].text();
  const bool fits = has_format(x, format);
  if (!fits && format == "preserve_format") fail("preserve_format is not supported");
  return fits ? x : clone(b, a);
}

Arg copy_into(Builder& b, const Args& a) {
  const TensorRef& destination = a.self();
  if (a["src"].is_tensor()) {
    const TensorRef& source = a["src"].tensor();
    if (source.identity == destination.identity) return destination;
    expand(b, source, destination.sizes);
    // `x[i] += y` ends by copying x[i] onto itself.
    if (source.storage == destination.storage && same(source.offset, destination.offset) &&
        same(source.sizes, destination.sizes) && same(source.strides, destination.strides)) {
      return destination;
    }
    reject_partial_overlap(b, destination, source);
  }
  b.assign(destination, [&](const Index& i) { return value_at(b, a["src"], i); });
  return destination;
}

Arg fill(Builder& b, const TensorRef& x, const Arg& value) {
  if (value.is_tensor() && value.tensor().rank() != 0) fail("the value must be 0-d, but is {}", value.describe());
  Expr element = value.is_tensor() ? b.load(value.tensor(), {}) : checked_scalar(b, value, x.dtype);
  // An expanded tensor may be filled with a number. From a tensor on its own device, eager copies, and so refuses.
  const bool copies = value.is_tensor() && value.tensor().device == x.device;
  Geometry distinct = x;
  for (int dim = 0; dim < x.rank() && !copies; ++dim) {
    if (x.sizes[dim] > 1 && x.strides[dim] == 0) distinct.sizes[dim] = 1;
  }
  b.assign(b.view(x, distinct, x.offset), [&](const Index&) { return element; });
  return x;
}

bool are_same_elements(Builder& b, const TensorRef& x, const TensorRef& y) {
  const std::optional<Sym> bytes = x.storage == y.storage ? Sym(0) : b.state().distance(x, y);
  bool are_same =
      bytes && x.dtype == y.dtype && equal(x.sizes, y.sizes) && *bytes == (x.offset - y.offset) * size_of(x.dtype);
  for (int dim = 0; are_same && dim < x.rank(); ++dim) are_same = x.sizes[dim] == 1 || x.strides[dim] == y.strides[dim];
  return are_same;
}

// A `copy_` whose source may overlap its destination in any way.
Arg write_back(Builder& b, const Args& a) {
  const TensorRef source = expand(b, a["src"].tensor(), a.self().sizes);
  if (!are_same_elements(b, a.self(), source)) b.assign(a.self(), [&](const Index& i) { return b.load(source, i); });
  return a.at(0);
}

}  // namespace

void define_copy_ops(OpTable& table) {
  table.define("clone(Tensor self, *, MemoryFormat? memory_format=None)", clone);
  table.define("contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format)", contiguous);
  table.define("method::is_contiguous(Tensor self, MemoryFormat memory_format=contiguous_format)",
               [](Builder&, const Args& a) -> Arg { return Literal(has_format(a.self(), a.at(1).text())); });
  const std::string options = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";
  const std::string how = "bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None";
  table.define("to.dtype(Tensor(a) self, ScalarType dtype, " + how + ")", to);
  table.define("to.device(Tensor(a) self, Device device, ScalarType dtype, " + how + ")", to);
  table.define("to.other(Tensor(a) self, Tensor other, " + how + ")", to);
  table.define("to.dtype_layout(Tensor(a) self, *, " + options + ", " + how + ")", to);
  table.define("type_as(Tensor self, Tensor other)", to);
  table.define("_to_copy(Tensor self, *, " + options + ", bool non_blocking=False, MemoryFormat? memory_format=None)",
               clone);
  // What a float argument goes through in a graph for training.
  table.define("prims::convert_element_type.default(Tensor a, ScalarType dtype)", clone);
  table.define("lift_fresh_copy(Tensor self)",
               [](Builder& b, const Args& a) -> Arg { return copy_of(b, a.self(), a.self().dtype); });

  table.define("copy_(Tensor(a!) self, Tensor src, bool non_blocking=False)", copy_into);
  table.define("copy(Tensor self, Tensor src, bool non_blocking=False)", [](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    b.require_here(x);
    return copy_of(b, expand(b, a["src"].tensor(), x.sizes), x.dtype, preserved_strides(x));
  });
  const auto fill_op = [](Builder& b, const Args& a) { return fill(b, a.self(), a["value"]); };
  table.define("fill_.Tensor(Tensor(a!) self, Tensor value)", fill_op);
  table.define("fill_.Scalar(Tensor(a!) self, Scalar value)", fill_op);
  for (const std::string_view type : {"Tensor", "Scalar"}) {
    table.define(fmt::format("fill.{0}(Tensor self, {0} value)", type), [](Builder& b, const Args& a) {
      b.require_here(a.self());
      return fill(b, zeros(b, a.self().dtype, {a.self().sizes, preserved_strides(a.self())}), a["value"]);
    });
  }
  table.define("zero_(Tensor(a!) self)", [](Builder& b, const Args& a) { return fill(b, a.self(), Sym(0)); });

  // See restored_writes.h.
  table.define("tiercel::write_back.default(Tensor(a!) self, Tensor src)", write_back);
  table.define("tiercel::own_copy.default(Any value)", [](Builder& b, const Args& a) {
    if (a.at(0).object()) throw Unsupported("a copy of what Tiercel cannot read");
    return a.at(0).is_tensor() ? invoke(b, "aten.clone.default", a.all()) : a.at(0);
  });
}

}  // namespace tiercel
