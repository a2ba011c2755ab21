// The variants of one segment. Calls search it with no lock, and hold a lease on the variant that they run.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

namespace tiercel {

class Variant;

class VariantTable {
  struct Slot;

 public:
  // While it lasts, its variant cannot be evicted.
  class Lease {
   public:
    Lease();
    Lease(Lease&& other) noexcept;
    Lease& operator=(Lease&& other) noexcept;
    ~Lease();

    explicit operator bool() const { return variant_ != nullptr; }
    Variant& operator*() const { return *variant_; }
    Variant* operator->() const { return variant_; }
    // Its place in the table, from 1. It is 0 for a variant that only this lease holds.
    int number() const;

   private:
    friend class VariantTable;
    // It holds nothing if the slot is being refilled.
    explicit Lease(Slot& slot);

    Slot* slot_ = nullptr;
    Variant* variant_ = nullptr;
    std::unique_ptr<Variant> unkept_;
  };

  VariantTable() = default;
  ~VariantTable();
  VariantTable(const VariantTable&) = delete;
  VariantTable& operator=(const VariantTable&) = delete;

  // Grows with each variant that is kept.
  int64_t additions() const { return additions_.load(std::memory_order_acquire); }

  // The first that fits. If none does, `last` gets the last.
  template <typename Fits>
  Lease find(const Fits& fits, Lease& last) {
    for (Slot* slot = first_.load(std::memory_order_acquire); slot; slot = slot->next.load(std::memory_order_acquire)) {
      Lease lease(*slot);
      if (lease && fits(*lease)) {
        note_use(*slot);
        return lease;
      }
      if (lease) last = std::move(lease);
    }
    return {};
  }

  // Keeps it if there is room, or a variant that has fallen out of use to evict. But if there have been additions since
  // the search, another thread has probably added the same one.
  Lease add(std::unique_ptr<Variant> variant, int most, int64_t additions_at_search);
  std::vector<Lease> all() const;

 private:
  struct Slot {
    std::unique_ptr<Variant> variant;
    int number;
    std::atomic<int> users = 0;         // negative while it is being refilled
    std::atomic<int64_t> last_use = 0;  // as a count of misses
    std::atomic<Slot*> next = nullptr;
  };

  void note_use(Slot& slot) const {
    const int64_t now = misses_.load(std::memory_order_relaxed);
    if (slot.last_use.load(std::memory_order_relaxed) != now) slot.last_use.store(now, std::memory_order_relaxed);
  }
  Slot* place(std::unique_ptr<Variant>& variant, int most);

  std::atomic<Slot*> first_ = nullptr;
  std::atomic<int64_t> misses_ = 0, additions_ = 0;
};

}  // namespace tiercel
