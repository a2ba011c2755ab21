// What Tiercel refuses, whatever the machine has room for. docs/limits.md lists these, and none is ever lowered.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tiercel::limits {

// Bytes. Weights and tensors have no limit.
constexpr size_t kLongestText = size_t{256} << 20;
constexpr size_t kLongestJson = size_t{1} << 30;
constexpr size_t kLongestStream = size_t{1} << 30;  // what is read from a pipe is held whole, and a device may not end

// Nesting. Each level takes room on the stack.
constexpr int kDeepestText = 400;  // levels of the parser's recursion: a bracket or a branch takes two
constexpr int kDeepestJson = 1000;
constexpr int kDeepestSubgraphs = 100;
constexpr int kDeepestSignature = 100;  // of an exported program's inputs and outputs
constexpr int kDeepestResult = 200;
constexpr int kDeepestHostTuple = 200;  // a deeper one is left to Python
constexpr int kDeepestTuple = 1000;
constexpr int kDeepestCalls = 100;

// As in NumPy. A kernel has one loop fewer, which is kMaxVars in sym.h.
constexpr int kMostDimensions = 64;
constexpr size_t kMostNodes = 2'000'000;  // in one function
// In a range, a repeated sequence, or the pieces that one op cuts a tensor into.
constexpr int64_t kMostItems = 1 << 20;
// In a tuple, with those of the tuples inside it, and the characters in a string that a program joins.
constexpr int64_t kMostNestedItems = 1 << 22;

}  // namespace tiercel::limits
