// Matrix products.
#include "ir/ops/matmul.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// A product with a few rows or columns adds along its whole depth in a few accumulators, and a long one would drift.
constexpr int64_t kFewVectors = 8, kLongestPlainDepth = 1 << 15, kDepthOfPart = 1 << 10;
constexpr int64_t kShortestDecodedSide = 16;

// cuBLAS needs matrices that lie by rows or by columns, and one step from each to the next.
TensorRef as_cublas_needs(Builder& b, const TensorRef& x) {
  const int row = x.rank() - 2, column = x.rank() - 1;
  const auto lies_along = [&](int inner, int outer) {
    return (x.sizes[inner] == 1 || x.strides[inner] == 1) &&
           (x.sizes[outer] == 1 || x.strides[outer] >= x.sizes[inner]);
  };
  bool fits = lies_along(column, row) || lies_along(row, column);
  std::optional<Sym> next_step;
  for (int dim = row; dim-- > 0 && fits;) {
    if (x.sizes[dim] == 1) continue;
    fits = !next_step || x.strides[dim] == *next_step;
    next_step = x.strides[dim] * x.sizes[dim];
  }
  return fits ? x : copy_of(b, x, x.dtype);
}

// The parts of the depth become a batch of products, and a reduction, which does not drift, adds them.
TensorRef multiply_in_parts(Builder& b, const TensorRef& x, const TensorRef& y, const Sizes& sizes) {
  const int row = x.rank() - 2, column = x.rank() - 1;
  const Sym parts = x.sizes[column] / kDepthOfPart;
  const auto in_parts = [&](const TensorRef& matrix, int depth) {
    return b.view(matrix,
                  {inserted(with(matrix.sizes, depth, kDepthOfPart), row, parts),
                   inserted(matrix.strides, row, matrix.strides[depth] * kDepthOfPart)},
                  matrix.offset);
  };
  const TensorRef partial =
      b.call(routine::MatMul{}, x.dtype, {inserted(sizes, row, parts)}, {in_parts(x, column), in_parts(y, row)});
  TensorRef total = b.reduce(Combine::Sum, x.dtype, {sizes}, {parts},
                             [&](const Index& i, const Index& k) { return b.load(partial, inserted(i, row, k[0])); });
  const Sym done = parts * kDepthOfPart, left = x.sizes[column] - done;
  if (left == 0) return total;
  const TensorRef rest =
      b.call(routine::MatMul{}, x.dtype, {sizes}, {narrow(b, x, column, done, left), narrow(b, y, row, done, left)});
  return b.map(x.dtype, {sizes}, [&](const Index& i) { return b.load(total, i) + b.load(rest, i); });
}

// Null unless `y` is one matrix of weights that were made from small integers.
Expr decoded_weights(const Builder& b, const TensorRef& y) {
  const int row = y.rank() - 2;
  const Sizes matrix = subrange(y.sizes, row, row + 2);
  const auto is_long = [](const Sym& side) { return side.is_constant() && side.hint() >= kShortestDecodedSide; };
  if (b.device().is_gpu() || size_of(y.dtype) != 4 || !std::ranges::all_of(matrix, is_long) ||
      matrix[0].hint() > kLongestPlainDepth)
    return {};
  for (int dim = 0; dim < row; ++dim) {
    if (!y.sizes[dim].is(1) && !y.strides[dim].is(0)) return {};
  }
  return b.decoding_of(y, concatenated(Index(row), loop_vars(matrix)), product(matrix).hint());
}

// The batch sizes are already equal. Floats, and on a CPU integers too, give their compute type.
TensorRef multiply_matrices(Builder& b, const TensorRef& x, const TensorRef& y) {
  const int row = x.rank() - 2;
  const int column = x.rank() - 1;
  const Sizes sizes = with(x.sizes, column, y.sizes[column]);
  const Sym& depth = x.sizes[column];
  const DType type = is_float(x.dtype) ? compute_type(x.dtype) : x.dtype;
  if (b.device().is_gpu() && is_float(type) && !x.empty() && !y.empty())
    return b.call(routine::MatMul{}, type, {sizes}, {as_cublas_needs(b, x), as_cublas_needs(b, y)});
  if (const Expr weights = x.empty() ? Expr() : decoded_weights(b, y))
    return b.call(routine::DecodedMatMul{}, type, {sizes}, {x}, weights);
  // A sum along a vector needs no tiles, and a reduction is the more accurate. Only float32 has a faster kernel.
  const bool has_a_vector = type != DType::Float32 && (sizes[column] == 1 || product(without(sizes, column)) == 1);
  if (!b.device().is_gpu() && !x.empty() && !y.empty() && !has_a_vector) {
    if (depth > kLongestPlainDepth && (sizes[row] <= kFewVectors || sizes[column] <= kFewVectors))
      return multiply_in_parts(b, x, y, sizes);
    return b.call(routine::MatMul{}, type, {sizes}, {x, y});
  }
  return b.reduce(Combine::Sum, type, {sizes}, {depth}, [&](const Index& i, const Index& k) {
    return b.load(x, with(i, column, k[0])) * b.load(y, with(i, row, k[0]));
  });
}

