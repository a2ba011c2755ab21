// Sorting, order statistics and searches. A routine finds the places, and the values are gathered from them.
#include <cmath>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/indices.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

constexpr int64_t kLongestScannedSet = 64;
constexpr int64_t kShortestRadixSort = 1 << 15;

class Ordering {
 public:
  Ordering(Builder& b, const TensorRef& x, const Arg& dim)
      : b_(b), is_scalar_(x.rank() == 0), dim_(wrap_dim(dim, x.rank())), x_(at_least_1d(b, x)) {}

  const Sym& length() const { return x_.sizes[dim_]; }

  // The first `count` places of each row, along the same dimension.
  TensorRef places(const routine::Sort& how, const Sym& count, const std::optional<TensorRef>& ranks = {}) const {
    b_.require_libraries();
    const int last = x_.rank() - 1;
    const TensorRef rows = move_dim(b_, x_, dim_, last);
    const Geometry result{with(rows.sizes, last, count)};
    // A GPU's kernel takes dense rows of the widest types.
    std::vector operands = {b_.device().is_gpu() ? copy_of(b_, rows, is_float(x_.dtype) ? DType::Float64 : DType::Int64)
                                                 : rows};
    if (ranks) operands.push_back(move_dim(b_, *ranks, dim_, last));
    return move_dim(b_, result.empty() ? zeros(b_, DType::Int64, result) : b_.call(how, DType::Int64, result, operands),
                    last, dim_);
  }

  // The values and the indices.
  Arg pick(const Geometry& geometry, const Builder::Element& place) const {
    const TensorRef indices = b_.map(DType::Int64, geometry, place);
    const TensorRef values = b_.map(x_.dtype, geometry, [&](const Index& i) {
      return b_.load(x_, with(i, dim_, as_index(b_.load(indices, i), length())));
    });
    return is_scalar_ ? Arg::List{reshape(b_, values, {}), reshape(b_, indices, {})} : Arg::List{values, indices};
  }

  Arg first(const routine::Sort& how, const Sym& count, bool keeps_strides) const {
    const TensorRef order = places(how, count);
    return pick({order.sizes, keeps_strides ? preserved_strides(x_) : Sizes{}},
                [&](const Index& i) { return b_.load(order, i); });
  }

  // One of each row. `rank` gets the index of the result.
  Arg one(bool stable, bool keepdim, const Builder::Element& rank) const {
    const Geometry geometry{with(x_.sizes, dim_, 1)};
    const bool selects = !b_.device().is_gpu();
    const TensorRef order =
        selects ? places({.part = routine::Sort::Part::Last, .stable = stable}, 1, b_.map(DType::Int64, geometry, rank))
                : places({}, length());
    Arg::List results = pick(geometry, [&](const Index& i) {
                          return b_.load(order, selects ? i : with(i, dim_, as_index(rank(i), length())));
                        }).list();
    for (Arg& result : results) result = keepdim || is_scalar_ ? result.tensor() : select(b_, result.tensor(), dim_, 0);
    return results;
  }

  // With a NaN in the row, the median is the first NaN, unless those are skipped.
  Arg median(bool skips_nan, bool keepdim) const {
    if (length() == 0) fail(ErrorKind::Index, "cannot reduce a dimension of size 0 in sizes {}", describe(x_.sizes));
    const Reducer rows(b_, x_.sizes, Arg(Sym(dim_)));
    const TensorRef numbers = rows.reduce(Combine::Sum, length() <= INT32_MAX ? DType::Int32 : DType::Int64,
                                          [&](const Index& i) { return ~is_nan(b_.load(x_, i)); });
    return one(true, keepdim, [&](const Index& i) {
      const Expr count = is_float(x_.dtype) ? cast(rows.at(numbers, i), DType::Int64) : position(length());
      const Expr middle = apply(ScalarOp::ShiftRight, select(count > 0, count, position(length())) - 1, 1);
      return skips_nan ? middle : select(count < position(length()), count, middle);
    });
  }

 private:
  Builder& b_;
  bool is_scalar_;
  int dim_;
  TensorRef x_;
};

