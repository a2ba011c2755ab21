#include "runtime/interpreter/tiled_product.h"

#include <cstring>

#include "ir/trace/routine.h"
#include "jit/policy.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

constexpr int kHeight = 6, kVectorBytes = 32, kRowsOfTask = 16 * kHeight;

template <typename T>
constexpr int kWidth = 2 * kVectorBytes / static_cast<int>(sizeof(T));

// `part` is at most one panel wide.
template <typename T>
[[gnu::always_inline]] inline void multiply_panel(const Gemm<T>& part) {
  using Vector [[gnu::vector_size(kVectorBytes)]] = T;
  struct Row {
    Vector low, high;
  };
  std::array<Row, routine::kLongestRun> panel;
  for (int64_t level = 0; level < part.depth; ++level) {
    std::array<T, kWidth<T>> row{};
    for (int64_t column = 0; column < part.columns; ++column) row[column] = *part.b.from(level, column).data;
    std::memcpy(&panel[level], row.data(), sizeof(Row));
  }
  const int64_t step = part.a.transposed ? part.a.leading : 1;
  for (int64_t first = 0; first < part.rows; first += kHeight) {
    std::array<const T*, kHeight> factors{};
    for (int i = 0; i < kHeight; ++i) factors[i] = part.a.from(std::min(first + i, part.rows - 1), 0).data;
    std::array<Row, kHeight> sums{};
    for (int64_t level = 0; level < part.depth; ++level) {
#pragma GCC unroll kHeight
      for (int i = 0; i < kHeight; ++i) {
        sums[i].low += panel[level].low * factors[i][level * step];
        sums[i].high += panel[level].high * factors[i][level * step];
      }
    }
    std::array<std::array<T, kWidth<T>>, kHeight> results;
    std::memcpy(results.data(), sums.data(), sizeof(sums));
    for (int64_t i = 0; i < std::min<int64_t>(kHeight, part.rows - first); ++i) {
      T* const to = part.out + (first + i) * part.out_leading;
      for (int64_t column = 0; column < part.columns; ++column)
        to[column] = part.adds ? to[column] + results[i][column] : results[i][column];
    }
  }
}

template <typename T>
[[gnu::target("avx2")]] void multiply_panel_with_avx2(const Gemm<T>& part) {
  multiply_panel(part);
}

}  // namespace

template <typename T>
void multiply_in_tiles(const Gemm<T>& product) {
  const int64_t panels = (product.columns + kWidth<T> - 1) / kWidth<T>;
  const int64_t tasks = panels * ((product.rows + kRowsOfTask - 1) / kRowsOfTask);
  const bool is_large = product.rows * product.columns * product.depth >= policy::kLeastParallelRoutineProducts;
  parallel_for(is_large ? omp_get_max_threads() : 1, tasks, [&](int /*thread*/, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / panels * kRowsOfTask, column = task % panels * kWidth<T>;
      Gemm<T> part = product.part(row, std::min<int64_t>(kRowsOfTask, product.rows - row), column,
                                  std::min<int64_t>(kWidth<T>, product.columns - column));
      part.adds = product.adds;
      __builtin_cpu_supports("avx2") ? multiply_panel_with_avx2(part) : multiply_panel(part);
    }
  });
}

template void multiply_in_tiles(const Gemm<float>&);
template void multiply_in_tiles(const Gemm<double>&);
template void multiply_in_tiles(const Gemm<uint32_t>&);
template void multiply_in_tiles(const Gemm<uint64_t>&);

}  // namespace tiercel
