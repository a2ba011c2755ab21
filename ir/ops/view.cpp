// Ops that return views. They change only metadata.
#include <algorithm>

#include "ir/builder/refusals.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Fills in the one size that may be -1.
Sizes infer_sizes(Sizes sizes, const Sym& numel) {
  const auto reject = [&, asked = sizes] {
    fail("shape {} is invalid for {} elements", describe(asked), numel.hint());
  };
  Sym* unknown = nullptr;
  Sym known = 1;
  for (Sym& size : sizes) {
    if (size == -1 && !unknown) {
      unknown = &size;
      continue;
    }
    if (size < 2) size = size.pin();
    if (size < 0) reject();
    known = known * size;
  }
  if (unknown && known == 0) reject();
  if (unknown) *unknown = numel / known;
  if (product(sizes) != numel) reject();
  return sizes;
}

Arg view(Builder& b, const TensorRef& x, const Sizes& asked) {
  const Sizes sizes = infer_sizes(asked, x.numel());
  std::optional<Sizes> strides = view_strides(x, sizes);
  if (!strides) {
    fail("sizes {} with strides {} cannot be viewed as {}; use reshape", describe(x.sizes), describe(x.strides),
         describe(sizes));
  }
  return b.view(x, {sizes, std::move(*strides)}, x.offset);
}

Arg slice(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int dim = axis_of(a);
  const Sym& size = x.sizes[dim];
  const Sym step = a["step"].sym();
  if (step <= 0) fail("the step must be positive, but is {}", step.hint());
  const auto clamped = [&](const Arg& bound, const Sym& least, const Sym& otherwise) {
    if (bound.is_none() || bound.sym().is(INT64_MAX)) return bound.is_none() ? otherwise : size;
    const Sym place = bound.sym() < 0 ? bound.sym() + size : bound.sym();
    if (place < least) return least;
    return place > size ? size : place;
  };
  const Sym start = clamped(a["start"], 0, 0);
  const Sym length = (clamped(a["end"], start, size) - start - 1) / step + 1;
  return b.view(x, {with(x.sizes, dim, length), with(x.strides, dim, x.strides[dim] * step)},
                x.offset + start * x.strides[dim]);
}

Arg select_index(Builder& b, const Args& a) {
  const int dim = axis_of(a);
  const Sym& size = a.self().sizes[dim];
  const Sym index = a["index"].sym();
  if (index < -size || index >= size) {
    fail(ErrorKind::Index, "index {} is out of range for dimension {} with size {}", index.hint(), dim, size.hint());
  }
  return select(b, a.self(), dim, index < 0 ? index + size : index);
}

Arg squeeze(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const std::vector<bool> chosen = a["dim"].is_none() ? std::vector(x.rank(), true) : dim_flags(a["dim"], x.rank());
  std::vector<int> kept = row_major_order(x.rank());
  std::erase_if(kept, [&](int dim) { return chosen[dim] && x.sizes[dim] == 1; });
  return permute(b, x, kept);
}

Arg flatten(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int first = wrap_dim(a["start_dim"], x.rank());
  const int last = wrap_dim(a["end_dim"], x.rank());
  if (first > last) fail("start_dim cannot come after end_dim");
  if (x.rank() == 0) return reshape(b, x, {1});
  if (first == last) return x;
  const Sizes outside = concatenated(subrange(x.sizes, 0, first), subrange(x.sizes, last + 1, x.rank()));
  return reshape(b, x, inserted(outside, first, product(subrange(x.sizes, first, last + 1))));
}

Arg split_into(Builder& b, const TensorRef& x, int dim, const Sizes& lengths) {
  Arg::List pieces;
  Sym start = 0;
  for (const Sym& length : lengths) {
    pieces.emplace_back(narrow(b, x, dim, start, length));
    start = start + length;
  }
  if (start != x.sizes[dim]) fail("the sizes {} must add up to {}", describe(lengths), x.sizes[dim].hint());
  return pieces;
}

Arg split_evenly(Builder& b, const TensorRef& x, int dim, const Sym& length) {
  const Sym& size = x.sizes[dim];
  if (length < 0 || (length == 0 && size != 0)) fail("cannot split {} into pieces of {}", size.hint(), length.hint());
  Sizes lengths(size == 0 ? 1 : checked_pieces(((size - 1) / length + 1).pin()), length);
  lengths.back() = size - length * (std::ssize(lengths) - 1);
  return split_into(b, x, dim, lengths);
}

