#pragma once

#include <map>
#include <memory>

#include "ir/support/fingerprint.h"
#include "ir/support/short_lock.h"

namespace tiercel {

// The T of this key that someone still holds, or else a new one made of the arguments.
template <typename T, typename... Arguments>
std::shared_ptr<T> shared_by(Fingerprint key, Arguments&&... arguments) {
  static auto* const table = new std::map<Fingerprint, std::weak_ptr<T>>;
  static size_t next_sweep = 0;
  const ShortLock lock;
  std::weak_ptr<T>& entry = (*table)[key];
  std::shared_ptr<T> found = entry.lock();
  if (!found) entry = found = std::make_shared<T>(std::forward<Arguments>(arguments)...);
  if (table->size() >= next_sweep) {
    std::erase_if(*table, [](const auto& each) { return each.second.expired(); });
    next_sweep = 2 * table->size() + 64;
  }
  return found;
}

}  // namespace tiercel
