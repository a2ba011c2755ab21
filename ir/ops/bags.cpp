// Bags of embeddings, with their gradients, and reductions over segments.
#include <cmath>

#include "ir/ops/composite/terms.h"
#include "ir/ops/indices.h"
#include "ir/ops/runs.h"

namespace tiercel {
namespace {

using Negative = CheckedIndices::Negative;

enum class Mode { Sum, Mean, Max };

Mode mode_of(const Args& a) {
  const int64_t code = a["mode"].integer();
  if (code < 0 || code > 2) throw Unsupported("an unknown mode of bags");
  return static_cast<Mode>(code);
}

void require_index_vector(std::string_view name, const TensorRef& x) {
  if (x.dtype != DType::Int64 && x.dtype != DType::Int32)
    fail("{} must be int64 or int32, but are {}", name, name_of(x.dtype));
  if (x.rank() != 1) throw Unsupported(fmt::format("{} that are not a vector", name));
}

// As int64, once they are known to rise from 0 and to stay among the items.
TensorRef checked_offsets(Builder& b, const TensorRef& offsets, const Sym& items) {
  require_index_vector("the offsets", offsets);
  const auto offset = [&](const Index& i) { return cast(b.load(offsets, i), DType::Int64); };
  const auto is_bad = [&](const Index& i) {
    const Expr is_later = nonnegative(i[0] - 1), before = cast(b.load(offsets, {i[0] - 1}, is_later), DType::Int64);
    return (offset(i) < before) | (offset(i) > select(is_later, position(items), 0));
  };
  b.check(offsets.sizes, is_bad, offset,
          {ErrorKind::Runtime, "the offsets must rise from 0 to at most {1}, but one is {0}", items});
  return copy_of(b, offsets, DType::Int64);
}

std::optional<TensorRef> sample_weights(const Args& a, const TensorRef& like) {
  if (a["per_sample_weights"].is_none()) return std::nullopt;
  if (mode_of(a) != Mode::Sum) fail("only a sum can have weights");
  require_same_dtype(like, a["per_sample_weights"].tensor());
  require_sizes("the weights", a["per_sample_weights"].tensor(), a["indices"].tensor().sizes);
  return a["per_sample_weights"].tensor();
}

class Bags {
 public:
  Bags(Builder& b, const Args& a, const Sym& padding)
      : b_(b),
        table_(a.self()),
        indices_(a["indices"].tensor()),
        padding_(padding),
        weights_(sample_weights(a, table_)),
        rows_(b, indices_, table_, 0, Negative::Fails, ErrorKind::Runtime),
        offsets_(checked_offsets(b, a["offsets"].tensor(), items())),
        runs_(runs_of(a["include_last_offset"].flag(), mode_of(a))) {}

  // Whether eager adds them without a list of each item's bag.
  bool has_fast_sum() const {
    return table_.dtype != DType::Float64 && table_.strides[1] == 1 && padding_ < 0 &&
           (!weights_ || weights_->strides[0] == 1);
  }

  TensorRef owners() const { return owners_of(b_, narrow(b_, offsets_, 0, 0, runs_.count()), items()); }

  TensorRef sizes() const {
    if (padding_ < 0) {
      return b_.map(DType::Int64, {{runs_.count()}}, [&](const Index& i) {
        return select(nonnegative(i[0] + 1 - runs_.count()), position(items()) - b_.load(offsets_, i),
                      runs_.length(i[0]));
      });
    }
    return runs_.reduce(Combine::Sum, DType::Int64, {},
                        [&](const Sym& item, const Sym&, const Index&) { return counts(item); });
  }

  TensorRef sums() const {
    return over_columns(Combine::Sum, compute_type(table_.dtype), [&](const Sym& item, const Sym&, const Index& c) {
      const Expr value = b_.load(table_, {rows_.at({item}), c[0]});
      return select(counts(item), weights_ ? value * b_.load(*weights_, {item}) : value, 0);
    });
  }