Arg chunk(Builder& b, const Args& a) {
  const int dim = axis_of(a);
  const int64_t chunks = a["chunks"].integer();
  if (chunks <= 0) fail("the number of chunks must be positive, but is {}", chunks);
  if (a.self().sizes[dim] == 0) return split_into(b, a.self(), dim, Sizes(checked_pieces(chunks), 0));
  return split_evenly(b, a.self(), dim, ceil_div(a.self().sizes[dim], chunks));
}

Arg as_strided(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Geometry geometry{a["size"].syms(), a["stride"].syms()};
  const auto negative = [](const Sym& value) { return static_cast<bool>(value < 0); };
  if (geometry.sizes.size() != geometry.strides.size()) fail("sizes and strides differ in length");
  const Sym offset = a["storage_offset"].is_none() ? x.offset : a["storage_offset"].sym();
  if (std::ranges::any_of(geometry.strides, negative) || negative(offset))
    fail("strides and offsets cannot be negative");
  const bool inside = geometry.empty() || offset + span_of(geometry) <= b.storage_size(x);
  // Of an input's storage, only the part that the input spans is known.
  if (b.is_input(x) && (!inside || !a["storage_offset"].is_none())) {
    throw Unsupported("as_strided that depends on where an input lies in its storage");
  }
  if (!inside) {
    fail("sizes {}, strides {} and offset {} reach past the storage's {} elements", describe(geometry.sizes),
         describe(geometry.strides), offset.hint(), b.storage_size(x).hint());
  }
  return b.view(x, geometry, offset);
}

Arg diagonal(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int rows = wrap_dim(a["dim1"], x.rank());
  const int columns = wrap_dim(a["dim2"], x.rank());
  if (rows == columns) fail("the two dimensions must differ");
  const int64_t shift = a["offset"].integer();
  const Sym height = x.sizes[rows] + std::min<int64_t>(shift, 0);
  const Sym width = x.sizes[columns] - std::max<int64_t>(shift, 0);
  Sym length = height < width ? height : width;
  Sym offset = x.offset + (shift >= 0 ? shift * x.strides[columns] : -(shift * x.strides[rows]));
  if (length <= 0) length = 0, offset = x.offset;
  const auto rest = [&](const Sizes& values) {
    return without(without(values, std::max(rows, columns)), std::min(rows, columns));
  };
  return b.view(
      x, {concatenated(rest(x.sizes), {length}), concatenated(rest(x.strides), {x.strides[rows] + x.strides[columns]})},
      offset);
}

Arg unfold(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int dim = wrap_dim(a["dimension"], x.rank());
  const Sym window = a["size"].sym();
  const Sym step = a["step"].sym();
  const Sym size = x.rank() == 0 ? Sym(1) : x.sizes[dim];
  if (window > size || step <= 0)
    fail("a window of {} with step {} does not fit size {}", window.hint(), step.hint(), size.hint());
  if (x.rank() == 0) return b.view(x, {{window}, {1}}, x.offset);
  return b.view(x,
                {concatenated(with(x.sizes, dim, (size - window) / step + 1), {window}),
                 concatenated(with(x.strides, dim, x.strides[dim] * step), {x.strides[dim]})},
                x.offset);
}

// An op that gives its argument the metadata of one of that argument's views.
void define_restride(OpTable& table, std::string_view signature, std::string_view view) {
  table.define(signature, [view](Builder& b, const Args& a) -> Arg {
    return b.restride(a.self(), invoke(b, view, a.all()).tensor());
  });
}

}  // namespace

