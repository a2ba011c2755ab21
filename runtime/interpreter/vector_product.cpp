#include "runtime/interpreter/vector_product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "jit/policy.h"

namespace tiercel {
namespace {

constexpr int kAbreast = 16;  // a loop of this fixed length is vectorised

float dot(const float* a, const float* b, int64_t count) {
  std::array<double, kAbreast> sums{};
  int64_t place = 0;
  for (; place + kAbreast <= count; place += kAbreast) {
    for (int i = 0; i < kAbreast; ++i) sums[i] += double{a[place + i]} * b[place + i];
  }
  double sum = std::accumulate(sums.begin(), sums.end(), 0.0);
  for (; place < count; ++place) sum += double{a[place]} * b[place];
  return static_cast<float>(sum);
}

}  // namespace

void multiply_by_vector(const float* matrix, const Matrix& shape, const float* vector, int64_t step, float* out) {
  const int64_t depth = shape.columns;
  if (shape.column_step == 1 && step == 1 && depth >= kAbreast) {
    for (int64_t row = 0; row < shape.rows; ++row) out[row] = dot(matrix + row * shape.row_step, vector, depth);
    return;
  }
  for (int64_t first = 0; first < shape.rows; first += policy::kInterpretedSweep) {
    const int64_t count = std::min(policy::kInterpretedSweep, shape.rows - first);
    std::array<double, policy::kInterpretedSweep> sums;
    std::fill_n(sums.begin(), count, 0);
    for (int64_t level = 0; level < depth; ++level) {
      const float* column = matrix + first * shape.row_step + level * shape.column_step;
      const double factor = vector[level * step];
      int64_t row = 0;
      for (; shape.row_step == 1 && row + kAbreast <= count; row += kAbreast) {
        for (int i = 0; i < kAbreast; ++i) sums[row + i] += column[row + i] * factor;
      }
      for (; row < count; ++row) sums[row] += column[row * shape.row_step] * factor;
    }
    std::transform(sums.begin(), sums.begin() + count, out + first, [](double sum) { return static_cast<float>(sum); });
  }
}

}  // namespace tiercel
