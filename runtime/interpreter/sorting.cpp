#include "runtime/interpreter/sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "jit/policy.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

// With k this much smaller than the row, eager takes a heap, which picks other ties than a partition does.
constexpr int64_t kHeapRatio = 64;

// Ordered as the numbers are, with every NaN equal and greatest, and the two zeros equal.
int64_t rank_of(double x) {
  if (std::isnan(x)) return INT64_MAX;
  const auto magnitude = std::bit_cast<int64_t>(std::abs(x));
  return x < 0 ? -magnitude : magnitude;
}

struct Entry {
  int64_t key, place;
};

// Quickselect with Hoare's partition, around the median of three.
void select(std::span<Entry> row, int64_t wanted) {
  const auto put_in_order = [&](int64_t first, int64_t second) {
    if (row[first].key > row[second].key) std::swap(row[first], row[second]);
  };
  int64_t low = 0;
  int64_t high = std::ssize(row) - 1;
  while (high - low > 1) {
    std::swap(row[(low + high) / 2], row[low + 1]);
    put_in_order(low + 1, high);
    put_in_order(low, high);
    put_in_order(low + 1, low);
    const int64_t pivot = row[low].key;
    int64_t up = low + 1;
    int64_t down = high;
    for (;; std::swap(row[up], row[down])) {
      while (row[++up].key < pivot) continue;
      while (row[--down].key > pivot) continue;
      if (down < up) break;
    }
    std::swap(row[low], row[down]);
    if (down <= wanted) low = up;
    if (down >= wanted) high = down - 1;
  }
  if (low < high) put_in_order(low, high);
}

// Which of several equal elements is picked depends on the algorithm, so these are the ones that eager uses.
void order(const routine::Sort& how, std::span<Entry> row, int64_t count) {
  const auto before = [](const Entry& a, const Entry& b) { return a.key < b.key; };
  if (how.part == routine::Sort::Part::Last) {
    select(row, count - 1);
  } else if (how.part == routine::Sort::Part::All) {
    how.stable ? std::stable_sort(row.begin(), row.end(), before) : std::sort(row.begin(), row.end(), before);
  } else if (count * kHeapRatio <= std::ssize(row)) {
    std::partial_sort(row.begin(), row.begin() + count, row.end(), before);
  } else {
    std::nth_element(row.begin(), row.begin() + count - 1, row.end(), before);
    if (how.sorted) std::sort(row.begin(), row.begin() + count - 1, before);
  }
}

}  // namespace

// Both are contiguous.
void order_rows(const routine::Sort& how, const StridedWindow& keys, const StridedWindow& places,
                std::span<std::byte* const> memory, const Launch& launch) {
  const int64_t length = keys.sizes.back().evaluate(launch.symbols);
  const int64_t count = places.sizes.back().evaluate(launch.symbols);
  const int64_t total = product(keys.sizes).evaluate(launch.symbols);
  const int threads = total < policy::kLeastParallelKeys || total == length ? 1 : launch.threads;
  const Workspace workspace(Workspace::Purpose::Routine, threads * length * sizeof(Entry));
  parallel_for(threads, total / length, [&](int thread, int64_t begin, int64_t end) {
    const std::span entries(reinterpret_cast<Entry*>(workspace.data()) + thread * length, length);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i < length; ++i) {
        const int64_t at = row * length + i;
        const int64_t key = is_float(keys.dtype) ? rank_of(reinterpret_cast<const double*>(memory[keys.node])[at])
                                                 : reinterpret_cast<const int64_t*>(memory[keys.node])[at];
        entries[i] = {how.descending ? ~key : key, i};
      }
      order(how, entries, count);
      std::ranges::transform(entries.first(count), reinterpret_cast<int64_t*>(memory[places.node]) + row * count,
                             &Entry::place);
    }
  });
}

}  // namespace tiercel
