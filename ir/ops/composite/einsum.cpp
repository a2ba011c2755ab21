// Sums of products over named dimensions, as batched matrix products.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// A letter, or for a dimension of an ellipsis, its place counting back from -1.
using Labels = std::vector<int>;

struct Labelled {
  TensorRef tensor;
  Labels labels;

  int dim_of(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  bool has(int label) const { return dim_of(label) < tensor.rank(); }
  const Sym& size_of(int label) const { return tensor.sizes[dim_of(label)]; }
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels labels_in(std::string_view text, int ellipsis_rank) {
  Labels labels;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at).starts_with("...")) {
      for (int label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      at += 2;
    } else if (std::isalpha(static_cast<unsigned char>(text[at]))) {
      labels.push_back(text[at]);
    } else if (text[at] != ' ') {
      fail("'{}' is not a subscript", text[at]);
    }
  }
  return labels;
}

// A label that it has twice means a diagonal.
Labelled operand_of(Builder& b, const TensorRef& tensor, std::string_view text) {
  const Labels labels = labels_in(text, tensor.rank() - static_cast<int>(labels_in(text, 0).size()));
  if (std::ssize(labels) != tensor.rank()) fail("'{}' does not suit a tensor of {} dimensions", text, tensor.rank());
  Geometry geometry;
  Labels distinct;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const auto first = std::ranges::find(distinct, labels[dim]) - distinct.begin();
    if (first == std::ssize(distinct)) {
      distinct.push_back(labels[dim]);
      geometry.sizes.push_back(tensor.sizes[dim]);
      geometry.strides.emplace_back(0);
    }
    if (geometry.sizes[first] != tensor.sizes[dim]) fail("'{}' repeats a subscript for sizes that differ", text);
    geometry.strides[first] = geometry.strides[first] + tensor.strides[dim];
  }
  return {b.view(tensor, geometry, tensor.offset), distinct};
}

Labelled summed_to(Builder& b, const Labelled& x, const Labels& kept) {
  Sizes dims;
  Labels left;
  for (const int label : x.labels) has(kept, label) ? left.push_back(label) : dims.push_back(x.dim_of(label));
  if (dims.empty()) return x;
  return {aten(b, "sum.dim_IntList", {x.tensor, wholes(dims)}).tensor(), left};
}

TensorRef in_order(Builder& b, const Labelled& x, const Labels& labels) {
  std::vector<int> order;
  for (const int label : labels) {
    if (x.has(label)) order.push_back(x.dim_of(label));
  }
  return permute(b, x.tensor, order);
}

Labels joined(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// `kept` has the labels that the result, or a later operand, needs.
Labelled contract(Builder& b, Labelled x, Labelled y, const Labels& kept) {
  x = summed_to(b, x, joined({kept, y.labels}));
  y = summed_to(b, y, joined({kept, x.labels}));
  Labels batch, rows, depth, columns;
  std::map<int, Sym> sizes;
  for (const int label : x.labels) {
    (!y.has(label) ? rows : has(kept, label) ? batch : depth).push_back(label);
    sizes[label] = y.has(label) ? broadcast_sizes({x.size_of(label)}, {y.size_of(label)}).front() : x.size_of(label);
  }
  for (const int label : y.labels) {
    if (sizes.try_emplace(label, y.size_of(label)).second) columns.push_back(label);
  }
  const auto sizes_of = [&](const Labels& labels) {
    Sizes each;
    for (const int label : labels) each.push_back(sizes[label]);
    return each;
  };
  const auto matrices = [&](const Labelled& operand, const Labels& down, const Labels& across) {
    const Labels all = joined({batch, down, across});
    return reshape(b, expand(b, in_order(b, operand, all), sizes_of(all)),
                   {product(sizes_of(batch)), product(sizes_of(down)), product(sizes_of(across))});
  };
  const Labels labels = joined({batch, rows, columns});
  const Arg result =
      aten(b, depth.empty() ? "mul.Tensor" : "bmm", {matrices(x, rows, depth), matrices(y, depth, columns)});
  return {reshape(b, result.tensor(), sizes_of(labels)), labels};
}

// With no arrow, the result has the ellipsis, and then the letters that appear once, in order.
Labels result_labels(std::string_view equation, const std::vector<Labelled>& operands) {
  Labels all;
  for (const Labelled& operand : operands) all = joined({all, operand.labels});
  const std::set<int> distinct(all.begin(), all.end());
  Labels labels;
  if (const size_t arrow = equation.find("->"); arrow != std::string_view::npos) {
    labels = labels_in(equation.substr(arrow + 2), distinct.empty() ? 0 : std::max(-*distinct.begin(), 0));
  } else {
    std::ranges::copy_if(distinct, std::back_inserter(labels),
                         [&](int label) { return label < 0 || std::ranges::count(equation, label) == 1; });
  }
  for (const int label : labels) {
    if (!distinct.contains(label) || std::ranges::count(labels, label) > 1)
      fail("each subscript of the result must be an operand's, and appear once");
  }
  return labels;
}

Arg einsum(Builder& b, const Args& a) {
  const std::string_view equation = a["equation"].text();
  const std::vector<TensorRef> tensors = a["tensors"].tensors();
  std::string_view left = equation.substr(0, equation.find("->"));
  if (std::ranges::count(left, ',') + 1 != std::ssize(tensors))
    fail("'{}' does not suit {} operands", equation, tensors.size());
  std::vector<Labelled> operands;
  for (const TensorRef& tensor : tensors) {
    operands.push_back(operand_of(b, tensor, left.substr(0, left.find(','))));
    left.remove_prefix(std::min(left.find(','), left.size() - 1) + 1);
  }
  const Labels wanted = result_labels(equation, operands);
  Labelled result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    Labels kept = wanted;
    for (size_t later = i + 1; later < operands.size(); ++later) kept = joined({kept, operands[later].labels});
    result = contract(b, result, operands[i], kept);
  }
  return in_order(b, summed_to(b, result, wanted), wanted);
}

Arg tensordot(Builder& b, const Args& a) {
  Labelled x{a.self()}, y{a["other"].tensor()};
  for (int dim = 0; dim < x.tensor.rank() + y.tensor.rank(); ++dim)
    (dim < x.tensor.rank() ? x : y).labels.push_back(dim);
  Labels kept = joined({x.labels, y.labels});
  const std::vector<int64_t> own = a["dims_self"].integers(), other = a["dims_other"].integers();
  if (own.size() != other.size() || (!own.empty() && (x.labels.empty() || y.labels.empty())))
    fail("the two lists of dimensions do not suit the tensors");
  for (size_t i = 0; i < own.size(); ++i) {
    int& label = y.labels[wrap_dim(other[i], y.tensor.rank())];
    const int shared = wrap_dim(own[i], x.tensor.rank());
    if (std::erase(kept, std::exchange(label, shared)) + std::erase(kept, shared) != 2)
      fail("a dimension is named twice");
  }
  return in_order(b, contract(b, x, y, kept), kept);
}

}  // namespace

void define_einsum_ops(OpTable& table) {
  table.define("einsum(str equation, Tensor[] tensors, *, int[]? path=None)", einsum);
  table.define("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)", tensordot);
}

}  // namespace tiercel
