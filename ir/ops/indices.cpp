#include "ir/ops/indices.h"

#include "ir/ops/op.h"
#include "ir/ops/shapes.h"

namespace tiercel {

CheckedIndices::CheckedIndices(Builder& b, TensorRef indices, const TensorRef& indexed, int dim, Negative negative,
                               ErrorKind error)
    : b_(&b), indices_(std::move(indices)), size_(indexed.sizes.at(dim)), negative_(negative) {
  if (indices_.dtype != DType::Int64 && indices_.dtype != DType::Int32) {
    fail(ErrorKind::Index, "indices must be int64 or int32, but are {}", name_of(indices_.dtype));
  }
  const auto index = [&](const Index& i) { return cast(b.load(indices_, i), DType::Int64); };
  const Expr least = position(negative == Negative::Wraps ? -size_ : Sym(0));
  b.check(indices_.sizes, [&](const Index& i) { return (index(i) < least) | (index(i) >= position(size_)); }, index,
          {error, fmt::format("index {{0}} is out of range for dimension {} with size {{1}}", dim), size_});
}

Sym CheckedIndices::at(const Index& where) const {
  const Expr index = cast(load_broadcast(*b_, indices_, where), DType::Int64);
  return as_index(negative_ == Negative::Wraps ? select(index < 0, index + position(size_), index) : index, size_);
}

namespace {

// A mask stands for the coordinates of its true elements.
Arg::List without_masks(Builder& b, const TensorRef& x, const Arg::List& given) {
  Arg::List indices;
  for (const Arg& index : given) {
    if (index.is_none() || (index.tensor().dtype != DType::Bool && index.tensor().dtype != DType::UInt8)) {
      indices.push_back(index);
      continue;
    }
    const TensorRef& mask = index.tensor();
    if (mask.rank() == 0) throw Unsupported("indexing by one bool");
    require_mask_fits(mask, x, static_cast<int>(indices.size()));
    const TensorRef coordinates = invoke(b, "aten.nonzero.default", {mask}).tensor();
    for (int dim = 0; dim < mask.rank(); ++dim) indices.emplace_back(select(b, coordinates, 1, dim));
  }
  return indices;
}

}  // namespace

void require_mask_fits(const TensorRef& mask, const TensorRef& x, int first) {
  if (first + mask.rank() > x.rank() || !equal(mask.sizes, subrange(x.sizes, first, first + mask.rank()))) {
    fail(ErrorKind::Index, "a mask of sizes {} does not match sizes {}", describe(mask.sizes), describe(x.sizes));
  }
}

AdvancedIndex::AdvancedIndex(Builder& b, const TensorRef& x, const Arg::List& given) : by_dim_(x.rank()) {
  const Arg::List indices = without_masks(b, x, given);
  if (std::ssize(indices) > x.rank())
    fail(ErrorKind::Index, "too many indices for a tensor of {} dimensions", x.rank());
  std::vector<int> indexed;
  Sizes shape;
  for (int dim = 0; dim < std::ssize(indices); ++dim) {
    if (indices[dim].is_none()) continue;
    shape = broadcast_sizes(shape, indices[dim].tensor().sizes);
    indexed.push_back(dim);
  }
  if (indexed.empty()) fail(ErrorKind::Index, "at least one index must be a tensor");
  // The indices' dimensions take the place of those they index if these are adjacent, and otherwise go first.
  first_ = indexed.back() - indexed.front() + 1 == std::ssize(indexed) ? indexed.front() : 0;
  count_ = static_cast<int>(shape.size());
  Geometry rest = x;
  for (auto dim = indexed.rbegin(); dim != indexed.rend(); ++dim)
    rest = {without(rest.sizes, *dim), without(rest.strides, *dim)};
  const auto spliced = [&](Sizes outside, const Sizes& inside) {
    outside.insert(outside.begin() + first_, inside.begin(), inside.end());
    return outside;
  };
  result_.sizes = spliced(rest.sizes, shape);
  std::vector<Sizes> strides = {spliced(rest.strides, Sizes(count_))};
  for (const int dim : indexed) {
    const TensorRef& index = indices[dim].tensor();
    strides.push_back(spliced(Sizes(rest.rank()), broadcast_strides(index, shape)));
    const bool used = !result_.empty() || x.sizes[dim] == 0;
    by_dim_[dim].emplace(b, used ? index : b.view(index, {{0}, {1}}, 0), x, dim, CheckedIndices::Negative::Wraps);
  }
  result_.strides = nearest_dense_strides(result_.sizes, strides);
}

Index AdvancedIndex::source(const Index& where) const {
  const Index picked = subrange(where, first_, first_ + count_);
  const Index rest = concatenated(subrange(where, 0, first_), subrange(where, first_ + count_, result_.rank()));
  Index source;
  auto next = rest.begin();
  for (const std::optional<CheckedIndices>& indices : by_dim_)
    source.push_back(indices ? indices->at(picked) : *next++);
  return source;
}

void check_index_fits(const TensorRef& index, const TensorRef& x, int dim) {
  bool fits = index.rank() == x.rank();
  for (int d = 0; fits && d < x.rank(); ++d) fits = d == dim || index.sizes[d] <= x.sizes[d];
  if (!fits && !index.empty())
    fail("indices of sizes {} do not fit sizes {}", describe(index.sizes), describe(x.sizes));
}

}  // namespace tiercel
