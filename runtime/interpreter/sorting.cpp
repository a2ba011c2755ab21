#include "runtime/interpreter/sorting.h"

#include <boost/container/static_vector.hpp>
#include <cstring>

#include "runtime/interpreter/matrices.h"
#include "runtime/interpreter/orders.h"
#include "runtime/interpreter/sort_keys.h"
#include "runtime/system/allocator.h"

namespace tiercel {
namespace {

using Part = routine::Sort::Part;

// With k this much smaller than the row, eager takes a heap, which picks other ties than a partition does.
constexpr int64_t kHeapRatio = 64;

// The offset of a row, counting through all dimensions but the last.
int64_t start_of(const TensorData& rows, int64_t row) {
  int64_t offset = 0;
  for (size_t dim = rows.sizes.size() - 1; dim-- > 0; row /= rows.sizes[dim])
    offset += row % rows.sizes[dim] * rows.strides[dim];
  return offset;
}

// Orders one row after another, in memory of its own.
template <typename Row, typename Word>
class Sorter {
 public:
  using Entry = SortEntry<Word>;
  using Key = Row::Key;

  Sorter(const routine::Sort& how, int64_t length, int64_t count, int threads)
      : how_(how), length_(length), count_(count), threads_(threads) {}

  size_t bytes() const { return aligned(threads_ * sizeof(DigitCounts) + entries_needed() * sizeof(Entry)); }

  void use(std::byte* memory) {
    counts_ = {reinterpret_cast<DigitCounts*>(memory), static_cast<size_t>(threads_)};
    entries_ = reinterpret_cast<Entry*>(counts_.data() + threads_);
  }

  // Part::Last takes the rank from `places`.
  void order(const Row& row, int64_t* places) const {
    const Entry* const ordered = how_.part == Part::All     ? sorted(row)
                                 : how_.part == Part::First ? least(row)
                                                            : of_rank(row, *places);
    parallel_for(threads_, count_, [&](int /*thread*/, int64_t begin, int64_t end) {
      std::transform(ordered + begin, ordered + end, places + begin, [](Entry entry) { return entry.place; });
    });
  }

 private:
  bool uses_heap() const { return how_.part == Part::First && count_ * kHeapRatio <= length_; }
  int64_t entries_needed() const {
    return uses_heap() ? count_ + 1 : how_.part == Part::Last ? length_ : (tries_digits() ? 3 : 2) * length_ + 1;
  }
  // Sorting by digits is much the quicker, and leaves only the ties to be settled. Narrow keys have many.
  bool tries_digits() const {
    return !how_.stable && sizeof(Key) >= sizeof(float) && count_ >= policy::kShortestUnstableSortByDigits;
  }
  static Entry entry_at(const Row& row, int64_t place) { return {row[place], static_cast<Word>(place)}; }

  std::span<Entry> read(const Row& row, int64_t count) const {
    parallel_for(threads_, count, [row, to = entries_](int /*thread*/, int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) to[place] = entry_at(row, place);
    });
    return {entries_, static_cast<size_t>(count)};
  }

  // With many ties, nearly all of the exchanges must be made anyway.
  static bool seems_to_repeat(std::span<const Entry> entries) {
    constexpr size_t kSamples = 32;
    const size_t step = entries.size() / kSamples;
    for (size_t i = 1; i < kSamples; ++i) {
      for (size_t other = 0; other < i; ++other) {
        if (entries[i * step].key == entries[other * step].key) return true;
      }
    }
    return false;
  }

  void sort_unstably(std::span<Entry> entries) const {
    if (entries.size() > UINT32_MAX) return std::sort(entries.begin(), entries.end());
    const int depth = 2 * (static_cast<int>(std::bit_width(entries.size())) - 1);
    const std::span<Entry> copy(entries_ + 2 * length_ + 1,
                                tries_digits() && !seems_to_repeat(entries) ? entries.size() : 0);
    if (!copy.empty()) {
      std::ranges::copy(entries, copy.begin());
      const std::span<Entry> ordered = sort_by_digits(copy, {entries_ + length_, copy.size()}, counts_);
      if (ordered.data() != copy.data()) std::ranges::copy(ordered, copy.begin());
    }
    sort_like_eager(entries, reinterpret_cast<uint32_t*>(entries_ + length_), depth, {copy, entries.data()});
  }

