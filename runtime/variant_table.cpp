#include "runtime/variant_table.h"

#include <climits>
#include <utility>

#include "ir/support/short_lock.h"
#include "runtime/variant.h"

namespace tiercel {
namespace {

constexpr int kClosed = INT_MIN / 2;

}  // namespace

VariantTable::Lease::Lease() = default;

VariantTable::Lease::Lease(Slot& slot) : slot_(&slot) {
  if (slot.users.fetch_add(1, std::memory_order_acquire) >= 0) variant_ = slot.variant.get();
}

VariantTable::Lease::Lease(Lease&& other) noexcept { *this = std::move(other); }

VariantTable::Lease& VariantTable::Lease::operator=(Lease&& other) noexcept {
  std::swap(slot_, other.slot_);
  std::swap(variant_, other.variant_);
  unkept_.swap(other.unkept_);
  return *this;
}

VariantTable::Lease::~Lease() {
  if (slot_) slot_->users.fetch_sub(1, std::memory_order_release);
}

int VariantTable::Lease::number() const { return slot_ ? slot_->number : 0; }

VariantTable::~VariantTable() {
  for (Slot* slot = first_; slot;) delete std::exchange(slot, slot->next);
}

// It leaves in `variant` whichever one the table does not hold afterwards.
VariantTable::Slot* VariantTable::place(std::unique_ptr<Variant>& variant, int most) {
  std::atomic<Slot*>* tail = &first_;
  int count = 0;
  for (Slot* slot = nullptr; (slot = *tail); tail = &slot->next) count = slot->number;
  for (Slot* slot = first_; slot; slot = slot->next) {
    const bool is_stale = count >= most && misses_ - slot->last_use > policy::kMissesBeforeEviction;
    int none = 0;
    if (!(is_stale || slot->variant->is_retired()) || !slot->users.compare_exchange_strong(none, kClosed)) continue;
    slot->variant.swap(variant);
    slot->users -= kClosed;
    return slot;
  }
  if (count >= most) return nullptr;
  return *tail = new Slot{std::move(variant), count + 1};
}

VariantTable::Lease VariantTable::add(std::unique_ptr<Variant> variant, int most, int64_t additions_at_search) {
  Lease lease;
  const ShortLock lock;  // released before an evicted variant is destroyed
  ++misses_;
  const bool may_keep = variant->recording().reusable && additions_ == additions_at_search;
  if (Slot* slot = may_keep ? place(variant, most) : nullptr) {
    ++additions_;
    note_use(*slot);
    lease = Lease(*slot);
  } else {
    lease.variant_ = variant.get();
    lease.unkept_ = std::move(variant);
  }
  return lease;
}

std::vector<VariantTable::Lease> VariantTable::all() const {
  std::vector<Lease> leases;
  for (Slot* slot = first_; slot; slot = slot->next) {
    if (Lease lease(*slot); lease) leases.push_back(std::move(lease));
  }
  return leases;
}

}  // namespace tiercel
