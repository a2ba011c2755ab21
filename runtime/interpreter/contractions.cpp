#include "runtime/interpreter/contractions.h"

#include "jit/policy.h"
#include "runtime/interpreter/matrices.h"
#include "runtime/interpreter/onednn.h"
#include "runtime/interpreter/plain_loops.h"
#include "runtime/interpreter/product_in_runs.h"
#include "runtime/interpreter/vector_product.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

FloatView bind(const StridedWindow& window, std::span<std::byte* const> memory, const Launch& launch) {
  TensorData view = bound(window, memory, launch.symbols);
  return {reinterpret_cast<float*>(view.data), std::move(view.sizes), std::move(view.strides)};
}

int64_t packed_floats(const Matrix& matrix) { return matrix.is_plain() ? 0 : matrix.rows * matrix.columns; }

GemmOperand operand_at(const Matrix& matrix, const float* data, float* packed) {
  if (matrix.is_plain()) return {data, !matrix.is_row_major(), matrix.leading()};
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column)
      packed[row * matrix.columns + column] = data[row * matrix.row_step + column * matrix.column_step];
  }
  return {packed, false, matrix.columns};
}

void multiply_with_a_vector(const Products& products, const float* x, const float* y, float* out, int threads) {
  const bool is_on_the_right = products.right.columns == 1;
  const Matrix matrix = is_on_the_right ? products.left : products.right.transposed();
  parallel_for(threads, matrix.rows, [&](int /*thread*/, int64_t begin, int64_t end) {
    Matrix share = matrix;
    share.rows = end - begin;
    multiply_by_vector((is_on_the_right ? x : y) + begin * matrix.row_step, share, is_on_the_right ? y : x,
                       is_on_the_right ? products.right.row_step : products.left.column_step, out + begin);
  });
}

void multiply(const FloatView& x, const FloatView& y, const FloatView& out, int threads, StopSignal stop) {
  const Products products(x, y);
  const Matrix &left = products.left, &right = products.right;
  const int64_t batch = products.count;
  if (batch * left.rows * left.columns * right.columns < policy::kLeastParallelRoutineProducts) threads = 1;

  const bool across_batch = batch % threads == 0 || batch >= 4L * threads;
  const bool has_a_vector = left.rows == 1 || right.columns == 1;
  const int64_t packed = has_a_vector ? 0 : packed_floats(left) + packed_floats(right);
  const int64_t each = has_a_vector ? 0 : packed + scratch_for_runs(left.rows, right.columns, left.columns);
  const Workspace workspace(Workspace::Purpose::Routine, each * threads * sizeof(float));
  parallel_for(across_batch ? threads : 1, batch, [&](int thread, int64_t begin, int64_t end) {
    const LibraryThreads library(across_batch ? 1 : threads);
    float* scratch = reinterpret_cast<float*>(workspace.data()) + thread * each;
    for (int64_t item = begin; item < end; ++item) {
      const auto start_of = [&](const FloatView& view) {
        float* data = view.data;
        int64_t rest = item;
        for (size_t dim = products.batch_rank; dim-- > 0; rest /= view.sizes[dim])
          data += rest % view.sizes[dim] * view.strides[dim];
        return data;
      };
      if (has_a_vector) {
        multiply_with_a_vector(products, start_of(x), start_of(y), start_of(out), across_batch ? 1 : threads);
        continue;
      }
      const Gemm product{left.rows,
                         right.columns,
                         left.columns,
                         operand_at(left, start_of(x), scratch),
                         operand_at(right, start_of(y), scratch + packed_floats(left)),
                         start_of(out),
                         right.columns};
      const bool is_long = left.rows * left.columns * right.columns >= policy::kLeastSlicedCost;
      stop.run(0, left.rows, is_long, [&](int64_t row, int64_t last) {
        multiply_in_runs(product.part(row, last - row, 0, right.columns), scratch + packed);
      });
    }
  });
}

}  // namespace

void run_product(std::span<const StridedWindow> windows, std::span<std::byte* const> memory, const Launch& launch) {
  const auto view = [&](size_t i) { return bind(windows[i], memory, launch); };
  multiply(view(0), view(1), view(2), launch.threads, launch.stop);
}

void run_convolution(const routine::Convolution& how, std::span<const StridedWindow> windows,
                     std::span<std::byte* const> memory, const Launch& launch) {
  const auto view = [&](size_t i) { return bind(windows[i], memory, launch); };
  const Operands views = {view(0), view(1), view(2)};
  if (needs_runs(how, views)) return convolve_in_runs(how, views, launch.threads);
  if (!convolve(how, views, launch.threads)) plain_convolve(how, views);
}

}  // namespace tiercel