  const Entry* sorted(const Row& row) const {
    const std::span<Entry> entries = read(row, length_);
    if (length_ <= policy::kLongestCountedSort) {
      sort_by_counting(entries);
      return entries_;
    }
    if (how_.stable) return sort_by_digits(entries, {entries_ + length_, entries.size()}, counts_).data();
    sort_unstably(entries);
    return entries_;
  }

  const Entry* least(const Row& row) const {
    if (!uses_heap()) {
      const std::span<Entry> entries = read(row, length_);
      std::nth_element(entries.begin(), entries.begin() + count_ - 1, entries.end());
      if (how_.sorted) sort_unstably(entries.first(count_ - 1));
      return entries_;
    }
    Entry* const end = read(row, count_).data() + count_;
    std::make_heap(entries_, end);
    for (int64_t first = count_; first < length_; first += policy::kSkimmedKeys) {
      const int64_t last = std::min(first + policy::kSkimmedKeys, length_);
      if (row.step == 1 && last - first == policy::kSkimmedKeys && !has_less(row, first, entries_->key)) continue;
      for (int64_t place = first; place < last; ++place) {
        *end = entry_at(row, place);
        if (*end < *entries_) std::pop_heap(entries_, end + 1);
      }
    }
    std::sort_heap(entries_, end);
    return entries_;
  }

  [[gnu::always_inline]] static bool skim(const Row& row, int64_t first, Key bound) {
    Key found = 0;
    for (int i = 0; i < policy::kSkimmedKeys; ++i) found |= static_cast<Key>(row.key_of(row.data[first + i]) < bound);
    return found != 0;
  }

  [[gnu::target("avx2")]] static bool skim_with_avx2(const Row& row, int64_t first, Key bound) {
    return skim(row, first, bound);
  }

  static bool has_less(const Row& row, int64_t first, Word bound) {
    const auto key = static_cast<Key>(bound);
    return __builtin_cpu_supports("avx2") ? skim_with_avx2(row, first, key) : skim(row, first, key);
  }

  // Only the keys that share their top digit with the wanted one. The rank then counts among those.
  std::span<Entry> candidates(const Row& row, int64_t& rank) const {
    if (length_ < std::ssize(counts_.front())) return read(row, length_);
    // Integers seldom fill their top bits.
    Key least = sizeof(Key) < sizeof(int32_t) || Row::kIsFloat ? 0 : Row::kAll, most = ~least;
    for (int64_t place = 0; least != 0 && place < length_; ++place)
      least = std::min(least, row[place]), most = least == 0 ? Row::kAll : std::max(most, row[place]);
    const int shift = std::max(static_cast<int>(std::bit_width(static_cast<Key>(most - least))) - kDigitBits, 0);
    DigitCounts& counts = counts_.front() = {};
    for (int64_t place = 0; place < length_; ++place) ++counts[(row[place] - least) >> shift];
    size_t digit = 0;
    while (rank >= counts[digit]) rank -= counts[digit++];
    const auto count = static_cast<size_t>(counts[digit]);
    for (size_t place = 0, found = 0; found < count; ++place) {
      entries_[found] = entry_at(row, static_cast<int64_t>(place));
      found += static_cast<int>((entries_[found].key - least) >> shift == digit);
    }
    return {entries_, count};
  }

  const Entry* of_rank(const Row& row, int64_t rank) const {
    if (how_.stable || length_ >= std::ssize(counts_.front())) {
      int64_t among = rank;
      const std::span<Entry> entries = candidates(row, among);
      std::ranges::nth_element(entries, entries.begin() + among, {},
                               [](Entry each) { return std::pair(each.key, each.place); });
      if (how_.stable || std::ranges::count(entries, entries[among].key, &Entry::key) == 1) return &entries[among];
    }
    select_like_eager(read(row, length_), rank);
    return entries_ + rank;
  }

