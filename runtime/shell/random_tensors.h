// Seeded random tensors. The numbers are not those that PyTorch would draw.
#pragma once

#include <random>

#include "ir/exported/program.h"
#include "runtime/values/host.h"

namespace tiercel {

class RandomTensors {
 public:
  explicit RandomTensors(Host& host) : host_(host) {}

  void seed(uint64_t seed) { generator_.seed(seed); }

  Tensor normal(const Dims& sizes, DType dtype);
  // From 0 up to 1.
  Tensor uniform(const Dims& sizes, DType dtype);
  // From `low` up to `high`.
  Tensor integers(int64_t low, int64_t high, const Dims& sizes, DType dtype);

  // Of the sizes that it was exported with. Integers are 0 or 1, which suits both indices and masks.
  Value::List inputs_for(const Program& program);

 private:
  template <typename Draw>
  Tensor filled(const Dims& sizes, DType dtype, Draw draw);

  Host& host_;
  std::mt19937_64 generator_{0};
};

}  // namespace tiercel
