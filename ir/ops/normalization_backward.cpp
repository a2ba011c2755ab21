// The gradients of softmax and of the norm layers.
#include "ir/ops/families.h"
#include "ir/ops/normalization.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using Element = Builder::Element;

OpBody softmax_backward(bool of_log) {
  return [of_log](Builder& b, const Args& a) -> Arg {
    const int dim = wrap_dim(a["dim"], a.self().rank());
    const TensorRef g = with_rows_in_memory(b, a.self(), dim), y = with_rows_in_memory(b, a["output"].tensor(), dim);
    require_float(g);
    require_same_dtype(g, y);
    require_sizes("the gradient", g, y.sizes);
    const DType dtype = a["input_dtype"].dtype();
    const bool was_widened = g.device.is_gpu() && dtype == DType::Float16 && g.dtype == DType::Float32;
    if (dtype != g.dtype && !was_widened) throw Unsupported("a softmax that changed the dtype");
    const Reducer rows(b, g.sizes, a["dim"]);
    const TensorRef total = rows.reduce(Combine::Sum, compute_type(g.dtype), [&](const Index& i) {
      return of_log ? b.load(g, i) : b.load(g, i) * b.load(y, i);
    });
    return b.map(dtype, {g.sizes}, [&](const Index& i) {
      return of_log ? b.load(g, i) - exp(b.load(y, i)) * rows.at(total, i)
                    : b.load(y, i) * (b.load(g, i) - rows.at(total, i));
    });
  };
}

// What the three norms share. Each argument has the input's sizes, in whatever form `rows` divides them.
struct Norm {
  Norm(Builder& builder, const Args& args)
      : b(builder), a(args), g(a.self()), x(a["input"].tensor()), type(compute_type(x.dtype)) {
    require_float(x);
    require_same_dtype(g, x);
    require_sizes("the gradient", g, x.sizes);
    if (x.empty()) throw Unsupported("the gradient of an empty norm");
  }

  TensorRef shaped(std::string_view name, const Sizes& sizes) const {
    const TensorRef& given = a[name].tensor();
    if (given.numel() != product(sizes))
      fail("{} must have sizes {}, but has {}", name, describe(sizes), describe(given.sizes));
    return reshape(b, given, sizes);
  }

  Element weights(const Sizes& sizes) const {
    if (a["weight"].is_none()) return [this](const Index&) { return constant(type, 1); };
    return [this, weight = shaped("weight", sizes)](const Index& i) { return cast(b.load(weight, i), type); };
  }

  Element statistic(std::string_view name, const Reducer& rows) const {
    return [this, &rows, values = shaped(name, rows.kept_sizes())](const Index& i) {
      return cast(rows.at(values, i), type);
    };
  }

  Element normalized(const Element& mean, const Element& inverse_std) const {
    return [=, this](const Index& i) { return (b.load(x, i) - mean(i)) * inverse_std(i); };
  }

  // Of a gradient, and of its product with the normalized input. Over the right rows, they are the gradients of the
  // bias and of the weight.
  std::array<TensorRef, 2> sums(const Reducer& rows, const Element& gradient, const Element& normal) const {
    return {rows.reduce(Combine::Sum, type, gradient),
            rows.reduce(Combine::Sum, type, [&](const Index& i) { return gradient(i) * normal(i); })};
  }

  // The gradient, less what the statistics absorb.
  Expr projected(const Reducer& rows, const std::array<TensorRef, 2>& sums, const Expr& gradient, const Expr& normal,
                 const Index& i) const {
    const Expr share = 1 / cast(position(rows.count()), type);
    return gradient - rows.at(sums[0], i) * share - normal * (rows.at(sums[1], i) * share);
  }

  // With no weight, the parameters' dtype is that of `witness`.
  Arg results(const TensorRef& of_input, const std::array<TensorRef, 2>& sums, const Sizes& sizes,
              std::string_view witness = "input") const {
    const Arg::List& wanted = a["output_mask"].list();
    if (wanted.size() != 3) fail("output_mask must be three bools");
    const DType dtype = a[a["weight"].is_none() ? witness : "weight"].tensor().dtype;
    const auto of_parameter = [&](int which) { return reshape(b, convert(b, sums[which], dtype), sizes); };
    return Arg::List{wanted[0].flag() ? of_input : Arg(), wanted[1].flag() ? of_parameter(1) : Arg(),
                     wanted[2].flag() ? of_parameter(0) : Arg()};
  }

