// What this machine can do at best, to hold kernels against.
#pragma once

namespace tiercel {

struct Roofline {
  int threads;
  double gigaflops;  // a second, in float32
  double gigabytes;  // read from main memory in a second
};

// It takes about a third of a second.
Roofline measure_roofline(int threads);
// Measured at the first call for each thread count.
Roofline known_roofline(int threads);

}  // namespace tiercel
