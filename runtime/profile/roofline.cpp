#include "runtime/profile/roofline.h"

#include <cmath>
#include <cstring>
#include <map>

#include "ir/support/short_lock.h"
#include "ir/support/stopwatch.h"
#include "jit/kernel/target.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

// Enough independent sums to hide the latency of each, and enough streams to keep memory busy.
constexpr int kChains = 12, kStreams = 8;
constexpr int64_t kSteps = 1 << 21, kBytes = int64_t{384} << 20;
constexpr int kRounds = 6;

template <typename Vector>
[[gnu::always_inline]] inline float multiply_and_add(float seed) {
  Vector sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = Vector{} + seed * static_cast<float>(chain);
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum += sum * seed;
  }
  float total = 0;
  for (const Vector& sum : sums) total += sum[0];
  return total;
}

using Floats16 [[gnu::vector_size(64)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats4 [[gnu::vector_size(16)]] = float;

[[gnu::target("avx512f")]] float compute_with_avx512(float seed) { return multiply_and_add<Floats16>(seed); }
[[gnu::target("avx2,fma")]] float compute_with_avx2(float seed) { return multiply_and_add<Floats8>(seed); }
float compute_portably(float seed) { return multiply_and_add<Floats4>(seed); }

// One word of each cache line brings in the whole line.
int64_t read_lines(const std::byte* start, int64_t bytes) {
  const int64_t length = bytes / kStreams / 4096 * 4096 - 256;  // so that the streams fall in different cache sets
  int64_t total = 0;
  for (int64_t at = 0; at < length; at += 64) {
    for (int stream = 0; stream < kStreams; ++stream) total += static_cast<int>(start[stream * length + at]);
  }
  return total;
}

// In billions a second.
template <typename Work>
double best_rate(int threads, double amount, const Work& work) {
  double least = HUGE_VAL;
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch stopwatch;
    parallel_for(threads, threads,
                 [&](int thread, int64_t, int64_t) { [[maybe_unused]] const volatile auto kept = work(thread); });
    least = std::min(least, stopwatch.milliseconds());
  }
  return amount / least / 1e6;
}

Roofline measure(int threads) {
  const Isa isa = host_target(threads).isa;
  const auto compute = isa == Isa::Avx512 ? compute_with_avx512
                       : isa == Isa::Avx2 ? compute_with_avx2
                                          : compute_portably;
  const int lanes = isa == Isa::Avx512 ? 16 : isa == Isa::Avx2 ? 8 : 4;
  const volatile float seed = 0;
  const double gigaflops =
      best_rate(threads, 2.0 * lanes * kChains * kSteps * threads, [&](int) { return compute(seed); });

  const Workspace memory(Workspace::Purpose::Routine, kBytes);
  const int64_t share = kBytes / threads;
  parallel_for(threads, threads,
               [&](int thread, int64_t, int64_t) { std::memset(memory.data() + thread * share, 1, share); });
  return {threads, gigaflops,
          best_rate(threads, kBytes, [&](int thread) { return read_lines(memory.data() + thread * share, share); })};
}

}  // namespace

Roofline measure_roofline(int threads) {
  const Roofline limits = measure(usable_threads(threads));
  release_unused_memory();
  return limits;
}

Roofline known_roofline(int threads) {
  static auto* const known = new std::map<int, Roofline>;
  threads = usable_threads(threads);
  if (const ShortLock lock; known->contains(threads)) return known->at(threads);
  const Roofline limits = measure_roofline(threads);
  const ShortLock lock;
  return (*known)[threads] = limits;
}

}  // namespace tiercel
