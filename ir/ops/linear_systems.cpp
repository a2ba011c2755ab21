// Factors, determinants, inverses and solutions for small matrices. As LAPACK's do, the results lie by columns.
#include <cmath>

#include "ir/builder/state.h"
#include "ir/ops/composite/terms.h"
#include "ir/ops/factorizations.h"

namespace tiercel {
namespace {

// The sizes of a batch of matrices, and the tensors that have them. What eager would reject is left to it, since it has
// a type of error of its own.
class Batch {
 public:
  // The batch is the one that all of the operands broadcast to.
  Batch(Builder& b, const std::vector<TensorRef>& operands) : b_(b), dtype_(operands.front().dtype) {
    for (const TensorRef& x : operands) {
      if (x.rank() < 2 || x.dtype != dtype_ || !is_float(dtype_) || is_half(dtype_))
        throw Unsupported("anything but matrices that are all float32 or all float64");
      sizes_ = broadcast_sizes(sizes_, subrange(x.sizes, 0, x.rank() - 2));
    }
  }

  const Sizes& sizes() const { return sizes_; }
  Sym count() const { return product(sizes_); }
  Matrices read(const TensorRef& x) const { return matrices_of(b_, x, sizes_); }

  TensorRef matrices(const Sym& rows, const Sym& columns, const Matrices& element, bool lies_by_columns = true) const {
    const Sizes matrix = lies_by_columns ? Sizes{columns, rows} : Sizes{rows, columns};
    const TensorRef flat = b_.map(dtype_, {inserted(matrix, 0, count())}, [&](const Index& i) {
      return lies_by_columns ? element(i[2], i[1], i[0]) : element(i[1], i[2], i[0]);
    });
    const TensorRef result = reshape(b_, flat, concatenated(sizes_, matrix));
    return lies_by_columns ? transpose(b_, result, result.rank() - 2, result.rank() - 1) : result;
  }

  TensorRef numbers(DType dtype, const std::function<Expr(const Sym& item)>& element) const {
    return reshape(b_, b_.map(dtype, {{count()}}, [&](const Index& i) { return element(i[0]); }), sizes_);
  }

  // Counted from 1.
  TensorRef pivots(const LuFactors& factors) const {
    const Sym& steps = factors.pivots.sizes[0];
    const TensorRef flat = b_.map(DType::Int32, {{count(), steps}},
                                  [&](const Index& i) { return b_.load(factors.pivots, {i[1], i[0]}) + 1; });
    return reshape(b_, flat, concatenated(sizes_, {steps}));
  }

  // The place of the first diagonal element that fails, counted from 1, or 0.
  TensorRef failures(const Matrices& x, int steps, const std::function<Expr(const Expr&)>& fails) const {
    return numbers(DType::Int32, [&](const Sym& item) {
      Expr place = constant(DType::Int32, 0);
      for (int k = steps; k-- > 0;) place = select(fails(cast(x(k, k, item), dtype_)), k + 1, place);
      return place;
    });
  }

  TensorRef zero_pivots(const Matrices& lu, int steps) const {
    return failures(lu, steps, [](const Expr& x) { return eq(x, 0); });
  }

