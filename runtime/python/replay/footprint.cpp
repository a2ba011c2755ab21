#include "runtime/python/replay/footprint.h"

#include <algorithm>

#include "jit/policy.h"
#include "runtime/python/replay/replay_host.h"

namespace tiercel::python {
namespace {

constexpr ptrdiff_t kLine = 64, kWord = sizeof(void*);
// In words: what lies before an instance, and what a dict's table and each of its entries take, at most.
constexpr ptrdiff_t kInstanceHeader = 4, kTableHeader = 8, kEntry = 3, kMostEntries = 32;

}  // namespace

Footprint::Footprint(const Slots& slots) {
  if (slots.size() < policy::kLeastPrefetchedReads) return;
  for (Slot slot = 0; slot < slots.size(); ++slot) {
    PyObject* const object = slots[slot];
    if (!object) continue;
    if (PyDict_Check(object)) {
      const auto* dict = reinterpret_cast<PyDictObject*>(object);
      const ptrdiff_t entries = std::min(PyDict_GET_SIZE(object), kMostEntries);
      add(dict, 0, sizeof(PyDictObject));
      dict->ma_values ? add(dict->ma_values, 0, entries * kWord)
                      : add(dict->ma_keys, 0, (kTableHeader + entries * kEntry) * kWord);
    } else {
      add(object, -kInstanceHeader * kWord, sizeof(PyVarObject) + kWord);
      const std::span<const std::byte> implementation = ReplayHost::instance().implementation_of(object);
      add(implementation.data(), 0, std::ssize(implementation));
    }
  }
  std::ranges::sort(lines_);
  lines_.erase(std::ranges::unique(lines_).begin(), lines_.end());
}

void Footprint::add(const void* start, ptrdiff_t from, ptrdiff_t to) {
  const auto into_line = static_cast<ptrdiff_t>((reinterpret_cast<uintptr_t>(start) + from) % kLine);
  for (ptrdiff_t offset = from - into_line; offset < to; offset += kLine)
    lines_.push_back(static_cast<const std::byte*>(start) + offset);
}

}  // namespace tiercel::python
