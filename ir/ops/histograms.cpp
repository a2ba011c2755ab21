// Counting elements by their bins.
#include <cmath>

#include "ir/builder/state.h"
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

struct Range {
  Expr low, high;
};

// A bin for each element. Those outside the range get the one after the last.
using Binning = std::function<Expr(const Sym& element)>;

TensorRef flat(Builder& b, const TensorRef& x) { return reshape(b, x, {x.numel()}); }

void require_wide_floats(Builder& b, const TensorRef& x) {
  b.require_libraries();
  if (!is_float(x.dtype) || is_half(x.dtype)) throw Unsupported("a histogram of integers or of 16-bit floats");
}

TensorRef count(Builder& b, const Sym& elements, const Sym& bins, const Binning& bin_of,
                const std::optional<TensorRef>& weights, DType dtype) {
  const TensorRef places = b.map(DType::Int64, {{elements}}, [&](const Index& i) { return bin_of(i[0]); });
  const TensorRef totals = zeros(b, weights ? dtype : DType::Int64, {{bins + 1}});
  b.scatter(totals, {elements}, Combine::Sum, [&](const Index& i) {
    return Builder::Update{{as_index(b.load(places, i), bins + 1)}, weights ? b.load(*weights, i) : position(1)};
  });
  return copy_of(b, narrow(b, totals, 0, 0, bins), dtype);
}

// The given one, or else that of the vector's elements, widened if it is a point.
Range range_of(Builder& b, const TensorRef& x, const std::optional<Range>& given) {
  const auto extreme = [&](std::string_view name) {
    return cast(b.load(aten(b, name, {x}).tensor(), {}), DType::Float64);
  };
  const Range unit{constant(DType::Float64, 0), constant(DType::Float64, 1)};
  const auto [low, high] = given ? *given : x.empty() ? unit : Range{extreme("min"), extreme("max")};
  Expr is_bad = ~((low <= high) & (abs(low) < HUGE_VAL) & (abs(high) < HUGE_VAL));
  b.check(
      {}, [&](const Index&) { return is_bad; }, [&](const Index&) { return is_bad; },
      {ErrorKind::Runtime, "the range must be finite, and its end cannot be below its start"});
  return {low, high};
}

Range widened(const Range& range, double margin) {
  const Expr is_point = eq(range.low, range.high);
  return {select(is_point, range.low - margin, range.low), select(is_point, range.high + margin, range.high)};
}

Expr even_bin(const Expr& x, const Expr& low, const Expr& high, const Sym& bins) {
  const Expr place = (x - low) * cast(position(bins), x->type) / (high - low);
  return maximum(minimum(cast(select(place > 0, minimum(place, 0x1p62), 0), DType::Int64), position(bins - 1)), 0);
}

Sym bin_count(const Arg& bins) {
  if (bins.sym() < 1) fail("there must be a bin, but there are {}", bins.sym().hint());
  return bins.sym();
}

Arg count_in_even_bins(Builder& b, const Args& a) {
  require_wide_floats(b, a.self());
  const TensorRef x = flat(b, a.self());
  const Sym bins = bin_count(a["bins"]);
  const Range given{cast(a["min"].number(), DType::Float64), cast(a["max"].number(), DType::Float64)};
  const bool is_given = x.empty() || b.holds(ne(given.low, given.high));
  const Range range = widened(range_of(b, x, is_given ? std::optional(given) : std::nullopt), 1);
  const Expr low = cast(range.low, x.dtype), high = cast(range.high, x.dtype);
  const auto bin_of = [&](const Sym& i) {
    const Expr value = b.load(x, {i});
    return select((value >= low) & (value <= high), even_bin(value, low, high, bins), position(bins));
  };
  return count(b, x.numel(), bins, bin_of, std::nullopt, x.dtype);
}

Arg count_integers(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Sym least = a["minlength"].sym();
  if (least < 0) fail("minlength cannot be negative");
  if (!is_integer(x.dtype) || x.rank() != 1) fail("expected a vector of integers, but got {}", a.at(0).describe());
  if (x.empty()) return zeros(b, DType::Int64, {{least}});
  std::optional<TensorRef> weights;
  if (!a["weights"].is_none()) require_sizes("the weights", weights.emplace(a["weights"].tensor()), x.sizes);
  const auto value = [&](const Index& i) { return cast(b.load(x, i), DType::Int64); };
  b.check(x.sizes, [&](const Index& i) { return (value(i) < 0) | (value(i) >= INT64_MAX - 1); }, value,
          {ErrorKind::Runtime, "{0} cannot have a bin"});
  const TensorRef needed = b.reduce(Combine::Max, DType::Int64, {}, x.sizes, [&](const Index&, const Index& i) {
    return maximum(value(i) + 1, position(least));
  });
  const Sym bins = b.state().read(needed).sym();
  const DType dtype = !weights ? DType::Int64 : weights->dtype == DType::Float32 ? DType::Float32 : DType::Float64;
  return count(b, x.numel(), bins, [&](const Sym& i) { return value({i}); }, weights, dtype);
}

// One dimension of a histogram.
class Bins {
 public:
  // `bins` is their edges, or their number.
  Bins(Builder& b, TensorRef values, const Arg& bins, const std::optional<Range>& range)
      : b_(b), values_(std::move(values)) {
    if (bins.is_tensor()) {
      edges_ = copy_of(b, bins.tensor(), bins.tensor().dtype);
      require_same_dtype(values_, edges_);
      if (edges_.rank() != 1 || edges_.sizes[0] < 2) fail("the edges must be a vector of at least 2 elements");
      found_ = aten(b, "bucketize.Tensor", {values_, edges_, flag(false), flag(true)}).tensor();
      return;
    }
    const auto [low, high] = widened(range_of(b, values_, range), 0.5);
    edges_ = aten(b, "linspace.Tensor_Tensor",
                  {filled(b, DType::Float64, {}, low), filled(b, DType::Float64, {}, high), whole(bin_count(bins) + 1),
                   Literal(values_.dtype)})
                 .tensor();
  }

