// What this machine can do at best, to hold kernels against.
#pragma once

namespace tiercel {

struct Limits {
  int threads;
  double gigaflops;  // a second, in float32
  double gigabytes;  // read from main memory in a second
};

// Measured at the first call for each thread count, in about a third of a second.
Limits machine_limits(int threads);

}  // namespace tiercel
