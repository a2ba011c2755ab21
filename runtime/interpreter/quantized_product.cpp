#include "runtime/interpreter/quantized_product.h"

#include <bit>
#include <cmath>

#include "ir/trace/quantized.h"
#include "jit/policy.h"
#include "runtime/interpreter/matrices.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

using quantized::kGroup;
using quantized::kPanel;
using Channels = std::array<float, kPanel>;

constexpr int64_t kRowsOfTask = 64;

// Some rows, and one panel of channels.
struct Task {
  int64_t rows, groups, bits;
  const void* levels;
  const float *steps, *totals;
  const int32_t* codes;
  const int16_t* scales;
  std::span<Channels> sums;

  float level_at(int64_t place) const {
    if (bits == 4) return static_cast<const int8_t*>(levels)[place];
    return static_cast<const int16_t*>(levels)[place];
  }
};

// A float32 holds a group's sum exactly.
[[gnu::always_inline]] inline void multiply(const Task& task) {
  for (int64_t group = 0; group < task.groups; ++group) {
    std::array<Channels, kGroup> codes;
    const int64_t per_word = kGroup / task.bits;
    for (int64_t place = 0; place < kGroup; ++place) {
      const int32_t* words = task.codes + (group * task.bits + place / per_word) * kPanel;
      const int64_t shift = quantized::shift_of(place % per_word, task.bits);
      const int32_t mask = (1 << task.bits) - 1;
      for (int i = 0; i < kPanel; ++i) codes[place][i] = static_cast<float>(words[i] >> shift & mask);
    }
    Channels scales, zeros;
    for (int i = 0; i < kPanel; ++i) {
      const int32_t field = task.scales[group * kPanel + i];
      scales[i] = std::bit_cast<float>((field & quantized::scale_mask(task.bits)) << quantized::kScaleShift);
      zeros[i] = task.bits == 8 ? quantized::kZeroOfBytes
                                : static_cast<float>(field & quantized::zero_mask(task.bits)) * quantized::kZeroStep;
    }
    for (int64_t row = 0; row < task.rows; ++row) {
      const int64_t own = row * task.groups + group;
      Channels dots{};
      for (int64_t place = 0; place < kGroup; ++place) {
        const float level = task.level_at(own * kGroup + place);
        for (int i = 0; i < kPanel; ++i) dots[i] += codes[place][i] * level;
      }
      for (int i = 0; i < kPanel; ++i) {
        task.sums[row][i] =
            std::fma(dots[i] - zeros[i] * task.totals[own], scales[i] * task.steps[own], task.sums[row][i]);
      }
    }
  }
}

[[gnu::target("avx2,fma")]] void multiply_with_avx2(const Task& task) { multiply(task); }

}  // namespace

void run_quantized_product(std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                           const Launch& launch) {
  std::vector<TensorData> operands;
  for (const StridedWindow& window : windows) operands.push_back(bound(window, memory, launch.symbols));
  const auto start = [&]<typename T>(T /*type*/, size_t operand, int64_t first, int64_t second) {
    const TensorData& x = operands[operand];
    const int64_t offset = first * x.strides[0] + (second == 0 ? 0 : second * x.strides[1]);
    return reinterpret_cast<T*>(x.data + offset * size_of(x.dtype));
  };
  const Dims &sizes = operands.back().sizes, &format = operands[quantized::kCodes].sizes;
  const int64_t panels = format[1], blocks = (sizes[1] + kRowsOfTask - 1) / kRowsOfTask;
  const bool is_large = operands.back().numel() * format[2] * kGroup >= policy::kLeastParallelRoutineProducts;
  const auto run = [&](int64_t number) {
    const int64_t item = number / panels / blocks, row = number / panels % blocks * kRowsOfTask,
                  panel = number % panels;
    const int64_t expert =
        operands.size() > quantized::kExperts + 1 ? *start(int64_t{}, quantized::kExperts, item, 0) : 0;
    std::array<Channels, kRowsOfTask> sums{};
    const Task task{std::min(kRowsOfTask, sizes[1] - row),
                    format[2],
                    format[3],
                    start(std::byte{}, quantized::kLevels, item, row),
                    start(float{}, quantized::kSteps, item, row),
                    start(float{}, quantized::kTotals, item, row),
                    start(int32_t{}, quantized::kCodes, expert, panel),
                    start(int16_t{}, quantized::kScales, expert, panel),
                    sums};
    __builtin_cpu_supports("x86-64-v3") ? multiply_with_avx2(task) : multiply(task);
    for (int64_t i = 0; i < task.rows; ++i) {
      std::copy_n(sums[i].begin(), std::min(kPanel, sizes[2] - panel * kPanel),
                  start(float{}, operands.size() - 1, item, row + i) + panel * kPanel);
    }
  };
  parallel_for(is_large ? launch.threads : 1, sizes[0] * blocks * panels,
               [&](int /*thread*/, int64_t begin, int64_t end) {
                 launch.stop.run(begin, end, is_large, [&](int64_t first, int64_t last) {
                   for (int64_t number = first; number < last; ++number) run(number);
                 });
               });
}

}  // namespace tiercel
