// Prints this machine's limits: float32 GFLOP/s, and GB/s read from memory. It shares no code with Tiercel.
#include <omp.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

volatile float sink;

template <typename Work>
double best_rate(double amount, const Work& work) {
  double best = 0;
  for (int round = 0; round < 12; ++round) {
    const double start = omp_get_wtime();
#pragma omp parallel
    sink = work(omp_get_thread_num())[0];
    best = std::max(best, amount * omp_get_max_threads() / (omp_get_wtime() - start) / 1e9);
  }
  return best;
}

double gigaflops() {
  constexpr int kChains = 12, kSteps = 10'000'000;
  return best_rate(2.0 * kLanes * kChains * kSteps, [](int) {
    const Vector factor = Vector{} + sink * 0;
    std::array<Vector, kChains> sums;
    for (Vector& sum : sums) sum = Vector{} + sink * 0;
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll kChains
      for (Vector& sum : sums) sum += factor * sum;
    }
    Vector total{};
    for (const Vector& sum : sums) total += sum;
    return total;
  });
}

// Several streams at once, which keeps more reads in flight than one does.
double gigabytes() {
  constexpr size_t kStreams = 8;
  const size_t length = (size_t{1} << 30) / sizeof(Vector) / kStreams / omp_get_max_threads() - 8;
  const std::vector<Vector> data(length * kStreams * omp_get_max_threads());
  return best_rate(static_cast<double>(length * kStreams * sizeof(Vector)), [&](int thread) {
    std::array<Vector, kStreams> sums{};
    for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll kStreams
      for (size_t stream = 0; stream < kStreams; ++stream)
        sums[stream] += data[(thread * kStreams + stream) * length + i];
    }
    return std::accumulate(sums.begin(), sums.end(), Vector{});
  });
}

}  // namespace

int main() { std::printf("%.1f %.1f\n", gigaflops(), gigabytes()); }