  // For a norm whose weight varies within a row: it lies along dimensions `first` to `last`, and a row is the
  // dimensions from `row` on. Returns the input's gradient and the sums for the parameters.
  std::pair<TensorRef, std::array<TensorRef, 2>> within_rows(int row, int first, int last, const Sizes& strides) const {
    std::vector<bool> in_row(x.rank());
    std::vector<bool> shares_weight(x.rank());
    for (int dim = 0; dim < x.rank(); ++dim) in_row[dim] = dim >= row, shares_weight[dim] = dim < first || dim > last;
    const Reducer rows(b, x.sizes, in_row);
    const Reducer sharers(b, x.sizes, shares_weight);
    const Element inverse_std = statistic("rstd", rows);
    const Element normal = normalized(statistic("mean", rows), inverse_std);
    const Element weight = weights(sharers.kept_sizes());
    const Element weighted = [&](const Index& i) { return b.load(g, i) * weight(sharers.kept(i)); };
    const std::array row_sums = sums(rows, weighted, normal);
    const TensorRef of_input = b.map(x.dtype, {x.sizes, strides}, [&](const Index& i) {
      return projected(rows, row_sums, weighted(i), normal(i), i) * inverse_std(i);
    });
    return {of_input, sums(sharers, elements_as(b, g, type), normal)};
  }

  Builder& b;
  const Args& a;
  TensorRef g, x;
  DType type;
};

Arg layer_norm_backward(Builder& b, const Args& a) {
  const Norm norm(b, a);
  const Sizes shape = a["normalized_shape"].syms();
  const int first = first_normalized_dim(norm.x, shape);
  const auto [of_input, sums] = norm.within_rows(first, first, norm.x.rank() - 1, {});
  return norm.results(of_input, sums, shape);
}

Arg group_norm_backward(Builder& b, const Args& a) {
  Norm norm(b, a);
  const Geometry whole{norm.x.sizes, suggested_strides(norm.x, norm.x.sizes)};
  const int64_t groups = a["group"].integer();
  const Geometry grouped = in_groups(whole, groups);
  for (TensorRef* tensor : {&norm.g, &norm.x}) *tensor = b.view(*tensor, in_groups(*tensor, groups), tensor->offset);
  const auto [of_input, sums] = norm.within_rows(2, 1, 2, grouped.strides);
  return norm.results(b.view(of_input, whole, 0), sums, {whole.sizes[1]});
}

Arg batch_norm_backward(Builder& b, const Args& a) {
  const Norm norm(b, a);
  const TensorRef& x = norm.x;
  if (x.rank() < 2) fail("expected at least 2 dimensions, but got sizes {}", describe(x.sizes));
  std::vector<bool> others(x.rank(), true);
  others[1] = false;
  const Reducer rows(b, x.sizes, others);
  const bool training = a["train"].flag();
  const Element spread = norm.statistic(training ? "save_invstd" : "running_var", rows);
  const Element inverse_std = [&](const Index& i) {
    return training ? spread(i) : 1 / sqrt(spread(i) + cast(a["eps"].number(), norm.type));
  };
  const Element normal = norm.normalized(norm.statistic(training ? "save_mean" : "running_mean", rows), inverse_std);
  const Element weight = norm.weights({x.sizes[1]});
  const std::array sums = norm.sums(rows, elements_as(b, norm.g, norm.type), normal);
  const Sizes strides = is_contiguous(x) ? contiguous_strides(x.sizes) : suggested_strides(x, x.sizes);
  const TensorRef of_input = b.map(x.dtype, {x.sizes, strides}, [&](const Index& i) {
    const Expr g = b.load(norm.g, i);
    return (training ? norm.projected(rows, sums, g, normal(i), i) : g) * (inverse_std(i) * weight({i[1]}));
  });
  return norm.results(of_input, sums, {x.sizes[1]}, training ? "save_mean" : "running_mean");
}

}  // namespace

void define_normalization_backward_ops(OpTable& table) {
  const std::string of_softmax =
      "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)";
  table.define(of_softmax, softmax_backward(false));
  table.define("_log" + of_softmax, softmax_backward(true));
  const auto define = [&](std::string_view norm, std::string_view arguments, const OpBody& body) {
    table.define(
        fmt::format("native_{}_norm_backward(Tensor grad_out, Tensor input, {}, bool[3] output_mask)", norm, arguments),
        body);
  };
  define("layer", "SymInt[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias",
         layer_norm_backward);
  define("group", "Tensor mean, Tensor rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group",
         group_norm_backward);
  define(
      "batch",
      "Tensor? weight, Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, "
      "float eps",
      batch_norm_backward);
}

}  // namespace tiercel
