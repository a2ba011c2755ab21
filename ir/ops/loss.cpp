// Loss functions. Each is computed in the compute type, and rounded once.
#include "ir/builder/state.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

enum class Reduction { None, Mean, Sum };

Reduction reduction_of(const Args& a) {
  const int64_t code = a["reduction"].integer();
  if (code < 0 || code > 2) fail(ErrorKind::Value, "reduction must be 0 (none), 1 (mean) or 2 (sum), but is {}", code);
  return static_cast<Reduction>(code);
}

TensorRef reduced(Builder& b, const Args& a, DType dtype, const Geometry& geometry, const Builder::Element& loss) {
  if (reduction_of(a) == Reduction::None) return b.map(dtype, geometry, loss);
  const Reducer all(b, geometry.sizes, Arg());
  return reduction_of(a) == Reduction::Mean ? all.mean(dtype, loss) : all.reduce(Combine::Sum, dtype, loss);
}

// An optional tensor that broadcasts against the input.
Expr factor(Builder& b, const Args& a, std::string_view name, DType type, const Index& i) {
  return a[name].is_none() ? constant(type, 1) : cast(b.load(expand(b, a[name].tensor(), a.self().sizes), i), type);
}

using Distance = Expr (*)(const Expr& x, const Expr& target, const Args& a);

OpBody between_elements(Distance distance) {
  return [distance](Builder& b, const Args& a) -> Arg {
    const Arg::List operands = {a.at(0), a.at(1)};
    const DType dtype = result_type(b, operands);
    if (!is_float(dtype)) fail("expected floating-point tensors, but got {}", name_of(dtype));
    if (!a["beta"].is_none() && b.holds(a["beta"].number() < 0)) fail("beta cannot be negative");
    if (!a["delta"].is_none() && b.holds(a["delta"].number() <= 0)) fail("delta must be positive");
    return reduced(b, a, dtype, elementwise_geometry(operands, dtype), [&](const Index& i) {
      return distance(cast(value_at(b, a.at(0), i), dtype), cast(value_at(b, a.at(1), i), dtype), a);
    });
  };
}

OpBody binary_cross_entropy(bool of_logits) {
  return [of_logits](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const TensorRef& target = a["target"].tensor();
    require_float(x);
    if (target.dtype != x.dtype || !equal(target.sizes, x.sizes))
      throw Unsupported("a target of another dtype or other sizes");
    const DType type = compute_type(x.dtype);
    for (const TensorRef* probabilities : {&x, &target}) {
      const auto is_bad = [&](const Index& i) {
        return ~((b.load(*probabilities, i) >= 0) & (b.load(*probabilities, i) <= 1));
      };
      if (!of_logits)
        b.check(x.sizes, is_bad, is_bad,
                {ErrorKind::Runtime, "all elements of the input and the target must be between 0 and 1"});
    }
    return reduced(b, a, x.dtype, {x.sizes, preserved_strides(of_logits ? target : x)}, [&](const Index& i) {
      const Expr p = b.load(x, i);
      const Expr y = b.load(target, i);
      const Expr positive =
          a["pos_weight"].is_none() ? constant(type, 1) : (factor(b, a, "pos_weight", type, i) - 1) * y + 1;
      const Expr loss = of_logits ? (1 - y) * p - log_sigmoid(p) * positive
                                  : (y - 1) * maximum(log1p(-p), -100) - y * maximum(log(p), -100);
      return loss * factor(b, a, "weight", type, i);
    });
  };
}

// The class that each sample should be in. The classes are dimension 1 of the input, or its only one.
class Targets {
 public:
  Targets(Builder& b, const Args& a, const TensorRef& x) : b_(b), a_(a), classes_(x.sizes[1]) {
    require_float(x);
    const TensorRef& given = a["target"].tensor();
    const Sizes samples = without(x.sizes, 1);
    if (given.dtype != DType::Int64 && given.dtype != DType::UInt8)
      fail("the target must be int64, but is {}", name_of(given.dtype));
    targets_ =
        a["self"].tensor().rank() < 2 && given.rank() < 2 && given.numel() == 1 ? reshape(b, given, samples) : given;
    require_sizes("the target", targets_, samples);
    if (!a["weight"].is_none()) {
      require_sizes("the weight", a["weight"].tensor(), {classes_});
      require_same_dtype(x, a["weight"].tensor());
    }
    const auto label = [&](const Index& i) { return raw(i); };
    b.check(samples, [&](const Index& i) { return counts(i) & ((raw(i) < 0) | (raw(i) >= position(classes_))); }, label,
            {ErrorKind::Index, "target {0} is out of range for {1} classes", classes_});
  }

