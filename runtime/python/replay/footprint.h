// The cache lines that a script's guards read. A model's kernels push them all out between calls, and the guards would
// meet the misses one at a time, since each read needs the one before.
#pragma once

#include "runtime/python/replay/reads.h"

namespace tiercel::python {

class Footprint {
 public:
  Footprint() = default;
  explicit Footprint(const Slots& slots);

  // The objects may have gone since, which costs only the hint.
  void prefetch() const {
    for (const std::byte* line : lines_) __builtin_prefetch(line);
  }

 private:
  void add(const void* start, ptrdiff_t from, ptrdiff_t to);

  std::vector<const std::byte*> lines_;
};

}  // namespace tiercel::python
