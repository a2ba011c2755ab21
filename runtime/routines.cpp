#include "runtime/routines.h"

#include <atomic>

#include "jit/policy.h"
#include "runtime/allocator.h"
#include "runtime/onednn.h"
#include "runtime/ordering.h"
#include "runtime/threads.h"

namespace tiercel {
namespace {

// Below this many multiplications, waking a second thread costs more than it saves.
constexpr int64_t kLeastParallelProducts = 1 << 17;

FloatView bind(const StridedWindow& window, std::span<std::byte* const> memory, const Launch& launch) {
  FloatView view{reinterpret_cast<float*>(memory[window.node]) + window.offset.evaluate(launch.symbols)};
  for (const Sym& size : window.sizes) view.sizes.push_back(size.evaluate(launch.symbols));
  for (const Sym& stride : window.strides) view.strides.push_back(stride.evaluate(launch.symbols));
  return view;
}

// The last two dimensions of a view.
struct Matrix {
  explicit Matrix(const FloatView& view)
      : rows(view.sizes.end()[-2]),
        columns(view.sizes.back()),
        row_step(view.strides.end()[-2]),
        column_step(view.strides.back()) {}

  bool is_row_major() const { return (columns == 1 || column_step == 1) && (rows == 1 || row_step >= columns); }
  bool is_column_major() const { return (rows == 1 || row_step == 1) && (columns == 1 || column_step >= rows); }
  int64_t packed_floats() const { return is_row_major() || is_column_major() ? 0 : rows * columns; }

  GemmOperand at(const float* data, float* packed) const {
    if (is_row_major()) return {data, false, rows == 1 ? columns : row_step};
    if (is_column_major()) return {data, true, columns == 1 ? rows : column_step};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        packed[row * columns + column] = data[row * row_step + column * column_step];
      }
    }
    return {packed, false, columns};
  }

  int64_t rows, columns, row_step, column_step;
};

void multiply(const FloatView& x, const FloatView& y, const FloatView& out, int threads, StopSignal stop) {
  Matrix left(x);
  const Matrix right(y);
  // Batch dimensions that share the right operand become more rows of the left.
  size_t batch_rank = x.sizes.size() - 2;
  for (; batch_rank > 0; --batch_rank) {
    const size_t dim = batch_rank - 1;
    if (x.sizes[dim] == 1) continue;
    if (y.strides[dim] != 0 || (left.rows > 1 && x.strides[dim] != left.rows * left.row_step)) break;
    if (left.rows == 1) left.row_step = x.strides[dim];
    left.rows *= x.sizes[dim];
  }
  int64_t batch = 1;
  for (size_t dim = 0; dim < batch_rank; ++dim) batch *= x.sizes[dim];
  if (batch * left.rows * left.columns * right.columns < kLeastParallelProducts) threads = 1;

  const bool across_batch = batch % threads == 0 || batch >= 4L * threads;
  const int64_t packed = left.packed_floats() + right.packed_floats();
  const Workspace workspace(Workspace::Purpose::Routine, packed * threads * sizeof(float));
  std::atomic<bool> failed = false;
  parallel_for(across_batch ? threads : 1, batch, [&](int thread, int64_t begin, int64_t end) {
    const LibraryThreads library(across_batch ? 1 : threads);
    float* scratch = reinterpret_cast<float*>(workspace.data()) + thread * packed;
    for (int64_t item = begin; item < end; ++item) {
      const auto start_of = [&](const FloatView& view) {
        float* data = view.data;
        int64_t rest = item;
        for (size_t dim = batch_rank; dim-- > 0; rest /= view.sizes[dim])
          data += rest % view.sizes[dim] * view.strides[dim];
        return data;
      };
      const GemmOperand first = left.at(start_of(x), scratch);
      const GemmOperand second = right.at(start_of(y), scratch + left.packed_floats());
      const bool is_long = left.rows * left.columns * right.columns >= policy::kLeastSlicedCost;
      stop.run(0, left.rows, is_long, [&](int64_t row, int64_t last) {
        const GemmOperand rows{first.data + row * (first.transposed ? 1 : first.leading), first.transposed,
                               first.leading};
        if (!gemm(last - row, right.columns, left.columns, rows, second, start_of(out) + row * right.columns))
          failed = true;
      });
    }
  });
  if (failed) fail("oneDNN could not multiply two matrices; it may be out of memory");
}

}  // namespace

void run_routine(const Routine& routine, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                 const Launch& launch) {
  const auto view = [&](size_t i) { return bind(windows[i], memory, launch); };
  switch (routine.kind) {
    case Routine::Kind::MatMul: return multiply(view(0), view(1), view(2), launch.threads, launch.stop);
    case Routine::Kind::Convolution:
    case Routine::Kind::FilterGradient: return convolve(routine, {view(0), view(1), view(2)}, launch.threads);
    default: return order_rows(routine, windows[0], windows[1], memory, launch);
  }
}

}  // namespace tiercel
