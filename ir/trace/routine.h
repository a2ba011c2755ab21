// Work that is handed to a C++ function. The CPU's compiled tiers generate their own products and convolutions.
// On a GPU those take any floats, in the layouts that cuBLAS and cuDNN need.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/scalar/expr.h"
#include "ir/support/fingerprint.h"

namespace tiercel {

// A float32 holds every integer below this, and the quotient of two exactly enough to round it down.
constexpr int64_t kSmallIndex = 1 << 23;

struct HostedCall;

namespace routine {

// On a CPU, the terms of a product's sum are added in runs, the runs in stretches, and then the stretches. Eager's
// libraries have runs of 64 to 192, and a sum's error grows with that length.
constexpr int64_t kLongestRun = 64, kLongestStretch = 2048;

// [batch..., M, K] x [batch..., K, N], in the type of the result.
struct MatMul {};

// [batch..., M, K] x [K, N], where the second is in no memory: the node's body gives it, over its own two dimensions.
struct DecodedMatMul {};

// [batch, M, K] x [K, N], of rounded activations and quantised weights. ir/trace/quantized.h lists its operands.
struct QuantizedMatMul {};

// [N, C, spatial...] with [O, C / groups, window...], in the type of the result.
struct Convolution {
  std::vector<int64_t> stride, padding, dilation;
  int64_t groups = 1;
  bool has_small_planes = false;    // a channel has fewer places than kSmallIndex, and offsets within it fit in int32
  bool is_filter_gradient = false;  // then the second operand is the gradient of the result, and it gives the filter's
};

// Gives int64 places along the last dimension of its operand. NaN is the greatest.
struct Sort {
  enum class Part : uint8_t {
    All,
    First,  // as many as the result has
    Last,   // one: that of the rank which a second operand gives
  };

  Part part = Part::All;
  bool descending = false, sorted = true, stable = true;
};

// A Draw and a Host have effects. Each is followed by a receipt, which is an int64 that a Check reads, and that the
// next of them takes as its last operand. So no pass drops, merges or reorders them, and they precede all writes to
// inputs.

// Fills its memory, in order, with what PyTorch's generator gives on a CPU.
struct Draw {
  enum class Distribution : uint8_t {
    Uniform,        // from `first` up to `second`
    Normal,         // their mean and their deviation, made two at a time
    BlockedNormal,  // the same, sixteen at a time
    Exponential,    // at the rate `first`
    Bernoulli,      // bools, which are true with the probability `first`
    Integers,       // int64, from `first` up to `second`
    Permutation,    // int64
  };

  Distribution distribution;
  Expr first, second;  // in symbols and constants
};

// Gives the receipt of its operand, which is a Draw.
struct Receipt {};

// An op that the host runs. It gives its own receipt.
struct Host {
  std::shared_ptr<const HostedCall> call;
};

// One of the tensors that its operand, which is a Host, has made.
struct HostResult {
  int place;
};

}  // namespace routine

// Code that treats each kind visits it, and so stops compiling when there is a new one.
using Routine = std::variant<routine::MatMul, routine::DecodedMatMul, routine::QuantizedMatMul, routine::Convolution,
                             routine::Sort, routine::Draw, routine::Receipt, routine::Host, routine::HostResult>;

// Whether it is one of those four, which only a call's host can do.
bool needs_host(const Routine& routine);
std::string_view name_of(const Routine& routine);
Fingerprint fingerprint_of(const Routine& routine);

}  // namespace tiercel
