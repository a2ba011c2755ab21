// Ops that write through tensors of indices. Where an index repeats, the last write wins.
#include <algorithm>
#include <ranges>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/indices.h"
#include "ir/ops/mutation.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using Negative = CheckedIndices::Negative;
using Writer = std::function<void(Builder& b, const TensorRef& destination, const Args& a)>;

enum class CopyLayout { Contiguous, Preserved };

// Eager raises for some of these, and for the rest reads what it has already written.
void reject_overlaps(const TensorRef& destination, const Args& a) {
  for (const Arg& arg : a.all() | std::views::drop(1)) {
    if (arg.is_tensor() && arg.tensor().storage == destination.storage)
      throw Unsupported("a source that shares memory with the destination");
  }
}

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
    reject_overlaps(a.self(), a);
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
  require_mask_fits(mask, x, first);
  b.assign(x, [&](const Index& i) {
    return select(b.load(mask, subrange(i, first, end)), cast(b.load(value, Index(value.rank())), x.dtype),
                  b.load(x, i));
  });
  return true;
}

void index_put(Builder& b, const TensorRef& x, const Args& a) {
  decline_expanded(x);
  const bool accumulate = a["accumulate"].flag();
  if (!accumulate && put_under_mask(b, x, a["indices"].list(), a["values"].tensor())) return;
  require_same_dtype(x, a["values"].tensor());
  const AdvancedIndex selection(b, x, a["indices"].list());
  const TensorRef values = expand(b, a["values"].tensor(), selection.result().sizes);
  b.scatter(x, values.sizes, accumulate ? Combine::Sum : Combine::Replace,
            [&](const Index& i) { return Builder::Update{selection.source(i), b.load(values, i)}; });
}

Combine combine_named(const std::string& name) {
  if (name == "sum" || name == "add" || name == "mean") return Combine::Sum;
  if (name == "prod" || name == "multiply") return Combine::Product;
  if (name != "amax" && name != "amin") fail("reduce must be sum, prod, mean, amax or amin, but is '{}'", name);
  return name == "amax" ? Combine::Max : Combine::Min;
}

// An op with a `reduce` argument combines as that says, and may leave out what was there before.
void scatter_combined(Builder& b, const TensorRef& x, const Args& a, Combine combine, const Sizes& domain,
                      const std::function<Builder::Update(const Index&)>& update) {
  if (a["reduce"].is_none()) return b.scatter(x, domain, combine, update);
  combine = combine_named(a["reduce"].text());
  const bool includes_self = a["include_self"].is_none() || a["include_self"].flag();
  const auto put = [&](const TensorRef& into, Combine how, const Expr& value) {
    b.scatter(into, domain, how, [&](const Index& i) { return Builder::Update{update(i).where, value}; });
  };
  if (!includes_self) put(x, Combine::Replace, identity_of(combine, x.dtype));
  b.scatter(x, domain, combine, update);
  if (a["reduce"].text() != "mean") return;
  if (x.dtype == DType::Bool) fail("a mean is not defined for bool");
  const TensorRef counts =
      filled(b, is_float(x.dtype) ? compute_type(x.dtype) : x.dtype, {x.sizes}, boolean(includes_self));
  put(counts, Combine::Sum, boolean(true));
  b.assign(x, [&](const Index& i) {
    const Expr count = select(eq(b.load(counts, i), 0), 1, b.load(counts, i));
    return is_float(x.dtype) ? b.load(x, i) / count : floored_quotient(b.load(x, i), count);
  });
}

Writer along_index(Combine combine) {
  return [combine](Builder& b, const TensorRef& destination, const Args& a) {
    const TensorRef x = at_least_1d(b, destination);
    const TensorRef index = at_least_1d(b, a["index"].tensor());
    const TensorRef source = at_least_1d(b, a["source"].tensor());
    const int dim = wrap_dim(a["dim"], x.rank());
    require_same_dtype(x, source);
    if (x.dtype == DType::Bool && !a["reduce"].is_none()) fail("it is not defined for bool");
    if (index.rank() != 1 || !equal(source.sizes, with(x.sizes, dim, index.sizes[0]))) {
      fail(ErrorKind::Index, "a source of sizes {} and indices of sizes {} do not fit sizes {}", describe(source.sizes),
           describe(index.sizes), describe(x.sizes));
    }
    const CheckedIndices places(b, index, x, dim, Negative::Fails);
    const Expr alpha = a["alpha"].is_none() ? constant(x.dtype, 1) : checked_scalar(b, a["alpha"], x.dtype);
    scatter_combined(b, x, a, combine, source.sizes, [&](const Index& i) {
      return Builder::Update{with(i, dim, places.at({i[dim]})), b.load(source, i) * alpha};
    });
  };
}