  const Sizes& sizes() const { return targets_.sizes; }
  Expr counts(const Index& i) const {
    return a_["ignore_index"].is_none() ? boolean(true) : ne(raw(i), a_["ignore_index"].number());
  }
  Sym at(const Index& i) const { return as_index(select(counts(i), raw(i), 0), classes_); }
  Expr weight(const Index& i) const {
    return select(counts(i),
                  a_["weight"].is_none() ? constant(a_.self().dtype, 1) : b_.load(a_["weight"].tensor(), {at(i)}), 0);
  }

 private:
  Expr raw(const Index& i) const { return cast(b_.load(targets_, i), DType::Int64); }

  Builder& b_;
  const Args& a_;
  Sym classes_;
  TensorRef targets_;
};

TensorRef as_batch(Builder& b, const TensorRef& x) { return x.rank() < 2 ? unsqueeze(b, at_least_1d(b, x), 0) : x; }

// The loss, and the sum of the weights that a mean divides by.
Arg negative_log_likelihood(Builder& b, const Args& a) {
  if (a.self().rank() == 0) fail(ErrorKind::Value, "the input needs a dimension of classes");
  const TensorRef x = as_batch(b, a.self());
  const Targets targets(b, a, x);
  const auto loss = [&](const Index& i) {
    return select(targets.counts(i), -b.load(x, inserted(i, 1, targets.at(i))) * targets.weight(i), 0);
  };
  if (reduction_of(a) == Reduction::None && a.self().rank() > 1)
    return Arg::List{b.map(x.dtype, {targets.sizes()}, loss), zeros(b, x.dtype, {})};
  const Reducer all(b, targets.sizes(), Arg());
  const TensorRef sum = all.reduce(Combine::Sum, compute_type(x.dtype), loss);
  const TensorRef total = all.reduce(Combine::Sum, sum.dtype, [&](const Index& i) { return targets.weight(i); });
  const Expr result = reduction_of(a) == Reduction::Mean ? b.load(sum, {}) / b.load(total, {}) : b.load(sum, {});
  return Arg::List{filled(b, x.dtype, {}, result), convert(b, total, x.dtype)};
}

Arg negative_log_likelihood_backward(Builder& b, const Args& a) {
  const TensorRef& given = a["self"].tensor();
  if (given.rank() == 0) fail(ErrorKind::Value, "the input needs a dimension of classes");
  const TensorRef x = as_batch(b, given);
  const Targets targets(b, a, x);
  require_same_dtype(x, a.self());
  const bool is_each = reduction_of(a) == Reduction::None && given.rank() > 1;
  const TensorRef g = is_each ? a.self() : expand(b, reshape(b, a.self(), {}), targets.sizes());
  require_sizes("the gradient", g, targets.sizes());
  const TensorRef total = reshape(b, a["total_weight"].tensor(), {});
  if (reduction_of(a) != Reduction::None) require_same_dtype(x, total);
  const TensorRef each = b.map(x.dtype, {targets.sizes()}, [&](const Index& i) {
    const Expr share = reduction_of(a) == Reduction::Mean ? b.load(g, i) / b.load(total, {}) : b.load(g, i);
    return select(targets.counts(i), -share * targets.weight(i), 0);
  });
  const TensorRef result = b.map(x.dtype, {x.sizes}, [&](const Index& i) {
    const Index sample = without(i, 1);
    const auto number = [&](const Sym& place) {
      return cast(position(place), x.sizes[1] <= INT32_MAX ? DType::Int32 : DType::Int64);
    };
    return select(eq(number(i[1]), number(targets.at(sample))), b.load(each, sample), 0);
  });
  return reshape(b, result, given.sizes);
}

Arg multi_margin(Builder& b, const Args& a) {
  const TensorRef x = as_batch(b, a.self());
  const double power = b.pin(cast(a["p"].number(), DType::Float64));
  if ((power != 1 && power != 2) || x.rank() != 2 || x.sizes[1] == 0)
    fail("p must be 1 or 2, and the input a vector or a matrix with some classes");
  reject_half_on_cpu(b, x);
  const Targets targets(b, a, x);
  const DType type = compute_type(x.dtype);
  const TensorRef sums =
      b.reduce(Combine::Sum, type, {targets.sizes()}, {x.sizes[1]}, [&](const Index& i, const Index& k) {
        const Expr gap = cast(a["margin"].number(), type) - b.load(x, {i[0], targets.at(i)}) + b.load(x, {i[0], k[0]});
        return select((gap > 0) & ne(position(k[0]), position(targets.at(i))),
                      (power == 1 ? gap : gap * gap) * targets.weight(i), 0);
      });
  const TensorRef shaped = a["target"].tensor().rank() == 0 ? reshape(b, sums, {}) : sums;
  return reduced(b, a, x.dtype, {shaped.sizes},
                 [&](const Index& i) { return b.load(shaped, i) / cast(position(x.sizes[1]), type); });
}

