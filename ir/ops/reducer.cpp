#include "ir/ops/reducer.h"

#include <cmath>

#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

std::vector<bool> reduced_dims(const Arg& dims, int rank) {
  return dims.is_none() || (dims.is_list() && dims.list().empty()) ? std::vector(rank, true) : dim_flags(dims, rank);
}

}  // namespace

Reducer::Reducer(Builder& b, Sizes sizes, std::vector<bool> reduced)
    : b_(b),
      sizes_(std::move(sizes)),
      reduced_(std::move(reduced)),
      kept_(pick(sizes_, false)),
      window_(pick(sizes_, true)) {}

Reducer::Reducer(Builder& b, const Sizes& sizes, const Arg& dims)
    : Reducer(b, sizes, reduced_dims(dims, static_cast<int>(sizes.size()))) {}

Index Reducer::pick(const Index& whole, bool reduced) const {
  Index part;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    if (reduced_[dim] == reduced) part.push_back(whole[dim]);
  }
  return part;
}

Index Reducer::kept(const Index& whole) const { return pick(whole, false); }
Sym Reducer::place(const Index& whole) const { return dot(pick(whole, true), contiguous_strides(window_)); }

Index Reducer::whole(const Index& kept, const Index& window) const {
  Index index;
  auto next_kept = kept.begin();
  auto next_window = window.begin();
  for (const bool reduced : reduced_) index.push_back(reduced ? *next_window++ : *next_kept++);
  return index;
}

TensorRef Reducer::reduce(Combine combine, DType dtype, const Element& element) const {
  return b_.reduce(combine, dtype, {kept_}, window_,
                   [&](const Index& kept, const Index& window) { return element(whole(kept, window)); });
}

TensorRef Reducer::mean(DType dtype, const Element& element) const {
  const DType type = compute_type(dtype);
  const TensorRef sum = reduce(Combine::Sum, type, element);
  return b_.map(dtype, {kept_}, [&](const Index& i) { return b_.load(sum, i) / cast(position(count()), type); });
}

TensorRef Reducer::shaped(const TensorRef& result, bool keepdim) const {
  if (!keepdim) return result;
  Sizes sizes = sizes_;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (reduced_[dim]) sizes[dim] = 1;
  }
  return b_.view(result, {sizes, contiguous_strides(sizes)}, 0);
}

DType accumulation_dtype(const Args& a) {
  return a["dtype"].dtype_or(is_float(a.self().dtype) ? a.self().dtype : DType::Int64);
}

Builder::Element elements_as(Builder& b, const TensorRef& x, DType dtype) {
  return [&b, &x, dtype](const Index& i) { return cast(b.load(x, i), dtype); };
}

TensorRef with_rows_in_memory(Builder& b, const TensorRef& x, int dim) {
  constexpr int64_t kLeastElements = 1 << 14;
  if (x.device.is_gpu() || dim != x.rank() - 1 || x.numel().hint() < kLeastElements || x.strides[dim].hint() <= 1)
    return x;
  TensorRef copy = b.uninitialized(x.dtype, {x.sizes});
  b.store(copy, [&](const Index& i) { return b.load(x, i); });
  return copy;
}

Softmax softmax(Builder& b, const TensorRef& given, int dim, DType dtype, bool zero_if_all_masked) {
  const TensorRef x = with_rows_in_memory(b, given, dim);
  const DType type = compute_type(dtype);
  const Reducer rows(b, x.sizes, Arg(Sym(dim)));
  const auto value = [&](const Index& i) { return cast(b.load(x, i), dtype); };
  const TensorRef peak = rows.reduce(Combine::Max, type, value);
  const TensorRef weight = b.map(type, {x.sizes}, [&](const Index& i) { return exp(value(i) - rows.at(peak, i)); });
  const TensorRef total = rows.reduce(Combine::Sum, type, [&](const Index& i) { return b.load(weight, i); });
  const TensorRef shares = b.map(dtype, {x.sizes}, [&](const Index& i) {
    const Expr share = b.load(weight, i) * (1 / rows.at(total, i));
    return zero_if_all_masked ? select(eq(rows.at(peak, i), -HUGE_VAL), 0, share) : share;
  });
  return {shares, peak, total};
}

}  // namespace tiercel