Arg sort(Builder& b, const Args& a) {
  const Ordering rows(b, a.self(), a["dim"]);
  const TensorRef& x = a.self();
  const bool descending = a["descending"].flag();
  // Eager leaves a broadcast dimension as it is, and sorts a long vector of integers by radix.
  const bool stable =
      a["stable"].flag() || x.rank() == 0 || x.strides[wrap_dim(a["dim"], x.rank())] == 0 ||
      (x.rank() == 1 && !is_float(x.dtype) && x.dtype != DType::Bool && !descending && x.numel() >= kShortestRadixSort);
  return rows.first({.descending = descending, .stable = stable}, rows.length(), true);
}

Sym checked_k(const Args& a, const Ordering& rows, int least) {
  Sym k = a["k"].sym();
  if (k < least || k > rows.length())
    fail("k is {}, which is out of range for size {}", k.hint(), rows.length().hint());
  if (a.self().dtype == DType::Bool) fail("it is not defined for bool");
  return k;
}

Arg top_k(Builder& b, const Args& a) {
  const Ordering rows(b, a.self(), a["dim"]);
  const Sym k = checked_k(a, rows, 0);
  return rows.first({.part = routine::Sort::Part::First,
                     .descending = a["largest"].flag(),
                     .sorted = a["sorted"].flag(),
                     .stable = false},
                    a.self().rank() == 0 ? 1 : k, false);
}

Arg kth_value(Builder& b, const Args& a) {
  const Ordering rows(b, a.self(), a["dim"]);
  const Sym k = checked_k(a, rows, 1);
  return rows.one(false, a["keepdim"].flag(), [&](const Index&) { return position(k - 1); });
}

OpBody median(bool skips_nan) {
  return [skips_nan](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    if (x.dtype == DType::Bool) fail("it is not defined for bool");
    if (!a["dim"].is_none()) return Ordering(b, x, a["dim"]).median(skips_nan, a["keepdim"].flag());
    if (x.empty()) return filled(b, x.dtype, {}, constant(DType::Float32, NAN));
    return Ordering(b, reshape(b, x, {x.numel()}), Sym(0)).median(skips_nan, false).list().front();
  };
}

// A binary search, with every value taking each step together.
TensorRef search(Builder& b, const TensorRef& sequence, const Arg& values, bool right, DType result) {
  const Sizes sizes = values.is_tensor() ? values.tensor().sizes : Sizes{};
  const int last = sequence.rank() - 1;
  if (last < 0 || (last > 0 && (sizes.size() != sequence.sizes.size() ||
                                !equal(without(sizes, last), without(sequence.sizes, last))))) {
    fail("values of sizes {} cannot be looked up in sizes {}", describe(sizes), describe(sequence.sizes));
  }
  const DType dtype = result_type(b, {sequence, values});
  if (dtype == DType::Bool) fail("it is not defined for bool");
  const Sym& length = sequence.sizes[last];
  TensorRef low = zeros(b, DType::Int64, {sizes});
  TensorRef high = filled(b, DType::Int64, {sizes}, position(length));
  for (int step = doublings_to(length + 1); step > 0; --step) {
    const auto middle = [&](const Index& i) {
      return apply(ScalarOp::ShiftRight, b.load(low, i) + b.load(high, i), 1);
    };
    const TensorRef goes_up = b.map(DType::Bool, {sizes}, [&](const Index& i) {
      const Sym place = as_index(minimum(middle(i), position(length - 1)), length);
      const Expr there = cast(b.load(sequence, last > 0 ? with(i, last, place) : Index{place}), dtype);
      const Expr value = cast(value_at(b, values, i), dtype);
      return (b.load(low, i) < b.load(high, i)) & ~(right ? there > value : there >= value);
    });
    const TensorRef next = b.map(DType::Int64, {sizes}, [&](const Index& i) {
      return select(b.load(goes_up, i), middle(i) + 1, b.load(low, i));
    });
    high = b.map(DType::Int64, {sizes},
                 [&](const Index& i) { return select(b.load(goes_up, i), b.load(high, i), middle(i)); });
    low = next;
  }
  return convert(b, low, result);
}

