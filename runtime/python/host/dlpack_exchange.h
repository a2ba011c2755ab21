// The start of DLPack 1.3's exchange table, which Debian's header predates.
#pragma once

#include "runtime/values/dlpack.h"

namespace tiercel {

struct ExchangeTable {
  uint32_t major, minor;
  const void* previous;
  const void* allocate_managed;
  const void* export_managed;
  const void* import_managed;
  // Fills `out` without taking ownership. Returns 0, or -1 with a Python error set.
  int (*describe)(void* object, DLTensor* out);
  int (*current_stream)(int device_type, int32_t ordinal, void** stream);
};

}  // namespace tiercel