  // Eager keeps a bag's first item until it meets a greater one, so a NaN wins only if it comes first.
  std::pair<TensorRef, TensorRef> maxima_and_rows() const {
    const auto value = [&](const Sym& item, const Sym& column) { return b_.load(table_, {rows_.at({item}), column}); };
    const TensorRef firsts = runs_.reduce(
        Combine::Min, DType::Int64, {},
        [&](const Sym& item, const Sym&, const Index&) { return select(counts(item), position(item), INT64_MAX); });
    const auto first = [&](const Sym& bag) {
      return as_index(minimum(b_.load(firsts, {bag}), position(items() - 1)), items());
    };
    const TensorRef peaks =
        over_columns(Combine::Max, compute_type(table_.dtype), [&](const Sym& item, const Sym&, const Index& c) {
          return select(counts(item) & ~is_nan(value(item, c[0])), value(item, c[0]), -HUGE_VAL);
        });
    const TensorRef winners =
        over_columns(Combine::Min, DType::Int64, [&](const Sym& item, const Sym& bag, const Index& c) {
          return select(counts(item) & eq(value(item, c[0]), b_.load(peaks, {bag, c[0]})), position(item), INT64_MAX);
        });
    const auto of_winner = [&](DType dtype, const std::function<Expr(const Sym& item, const Index& i)>& part) {
      return b_.map(dtype, {peaks.sizes}, [&](const Index& i) {
        if (items() == 0) return constant(dtype, 0);
        const Sym winner = as_index(minimum(b_.load(winners, i), position(items() - 1)), items());
        return select(eq(b_.load(firsts, {i[0]}), INT64_MAX), 0,
                      select(is_nan(value(first(i[0]), i[1])), part(first(i[0]), i), part(winner, i)));
      });
    };
    return {of_winner(table_.dtype, [&](const Sym& item, const Index& i) { return value(item, i[1]); }),
            of_winner(DType::Int64, [&](const Sym& item, const Index&) { return position(rows_.at({item})); })};
  }

 private:
  const Sym& items() const { return indices_.sizes[0]; }
  Expr counts(const Sym& item) const {
    return padding_ < 0 ? boolean(true) : ne(position(rows_.at({item})), position(padding_));
  }
  TensorRef over_columns(Combine combine, DType dtype, const Runs::Element& element) const {
    return runs_.reduce(combine, dtype, {table_.sizes[1]}, element);
  }

  // Only eager's fast sum heeds a last offset that leaves some items out.
  Runs runs_of(bool has_last_offset, Mode mode) const {
    const Sym given = offsets_.sizes[0];
    if (has_last_offset && given == 0) fail("there must be a last offset");
    const Sym count = has_last_offset ? given - 1 : given;
    const Sym heeded = has_fast_sum() && mode != Mode::Max ? given : count;
    const TensorRef ends = b_.map(DType::Int64, {{count}}, [&](const Index& i) {
      const Expr has_next = nonnegative(heeded - 2 - i[0]);
      return select(has_next, b_.load(offsets_, {i[0] + 1}, has_next), position(items()));
    });
    return {b_, narrow(b_, offsets_, 0, 0, count), ends, items()};
  }