void define_view_ops(OpTable& table) {
  const auto view_op = [](Builder& b, const Args& a) { return view(b, a.self(), a["size"].syms()); };
  table.define("view(Tensor(a) self, SymInt[] size)", view_op);
  table.define("_unsafe_view(Tensor self, SymInt[] size)", view_op);
  table.define("reshape(Tensor(a) self, SymInt[] shape)", [](Builder& b, const Args& a) -> Arg {
    return reshape(b, a.self(), infer_sizes(a["shape"].syms(), a.self().numel()));
  });
  table.define("reshape_as(Tensor(a) self, Tensor other)", [](Builder& b, const Args& a) -> Arg {
    return reshape(b, a.self(), infer_sizes(a["other"].tensor().sizes, a.self().numel()));
  });
  table.define("flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1)", flatten);
  table.define("alias(Tensor(a) self)",
               [](Builder& b, const Args& a) -> Arg { return b.view(a.self(), a.self(), a.self().offset); });
  table.define("detach(Tensor(a) self)", [](Builder& b, const Args& a) -> Arg {
    TensorRef result = b.view(a.self(), a.self(), a.self().offset);
    result.detached = true;
    return result;
  });

  // No gradient is ever recorded here, so there is nothing to cut.
  table.define("detach_(Tensor(a!) self)", [](Builder&, const Args& a) { return a.at(0); });

  table.define("permute(Tensor(a) self, int[] dims)", [](Builder& b, const Args& a) -> Arg {
    const int rank = a.self().rank();
    dim_flags(a["dims"], rank);
    std::vector<int> order;
    for (const int64_t dim : a["dims"].integers()) order.push_back(wrap_dim(dim, rank));
    if (std::ssize(order) != rank) fail("expected {} dimensions, but got {}", rank, order.size());
    return permute(b, a.self(), order);
  });
  table.define("transpose.int(Tensor(a) self, int dim0, int dim1)", [](Builder& b, const Args& a) -> Arg {
    return transpose(b, a.self(), wrap_dim(a["dim0"], a.self().rank()), wrap_dim(a["dim1"], a.self().rank()));
  });
  table.define("t(Tensor(a) self)", [](Builder& b, const Args& a) -> Arg {
    if (a.self().rank() > 2) fail("expected at most 2 dimensions, but got {}", a.self().rank());
    return transpose(b, a.self(), 0, a.self().rank() == 2 ? 1 : 0);
  });
  table.define("expand(Tensor(a) self, SymInt[] size, *, bool implicit=False)",
               [](Builder& b, const Args& a) -> Arg { return expand(b, a.self(), a["size"].syms()); });
  table.define("unsqueeze(Tensor(a) self, int dim)", [](Builder& b, const Args& a) -> Arg {
    return unsqueeze(b, a.self(), wrap_dim(a["dim"], a.self().rank() + 1));
  });
  table.define("squeeze(Tensor(a) self)", squeeze);
  table.define("squeeze.dim(Tensor(a) self, int dim)", squeeze);
  table.define("squeeze.dims(Tensor(a) self, int[] dim)", squeeze);

  table.define("slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1)", slice);
  table.define("select.int(Tensor(a) self, int dim, SymInt index)", select_index);
  table.define("split.Tensor(Tensor(a) self, SymInt split_size, int dim=0)",
               [](Builder& b, const Args& a) { return split_evenly(b, a.self(), axis_of(a), a["split_size"].sym()); });
  table.define("unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0)",
               [](Builder& b, const Args& a) { return invoke(b, "aten.split.Tensor", a.all()); });
  table.define("split_with_sizes(Tensor(a) self, SymInt[] split_sizes, int dim=0)",
               [](Builder& b, const Args& a) { return split_into(b, a.self(), axis_of(a), a["split_sizes"].syms()); });
  table.define("chunk(Tensor(a) self, int chunks, int dim=0)", chunk);
  table.define("unbind.int(Tensor(a) self, int dim=0)", [](Builder& b, const Args& a) -> Arg {
    const int dim = axis_of(a);
    const int64_t count = checked_pieces(a.self().sizes[dim].pin());
    Arg::List pieces;
    for (int64_t i = 0; i < count; ++i) pieces.emplace_back(select(b, a.self(), dim, i));
    return pieces;
  });

  table.define("as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)", as_strided);
  table.define("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1)", diagonal);
  table.define("unfold(Tensor(a) self, int dimension, int size, int step)", unfold);

  define_restride(table, "t_(Tensor(a!) self)", "aten.t.default");
  define_restride(table, "transpose_(Tensor(a!) self, int dim0, int dim1)", "aten.transpose.int");
  define_restride(table, "unsqueeze_(Tensor(a!) self, int dim)", "aten.unsqueeze.default");
  define_restride(table, "squeeze_(Tensor(a!) self)", "aten.squeeze.default");
  define_restride(table, "squeeze_.dim(Tensor(a!) self, int dim)", "aten.squeeze.dim");
  define_restride(table, "squeeze_.dims(Tensor(a!) self, int[] dim)", "aten.squeeze.dims");
  define_restride(table, "as_strided_(Tensor(a!) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)",
                  "aten.as_strided.default");
}

}  // namespace tiercel