TensorRef matmul(Builder& b, const TensorRef& x, const TensorRef& y) {
  return convert(b, matmul_unrounded(b, x, y), x.dtype);
}

void require_ranks(const TensorRef& x, const TensorRef& y, int x_rank, int y_rank) {
  if (x.rank() != x_rank || y.rank() != y_rank || (x_rank == 3 && x.sizes[0] != y.sizes[0])) {
    fail("expected {}-D and {}-D operands, but got sizes {} and {}", x_rank, y_rank, describe(x.sizes),
         describe(y.sizes));
  }
}

OpBody product_of_ranks(int x_rank, int y_rank) {
  return [=](Builder& b, const Args& a) -> Arg {
    require_ranks(a.self(), a.at(1).tensor(), x_rank, y_rank);
    return matmul(b, a.self(), a.at(1).tensor());
  };
}

Arg multiply_bytes(Builder& b, const Args& a) {
  const TensorRef &x = a.self(), &y = a.at(1).tensor();
  require_ranks(x, y, 2, 2);
  if ((x.dtype != DType::Int8 && x.dtype != DType::UInt8) || y.dtype != DType::Int8)
    fail("expected int8 or uint8 times int8, but got {} and {}", name_of(x.dtype), name_of(y.dtype));
  return matmul(b, convert(b, x, DType::Int32), convert(b, y, DType::Int32));
}

TensorRef add_to_product(Builder& b, const TensorRef& product, const TensorRef& addend, const Expr& beta,
                         const Expr& alpha) {
  const TensorRef term = expand(b, addend, product.sizes);
  const DType type = compute_type(product.dtype);
  // With beta 0 the addend is not read, so its NaNs do not spread.
  const bool ignored = b.holds(eq(beta, 0));
  return b.map(addend.dtype, {product.sizes}, [&](const Index& i) {
    const Expr scaled = b.load(product, i) * cast(alpha, type);
    return ignored ? scaled : scaled + b.load(term, i) * cast(beta, type);
  });
}

OpBody added_product(int x_rank, int y_rank) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.at(1).tensor();
    const TensorRef& y = a.at(2).tensor();
    require_ranks(x, y, x_rank, y_rank);
    require_same_dtype(a.self(), x);
    return add_to_product(b, matmul_unrounded(b, x, y), a.self(), a["beta"].number(), a["alpha"].number());
  };
}

Arg add_outer_product(Builder& b, const Args& a) {
  require_ranks(a["vec1"].tensor(), a["vec2"].tensor(), 1, 1);
  const Sizes sizes = {a["vec1"].tensor().sizes[0], a["vec2"].tensor().sizes[0]};
  const Arg::List operands = {expand(b, a.self(), sizes), unsqueeze(b, a["vec1"].tensor(), 1), a["vec2"]};
  const DType dtype = result_type(b, operands);
  for (const char* name : {"beta", "alpha"}) {
    if ((a[name].is_real() && !is_float(dtype)) || (a[name].is_bool() && dtype != DType::Bool))
      fail("{} does not fit a {} result", name, name_of(dtype));
  }
  const bool ignored = b.holds(eq(a["beta"].number(), 0));
  return elementwise(b, operands, dtype, [&](const Values& v) {
    const Expr product = scalar_like(a["alpha"], v[0]) * v[1] * v[2];
    return ignored ? product : scalar_like(a["beta"], v[0]) * v[0] + product;
  });
}

