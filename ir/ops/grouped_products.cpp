// The products of a mixture of experts, in which each run of rows has a matrix of its own.
#include <bit>

#include "ir/builder/state.h"
#include "ir/ops/composite/terms.h"
#include "ir/ops/runs.h"

namespace tiercel {
namespace {

// Up to this many multiplications, waiting for the runs' lengths costs more than blocks would save.
constexpr int64_t kSmallProduct = 1 << 20;
constexpr int64_t kShortBlock = 4, kTallBlock = 8;
constexpr int64_t kNarrowestPanel = 32, kWeightsInPanel = 1 << 16;
constexpr int64_t kRowBytes = 16;  // eager's rows are a multiple of this apart

// Each row reads its matrix once, which is the best that can be done while few rows share one.
TensorRef row_by_row(Builder& b, const TensorRef& x, const TensorRef& matrices, const TensorRef& begins) {
  const TensorRef owners = owners_of(b, begins, x.sizes[0]);
  return b.reduce(Combine::Sum, compute_type(x.dtype), {{x.sizes[0], matrices.sizes[2]}}, {x.sizes[1]},
                  [&](const Index& i, const Index& k) {
                    const Sym owner = as_index(b.load(owners, {i[0]}), matrices.sizes[0]);
                    return b.load(x, {i[0], k[0]}) * b.load(matrices, {owner, k[0], i[1]});
                  });
}

// The rows go in blocks that share a matrix. Each row of a block is a reduction of its own, and those fuse into one
// loop, which loads each weight once for all of them. The columns go in panels that stay in the cache meanwhile.
TensorRef block_by_block(Builder& b, const TensorRef& x, const TensorRef& matrices, const TensorRef& begins,
                         const TensorRef& ends) {
  const Sym &rows = x.sizes[0], &depth = x.sizes[1], &runs = matrices.sizes[0], &columns = matrices.sizes[2];
  const int64_t height = rows >= runs * kTallBlock * 2 ? kTallBlock : kShortBlock;
  int64_t width = 1;
  while (columns % (2 * width) == 0 && (width < kNarrowestPanel || depth * 2 * width <= kWeightsInPanel)) width *= 2;
  if (width < kNarrowestPanel) width = columns.pin();

  const auto blocks_of = [&](const Index& i) { return (b.load(ends, i) - b.load(begins, i) + (height - 1)) / height; };
  const TensorRef lasts = b.scan(Combine::Sum, DType::Int64, {runs}, 0, blocks_of);
  // No routing may need a variant of its own, as one with a size of 0 or 1 would.
  const Sym count = max(b.state().read(select(b, lasts, 0, runs - 1)).sym(), 2);
  const TensorRef firsts =
      b.map(DType::Int64, {{runs}}, [&](const Index& i) { return b.load(lasts, i) - blocks_of(i); });
  const Pieces blocks(b, begins, firsts, count, height);
  const TensorRef left = b.map(compute_type(x.dtype), {{count, height, depth}}, [&](const Index& i) {
    return b.load(x, {as_index(minimum(blocks.begin(i[0]) + position(i[1]), position(rows - 1)), rows), i[2]});
  });
  std::vector<TensorRef> sums;
  sums.reserve(height);
  for (int64_t row = 0; row < height; ++row) {
    sums.push_back(b.reduce(
        Combine::Sum, left.dtype, {{columns / width, count, width}}, {depth}, [&](const Index& i, const Index& k) {
          return b.load(left, {i[1], row, k[0]}) * b.load(matrices, {blocks.run(i[1]), k[0], i[0] * width + i[2]});
        }));
  }
  const TensorRef owners = owners_of(b, begins, rows);
  const TensorRef places = b.map(DType::Int64, {{rows}}, [&](const Index& i) {
    const Index run = {as_index(b.load(owners, i), runs)};
    return minimum(b.load(firsts, run) * height + position(i[0]) - b.load(begins, run), position(count * height - 1));
  });
  const TensorRef products = b.map(left.dtype, {{rows, columns / width, width}}, [&](const Index& i) {
    const Expr place = b.load(places, {i[0]}),
               block = apply(ScalarOp::ShiftRight, place, std::countr_zero<uint64_t>(height));
    Expr value = constant(left.dtype, 0);
    for (int64_t row = 0; row < height; ++row) {
      const Expr is_here = eq(place & (height - 1), row);
      value = select(is_here, b.load(sums[row], {i[1], as_index(block, count), i[2]}, is_here), value);
    }
    return value;
  });
  return reshape(b, products, {rows, columns});
}

// [rows, depth] x [runs, depth, columns]. Rows after the last run are zero.
TensorRef multiply_runs(Builder& b, const TensorRef& x, const TensorRef& matrices, const TensorRef& given_ends) {
  if (x.rank() != 2 || matrices.rank() != 3 || x.sizes[1] != matrices.sizes[1])
    fail("sizes {} and {} cannot be multiplied in groups", describe(x.sizes), describe(matrices.sizes));
  require_sizes("the offsets", given_ends, {matrices.sizes[0]});
  require_same_dtype(x, matrices);
  if (!is_float(x.dtype) || !is_integer(given_ends.dtype)) throw Unsupported("grouped products of integers");
  b.require_libraries();
  const Sym &rows = x.sizes[0], &runs = matrices.sizes[0];
  const Geometry result{{rows, matrices.sizes[2]}};
  if (x.empty() || matrices.empty()) return zeros(b, x.dtype, result);
  // As a slice does, an offset stops at the last row.
  const TensorRef ends = b.map(DType::Int64, {{runs}}, [&](const Index& i) {
    return minimum(cast(b.load(given_ends, i), DType::Int64), position(rows));
  });
  const TensorRef begins =
      b.map(DType::Int64, {{runs}}, [&](const Index& i) { return b.load(ends, {i[0] - 1}, nonnegative(i[0] - 1)); });
  const auto end = [&](const Index& i) { return b.load(ends, i); };
  b.check({runs}, [&](const Index& i) { return end(i) < b.load(begins, i); }, end,
          {ErrorKind::Runtime, "the offsets must rise from 0, but fall to {0}"});
  const bool is_small = rows <= runs || x.numel() * matrices.sizes[2] <= kSmallProduct;
  const TensorRef products =
      is_small ? row_by_row(b, x, matrices, begins) : block_by_block(b, x, matrices, begins, ends);
  return b.map(x.dtype, result,
               [&](const Index& i) { return select(position(i[0]) < end({runs - 1}), b.load(products, i), 0); });
}

void require_aligned_matrix(const TensorRef& x) {
  if ((x.rank() != 2 && x.rank() != 3) || !is_float(x.dtype) || x.dtype == DType::Float64)
    fail("expected 2 or 3 dimensions of float32, bfloat16 or float16, but got {}", Arg(x).describe());
  const auto lies_along = [&](int inner, int outer) {
    return x.strides[inner] == 1 && x.strides[outer] >= max(x.sizes[inner], 1);
  };
  const int row = x.rank() - 2, column = row + 1;
  const int outer = lies_along(row, column) ? column : lies_along(column, row) ? row : -1;
  if (outer < 0 || x.strides[outer] % (kRowBytes / size_of(x.dtype)) != 0)
    fail("rows or columns must be a multiple of 16 bytes apart, but the strides are {}", describe(x.strides));
}

TensorRef with_aligned_rows(Builder& b, const TensorRef& x) {
  const int64_t step = kRowBytes / size_of(x.dtype);
  const int last = x.rank() - 1;
  if (x.sizes[last] % step == 0) return copy_of(b, x, x.dtype);
  TensorRef result =
      narrow(b, zeros(b, x.dtype, {with(x.sizes, last, ceil_div(x.sizes[last], step) * step)}), last, 0, x.sizes[last]);
  b.assign(result, [&](const Index& i) { return b.load(x, i); });
  return result;
}

Arg grouped_product(Builder& b, const Args& a) {
  const TensorRef &x = a.self(), &y = a["mat2"].tensor();
  b.require_libraries();
  require_aligned_matrix(x);
  require_aligned_matrix(y);
  if (!a["bias"].is_none() || a["out_dtype"].dtype_or(x.dtype) != x.dtype) throw Unsupported("a bias, or a new dtype");
  if (a["offs"].is_none() != (x.rank() == 3 && y.rank() == 3)) fail("offsets are for an operand of 2 dimensions");
  if (a["offs"].is_none()) return with_aligned_rows(b, aten(b, "bmm", {x, y}).tensor());
  const TensorRef& ends = a["offs"].tensor();
  if (ends.rank() != 1 || ends.dtype != DType::Int32 || ends.strides[0] != 1)
    fail("the offsets must be a contiguous vector of int32");
  if (x.rank() == y.rank()) throw Unsupported("groups along the depth");
  if (x.rank() == 2) return with_aligned_rows(b, multiply_runs(b, x, y, ends));
  return with_aligned_rows(b, transpose(b, multiply_runs(b, transpose(b, y, 0, 1), transpose(b, x, 1, 2), ends), 0, 1));
}

}  // namespace

void define_grouped_product_ops(OpTable& table) {
  table.define(
      "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None)",
      grouped_product);
  // Transformers calls this in its place whenever it is traced, unless the weights are bfloat16.
  table.define("transformers::grouped_mm_fallback.default(Tensor input, Tensor weight, Tensor offs)",
               [](Builder& b, const Args& a) -> Arg {
                 return multiply_runs(b, a.self(), a["weight"].tensor(), a["offs"].tensor());
               });
}

}  // namespace tiercel
