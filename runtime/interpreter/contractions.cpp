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

template <typename T>
View<T> bind(const StridedWindow& window, std::span<std::byte* const> memory, const Launch& launch) {
  TensorData view = bound(window, memory, launch.symbols);
  return {reinterpret_cast<T*>(view.data), std::move(view.sizes), std::move(view.strides)};
}

int64_t packed_elements(const Matrix& matrix) { return matrix.is_plain() ? 0 : matrix.rows * matrix.columns; }

template <typename T>
GemmOperand<T> operand_at(const Matrix& matrix, const T* data, T* packed) {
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

template <typename T>
void multiply(const View<T>& x, const View<T>& y, const View<T>& out, int threads, StopSignal stop) {
  const Products products(x, y);
  const Matrix &left = products.left, &right = products.right;
  const int64_t batch = products.count;
  if (batch * left.rows * left.columns * right.columns < policy::kLeastParallelRoutineProducts) threads = 1;

  const bool across_batch = batch % threads == 0 || batch >= 4L * threads;
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  const bool has_a_vector = kIsFloat && (left.rows == 1 || right.columns == 1);
  const int64_t packed = has_a_vector ? 0 : packed_elements(left) + packed_elements(right);
  const int64_t each = has_a_vector ? 0 : packed + scratch_for_runs(left.rows, right.columns, left.columns);
  const Workspace workspace(Workspace::Purpose::Routine, each * threads * sizeof(T));
  parallel_for(across_batch ? threads : 1, batch, [&](int thread, int64_t begin, int64_t end) {
    const LibraryThreads library(across_batch ? 1 : threads);
    T* scratch = reinterpret_cast<T*>(workspace.data()) + thread * each;
    for (int64_t item = begin; item < end; ++item) {
      const auto start_of = [&](const View<T>& view) {
        T* data = view.data;
        int64_t rest = item;
        for (size_t dim = products.batch_rank; dim-- > 0; rest /= view.sizes[dim])
          data += rest % view.sizes[dim] * view.strides[dim];
        return data;
      };
      if constexpr (kIsFloat) {
        if (has_a_vector) {
          multiply_with_a_vector(products, start_of(x), start_of(y), start_of(out), across_batch ? 1 : threads);
          continue;
        }
      }
      const Gemm<T> product{left.rows,
                            right.columns,
                            left.columns,
                            operand_at(left, start_of(x), scratch),
                            operand_at(right, start_of(y), scratch + packed_elements(left)),
                            start_of(out),
                            right.columns};
      const bool is_long = left.rows * left.columns * right.columns >= policy::kLeastSlicedCost;
      stop.run(0, left.rows, is_long, [&](int64_t row, int64_t last) {
        multiply_in_runs(product.part(row, last - row, 0, right.columns), scratch + packed);
      });
    }
  });
}

// Calls `work` with the operands and the result, as views of their own type.
template <typename Work>
void with_views(std::span<const StridedWindow> windows, std::span<std::byte* const> memory, const Launch& launch,
                const Work& work) {
  const auto as = [&]<typename T>(T /*type*/) {
    const auto view = [&](size_t i) { return bind<T>(windows[i], memory, launch); };
    work(Operands<T>{view(0), view(1), view(2)});
  };
  switch (windows.back().dtype) {
    case DType::Float32: return as(float{});
    case DType::Float64: return as(double{});
    case DType::Int32: return as(uint32_t{});
    case DType::Int64: return as(uint64_t{});
    default: bug("a contraction's sums are not of a compute type");
  }
}

}  // namespace

void run_product(std::span<const StridedWindow> windows, std::span<std::byte* const> memory, const Launch& launch) {
  with_views(windows, memory, launch,
             [&](const auto& views) { multiply(views[0], views[1], views[2], launch.threads, launch.stop); });
}

void run_convolution(const routine::Convolution& how, std::span<const StridedWindow> windows,
                     std::span<std::byte* const> memory, const Launch& launch) {
  with_views(windows, memory, launch, [&]<typename T>(const Operands<T>& views) {
    if constexpr (std::is_same_v<T, float>) {
      if (!needs_runs(how, views)) {
        if (!convolve(how, views, launch.threads)) plain_convolve(how, views);
        return;
      }
    }
    convolve_in_runs(how, views, launch.threads);
  });
}

}  // namespace tiercel