  Builder& b_;
  const TensorRef &table_, &indices_;
  Sym padding_;
  std::optional<TensorRef> weights_;
  CheckedIndices rows_;
  TensorRef offsets_;
  Runs runs_;
};

Sym padding_of(const Args& a, bool wraps) {
  if (a["padding_idx"].is_none()) return -1;
  const Sym padding = a["padding_idx"].sym(), rows = a.self().sizes[0];
  if (wraps && (padding < -rows || padding >= rows))
    fail("padding_idx is {}, but there are {} rows", padding.hint(), rows.hint());
  return wraps && padding < 0 ? padding + rows : padding;
}

enum class Form { Public, ForwardOnly, ForBackward };

// The results after the first are for the backward pass: each item's bag, each bag's size, and the greatest rows.
OpBody embedding_bag(Form form) {
  return [form](Builder& b, const Args& a) -> Arg {
    const TensorRef &table = a.self(), &offsets = a["offsets"].tensor();
    b.require_libraries();
    require_float(table);
    if (table.rank() != 2) fail("the weight must be 2-D, but has sizes {}", describe(table.sizes));
    require_index_vector("the indices", a["indices"].tensor());
    const Mode mode = mode_of(a);
    const Bags bags(b, a, padding_of(a, form == Form::Public));
    const DType index = promote_types(a["indices"].tensor().dtype, offsets.dtype);
    const TensorRef counts = bags.sizes();
    if (counts.empty() || table.empty()) throw Unsupported("no bags, or an empty table");
    const bool lacks_owners = mode == Mode::Sum && bags.has_fast_sum();
    const TensorRef owners = lacks_owners ? zeros(b, index, {{0}}) : copy_of(b, bags.owners(), index);
    if (mode == Mode::Max) {
      const auto [maxima, rows] = bags.maxima_and_rows();
      return Arg::List{maxima, owners, copy_of(b, counts, index), copy_of(b, rows, index)};
    }
    const TensorRef sums = bags.sums();
    const TensorRef divisors =
        b.map(table.dtype, counts, [&](const Index& i) { return maximum(b.load(counts, i), 1); });
    const TensorRef rounded = convert(b, sums, table.dtype);
    const Arg result = mode == Mode::Sum ? rounded : over(b, rounded, unsqueeze(b, divisors, 1));
    const auto sizes = [&] {
      if (mode == Mode::Mean) return copy_of(b, counts, index);
      return zeros(b, index, {form == Form::ForBackward ? counts.sizes : offsets.sizes});
    };
    return Arg::List{result, owners, sizes(), sizes()};
  };
}

// Each item's bag, as the forward op listed them, or else from the offsets.
CheckedIndices bags_of_items(Builder& b, const Args& a) {
  const TensorRef &g = a.self(), &indices = a["indices"].tensor();
  b.require_libraries();
  require_float(g);
  require_index_vector("the indices", indices);
  if (g.rank() != 2 || g.empty()) throw Unsupported("a gradient that is empty, or not a matrix");
  TensorRef owners = a["offset2bag"].tensor();
  if (owners.empty() && !a["offsets"].is_none()) {
    const TensorRef offsets = checked_offsets(b, a["offsets"].tensor(), indices.sizes[0]);
    owners = owners_of(b, offsets, indices.sizes[0]);
  }
  require_sizes("the items' bags", owners, indices.sizes);
  return {b, owners, g, 0, Negative::Fails, ErrorKind::Runtime};
}

Arg table_gradient(Builder& b, const Args& a) {
  if (a["sparse"].flag() || a["scale_grad_by_freq"].flag()) throw Unsupported("sparse or scaled gradients");
  const TensorRef &g = a.self(), &indices = a["indices"].tensor(), &counts = a["bag_size"].tensor();
  const CheckedIndices bags = bags_of_items(b, a);
  const Mode mode = mode_of(a);
  const TensorRef sums = zeros(b, compute_type(g.dtype), {{a["num_weights"].sym(), g.sizes[1]}});
  if (mode != Mode::Sum) require_sizes("the bags' sizes", counts, {g.sizes[0]});
  const CheckedIndices rows(b, mode == Mode::Max ? a["maximum_indices"].tensor() : indices, sums, 0, Negative::Fails);
  if (mode == Mode::Max) {
    require_sizes("the greatest rows", rows.tensor(), g.sizes);
    b.scatter(sums, g.sizes, Combine::Sum, [&](const Index& i) {
      return Builder::Update{{rows.at(i), i[1]}, select(eq(b.load(counts, {i[0]}), 0), 0, b.load(g, i))};
    });
    return convert(b, sums, g.dtype);
  }
  const std::optional<TensorRef> weights = sample_weights(a, g);
  b.scatter(sums, {indices.sizes[0], g.sizes[1]}, Combine::Sum, [&](const Index& i) {
    const Sym row = rows.at({i[0]}), bag = bags.at({i[0]});
    Expr share = b.load(g, {bag, i[1]});
    if (weights) share = share * b.load(*weights, {i[0]});
    if (mode == Mode::Mean) share = share * (1 / cast(maximum(b.load(counts, {bag}), 1), sums.dtype));
    return Builder::Update{{row, i[1]}, select(in_range(row - a["padding_idx"].sym(), 1), 0, share)};
  });
  return convert(b, sums, g.dtype);
}

Arg sample_weights_gradient(Builder& b, const Args& a) {
  const TensorRef &g = a.self(), &table = a["weight"].tensor(), &indices = a["indices"].tensor();
  const CheckedIndices bags = bags_of_items(b, a);
  if (mode_of(a) != Mode::Sum || table.rank() != 2 || table.sizes[1] != g.sizes[1])
    fail("only a sum can have weights, and the gradient must be as wide as the table");
  require_same_dtype(g, table);
  const CheckedIndices rows(b, indices, table, 0, Negative::Fails);
  return b.reduce(Combine::Sum, g.dtype, {indices.sizes}, {g.sizes[1]}, [&](const Index& i, const Index& k) {
    const Sym row = rows.at(i);
    return select(in_range(row - a["padding_idx"].sym(), 1), 0,
                  b.load(g, {bags.at(i), k[0]}) * b.load(table, {row, k[0]}));
  });
}

// A row that is named twice gets the same new value both times.
Arg limit_norms(Builder& b, const Args& a) {
  const TensorRef& table = a.self();
  if (table.rank() != 2 || !is_float(table.dtype)) throw Unsupported("anything but a matrix of floats");
  const TensorRef indices = reshape(b, a["indices"].tensor(), {a["indices"].tensor().numel()});
  const CheckedIndices rows(b, indices, table, 0, Negative::Wraps);
  const TensorRef picked = b.map(table.dtype, {{indices.sizes[0], table.sizes[1]}},
                                 [&](const Index& i) { return b.load(table, {rows.at({i[0]}), i[1]}); });
  if (picked.empty()) return a.at(0);
  const TensorRef norms = aten(b, "linalg_vector_norm", {picked, a["norm_type"], wholes({1})}).tensor();
  const TensorRef scales = b.map(compute_type(table.dtype), norms, [&](const Index& i) {
    const Expr norm = cast(b.load(norms, i), DType::Float64), limit = cast(a["max_norm"].number(), DType::Float64);
    return select(norm > limit, limit / (norm + 1e-7), 1);
  });
  b.scatter(table, picked.sizes, Combine::Replace, [&](const Index& i) {
    return Builder::Update{{rows.at({i[0]}), i[1]}, b.load(picked, i) * b.load(scales, {i[0]})};
  });
  return a.at(0);
}

// The segments of each line of `length` items, as runs of one list of all the lines.
Runs segments_of(Builder& b, const Args& a, const TensorRef& given, const Sym& lines, const Sym& length) {
  const bool has_offsets = !a["offsets"].is_none();
  const TensorRef numbers = convert(b, reshape(b, given, {lines, given.sizes.back()}), DType::Int64);
  const Sym count = has_offsets ? numbers.sizes[1] - 1 : numbers.sizes[1];
  const TensorRef ends =
      has_offsets ? narrow(b, numbers, 1, 1, count) : aten(b, "cumsum", {numbers, whole(1)}).tensor();
  const auto end = [&](const Index& i) { return b.load(ends, i); };
  const auto begin = [&](const Index& i) { return has_offsets ? b.load(numbers, i) : end(i) - b.load(numbers, i); };
  const Expr must_fill = boolean(!has_offsets && !a["unsafe"].flag());
  const auto is_bad = [&](const Index& i) {
    return (begin(i) < 0) | (end(i) < begin(i)) | (end(i) > position(length)) |
           (must_fill & nonnegative(i[1] + 1 - count) & ne(end(i), position(length)));
  };
  b.check(ends.sizes, is_bad, end,
          {ErrorKind::Runtime, "a segment ends at {0}, which does not suit {1} items", length});
  const auto listed = [&](const Builder::Element& edge) {
    return reshape(b,
                   b.map(DType::Int64, {ends.sizes}, [&](const Index& i) { return edge(i) + position(i[0] * length); }),
                   {lines * count});
  };
  return {b, listed(begin), listed(end), lines * length};
}

Arg reduce_segments(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const std::string& name = a["reduce"].text();
  const Arg& given = a["offsets"].is_none() ? a["lengths"] : a["offsets"];
  if (given.is_none() || !a["indices"].is_none()) fail("it needs lengths or offsets, and takes no indices");
  const TensorRef& numbers = given.tensor();
  const int axis = wrap_dim(a["axis"], x.rank());
  if (axis != numbers.rank() - 1 || x.rank() == 0)
    fail("the axis must be the last dimension of the lengths or offsets");
  const Sizes lines = subrange(x.sizes, 0, axis), rest = subrange(x.sizes, axis + 1, x.rank());
  if (!is_float(x.dtype) || (numbers.dtype != DType::Int64 && numbers.dtype != DType::Int32) || numbers.empty() ||
      !equal(without(numbers.sizes, axis), lines)) {
    throw Unsupported("anything but floats, with some integers for each line");
  }
  const bool is_max = name == "max" || name == "amax", is_min = name == "min" || name == "amin";
  if (!is_max && !is_min && name != "sum" && name != "mean" && name != "prod") fail("there is no reduction '{}'", name);
  const Combine combine = is_max           ? Combine::Max
                          : is_min         ? Combine::Min
                          : name == "prod" ? Combine::Product
                                           : Combine::Sum;
  const Runs runs = segments_of(b, a, numbers, product(lines), x.sizes[axis]);
  const TensorRef items = reshape(b, x, {product(lines) * x.sizes[axis], product(rest)});
  const TensorRef totals =
      runs.reduce(combine, compute_type(x.dtype), {product(rest)},
                  [&](const Sym& item, const Sym&, const Index& c) { return b.load(items, {item, c[0]}); });
  const TensorRef result = b.map(x.dtype, {totals.sizes}, [&](const Index& i) {
    Expr total = b.load(totals, i);
    const Expr length = cast(runs.length(i[0]), total->type);
    if (a["initial"].is_none()) return name == "mean" ? total / length : total;
    total = apply(op_of(combine, total->type), cast(a["initial"].number(), x.dtype), total);
    return name == "mean" ? total / maximum(length, 1) : total;
  });
  return reshape(b, result, with(x.sizes, axis, numbers.sizes[axis] - (a["offsets"].is_none() ? 0 : 1)));
}

}  // namespace

void define_bag_ops(OpTable& table) {
  const std::string bags = "(Tensor weight, Tensor indices, Tensor offsets, ";
  const std::string usual = bags +
                            "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
                            "Tensor? per_sample_weights=None, bool include_last_offset=False";
  table.define("embedding_bag" + usual + ")", embedding_bag(Form::Public));
  table.define("embedding_bag.padding_idx" + bags +
                   "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, "
                   "bool include_last_offset, int? padding_idx)",
               embedding_bag(Form::Public));
  table.define("_embedding_bag" + usual + ", int padding_idx=-1)", embedding_bag(Form::ForBackward));
  table.define("_embedding_bag_forward_only" + usual + ", int padding_idx=-1)", embedding_bag(Form::ForwardOnly));
  const std::string saved =
      "Tensor offset2bag, Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, int "
      "mode, ";
  const std::string last = "Tensor? per_sample_weights, int padding_idx=-1)";
  table.define("_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, " + saved + "bool sparse, " + last,
               table_gradient);
  table.define("_embedding_bag_dense_backward(Tensor grad, Tensor indices, " + saved + last, table_gradient);
  table.define(
      "_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, Tensor offsets, "
      "Tensor offset2bag, int mode, int padding_idx=-1)",
      sample_weights_gradient);
  table.define("embedding_renorm_(Tensor(a!) self, Tensor indices, float max_norm, float norm_type)", limit_norms);
  table.define(
      "segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? offsets=None, "
      "int axis=0, bool unsafe=False, Scalar? initial=None)",
      reduce_segments);
}

}  // namespace tiercel
