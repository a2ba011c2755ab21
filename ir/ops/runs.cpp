#include "ir/ops/runs.h"

#include "ir/builder/state.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Below the first, a piece's total costs as much to move as its items. The second lets threads share one long run.
constexpr int64_t kShortestPiece = 4, kLongestPiece = 256;
constexpr int64_t kPiecesInMeanRun = 4;

}  // namespace

TensorRef owners_of(Builder& b, const TensorRef& begins, const Sym& items) {
  const TensorRef marks = zeros(b, DType::Int64, {{items + 1}});
  b.scatter(marks, begins.sizes, Combine::Replace,
            [&](const Index& i) { return Builder::Update{{as_index(b.load(begins, i), items + 1)}, position(i[0])}; });
  return b.scan(Combine::Max, DType::Int64, {items}, 0, [&](const Index& i) { return b.load(marks, i); });
}

Pieces::Pieces(Builder& b, const TensorRef& begins, const TensorRef& firsts, const Sym& count, const Sym& length)
    : b_(b), runs_(begins.sizes[0]), owners_(owners_of(b, firsts, count)) {
  begins_ = b.map(DType::Int64, owners_, [&](const Index& i) {
    return b.load(begins, {run(i[0])}) + (position(i[0]) - b.load(firsts, {run(i[0])})) * position(length);
  });
}

Runs::Runs(Builder& b, TensorRef begins, TensorRef ends, Sym items)
    : b_(b), begins_(std::move(begins)), ends_(std::move(ends)), items_(std::move(items)) {
  if (count() == 0 || items_ == 0) return;
  // An op can wait for few numbers, so this one also says whether the runs are all alike: then it is 0.
  const TensorRef longest = b.reduce(Combine::Max, DType::Int64, {}, {count()},
                                     [&](const Index&, const Index& i) { return maximum(length(i[0]), 1); });
  const TensorRef are_alike = b.reduce(Combine::Min, DType::Bool, {}, {count()}, [&](const Index&, const Index& i) {
    return eq(length(i[0]) * position(count()), position(items_));
  });
  longest_ = b.state().read(filled(b, DType::Int64, {}, select(b.load(are_alike, {}), 0, b.load(longest, {})))).sym();
}

TensorRef Runs::reduce(Combine combine, DType dtype, const Sizes& rest, const Element& element) const {
  const Expr identity = identity_of(combine, dtype);
  const Geometry result{inserted(rest, 0, count())};
  if (result.empty() || items_ == 0) return filled(b_, dtype, result, identity);
  const auto masked = [&](const Expr& item, const Sym& run, const Index& i) {
    const Expr end = b_.load(ends_, {run});
    // Past the end it reads the last item again, which is in the cache.
    const Sym read = as_index(maximum(minimum(item, end - 1), 0), items_);
    return select(item < end, cast(element(read, run, without(i, 0)), dtype), identity);
  };
  if (longest_ == 0) {
    const Sym mean = items_ / count();
    return b_.reduce(combine, dtype, result, {mean},
                     [&](const Index& i, const Index& k) { return element(i[0] * mean + k[0], i[0], without(i, 0)); });
  }
  if (longest_ * count() * 3 <= items_ * 4) {
    return b_.reduce(combine, dtype, result, {max(longest_, 2)}, [&](const Index& i, const Index& k) {
      return masked(b_.load(begins_, {i[0]}) + position(k[0]), i[0], i);
    });
  }
  TensorRef totals = filled(b_, dtype, result, identity);
  // Each run wastes one piece, in which no row is on its way from memory.
  const Sym piece = min(items_ / (count() * kPiecesInMeanRun), kLongestPiece);
  if (piece < kShortestPiece) {
    const TensorRef owners = owners_of(b_, begins_, items_);
    b_.scatter(totals, inserted(rest, 0, items_), combine, [&](const Index& i) {
      const Sym run = as_index(b_.load(owners, {i[0]}), count());
      const Expr is_inside = (position(i[0]) >= b_.load(begins_, {run})) & (position(i[0]) < b_.load(ends_, {run}));
      return Builder::Update{with(i, 0, run),
                             select(is_inside, cast(element(i[0], run, without(i, 0)), dtype), identity)};
    });
    return totals;
  }
  // This leaves each run room for its pieces, with no need to add up those before it.
  const TensorRef firsts = b_.map(DType::Int64, {begins_.sizes}, [&](const Index& i) {
    return position(i[0]) + (b_.load(begins_, i) - b_.load(begins_, {0})) / position(piece);
  });
  const Pieces pieces(b_, begins_, firsts, count() + items_ / piece, piece);
  const TensorRef parts = b_.reduce(
      combine, dtype, {inserted(rest, 0, pieces.count())}, {piece},
      [&](const Index& i, const Index& k) { return masked(pieces.begin(i[0]) + position(k[0]), pieces.run(i[0]), i); });
  b_.scatter(totals, parts.sizes, combine,
             [&](const Index& i) { return Builder::Update{with(i, 0, pieces.run(i[0])), b_.load(parts, i)}; });
  return totals;
}

}  // namespace tiercel
