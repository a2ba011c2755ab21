// A batch of matrix products, in the terms that a BLAS takes.
#pragma once

#include "ir/trace/loops.h"
#include "runtime/values/value.h"

namespace tiercel {

// `memory` holds the address of each trace node.
inline TensorData bound(const StridedWindow& window, std::span<std::byte* const> memory,
                        std::span<const int64_t> symbols) {
  TensorData view{memory[window.node] + window.offset.evaluate(symbols) * size_of(window.dtype), window.dtype};
  for (const Sym& size : window.sizes) view.sizes.push_back(size.evaluate(symbols));
  for (const Sym& stride : window.strides) view.strides.push_back(stride.evaluate(symbols));
  return view;
}

// The last two dimensions of a tensor.
struct Matrix {
  Matrix(const Dims& sizes, const Dims& strides)
      : rows(sizes.end()[-2]), columns(sizes.back()), row_step(strides.end()[-2]), column_step(strides.back()) {}

  bool is_row_major() const { return (columns == 1 || column_step == 1) && (rows == 1 || row_step >= columns); }
  bool is_column_major() const { return (rows == 1 || row_step == 1) && (columns == 1 || column_step >= rows); }
  bool is_plain() const { return is_row_major() || is_column_major(); }
  Matrix transposed() const { return {{columns, rows}, {column_step, row_step}}; }
  // Of a plain one.
  int64_t leading() const {
    if (is_row_major()) return rows == 1 ? columns : row_step;
    return columns == 1 ? rows : column_step;
  }

  int64_t rows, columns, row_step, column_step;
};

// Batch dimensions that share the right operand become more rows of the left.
struct Products {
  template <typename View>
  Products(const View& x, const View& y)
      : left(x.sizes, x.strides), right(y.sizes, y.strides), batch_rank(x.sizes.size() - 2) {
    for (; batch_rank > 0; --batch_rank) {
      const size_t dim = batch_rank - 1;
      if (x.sizes[dim] == 1) continue;
      if (y.strides[dim] != 0 || (left.rows > 1 && x.strides[dim] != left.rows * left.row_step)) break;
      Matrix taller = left;
      if (left.rows == 1) taller.row_step = x.strides[dim];
      taller.rows *= x.sizes[dim];
      if (left.is_plain() && !taller.is_plain()) break;
      left = taller;
    }
    for (size_t dim = 0; dim < batch_rank; ++dim) count *= x.sizes[dim];
  }

  Matrix left, right;
  size_t batch_rank;  // the dimensions before it remain, and the last of them is not of size 1
  int64_t count = 1;
};

}  // namespace tiercel