 private:
  Builder& b_;
  DType dtype_;
  Sizes sizes_;
};

const Sym& rows_of(const TensorRef& x) { return x.sizes[x.rank() - 2]; }

int side_of(const Builder& b, const TensorRef& x) {
  if (rows_of(x) != x.sizes.back()) fail("expected square matrices, but got sizes {}", describe(x.sizes));
  return steps_for_side(b, x.sizes.back());
}

Expr identity(const Sym& row, const Sym& column, const Sym& /*item*/) {
  return cast(in_range(row - column, 1), DType::Float64);
}

Matrices lower_of(const Matrices& lu) {
  return [lu](const Sym& row, const Sym& column, const Sym& item) {
    return select(nonnegative(row - column - 1), lu(row, column, item), identity(row, column, item));
  };
}

Matrices upper_of(const Matrices& lu) {
  return [lu](const Sym& row, const Sym& column, const Sym& item) {
    return select(nonnegative(column - row), lu(row, column, item), 0);
  };
}

// Eager raises an error of its own type, so a failure is its to report.
void require_success(Builder& b, const TensorRef& failures) {
  if (!failures.empty() && b.state().read(aten(b, "any", {failures}).tensor()).flag())
    throw Unsupported("a matrix is singular, or is not positive definite");
}

Arg checked(Builder& b, const Args& a, const Arg::List& results) {
  if (a["check_errors"].flag()) require_success(b, results.back().tensor());
  return results;
}

// For factors * x = y, or with `is_transposed`, for their transpose.
Matrices solve_with(Builder& b, const LuFactors& factors, const Matrices& y, int side, const Sym& columns,
                    bool is_transposed) {
  const Sym& batch = factors.pivots.sizes[1];
  if (side == 0) return y;
  const TensorRef origins = rows_after_swaps(b, factors.pivots, side);
  if (!is_transposed) {
    const auto swapped = [&](const Sym& row, const Sym& column, const Sym& item) {
      return y(as_index(b.load(origins, {row, item}), side), column, item);
    };
    const Matrices half = substitute(b, {factors.lu, false, true}, swapped, side, columns, batch);
    return substitute(b, {factors.lu, true, false}, half, side, columns, batch);
  }
  const Matrices half = substitute(b, {transposed(factors.lu), false, false}, y, side, columns, batch);
  const Matrices swapped = substitute(b, {transposed(factors.lu), true, true}, half, side, columns, batch);
  return [&b, origins, swapped, side](const Sym& row, const Sym& column, const Sym& item) {
    Expr value = swapped(0, column, item);
    for (int k = 1; k < side; ++k)
      value = select(eq(b.load(origins, {k, item}), position(row)), swapped(k, column, item), value);
    return value;
  };
}

struct Factored {
  Factored(Builder& b, const TensorRef& x)
      : batch(b, {x}),
        rows(steps_for_side(b, rows_of(x))),
        columns(steps_for_side(b, x.sizes.back())),
        steps(std::min(rows, columns)),
        factors(lu_factors(b, batch.read(x), rows, columns, batch.count())) {}

  TensorRef lu() const { return batch.matrices(rows, columns, factors.lu); }
  TensorRef pivots() const { return batch.pivots(factors); }
  TensorRef failures() const { return batch.zero_pivots(factors.lu, steps); }

