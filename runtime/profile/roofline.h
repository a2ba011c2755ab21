// What this machine can do at best, to hold kernels against.
#pragma once

namespace tiercel {

struct Roofline {
  int threads;
  double gigaflops;  // a second, in float32
  double gigabytes;  // read from main memory in a second
};

// Measured at the first call for each thread count, in about a third of a second.
Roofline measured_roofline(int threads);

}  // namespace tiercel
