#include "ir/ops/factorizations.h"

#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

constexpr int kLongestSide = 8;

Expr is(const Sym& index, const Sym& wanted) { return in_range(index - wanted, 1); }

Matrices reading(Builder& b, const TensorRef& x) {
  return [&b, x](const Sym& row, const Sym& column, const Sym& item) { return b.load(x, {row, column, item}); };
}

// Along a new first dimension.
TensorRef stacked(Builder& b, const std::vector<TensorRef>& parts, const Geometry& each) {
  const Sizes strides = each.strides.empty() ? contiguous_strides(each.sizes) : each.strides;
  TensorRef all =
      b.uninitialized(DType::Float64, {inserted(each.sizes, 0, std::ssize(parts)), inserted(strides, 0, each.numel())});
  for (int k = 0; k < std::ssize(parts); ++k)
    b.assign(select(b, all, 0, k), [&](const Index& i) { return b.load(parts[k], i); });
  return all;
}

}  // namespace

int steps_for_side(const Builder& b, const Sym& side) {
  b.require_libraries();
  if (side > kLongestSide) throw Unsupported(fmt::format("a matrix with more than {} rows or columns", kLongestSide));
  return static_cast<int>(side.pin());
}

Matrices matrices_of(Builder& b, const TensorRef& x, const Sizes& batch) {
  const Sizes matrix = subrange(x.sizes, x.rank() - 2, x.rank());
  const TensorRef flat = reshape(b, expand(b, x, concatenated(batch, matrix)), inserted(matrix, 0, product(batch)));
  return [&b, flat](const Sym& row, const Sym& column, const Sym& item) {
    return cast(b.load(flat, {item, row, column}), DType::Float64);
  };
}

Matrices transposed(const Matrices& x) {
  return [x](const Sym& i, const Sym& j, const Sym& item) { return x(j, i, item); };
}

LuFactors lu_factors(Builder& b, const Matrices& x, int rows, int columns, const Sym& batch) {
  const Geometry all{{rows, columns, batch}};
  Matrices now = reading(b, b.map(DType::Float64, all, [&](const Index& i) { return x(i[0], i[1], i[2]); }));
  std::vector<TensorRef> pivots;
  for (int k = 0; k < std::min(rows, columns); ++k) {
    const TensorRef& pivot = pivots.emplace_back(b.map(DType::Float64, {{batch}}, [&](const Index& i) {
      Expr best = constant(DType::Float64, k), peak = abs(now(k, k, i[0]));
      for (int row = k + 1; row < rows; ++row) {
        const Expr size = abs(now(row, k, i[0]));
        best = select(size > peak, row, best), peak = select(size > peak, size, peak);
      }
      return best;
    }));
    const TensorRef top = b.map(DType::Float64, {{columns, batch}}, [&](const Index& i) {
      Expr value = now(k, i[0], i[1]);
      for (int row = k + 1; row < rows; ++row)
        value = select(eq(b.load(pivot, {i[1]}), row), now(row, i[0], i[1]), value);
      return value;
    });
    const auto swapped = [&](const Sym& row, const Sym& column, const Sym& item) {
      const Expr has_moved = eq(b.load(pivot, {item}), cast(position(row), DType::Float64));
      return select(has_moved, now(k, column, item), now(row, column, item));
    };
    const TensorRef factors = b.map(DType::Float64, {{rows, batch}}, [&](const Index& i) {
      const Expr divisor = b.load(top, {k, i[1]});
      return swapped(i[0], k, i[1]) / select(eq(divisor, 0), 1, divisor);
    });
    now = reading(b, b.map(DType::Float64, all, [&](const Index& i) {
      const Expr old = swapped(i[0], i[1], i[2]), above = b.load(top, {i[1], i[2]});
      const Expr factor = b.load(factors, {i[0], i[2]});
      const Expr below = select(is(i[1], k), factor, select(nonnegative(i[1] - k), old - factor * above, old));
      return select(is(i[0], k), above, select(nonnegative(i[0] - k), below, old));
    }));
  }
  return {now, convert(b, stacked(b, pivots, {{batch}}), DType::Int64)};
}

TensorRef rows_after_swaps(Builder& b, const TensorRef& pivots, int rows) {
  return b.map(DType::Int64, {{rows, pivots.sizes[1]}}, [&](const Index& i) {
    Expr row = position(i[0]);
    for (int64_t k = pivots.sizes[0].hint(); k-- > 0;) {
      const Expr other = b.load(pivots, {k, i[1]});
      row = select(eq(row, k), other, select(eq(row, other), k, row));
    }
    return row;
  });
}

Matrices cholesky_factor(Builder& b, const Matrices& x, int side, const Sym& batch) {
  std::vector<TensorRef> columns;
  for (int k = 0; k < side; ++k) {
    const TensorRef rest = b.map(DType::Float64, {{side, batch}}, [&](const Index& i) {
      Expr value = x(i[0], k, i[1]);
      for (const TensorRef& column : columns) value = value - b.load(column, i) * b.load(column, {k, i[1]});
      return value;
    });
    const TensorRef root =
        b.map(DType::Float64, {{batch}}, [&](const Index& i) { return sqrt(b.load(rest, {k, i[0]})); });
    columns.push_back(b.map(DType::Float64, rest, [&](const Index& i) {
      const Expr diagonal = b.load(root, {i[1]});
      return select(is(i[0], k), diagonal, select(nonnegative(i[0] - k), b.load(rest, i) / diagonal, 0));
    }));
  }
  return transposed(reading(b, stacked(b, columns, {{side, batch}})));
}

Matrices substitute(Builder& b, const Triangle& triangle, const Matrices& y, int side, const Sym& columns,
                    const Sym& batch) {
  const auto row_at = [&](int step) { return triangle.is_upper ? side - 1 - step : step; };
  // The longer of the two fills the vectors.
  const Geometry geometry{{columns, batch},
                          columns.hint() > batch.hint() ? dense_strides({columns, batch}, {1, 0}) : Sizes{}};
  std::vector<TensorRef> rows(side);
  for (int step = 0; step < side; ++step) {
    const int row = row_at(step);
    rows[row] = b.map(DType::Float64, geometry, [&](const Index& i) {
      Expr value = y(row, i[0], i[1]);
      for (int done = 0; done < step; ++done)
        value = value - triangle.elements(row, row_at(done), i[1]) * b.load(rows[row_at(done)], i);
      return triangle.has_unit_diagonal ? value : value / triangle.elements(row, row, i[1]);
    });
  }
  return reading(b, stacked(b, rows, geometry));
}

}  // namespace tiercel