  Batch batch;
  int rows, columns, steps;
  LuFactors factors;
};

void require_pivoting(const Args& a) {
  if (!a["pivot"].flag()) throw Unsupported("elimination without pivoting");
}

Arg factor(Builder& b, const Args& a) {
  require_pivoting(a);
  const Factored x(b, a.self());
  return checked(b, a, {x.lu(), x.pivots(), x.failures()});
}

TensorRef permutation(Builder& b, const Batch& batch, const TensorRef& pivots, int rows) {
  const TensorRef origins = rows_after_swaps(b, pivots, rows);
  const auto element = [&](const Sym& row, const Sym& column, const Sym& item) {
    return eq(b.load(origins, {column, item}), position(row));
  };
  return batch.matrices(rows, rows, element, false);
}

Arg factor_apart(Builder& b, const Args& a) {
  require_pivoting(a);
  const Factored x(b, a.self());
  return Arg::List{permutation(b, x.batch, x.factors.pivots, x.rows),
                   x.batch.matrices(x.rows, x.steps, lower_of(x.factors.lu), false),
                   x.batch.matrices(x.steps, x.columns, upper_of(x.factors.lu), false)};
}

// As `lu_factors` gives them.
TensorRef checked_pivots(Builder& b, const TensorRef& given, const TensorRef& lu, const Batch& batch, int steps) {
  if (given.dtype != DType::Int32 || !equal(given.sizes, with(without(lu.sizes, lu.rank() - 1), lu.rank() - 2, steps)))
    throw Unsupported("pivots that are not an int32 for each step");
  const auto pivot = [&](const Index& i) { return cast(b.load(given, i), DType::Int64); };
  b.check(given.sizes, [&](const Index& i) { return (pivot(i) < 1) | (pivot(i) > position(rows_of(lu))); }, pivot,
          {ErrorKind::Runtime, "a pivot must be from 1 to {1}, but is {0}", rows_of(lu)});
  const TensorRef flat = reshape(b, expand(b, given, concatenated(batch.sizes(), {steps})), {batch.count(), steps});
  return b.map(DType::Int64, {{steps, batch.count()}}, [&](const Index& i) { return b.load(flat, {i[1], i[0]}) - 1; });
}

Arg unpack(Builder& b, const Args& a) {
  const TensorRef& lu = a.self();
  const Batch batch(b, {lu});
  const int rows = steps_for_side(b, rows_of(lu)), columns = steps_for_side(b, lu.sizes.back());
  const int steps = std::min(rows, columns);
  const auto nothing = [&] { return zeros(b, lu.dtype, {{0}}); };
  const bool wants_data = a["unpack_data"].flag();
  return Arg::List{a["unpack_pivots"].flag()
                       ? permutation(b, batch, checked_pivots(b, a["LU_pivots"].tensor(), lu, batch, steps), rows)
                       : nothing(),
                   wants_data ? batch.matrices(rows, steps, lower_of(batch.read(lu)), false) : nothing(),
                   wants_data ? batch.matrices(steps, columns, upper_of(batch.read(lu)), false) : nothing()};
}

OpBody determinant(bool takes_logarithm) {
  return [takes_logarithm](Builder& b, const Args& a) -> Arg {
    const TensorRef& given = a.self();
    const DType dtype = given.dtype;
    // Eager factors the transpose if that saves it a copy, and the backward pass expects so.
    const bool turns = given.rank() >= 2 && is_contiguous(given);
    const Factored x(b, turns ? transpose(b, given, given.rank() - 2, given.rank() - 1) : given);
    side_of(b, given);
    const auto product_of = [&](Expr (*part)(const Expr&)) {
      return x.batch.numbers(dtype, [&](const Sym& item) {
        Expr total = constant(DType::Float64, 1);
        for (int k = 0; k < x.steps; ++k) {
          const Expr factor = part(x.factors.lu(k, k, item));
          total = total * select(eq(b.load(x.factors.pivots, {k, item}), k), factor, -factor);
        }
        return total;
      });
    };
    if (!takes_logarithm) return Arg::List{product_of([](const Expr& d) { return d; }), x.lu(), x.pivots()};
    const TensorRef signs = product_of([](const Expr& d) { return cast(d > 0, d->type) - cast(d < 0, d->type); });
    const TensorRef logarithms = x.batch.numbers(dtype, [&](const Sym& item) {
      Expr total = constant(DType::Float64, 0);
      for (int k = 0; k < x.steps; ++k) total = total + log(abs(x.factors.lu(k, k, item)));
      return total;
    });
    return Arg::List{signs, logarithms, x.lu(), x.pivots()};
  };
}

Arg invert(Builder& b, const Args& a) {
  const Factored x(b, a.self());
  const int side = side_of(b, a.self());
  return checked(b, a,
                 {x.batch.matrices(side, side, solve_with(b, x.factors, identity, side, side, false)), x.failures()});
}

// A system for `matrix` and `y`. With x on the left, it is that of the transposes.
struct System {
  System(Builder& b, const TensorRef& matrix, const TensorRef& y, bool matrix_is_left)
      : batch(b, {matrix, y}),
        side(side_of(b, matrix)),
        is_left(matrix_is_left),
        columns(is_left ? y.sizes.back() : rows_of(y)),
        given(is_left ? batch.read(y) : transposed(batch.read(y))) {
    if ((is_left ? rows_of(y) : y.sizes.back()) != side)
      fail("sizes {} and {} make no system of equations", describe(matrix.sizes), describe(y.sizes));
  }

  TensorRef result(const Matrices& x, bool lies_by_columns) const {
    return is_left ? batch.matrices(side, columns, x, lies_by_columns)
                   : batch.matrices(columns, side, transposed(x), lies_by_columns);
  }