// Each row of the target lists some classes, and ends the list with -1.
Arg multilabel_margin(Builder& b, const Args& a) {
  const TensorRef& given = a["target"].tensor();
  if (a.self().empty() || a.self().rank() == 0) throw Unsupported("an input that is empty or 0-d");
  const TensorRef x = as_batch(b, a.self());
  require_float(x);
  reject_half_on_cpu(b, x);
  if (x.rank() != 2 || given.dtype != DType::Int64) fail("expected a vector or a matrix, and an int64 target");
  require_sizes("the target", given, a.self().sizes);
  const TensorRef target = as_batch(b, given);
  const Sym &rows = x.sizes[0], &classes = x.sizes[1];
  const auto label = [&](const Index& i) { return b.load(target, i); };
  b.check(x.sizes, [&](const Index& i) { return (label(i) < -1) | (label(i) >= position(classes)); }, label,
          {ErrorKind::Runtime, "target {0} is out of range for {1} classes", classes});
  const TensorRef lengths =
      b.reduce(Combine::Min, DType::Int64, {{rows}}, {classes}, [&](const Index& i, const Index& k) {
        return select(label({i[0], k[0]}) < 0, position(k[0]), position(classes));
      });
  const Sym longest = min(max(b.state().read(invoke(b, "aten.max.default", {lengths}).tensor()).sym(), 2), classes);
  const auto is_listed = [&](const Index& i) { return position(i[1]) < b.load(lengths, {i[0]}); };
  const auto listed = [&](const Index& i) { return Index{i[0], as_index(maximum(label(i), 0), classes)}; };
  const TensorRef is_target = zeros(b, x.dtype, {x.sizes});
  b.scatter(is_target, {rows, longest}, Combine::Max,
            [&](const Index& i) { return Builder::Update{listed(i), is_listed(i)}; });
  const TensorRef sums =
      b.reduce(Combine::Sum, x.dtype, {{rows}}, {longest, classes}, [&](const Index& i, const Index& k) {
        const Expr gap = 1 - b.load(x, listed({i[0], k[0]})) + b.load(x, {i[0], k[1]});
        return select(is_listed({i[0], k[0]}) & eq(b.load(is_target, {i[0], k[1]}), 0) & (gap > 0), gap, 0);
      });
  const TensorRef shaped = a.self().rank() == 1 ? reshape(b, sums, {}) : sums;
  const TensorRef loss = reduced(b, a, x.dtype, {shaped.sizes},
                                 [&](const Index& i) { return b.load(shaped, i) / cast(position(classes), x.dtype); });
  return Arg::List{loss, reshape(b, is_target, given.sizes)};
}

}  // namespace

void define_loss_ops(OpTable& table) {
  const std::string pair = "(Tensor self, Tensor target, ";
  table.define("mse_loss" + pair + "int reduction=1)",
               between_elements([](const Expr& x, const Expr& y, const Args&) { return (x - y) * (x - y); }));
  table.define("soft_margin_loss" + pair + "int reduction=1)",
               between_elements([](const Expr& x, const Expr& y, const Args&) { return log1p(exp(-x * y)); }));
  table.define("smooth_l1_loss" + pair + "int reduction=1, float beta=1.0)",
               between_elements([](const Expr& x, const Expr& y, const Args& a) {
                 const Expr gap = abs(x - y);
                 const Expr beta = scalar_like(a["beta"], x);
                 return select(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta);
               }));
  table.define("huber_loss" + pair + "int reduction=1, float delta=1.0)",
               between_elements([](const Expr& x, const Expr& y, const Args& a) {
                 const Expr gap = abs(x - y);
                 const Expr delta = scalar_like(a["delta"], x);
                 return select(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta));
               }));
  table.define("binary_cross_entropy" + pair + "Tensor? weight=None, int reduction=1)", binary_cross_entropy(false));
  table.define(
      "binary_cross_entropy_with_logits" + pair + "Tensor? weight=None, Tensor? pos_weight=None, int reduction=1)",
      binary_cross_entropy(true));
  for (const std::string name : {"nll_loss", "nll_loss2d"}) {
    const std::string arguments = "Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index";
    table.define(fmt::format("{}_forward({})", name, arguments), negative_log_likelihood);
    table.define(fmt::format("{}_backward(Tensor grad_output, {}, Tensor total_weight)", name, arguments),
                 negative_log_likelihood_backward);
  }
  table.define("multilabel_margin_loss_forward" + pair + "int reduction)", multilabel_margin);
  table.define("multi_margin_loss" + pair + "Scalar p=1, Scalar margin=1, Tensor? weight=None, int reduction=1)",
               multi_margin);
}

}  // namespace tiercel
