// Ops whose result has a size that is read from data.
#include "ir/builder/state.h"
#include "ir/ops/families.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

TensorRef flat(Builder& b, const TensorRef& x) { return reshape(b, x, {x.numel()}); }

Sym total_of(Builder& b, const TensorRef& counts) {
  const DType type = counts.dtype == DType::Bool && counts.numel() <= INT32_MAX ? DType::Int32 : DType::Int64;
  const auto count = [&](const Index&, const Index& i) { return b.load(counts, i); };
  Sym total = b.state().read(b.reduce(Combine::Sum, type, {}, counts.sizes, count)).sym();
  return total < 2 ? total.pin() : total;
}

// The row-major places of the first `count` nonzero elements. Where there are fewer, the rest are -1.
TensorRef places_of_nonzeros(Builder& b, const TensorRef& x, const Sym& count, bool are_enough) {
  const TensorRef mask = flat(b, convert(b, x, DType::Bool));
  if (!b.device().is_gpu()) {
    const Sym most = count <= mask.numel() ? count : mask.numel();
    if (most == 0) return filled(b, DType::Int64, {{count}}, position(-1));
    // A stable sort that puts the truths first.
    TensorRef first =
        b.call(routine::Sort{.part = routine::Sort::Part::First, .descending = true}, DType::Int64, {{most}}, {mask});
    if (are_enough) return first;
    return b.map(DType::Int64, {{count}}, [&](const Index& i) {
      const Expr place = b.load(first, {min(i[0], most - 1)});
      return select(in_range(i[0], most) & b.load(mask, {as_index(place, mask.numel())}), place, -1);
    });
  }
  const TensorRef ranks = invoke(b, "aten.cumsum.default", {mask, Sym(0)}).tensor();
  // The other elements go to one more place at the end.
  const TensorRef places = filled(b, DType::Int64, {{count + 1}}, position(-1));
  b.scatter(places, mask.sizes, Combine::Replace, [&](const Index& i) {
    const Expr rank = select(b.load(mask, i), minimum(b.load(ranks, i) - 1, position(count)), position(count));
    return Builder::Update{{as_index(rank, count + 1)}, position(i[0])};
  });
  return narrow(b, places, 0, 0, count);
}

Sym checked_place(const Expr& place, const TensorRef& x) { return as_index(maximum(place, 0), x.numel()); }

Arg nonzero(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const bool is_static = !a["size"].is_none();
  const Sym count = is_static ? a["size"].sym() : total_of(b, convert(b, x, DType::Bool));
  const Expr fill = is_static ? a["fill_value"].number() : position(0);
  const Geometry geometry{{count, x.rank()}, is_static ? Sizes{} : Sizes{1, max(count, 1)}};
  if (x.empty()) return filled(b, DType::Int64, geometry, fill);
  const TensorRef places = places_of_nonzeros(b, x, count, !is_static);
  return b.map(DType::Int64, geometry, [&](const Index& i) {
    const Expr place = b.load(places, {i[0]});
    const Index coords = unflatten(checked_place(place, x), x.sizes);
    Expr coordinate = position(coords.back());
    for (int dim = x.rank() - 2; dim >= 0; --dim)
      coordinate = select(nonnegative(dim - i[1]), position(coords[dim]), coordinate);
    return select(place < 0, fill, coordinate);
  });
}

Arg masked_select(Builder& b, const Args& a) {
  require_mask(a["mask"].tensor());
  const Sizes sizes = broadcast_sizes(a.self().sizes, a["mask"].tensor().sizes);
  const TensorRef mask = expand(b, a["mask"].tensor(), sizes);
  const TensorRef places = places_of_nonzeros(b, mask, total_of(b, mask), true);
  const TensorRef x = flat(b, expand(b, a.self(), sizes));
  return b.map(x.dtype, {places.sizes},
               [&](const Index& i) { return b.load(x, {checked_place(b.load(places, i), x)}); });
}

Arg repeat_interleave(Builder& b, const Args& a) {
  const TensorRef& repeats = a.self();
  if (repeats.rank() != 1 || (repeats.dtype != DType::Int64 && repeats.dtype != DType::Int32))
    fail("the repeats must be a vector of int64 or int32");
  if (repeats.empty()) return zeros(b, repeats.dtype, {{0}});
  const auto times = [&](const Index& i) { return b.load(repeats, i); };
  b.check(repeats.sizes, [&](const Index& i) { return times(i) < 0; }, times,
          {ErrorKind::Runtime, "a number of repeats cannot be {0}"});
  const Sym total = a["output_size"].is_none() ? total_of(b, repeats) : a["output_size"].sym();
  const TensorRef ends = invoke(b, "aten.cumsum.default", {repeats, Sym(0)}).tensor();
  const auto sum = [&](const Index&) { return b.load(ends, {repeats.numel() - 1}); };
  b.check({}, [&](const Index& i) { return ne(sum(i), position(total)); }, sum,
          {ErrorKind::Runtime, "the repeats add up to {0}, not to {1}", total});
  // Each run's end marks a step in the result.
  const TensorRef steps = zeros(b, DType::Int64, {{total + 1}});
  b.scatter(steps, repeats.sizes, Combine::Sum,
            [&](const Index& i) { return Builder::Update{{as_index(b.load(ends, i), total + 1)}, position(1)}; });
  return invoke(b, "aten.cumsum.default", {narrow(b, steps, 0, 0, total), Sym(0), Literal(repeats.dtype)});
}

}  // namespace

void define_selection_ops(OpTable& table) {
  table.define("nonzero(Tensor self)", nonzero);
  table.define("nonzero_static(Tensor self, *, SymInt size, int fill_value=-1)", nonzero);
  table.define("masked_select(Tensor self, Tensor mask)", masked_select);
  table.define("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None)", repeat_interleave);
}

}  // namespace tiercel
