// Ops on the elements that are equal: the distinct ones, and the most common.
#include "ir/builder/state.h"
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// The rows of a matrix, in groups of equal neighbours.
class Groups {
 public:
  Groups(Builder& b, const TensorRef& rows) : b_(b), rows_(rows.sizes[0]) {
    const TensorRef starts =
        b.reduce(Combine::Max, DType::Bool, {{rows_}}, {rows.sizes[1]}, [&](const Index& i, const Index& k) {
          const Expr is_later = nonnegative(i[0] - 1);
          return ~is_later | ne(b.load(rows, {i[0], k[0]}), b.load(rows, {i[0] - 1, k[0]}, is_later));
        });
    count_ = b.state().read(aten(b, "sum", {starts}).tensor()).sym();
    if (count_ < 2) count_ = count_.pin();
    ordinals_ = aten(b, "cumsum", {starts, whole(0)}).tensor();
    // The last of a group's rows to write is the one that stays.
    edges_ = zeros(b, DType::Int64, {{count_ + 1}});
    b.scatter(edges_, {rows_}, Combine::Replace, [&](const Index& i) {
      return Builder::Update{{as_index(b.load(ordinals_, i), count_ + 1)}, position(i[0] + 1)};
    });
  }

  const Sym& count() const { return count_; }
  Sym first_row(const Sym& group) const { return as_index(b_.load(edges_, {group}), rows_); }
  Expr group_of(const Sym& row) const { return b_.load(ordinals_, {row}) - 1; }
  TensorRef sizes() const {
    return b_.map(DType::Int64, {{count_}},
                  [&](const Index& i) { return b_.load(edges_, {i[0] + 1}) - b_.load(edges_, i); });
  }

 private:
  Builder& b_;
  Sym rows_, count_;
  TensorRef ordinals_, edges_;
};

// The distinct elements or slices, each one's place among those, and how many there are of each.
OpBody distinct(bool sorts) {
  return [sorts](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const bool has_dim = !a["dim"].is_none();
    b.require_libraries();
    if (x.empty() || (has_dim && x.rank() == 0) || (sorts && x.dtype == DType::Bool))
      throw Unsupported("no elements, or truths, which need no sort");
    const int dim = has_dim ? wrap_dim(a["dim"], x.rank()) : 0;
    TensorRef slices = has_dim ? move_dim(b, x, dim, 0) : reshape(b, x, {x.numel()}), order;
    if (sorts) {
      const Arg sorted = aten(b, "sort.stable", {slices, flag(true)});
      slices = sorted.list()[0].tensor(), order = sorted.list()[1].tensor();
    }
    const Sym count = slices.sizes[0];
    const Groups groups(b, reshape(b, slices, {count, product(without(slices.sizes, 0))}));
    const TensorRef values = b.map(x.dtype, {with(slices.sizes, 0, groups.count())},
                                   [&](const Index& i) { return b.load(slices, with(i, 0, groups.first_row(i[0]))); });
    // Eager gives whatever comes at no cost to its kernel, asked for or not.
    TensorRef places = zeros(b, DType::Int64, {{has_dim || a["return_inverse"].flag() ? count : 0}});
    b.scatter(places, places.sizes, Combine::Replace, [&](const Index& i) {
      return Builder::Update{{sorts ? as_index(b.load(order, i), count) : i[0]}, groups.group_of(i[0])};
    });
    if (!has_dim && !places.empty()) places = reshape(b, places, x.sizes);
    return Arg::List{move_dim(b, values, 0, dim), places,
                     has_dim || a["return_counts"].flag() ? groups.sizes() : zeros(b, DType::Int64, {{0}})};
  };
}

// The least of the most common values, at the place that eager's sort puts last among its equals.
Arg most_common(Builder& b, const Args& a) {
  const TensorRef x = at_least_1d(b, a.self());
  const int dim = wrap_dim(a["dim"], x.rank());
  const Sym& length = x.sizes[dim];
  if (length == 0) fail(ErrorKind::Index, "cannot reduce a dimension of size 0 in sizes {}", describe(x.sizes));
  const Sizes kept = without(x.sizes, dim);
  const TensorRef rows = copy_of(b, reshape(b, move_dim(b, x, dim, x.rank() - 1), {product(kept), length}), x.dtype);
  if (is_float(x.dtype) && !x.empty() && b.state().read(aten(b, "any", {aten(b, "isnan", {rows})}).tensor()).flag())
    throw Unsupported("eager's sort has no order for a NaN here");
  const Arg sorted = aten(b, "sort", {rows});
  const TensorRef &values = sorted.list()[0].tensor(), &order = sorted.list()[1].tensor();
  const TensorRef starts = b.scan(Combine::Max, DType::Int64, rows.sizes, 1, [&](const Index& i) {
    return select(eq(b.load(values, i), b.load(values, {i[0], i[1] - 1}, nonnegative(i[1] - 1))), 0, position(i[1]));
  });
  const TensorRef runs =
      b.map(DType::Int64, starts, [&](const Index& i) { return position(i[1]) - b.load(starts, i); });
  const TensorRef best = aten(b, "argmax", {runs, whole(1)}).tensor();
  const Sizes sizes = a["keepdim"].flag() && a.self().rank() > 0 ? with(x.sizes, dim, 1) : kept;
  const auto picked = [&](const TensorRef& from) {
    const auto element = [&](const Index& i) { return b.load(from, {i[0], as_index(b.load(best, i), length)}); };
    return reshape(b, b.map(from.dtype, {best.sizes}, element), sizes);
  };
  return Arg::List{picked(values), picked(order)};
}

}  // namespace

void define_repeat_ops(OpTable& table) {
  const std::string wanted = "bool return_inverse=False, bool return_counts=False";
  table.define("_unique2(Tensor self, bool sorted=True, " + wanted + ")", distinct(true));
  table.define("unique_consecutive(Tensor self, " + wanted + ", int? dim=None)", distinct(false));
  table.define("mode(Tensor self, int dim=-1, bool keepdim=False)", most_common);
}

}  // namespace tiercel