void index_fill(Builder& b, const TensorRef& destination, const Args& a) {
  decline_expanded(destination);
  const TensorRef x = at_least_1d(b, destination);
  const TensorRef index = at_least_1d(b, a["index"].tensor());
  const int dim = wrap_dim(a["dim"], x.rank());
  const Arg& value = a["value"];
  if (index.rank() != 1 || (value.is_tensor() && value.tensor().rank() != 0))
    fail(ErrorKind::Index, "the index must be a vector, and the value 0-d");
  const Expr fill = value.is_tensor() ? b.load(value.tensor(), {}) : checked_scalar(b, value, x.dtype);
  const CheckedIndices places(b, index, x, dim, Negative::Wraps);
  b.scatter(x, with(x.sizes, dim, index.sizes[0]), Combine::Replace,
            [&](const Index& i) { return Builder::Update{with(i, dim, places.at({i[dim]})), fill}; });
}

void put(Builder& b, const TensorRef& x, const Args& a) {
  const TensorRef& index = a["index"].tensor();
  const TensorRef& given = a["source"].tensor();
  require_same_dtype(x, given);
  if (given.numel() != index.numel())
    fail(ErrorKind::Index, "there are {} indices for {} values", index.numel().hint(), given.numel().hint());
  const TensorRef source = reshape(b, given, index.sizes);
  const CheckedIndices places(b, index, reshape(b, x, {x.numel()}), 0, Negative::Wraps);
  b.scatter(x, index.sizes, a["accumulate"].flag() ? Combine::Sum : Combine::Replace,
            [&](const Index& i) { return Builder::Update{unflatten(places.at(i), x.sizes), b.load(source, i)}; });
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
    scatter_combined(b, x, a, combine, index.sizes, [&](const Index& i) {
      return Builder::Update{with(i, dim, places.at(i)),
                             source ? b.load(*source, i) : checked_scalar(b, a.at(3), x.dtype)};
    });
  };
}

// The true elements take the source's first ones, in row-major order.
void masked_scatter(Builder& b, const TensorRef& x, const Args& a) {
  require_mask(a["mask"].tensor());
  require_same_dtype(x, a["source"].tensor());
  if (!equal(broadcast_sizes(x.sizes, a["mask"].tensor().sizes), x.sizes))
    throw Unsupported("a mask that is larger than the tensor");
  if (x.empty()) return;
  const TensorRef mask = reshape(b, expand(b, a["mask"].tensor(), x.sizes), {x.numel()});
  const TensorRef source = reshape(b, a["source"].tensor(), {a["source"].tensor().numel()});
  const TensorRef counts = invoke(b, "aten.cumsum.default", {mask, Sym(0)}).tensor();
  const auto total = [&](const Index&) { return b.load(counts, {x.numel() - 1}); };
  b.check({}, [&](const Index& i) { return total(i) > position(source.numel()); }, total,
          {ErrorKind::Runtime, "the mask has {0} true elements, but the source has only {1}", source.numel()});
  if (source.empty()) return;
  b.assign(x, [&](const Index& i) {
    const Sym place = dot(i, contiguous_strides(x.sizes));
    const Sym taken = as_index(maximum(b.load(counts, {place}) - 1, 0), source.numel());
    return select(b.load(mask, {place}), b.load(source, {taken}), b.load(x, i));
  });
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
  define_writer(table, "scatter", ".reduce", "int dim, Tensor index, Tensor src, *, str reduce", Contiguous,
                elementwise_index(Combine::Sum));
  define_writer(table, "scatter", ".value_reduce", "int dim, Tensor index, Scalar value, *, str reduce", Contiguous,
                elementwise_index(Combine::Sum));
  const std::string reduce = ", str reduce, *, bool include_self=True";
  define_writer(table, "scatter_reduce", ".two", "int dim, Tensor index, Tensor src" + reduce, Contiguous,
                elementwise_index(Combine::Sum));
  define_writer(table, "index_reduce", "", "int dim, Tensor index, Tensor source" + reduce, Contiguous,
                along_index(Combine::Sum));
  define_writer(table, "index_fill", ".int_Tensor", "int dim, Tensor index, Tensor value", Preserved, index_fill);
  define_writer(table, "index_fill", ".int_Scalar", "int dim, Tensor index, Scalar value", Preserved, index_fill);
  define_writer(table, "put", "", "Tensor index, Tensor source, bool accumulate=False", Preserved, put);
  define_writer(table, "masked_scatter", "", "Tensor mask, Tensor source", Contiguous, masked_scatter);
  define_writer(table, "scatter_add", "", "int dim, Tensor index, Tensor src", Contiguous,
                elementwise_index(Combine::Sum));
}

}  // namespace tiercel