// The batch joins the depth of one product.
Arg add_batch_of_products(Builder& b, const Args& a) {
  const TensorRef& x = a.at(1).tensor();
  const TensorRef& y = a.at(2).tensor();
  require_ranks(x, y, 3, 3);
  require_same_dtype(a.self(), x);
  require_sizes("batch2", y, with(y.sizes, 1, x.sizes[2]));
  const Sym depth = x.sizes[0] * x.sizes[2];
  const TensorRef product =
      matmul_unrounded(b, reshape(b, transpose(b, x, 0, 1), {x.sizes[1], depth}), reshape(b, y, {depth, y.sizes[2]}));
  return add_to_product(b, product, a.self(), a["beta"].number(), a["alpha"].number());
}

Arg linear(Builder& b, const Args& a) {
  const TensorRef& weight = a["weight"].tensor();
  if (weight.rank() != 1 && weight.rank() != 2)
    fail("the weight must be 1-D or 2-D, but has sizes {}", describe(weight.sizes));
  const TensorRef transposed = transpose(b, weight, 0, weight.rank() - 1);
  if (a["bias"].is_none()) return matmul(b, a.self(), transposed);
  require_same_dtype(a.self(), a["bias"].tensor());
  const Expr one = constant(DType::Int64, 1);
  return add_to_product(b, matmul_unrounded(b, a.self(), transposed), a["bias"].tensor(), one, one);
}

}  // namespace

DType operand_type(const Builder& b, DType dtype) { return b.device().is_gpu() ? dtype : compute_type(dtype); }

TensorRef matmul_unrounded(Builder& b, const TensorRef& x, const TensorRef& y) {
  require_same_dtype(x, y);
  if (x.dtype == DType::Bool) fail("a matrix product is not defined for bool");
  if (x.rank() == 0 || y.rank() == 0 || x.sizes.back() != y.sizes[std::max(y.rank() - 2, 0)]) {
    fail("sizes {} and {} cannot be multiplied", describe(x.sizes), describe(y.sizes));
  }
  b.require_libraries();
  const DType type = operand_type(b, x.dtype);
  TensorRef left = convert(b, x.rank() == 1 ? unsqueeze(b, x, 0) : x, type);
  TensorRef right = convert(b, y.rank() == 1 ? unsqueeze(b, y, 1) : y, type);
  const auto matrix = [](const TensorRef& t) { return subrange(t.sizes, t.rank() - 2, t.rank()); };
  Sizes sizes = broadcast_sizes(subrange(left.sizes, 0, left.rank() - 2), subrange(right.sizes, 0, right.rank() - 2));
  left = expand(b, left, concatenated(sizes, matrix(left)));
  right = expand(b, right, concatenated(sizes, matrix(right)));
  if (x.rank() > 1) sizes.push_back(matrix(left)[0]);
  if (y.rank() > 1) sizes.push_back(matrix(right)[1]);
  return b.view(multiply_matrices(b, left, right), {sizes, contiguous_strides(sizes)}, 0);
}

void define_matmul_ops(OpTable& table) {
  table.define("matmul(Tensor self, Tensor other)",
               [](Builder& b, const Args& a) -> Arg { return matmul(b, a.self(), a.at(1).tensor()); });
  table.define("mm(Tensor self, Tensor mat2)", product_of_ranks(2, 2));
  table.define("_int_mm(Tensor self, Tensor mat2)", multiply_bytes);
  table.define("bmm(Tensor self, Tensor mat2)", product_of_ranks(3, 3));
  table.define("mv(Tensor self, Tensor vec)", product_of_ranks(2, 1));
  table.define("dot(Tensor self, Tensor tensor)", product_of_ranks(1, 1));
  const std::string scales = ", *, Scalar beta=1, Scalar alpha=1)";
  table.define_with_inplace("addmm(Tensor self, Tensor mat1, Tensor mat2" + scales, added_product(2, 2));
  table.define_with_inplace("baddbmm(Tensor self, Tensor batch1, Tensor batch2" + scales, added_product(3, 3));
  table.define_with_inplace("addmv(Tensor self, Tensor mat, Tensor vec" + scales, added_product(2, 1));
  table.define("vdot(Tensor self, Tensor other)", product_of_ranks(1, 1));
  table.define_with_inplace("addr(Tensor self, Tensor vec1, Tensor vec2" + scales, add_outer_product);
  table.define_with_inplace("addbmm(Tensor self, Tensor batch1, Tensor batch2" + scales, add_batch_of_products);
  table.define("linear(Tensor input, Tensor weight, Tensor? bias=None)", linear);
}

}  // namespace tiercel