Arg search_sorted(Builder& b, const Args& a) {
  TensorRef sequence = (a["boundaries"].is_none() ? a["sorted_sequence"] : a["boundaries"]).tensor();
  const std::string side = a["side"].is_none() ? (a["right"].flag() ? "right" : "left") : a["side"].text();
  if (side != "right" && (side != "left" || a["right"].flag()))
    fail("side must be 'left' or 'right', and agree with right");
  if (!a["boundaries"].is_none() && sequence.rank() != 1) fail("the boundaries must be a vector");
  if (!a["sorter"].is_none()) {
    require_sizes("the sorter", a["sorter"].tensor(), sequence.sizes);
    sequence = invoke(b, "aten.gather.default", {sequence, Sym(-1), a["sorter"]}).tensor();
  }
  return search(b, sequence, a["self"], side == "right", a["out_int32"].flag() ? DType::Int32 : DType::Int64);
}

Arg is_in(Builder& b, const Args& a) {
  const Arg& elements = a.at(0);
  const DType dtype = result_type(b, {elements, a.at(1)});
  if (dtype == DType::Bool) fail("it is not defined for bool");
  const TensorRef tests = a.at(1).is_tensor() ? reshape(b, a.at(1).tensor(), {a.at(1).tensor().numel()})
                                              : filled(b, dtype, {{1}}, a.at(1).number());
  const Sizes sizes = elements.is_tensor() ? elements.tensor().sizes : Sizes{};
  const auto wanted = [&](const Index& i) { return cast(value_at(b, elements, i), dtype); };
  TensorRef found;
  if (tests.numel() <= kLongestScannedSet) {
    found = b.reduce(Combine::Max, DType::Bool, {sizes}, tests.sizes,
                     [&](const Index& i, const Index& k) { return eq(wanted(i), cast(b.load(tests, k), dtype)); });
  } else {
    const TensorRef sorted = invoke(b, "aten.sort.default", {convert(b, tests, dtype)}).list().front().tensor();
    // The search needs an order, which the NaNs at the end would break.
    const TensorRef ordered = b.map(dtype, sorted, [&](const Index& k) {
      return select(is_nan(b.load(sorted, k)), identity_of(Combine::Min, dtype), b.load(sorted, k));
    });
    const TensorRef places = search(b, ordered, b.map(dtype, {sizes}, wanted), false, DType::Int64);
    found = b.map(DType::Bool, {sizes}, [&](const Index& i) {
      return eq(wanted(i),
                b.load(sorted, {as_index(minimum(b.load(places, i), position(tests.numel() - 1)), tests.numel())}));
    });
  }
  return a["invert"].flag() ? invoke(b, "aten.logical_not.default", {found}) : found;
}

}  // namespace

void define_sorting_ops(OpTable& table) {
  table.define("sort(Tensor self, int dim=-1, bool descending=False)", sort);
  table.define("sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)", sort);
  table.define("argsort(Tensor self, int dim=-1, bool descending=False)",
               [](Builder& b, const Args& a) -> Arg { return sort(b, a).list().back(); });
  table.define("topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)", top_k);
  table.define("kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)", kth_value);
  for (const std::string name : {"median", "nanmedian"}) {
    table.define(name + "(Tensor self)", median(name == "nanmedian"));
    table.define(name + ".dim(Tensor self, int dim, bool keepdim=False)", median(name == "nanmedian"));
  }
  for (const std::string_view type : {"Tensor", "Scalar"}) {
    const std::string_view options = "*, bool out_int32=False, bool right=False";
    table.define(
        fmt::format("searchsorted.{0}(Tensor sorted_sequence, {0} self, {1}, str? side=None, Tensor? sorter=None)",
                    type, options),
        search_sorted);
    table.define(fmt::format("bucketize.{0}({0} self, Tensor boundaries, {1})", type, options), search_sorted);
  }
  const std::string options = ", *, bool assume_unique=False, bool invert=False)";
  table.define("isin.Tensor_Tensor(Tensor elements, Tensor test_elements" + options, is_in);
  table.define("isin.Tensor_Scalar(Tensor elements, Scalar test_element" + options, is_in);
  table.define("isin.Scalar_Tensor(Scalar element, Tensor test_elements" + options, is_in);
}

}  // namespace tiercel