  const TensorRef& edges() const { return edges_; }
  Sym count() const { return edges_.sizes[0] - 1; }
  Expr edge(const Sym& place) const { return b_.load(edges_, {place}); }
  Expr holds(const Sym& i) const { return (value(i) >= edge(0)) & (value(i) <= edge(count())); }

  Expr bin_of(const Sym& i) const {
    if (found_) return minimum(b_.load(*found_, {i}) - 1, position(count() - 1));
    // The edges were rounded, so the guess may be out by one.
    const Expr guess = even_bin(value(i), edge(0), edge(count()), count());
    const Sym place = as_index(guess, count());
    const Expr bin =
        guess + cast(value(i) >= edge(place + 1), DType::Int64) - cast(value(i) < edge(place), DType::Int64);
    return minimum(bin, position(count() - 1));
  }

 private:
  Expr value(const Sym& i) const { return b_.load(values_, {i}); }

  Builder& b_;
  TensorRef values_, edges_;
  std::optional<TensorRef> found_;
};

// `points` has a coordinate for each of `bins`, along its last dimension.
std::vector<Bins> bins_of(Builder& b, const Args& a, const TensorRef& points, const Arg::List& bins) {
  require_wide_floats(b, points);
  if (points.rank() < 2 || bins.empty() || points.sizes.back() != std::ssize(bins))
    fail("points of sizes {} do not suit {} sets of bins", describe(points.sizes), bins.size());
  if (!a["range"].is_none() && a["range"].list().size() != 2 * bins.size())
    fail("the range must have two ends for each dimension");
  std::vector<Bins> dims;
  for (int d = 0; d < std::ssize(bins); ++d) {
    const auto end = [&](int side) { return cast(a["range"].list()[2L * d + side].number(), DType::Float64); };
    dims.emplace_back(b, flat(b, select(b, points, points.rank() - 1, d)), bins[d],
                      a["range"].is_none() ? std::nullopt : std::optional(Range{end(0), end(1)}));
  }
  return dims;
}

TensorRef histogram_of(Builder& b, const Args& a, const Sizes& points, const std::vector<Bins>& dims) {
  const DType dtype = a.self().dtype;
  std::optional<TensorRef> weights;
  if (!a["weight"].is_none()) {
    require_same_dtype(a.self(), a["weight"].tensor());
    require_sizes("the weight", at_least_1d(b, a["weight"].tensor()), points.empty() ? Sizes{1} : points);
    weights = flat(b, a["weight"].tensor());
  }
  Sizes sizes;
  for (const Bins& bins : dims) sizes.push_back(bins.count());
  const auto bin_of = [&](const Sym& i) {
    Expr bin = position(0), is_inside = boolean(true);
    for (const Bins& bins : dims)
      bin = bin * position(bins.count()) + bins.bin_of(i), is_inside = is_inside & bins.holds(i);
    return select(is_inside, bin, position(product(sizes)));
  };
  TensorRef counts = reshape(b, count(b, product(points), product(sizes), bin_of, weights, dtype), sizes);
  if (!a["density"].flag()) return counts;
  const TensorRef total = aten(b, "sum", {counts}).tensor();
  return b.map(dtype, {sizes}, [&](const Index& i) {
    Expr density = b.load(counts, i) / b.load(total, {});
    for (size_t d = 0; d < dims.size(); ++d) density = density / (dims[d].edge(i[d] + 1) - dims[d].edge(i[d]));
    return density;
  });
}

Arg histogram(Builder& b, const Args& a) {
  const std::vector<Bins> dims = bins_of(b, a, reshape(b, a.self(), {a.self().numel(), 1}), {a["bins"]});
  if (!a["weight"].is_none() && !equal(a["weight"].tensor().sizes, a.self().sizes))
    throw Unsupported("a weight of other sizes");
  return Arg::List{histogram_of(b, a, a.self().sizes, dims), dims.front().edges()};
}

Arg histogram_of_points(Builder& b, const Args& a) {
  const std::vector<Bins> dims = bins_of(b, a, a.self(), a["bins"].list());
  return histogram_of(b, a, subrange(a.self().sizes, 0, a.self().rank() - 1), dims);
}

Arg edges_for_points(Builder& b, const Args& a) {
  Arg::List edges;
  for (const Bins& bins : bins_of(b, a, a.self(), a["bins"].list())) edges.emplace_back(bins.edges());
  return edges;
}

}  // namespace

void define_histogram_ops(OpTable& table) {
  table.define("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", count_in_even_bins);
  table.define("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0)", count_integers);
  const std::string weighted = "Tensor? weight=None, bool density=False)", ranged = "float[]? range=None, " + weighted;
  table.define("histogram.bins_tensor(Tensor self, Tensor bins, *, " + weighted, histogram);
  table.define("histogram.bin_ct(Tensor self, int bins=100, *, " + ranged, histogram);
  table.define("_histogramdd_bin_edges(Tensor self, int[] bins, *, " + ranged, edges_for_points);
  table.define("_histogramdd_from_bin_cts(Tensor self, int[] bins, *, " + ranged, histogram_of_points);
  table.define("_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, " + weighted, histogram_of_points);
}

}  // namespace tiercel
