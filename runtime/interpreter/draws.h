// Random numbers, with the bits that PyTorch's own kernels for x86 give from the same generator.
#pragma once

#include "ir/trace/routine.h"
#include "runtime/values/host.h"

namespace tiercel {

// Of each element, in vector instructions times lanes.
constexpr int64_t kDrawCost = 16;

// A routine::Draw, with the numbers of one call.
struct Drawing {
  routine::Draw::Distribution distribution;
  DType dtype;
  Bits first, second;
};

void draw(const Drawing& drawing, std::byte* out, int64_t count, Generator& generator);

// Some builds and versions have other algorithms, such as MKL's. So the first time that it is asked, it compares
// samples.
bool draws_as_host_does(routine::Draw::Distribution distribution, DType dtype, Host& host);

}  // namespace tiercel
