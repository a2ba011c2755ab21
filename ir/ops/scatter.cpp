// Ops that write through tensors of indices. Where an index repeats, the last write wins.
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/indices.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using Negative = CheckedIndices::Negative;
using Writer = std::function<void(Builder& b, const TensorRef& destination, const Args& a)>;

enum class CopyLayout { Contiguous, Preserved };

// The op that writes to its first argument, and the one that writes to a copy of it.
void define_writer(OpTable& table, std::string_view name, std::string_view overload, std::string_view arguments,
                   CopyLayout layout, const Writer& write) {
  table.define(fmt::format("{}{}(Tensor self, {})", name, overload, arguments), [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    TensorRef copy = copy_of(b, x, x.dtype, layout == CopyLayout::Preserved ? preserved_strides(x) : Sizes{});
    write(b, copy, a);
    return copy;
  });
  table.define(fmt::format("{}_{}(Tensor(a!) self, {})", name, overload, arguments), [=](Builder& b, const Args& a) {
    write(b, a.self(), a);
    return a.at(0);
  });
}

// `x[mask] = value` needs no size from data when the value is one number.
bool put_under_mask(Builder& b, const TensorRef& x, const Arg::List& indices, const TensorRef& value) {
  const auto is_tensor = [](const Arg& index) { return index.is_tensor(); };
  const auto found = std::ranges::find_if(indices, is_tensor);
  if (std::ranges::count_if(indices, is_tensor) != 1 || found->tensor().dtype != DType::Bool || value.numel() != 1)
    return false;
  const TensorRef& mask = found->tensor();
  const int first = static_cast<int>(found - indices.begin());
  const int end = first + mask.rank();
  if (end > x.rank() || !equal(mask.sizes, subrange(x.sizes, first, end))) {
    fail(ErrorKind::Index, "a mask of sizes {} does not match sizes {}", describe(mask.sizes), describe(x.sizes));
  }
  b.assign(x, [&](const Index& i) {
    return select(b.load(mask, subrange(i, first, end)), cast(b.load(value, Index(value.rank())), x.dtype),
                  b.load(x, i));
  });
  return true;
}

void index_put(Builder& b, const TensorRef& x, const Args& a) {
  const bool accumulate = a["accumulate"].flag();
  if (!accumulate && put_under_mask(b, x, a["indices"].list(), a["values"].tensor())) return;
  require_same_dtype(x, a["values"].tensor());
  const AdvancedIndex selection(b, x, a["indices"].list());
  const TensorRef values = expand(b, a["values"].tensor(), selection.result().sizes);
  b.scatter(x, values.sizes, accumulate ? Combine::Sum : Combine::Replace,
            [&](const Index& i) { return Builder::Update{selection.source(i), b.load(values, i)}; });
}

Writer along_index(Combine combine) {
  return [combine](Builder& b, const TensorRef& destination, const Args& a) {
    const TensorRef x = at_least_1d(b, destination);
    const TensorRef index = at_least_1d(b, a["index"].tensor());
    const TensorRef source = at_least_1d(b, a["source"].tensor());
    const int dim = wrap_dim(a["dim"], x.rank());
    require_same_dtype(x, source);
    if (index.rank() != 1 || !equal(source.sizes, with(x.sizes, dim, index.sizes[0]))) {
      fail(ErrorKind::Index, "a source of sizes {} and indices of sizes {} do not fit sizes {}", describe(source.sizes),
           describe(index.sizes), describe(x.sizes));
    }
    const CheckedIndices places(b, index, x, dim, Negative::Fails);
    const Expr alpha = a["alpha"].is_none() ? constant(x.dtype, 1) : checked_scalar(b, a["alpha"], x.dtype);
    b.scatter(x, source.sizes, combine, [&](const Index& i) {
      return Builder::Update{with(i, dim, places.at({i[dim]})), b.load(source, i) * alpha};
    });
  };
}

Writer elementwise_index(Combine combine) {
  return [combine](Builder& b, const TensorRef& destination, const Args& a) {
    const TensorRef x = at_least_1d(b, destination);
    const TensorRef index = at_least_1d(b, a["index"].tensor());
    const int dim = wrap_dim(a["dim"], x.rank());
    if (index.empty()) return;
    check_index_fits(index, x, dim);
    std::optional<TensorRef> source;
    if (a.at(3).is_tensor()) {
      source = at_least_1d(b, a.at(3).tensor());
      require_same_dtype(x, *source);
      check_index_fits(index, *source, -1);
    }
    const CheckedIndices places(b, index, x, dim, Negative::Fails, ErrorKind::Runtime);
    b.scatter(x, index.sizes, combine, [&](const Index& i) {
      return Builder::Update{with(i, dim, places.at(i)),
                             source ? b.load(*source, i) : checked_scalar(b, a.at(3), x.dtype)};
    });
  };
}

}  // namespace

void define_scatter_ops(OpTable& table) {
  using enum CopyLayout;
  define_writer(table, "index_put", "", "Tensor?[] indices, Tensor values, bool accumulate=False", Preserved,
                index_put);
  define_writer(table, "index_copy", "", "int dim, Tensor index, Tensor source", Contiguous,
                along_index(Combine::Replace));
  define_writer(table, "index_add", "", "int dim, Tensor index, Tensor source, *, Scalar alpha=1", Contiguous,
                along_index(Combine::Sum));
  define_writer(table, "scatter", ".src", "int dim, Tensor index, Tensor src", Contiguous,
                elementwise_index(Combine::Replace));
  define_writer(table, "scatter", ".value", "int dim, Tensor index, Scalar value", Contiguous,
                elementwise_index(Combine::Replace));
  define_writer(table, "scatter_add", "", "int dim, Tensor index, Tensor src", Contiguous,
                elementwise_index(Combine::Sum));
}

}  // namespace tiercel
