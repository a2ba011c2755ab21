// Every threshold of tiering, fusion and scheduling. Costs are in vector instructions per element, as `cost_of` counts.
#pragma once

#include <cstdint>

namespace tiercel::policy {

constexpr int kMaxVariants = 8;
// Below this many loop iterations a call keeps its host's lock: letting go would cost more than the call.
constexpr int64_t kLeastDetachedWork = 1 << 12;

// A segment ends when a loop has unrolled this far, or when a number's expression has grown this large.
constexpr int kMostUnrolledSteps = 2048;
constexpr int kLargestScalarExpression = 256;

// Inlining.
constexpr int kMostInlinedCost = 200;  // bounds the depth of expressions, and the time to substitute into them
constexpr int kMostRecomputedCost = 8;
constexpr int kMostTwiceComputedCost = 3;  // no more than the store and the second load that it saves
constexpr int64_t kMostRecomputations = 9;
constexpr int64_t kMostUnrolledWindow = 9;

// Fusion.
constexpr int kMostFusedNodes = 32;
constexpr int64_t kSmallNest = 1 << 12;  // elements; such a nest needs neither threads nor care for the cache
constexpr int64_t kLongestRow = 1 << 16;
constexpr int64_t kLeastRows = 4;

// A long reduction with few results is cut into a fixed number of parts, whatever the thread count, so that its
// rounding never depends on that count.
constexpr int64_t kLeastSplitReduction = 1 << 15;
constexpr int64_t kFewResults = 32;
constexpr int64_t kReductionParts = 64;

// Scheduling.
constexpr int64_t kLeastParallelCost = 1 << 17;  // about 5 microseconds, twice what it takes to wake a thread
constexpr int64_t kWantedTasks = 64;
constexpr int64_t kLongestPlainSum = 256;  // additions into one accumulator, before its rounding errors are tracked

}  // namespace tiercel::policy