  const routine::Sort& how_;
  int64_t length_, count_;
  int threads_;
  std::span<DigitCounts> counts_;
  Entry* entries_ = nullptr;
};

template <typename Word, typename Row>
void order_each(const routine::Sort& how, Row row, std::span<const TensorData> views, int threads) {
  const TensorData &keys = views.front(), &places = views.back();
  row.step = keys.strides.back();
  row.length = keys.sizes.back();
  row.flip = how.descending ? Row::kAll : 0;
  const int64_t rows = keys.numel() / row.length, count = places.sizes.back();
  const bool shares_rows = rows < threads && how.part == Part::All && row.length >= policy::kLeastSharedRow;
  const int sorters = shares_rows || keys.numel() < policy::kLeastParallelKeys ? 1 : threads;
  const Sorter<Row, Word> first(how, row.length, count, shares_rows ? threads : 1);
  const Workspace workspace(Workspace::Purpose::Routine, std::min<int64_t>(sorters, rows) * first.bytes());
  parallel_for(sorters, rows, [&](int thread, int64_t begin, int64_t end) {
    Sorter<Row, Word> sorter = first;
    sorter.use(workspace.data() + thread * first.bytes());
    Row own = row;
    for (int64_t number = begin; number < end; ++number) {
      int64_t* const to = reinterpret_cast<int64_t*>(places.data) + number * count;
      own.data = reinterpret_cast<const Row::Element*>(keys.data) + start_of(keys, number);
      if (how.part == Part::Last) *to = reinterpret_cast<const int64_t*>(views[1].data)[start_of(views[1], number)];
      sorter.order(own, to);
    }
  });
}

// Lists the places from `begin` to `end` that hold `wanted`, until `to` is full.
void list_places(const TensorData& truths, bool wanted, int64_t begin, int64_t end, std::span<int64_t> to) {
  const auto* const bytes = reinterpret_cast<const uint8_t*>(truths.data);
  const int64_t step = truths.strides.back();
  size_t found = 0;
  for (int64_t first = begin; first < end && found < to.size(); first += sizeof(uint64_t)) {
    const int64_t last = std::min(first + int64_t{sizeof(uint64_t)}, end);
    uint64_t word = 1;
    if (wanted && step == 1 && last - first == sizeof(word)) std::memcpy(&word, bytes + first, sizeof(word));
    for (int64_t place = first; word != 0 && place < last && found < to.size(); ++place) {
      to[found] = place;
      found += static_cast<int>((bytes[place * step] != 0) == wanted);
    }
  }
}

// The start of a stable, descending order of one row of truths, with no copy of it.
void list_truths(const TensorData& truths, std::span<int64_t> places, int threads) {
  const int64_t length = truths.numel(), step = truths.strides.back();
  const int shares = length < policy::kLeastSharedRow ? 1 : threads;
  std::vector<size_t> before(shares + 1);
  const auto for_each_share = [&](const auto& work) {
    parallel_for(shares, shares, [&](int /*thread*/, int64_t begin, int64_t end) {
      for (int64_t share = begin; share < end; ++share)
        work(share, length * share / shares, length * (share + 1) / shares);
    });
  };
  for_each_share([&](int64_t share, int64_t begin, int64_t end) {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(truths.data);
    size_t count = 0;
    for (int64_t place = begin; place < end; ++place) count += static_cast<int>(bytes[place * step] != 0);
    before[share + 1] = count;
  });
  std::partial_sum(before.begin(), before.end(), before.begin());
  for (size_t& count : before) count = std::min(count, places.size());
  for_each_share([&](int64_t share, int64_t begin, int64_t end) {
    list_places(truths, true, begin, end, places.subspan(before[share], before[share + 1] - before[share]));
  });
  list_places(truths, false, 0, length, places.subspan(before.back()));
}

}  // namespace

void order_rows(const routine::Sort& how, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                const Launch& launch) {
  boost::container::static_vector<TensorData, 3> views;
  for (const StridedWindow& window : windows) views.push_back(bound(window, memory, launch.symbols));
  const TensorData &keys = views.front(), &places = views.back();
  if (keys.dtype == DType::Bool && how.part == Part::First)
    return list_truths(keys, {reinterpret_cast<int64_t*>(places.data), static_cast<size_t>(places.numel())},
                       launch.threads);
  with_key_row(keys.dtype, [&]<typename Row>(Row row) {
    if constexpr (sizeof(typename Row::Key) <= sizeof(uint32_t)) {
      if (keys.sizes.back() <= UINT32_MAX)
        return order_each<uint32_t>(how, row, {views.data(), views.size()}, launch.threads);
    }
    order_each<uint64_t>(how, row, {views.data(), views.size()}, launch.threads);
  });
}

}  // namespace tiercel
