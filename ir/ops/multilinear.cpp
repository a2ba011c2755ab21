// Products that are linear in each of their operands, other than those of matrices.
#include <algorithm>

#include "ir/ops/composite/terms.h"
#include "ir/ops/elementwise.h"

namespace tiercel {
namespace {

// Eager works through one slice at a time, and so never holds the first product whole.
constexpr int64_t kLargestFirstProduct = 1 << 22;

Arg cross(Builder& b, const Args& a) {
  const TensorRef &x = a.self(), &y = a["other"].tensor();
  if (x.rank() != y.rank()) fail("sizes {} and {} differ in length", describe(x.sizes), describe(y.sizes));
  const int dim = axis_of(a);
  if (x.sizes[dim] != 3 || y.sizes[dim] != 3) fail("dimension {} must have size 3 in both tensors", dim);
  require_same_dtype(x, y);
  if (x.dtype == DType::Bool) fail("it is not defined for bool");
  return b.map(x.dtype, {broadcast_sizes(x.sizes, y.sizes)}, [&](const Index& i) {
    const auto term = [&](int first, int second) {
      return cast(load_broadcast(b, x, with(i, dim, (i[dim] + first) % 3)) *
                      load_broadcast(b, y, with(i, dim, (i[dim] + second) % 3)),
                  x.dtype);
    };
    return term(1, 2) - term(2, 1);
  });
}

// Each operand lacks the dimensions that its list names.
Arg trilinear(Builder& b, const Args& a) {
  const int rank = a.self().rank() + static_cast<int>(a["expand1"].list().size());
  if (rank > 26 || a["unroll_dim"].integer() < 0 || a["unroll_dim"].integer() >= rank)
    throw Unsupported("so many dimensions, or a bad one to unroll");
  const std::vector<bool> is_summed = dim_flags(a["sumdim"], rank);
  std::string equation;
  Sizes sizes(rank, 1);
  Sym first_product = 1;
  for (int k = 0; k < 3; ++k) {
    const TensorRef& x = a.at(k).tensor();
    const std::vector<bool> lacks = dim_flags(a.at(k + 3), rank);
    if (x.rank() != std::ranges::count(lacks, false) || x.dtype != a.self().dtype)
      throw Unsupported("operands that do not fit together");
    for (int dim = 0, own = 0; dim < rank; ++dim) {
      if (k == 2 && !(lacks[dim] && is_summed[dim])) first_product = first_product * sizes[dim];
      if (lacks[dim]) continue;
      equation += static_cast<char>('a' + dim);
      sizes[dim] = x.sizes[own++];
    }
    equation += k < 2 ? "," : "->";
  }
  if (first_product > kLargestFirstProduct) throw Unsupported("its first product would be too large to hold");
  for (int dim = 0; dim < rank; ++dim) {
    const auto letter = static_cast<char>('a' + dim);
    if (equation.find(letter) == std::string::npos) throw Unsupported("a dimension that no operand has");
    if (!is_summed[dim]) equation += letter;
  }
  const TensorRef result = aten(b, "einsum", {Literal(equation), Arg::List{a.at(0), a.at(1), a.at(2)}}).tensor();
  return copy_of(b, result, result.dtype);
}

}  // namespace

void define_multilinear_ops(OpTable& table) {
  table.define("linalg_cross(Tensor self, Tensor other, *, int dim=-1)", cross);
  table.define(
      "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, "
      "int unroll_dim=1)",
      trilinear);
}

}  // namespace tiercel
