// Sorting and selecting entries, which are keys with their places. Which of several equal keys comes first depends on
// the algorithm, so where eager's is not stable these make the same exchanges as it does.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "jit/policy.h"
#include "runtime/system/threads.h"

namespace tiercel {

template <typename Word>
struct SortEntry {
  Word key, place;

  bool operator<(const SortEntry& other) const { return key < other.key; }
};

constexpr int kDigitBits = 11;
using DigitCounts = std::array<int64_t, size_t{1} << kDigitBits>;

// For few entries, with no branch on a key: each one's rank is the number that belong before it.
template <typename Entry>
void sort_by_counting(std::span<Entry> row) {
  constexpr int kRoom = policy::kLongestCountedSort;
  std::array<decltype(Entry::key), kRoom> keys;
  std::array<Entry, kRoom> given;
  const int count = static_cast<int>(row.size());
  for (int i = 0; i < kRoom; ++i) keys[i] = i < count ? (given[i] = row[i]).key : -1;
  for (int i = 0; i < count; ++i) {
    int rank = 0;
    for (int other = 0; other < kRoom; ++other)
      rank += static_cast<int>((keys[other] < keys[i]) | ((keys[other] == keys[i]) & (other < i)));
    row[rank] = given[i];
  }
}

// Stable, by the digits in which keys differ, lowest first. Returns whichever of the two then holds the entries.
// `counts` has room for each of the threads.
template <typename Entry>
std::span<Entry> sort_by_digits(std::span<Entry> row, std::span<Entry> spare, std::span<DigitCounts> counts) {
  const int64_t length = std::ssize(row);
  const int threads = static_cast<int>(counts.size());
  decltype(Entry::key) varying = 0;
  for (const Entry& entry : row) varying |= entry.key ^ row.front().key;
  if (varying == 0) return row;
  const int lowest = std::countr_zero(varying), bits = static_cast<int>(std::bit_width(varying)) - lowest;
  const int widest = std::clamp(static_cast<int>(std::bit_width(row.size())) - 2, 4, kDigitBits);
  const int passes = (bits + widest - 1) / widest, width = (bits + passes - 1) / passes;
  const size_t digits = size_t{1} << width;
  const auto for_each_share = [&](const auto& work) {
    parallel_for(threads, threads, [&](int /*thread*/, int64_t begin, int64_t end) {
      for (int64_t share = begin; share < end; ++share) {
        const int64_t first = length * share / threads;
        work(row.subspan(first, length * (share + 1) / threads - first), counts[share]);
      }
    });
  };
  for (int shift = lowest; shift < lowest + bits; shift += width) {
    for_each_share([shift, digits](std::span<Entry> share, DigitCounts& count) {
      std::fill_n(count.begin(), digits, 0);
      for (const Entry& entry : share) ++count[entry.key >> shift & (digits - 1)];
    });
    int64_t before = 0;
    for (size_t digit = 0; digit < digits; ++digit) {
      for (DigitCounts& count : counts) before += std::exchange(count[digit], before);
    }
    for_each_share([shift, digits, to = spare.data()](std::span<Entry> share, DigitCounts& next) {
      for (const Entry entry : share) to[next[entry.key >> shift & (digits - 1)]++] = entry;
    });
    std::swap(row, spare);
  }
  return row;
}

// Hoare's partition of all but the first entry, around that one. It lists the misplaced entries at each end before it
// exchanges any, so that no branch depends on a key. Returns where the second part begins.
template <typename Entry>
int64_t partition_like_eager(std::span<Entry> row, uint32_t* lists) {
  const auto pivot = row.front().key;
  const int64_t length = std::ssize(row);
  uint32_t *const high = lists, *const low = lists + length + 1;
  int64_t highs = 0, lows = 0;
  for (int64_t i = 1; i < length; ++i) {
    high[highs] = low[lows] = static_cast<uint32_t>(i);
    highs += static_cast<int>(row[i].key >= pivot);
    lows += static_cast<int>(row[i].key <= pivot);
  }
  int64_t done = 0;
  for (; done < std::min(highs, lows) && high[done] < low[lows - 1 - done]; ++done)
    std::swap(row[high[done]], row[low[lows - 1 - done]]);
  return std::min<int64_t>(done < highs ? high[done] : length, done > 0 ? low[lows - done] : length);
}

// A row's entries in order, however ties fell. Where no key is repeated, there is only one order.
template <typename Entry>
struct KnownOrder {
  std::span<const Entry> sorted;
  const Entry* row = nullptr;

  bool fills(std::span<Entry> part) const {
    if (sorted.empty()) return false;
    const auto first = sorted.begin() + (part.data() - row), last = first + std::ssize(part);
    const auto end = last == sorted.end() ? last : last + 1;
    if (std::ranges::adjacent_find(first == sorted.begin() ? first : first - 1, end, {}, &Entry::key) != end)
      return false;
    std::copy(first, last, part.begin());
    return true;
  }
};

// Introsort, with the median of three as its pivot. `lists` has room for twice the entries, and two more.
template <typename Entry>
void sort_like_eager(std::span<Entry> row, uint32_t* lists, int depth_left, const KnownOrder<Entry>& known) {
  constexpr size_t kLongestInsertionSort = 16;
  for (; row.size() > kLongestInsertionSort; --depth_left) {
    if (known.fills(row)) return;
    if (depth_left == 0) return std::partial_sort(row.begin(), row.end(), row.end());
    Entry &a = row[1], &b = row[row.size() / 2], &c = row.back();
    std::swap(row.front(), a < b ? (b < c ? b : a < c ? c : a) : (a < c ? a : b < c ? c : b));
    const int64_t cut = partition_like_eager(row, lists);
    sort_like_eager(row.subspan(cut), lists, depth_left - 1, known);
    row = row.first(cut);
  }
  if (!std::is_sorted(row.begin(), row.end())) sort_by_counting(row);
}

// Quickselect with Hoare's partition, around the median of three.
template <typename Entry>
void select_like_eager(std::span<Entry> row, int64_t wanted) {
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
    const auto pivot = row[low].key;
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

}  // namespace tiercel