  Batch batch;
  int side;
  bool is_left;
  Sym columns;
  Matrices given;
};

TensorRef solve_factored(Builder& b, const TensorRef& lu, const TensorRef& pivots, const TensorRef& y, bool is_left,
                         bool is_adjoint) {
  const System system(b, lu, y, is_left);
  const LuFactors factors{system.batch.read(lu), checked_pivots(b, pivots, lu, system.batch, system.side)};
  return system.result(solve_with(b, factors, system.given, system.side, system.columns, is_adjoint == is_left),
                       is_left);
}

Arg solve(Builder& b, const Args& a) {
  const TensorRef &matrix = a.self(), &y = a["B"].tensor();
  const Factored x(b, matrix);
  const bool is_left = a["left"].flag();
  const bool is_vector = y.rank() == 1 || equal(y.sizes, without(matrix.sizes, matrix.rank() - 1));
  if (is_vector && !is_left) fail("a vector can only be solved for with the matrix on the left");
  const System system(b, matrix, is_vector ? unsqueeze(b, y, y.rank()) : y, is_left);
  // Factors that broadcast are simply made again.
  const LuFactors factors = same(system.batch.count(), x.batch.count())
                                ? x.factors
                                : lu_factors(b, system.batch.read(matrix), x.rows, x.rows, system.batch.count());
  TensorRef result =
      system.result(solve_with(b, factors, system.given, system.side, system.columns, !is_left), is_left);
  if (is_vector) result = select(b, result, result.rank() - 1, 0);
  // Even a batch of vectors lies by columns.
  if (const int last = result.rank() - 1; is_vector && last > 0)
    result = transpose(b, copy_of(b, transpose(b, result, last - 1, last), result.dtype), last - 1, last);
  return checked(b, a, {result, x.lu(), x.pivots(), x.failures()});
}

Arg solve_triangular(Builder& b, const Args& a) {
  const System system(b, a.self(), a["B"].tensor(), a["left"].flag());
  const Matrices matrix = system.batch.read(a.self());
  const Triangle triangle{system.is_left ? matrix : transposed(matrix), a["upper"].flag() == system.is_left,
                          a["unitriangular"].flag()};
  return system.result(substitute(b, triangle, system.given, system.side, system.columns, system.batch.count()), true);
}

Arg solve_triangular_with_copy(Builder& b, const Args& a) {
  const System system(b, a["A"].tensor(), a.self(), true);
  const Matrices matrix = system.batch.read(a["A"].tensor());
  const bool is_transposed = a["transpose"].flag();
  const Triangle triangle{is_transposed ? transposed(matrix) : matrix, a["upper"].flag() != is_transposed,
                          a["unitriangular"].flag()};
  const Matrices x = substitute(b, triangle, system.given, system.side, system.columns, system.batch.count());
  return Arg::List{system.result(x, true), system.batch.matrices(system.side, system.side, matrix)};
}

Matrices as_lower(const Args& a, const Matrices& x) { return a["upper"].flag() ? transposed(x) : x; }

Arg cholesky(Builder& b, const Args& a) {
  const Batch batch(b, {a.self()});
  const int side = side_of(b, a.self());
  const Matrices lower = cholesky_factor(b, as_lower(a, batch.read(a.self())), side, batch.count());
  const TensorRef failures = batch.failures(lower, side, [](const Expr& x) { return ~(x > 0); });
  // What LAPACK leaves in a factor that failed is its own affair.
  require_success(b, failures);
  return Arg::List{batch.matrices(side, side, as_lower(a, lower)), failures};
}

Matrices solve_with_cholesky(Builder& b, const Matrices& lower, const Matrices& y, int side, const Sym& columns,
                             const Sym& batch) {
  const Matrices half = substitute(b, {lower}, y, side, columns, batch);
  return substitute(b, {transposed(lower), true}, half, side, columns, batch);
}

Arg solve_from_cholesky(Builder& b, const Args& a) {
  const System system(b, a["input2"].tensor(), a.self(), true);
  const Matrices lower = as_lower(a, system.batch.read(a["input2"].tensor()));
  return system.result(solve_with_cholesky(b, lower, system.given, system.side, system.columns, system.batch.count()),
                       true);
}

Arg invert_from_cholesky(Builder& b, const Args& a) {
  const Batch batch(b, {a.self()});
  const int side = side_of(b, a.self());
  const Matrices lower = as_lower(a, batch.read(a.self()));
  require_success(b, batch.zero_pivots(lower, side));
  const Matrices x = solve_with_cholesky(b, lower, identity, side, side, batch.count());
  return batch.matrices(side, side, [&](const Sym& i, const Sym& j, const Sym& item) {
    return select(nonnegative(i - j), x(i, j, item), x(j, i, item));  // exactly symmetric
  });
}

}  // namespace

void define_linear_system_ops(OpTable& table) {
  table.define("linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False)", factor);
  table.define("linalg_lu(Tensor A, *, bool pivot=True)", factor_apart);
  table.define("lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True)", unpack);
  table.define("linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False)",
               [](Builder& b, const Args& a) -> Arg {
                 return solve_factored(b, a.self(), a["pivots"].tensor(), a["B"].tensor(), a["left"].flag(),
                                       a["adjoint"].flag());
               });
  table.define("_linalg_det(Tensor A)", determinant(false));
  table.define("_linalg_slogdet(Tensor A)", determinant(true));
  table.define("linalg_inv_ex(Tensor A, *, bool check_errors=False)", invert);
  table.define("_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False)", solve);
  table.define(
      "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False)",
      solve_triangular);
  table.define(
      "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False)",
      solve_triangular_with_copy);
  table.define("linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False)", cholesky);
  table.define("cholesky_solve(Tensor self, Tensor input2, bool upper=False)", solve_from_cholesky);
  table.define("cholesky_inverse(Tensor self, bool upper=False)", invert_from_cholesky);
  table.define("_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix)",
               [](Builder& b, const Args& a) -> Arg {
                 if (a.self().dtype != DType::Int32) throw Unsupported("codes of error that are not int32");
                 require_success(b, a.self());
                 return {};
               });
}

}  // namespace tiercel
