// Between the stand-in driver and the kernels that it has compiled for the host.
#pragma once

namespace stand_in {

struct Place {
  unsigned x;
};

struct Thread {
  Place thread, block, grid;
  char* dynamic_shared;
  // Each returns once the whole block, or the whole warp, has called it from the same place.
  void (*meet_block)(const void* site);
  // Gives what the warp's thread `lane` passed.
  unsigned long long (*exchange)(const void* site, unsigned long long bits, int lane);
};

struct Entry {
  void (*run)(const Thread* thread, const long long* arguments);
  int parameters, most_threads;
  const bool* is_pointer;
};

}  // namespace stand_in
