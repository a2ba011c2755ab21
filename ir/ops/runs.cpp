#include "ir/ops/runs.h"

#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// So that threads can share one long run.
constexpr int64_t kLongestPiece = 256;

}  // namespace

TensorRef owners_of(Builder& b, const TensorRef& begins, const Sym& items) {
  const TensorRef marks = zeros(b, DType::Int64, {{items + 1}});
  b.scatter(marks, begins.sizes, Combine::Replace,
            [&](const Index& i) { return Builder::Update{{as_index(b.load(begins, i), items + 1)}, position(i[0])}; });
  return b.scan(Combine::Max, DType::Int64, {items}, 0, [&](const Index& i) { return b.load(marks, i); });
}

Runs::Runs(Builder& b, TensorRef begins, TensorRef ends, Sym items)
    : b_(b), begins_(std::move(begins)), ends_(std::move(ends)), items_(std::move(items)) {
  if (count() == 0 || items_ == 0) return;
  longest_ = min(ceil_div(items_, count()), kLongestPiece);
  // This leaves each run room for its pieces, with no need to add up those before it.
  const TensorRef firsts = b.map(DType::Int64, {begins_.sizes}, [&](const Index& i) {
    return position(i[0]) + (b.load(begins_, i) - b.load(begins_, {0})) / position(longest_);
  });
  owners_ = owners_of(b, firsts, count() + items_ / longest_);
  const auto owner = [&](const Index& i) { return Index{as_index(b.load(owners_, i), count())}; };
  piece_begins_ = b.map(DType::Int64, owners_, [&](const Index& i) {
    return b.load(begins_, owner(i)) + (position(i[0]) - b.load(firsts, owner(i))) * position(longest_);
  });
  piece_ends_ = b.map(DType::Int64, owners_, [&](const Index& i) { return b.load(ends_, owner(i)); });
}

TensorRef Runs::reduce(Combine combine, DType dtype, const Sizes& rest, const Element& element) const {
  const Expr identity = identity_of(combine, dtype);
  TensorRef totals = filled(b_, dtype, {inserted(rest, 0, count())}, identity);
  if (totals.empty() || items_ == 0) return totals;
  const auto owner = [&](const Index& i) { return as_index(b_.load(owners_, {i[0]}), count()); };
  const TensorRef pieces =
      b_.reduce(combine, dtype, {inserted(rest, 0, owners_.sizes[0])}, {longest_}, [&](const Index& i, const Index& k) {
        const Expr item = b_.load(piece_begins_, {i[0]}) + position(k[0]), end = b_.load(piece_ends_, {i[0]});
        // Past the end it reads the last item again, which is in the cache.
        const Sym read = as_index(maximum(minimum(item, end - 1), 0), items_);
        return select(item < end, cast(element(read, owner(i), without(i, 0)), dtype), identity);
      });
  b_.scatter(totals, pieces.sizes, combine,
             [&](const Index& i) { return Builder::Update{with(i, 0, owner(i)), b_.load(pieces, i)}; });
  return totals;
}

}  // namespace tiercel
