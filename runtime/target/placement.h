// Gives a plan's nodes and arguments their addresses, for one launch.
#pragma once

#include <boost/container/small_vector.hpp>

#include "jit/loops/kernel_argument.h"
#include "jit/loops/memory_plan.h"
#include "runtime/interpreter/launch.h"
#include "runtime/system/allocator.h"

namespace tiercel {

inline size_t largest(const Sizes& sizes, const Launch& launch) {
  int64_t bytes = 0;
  for (const Sym& size : sizes) bytes = std::max(bytes, size.evaluate(launch.symbols));
  return aligned(bytes);
}

using SlotOffsets = boost::container::small_vector<size_t, 32>;

// Makes room for the slots at the end of an arena of `bytes`.
inline SlotOffsets reserve_slots(const MemoryPlan& plan, const Launch& launch, size_t& bytes) {
  SlotOffsets offsets;
  for (const Sizes& slot : plan.slots) {
    offsets.push_back(bytes);
    if (__builtin_add_overflow(bytes, largest(slot, launch), &bytes))
      fail(ErrorKind::Memory, "out of memory: the arena's size overflows");
  }
  return offsets;
}

// Gives `memory` the address of each trace node. `constant_at` knows those of the Constants.
template <typename ConstantAt>
void place_nodes(const MemoryPlan& plan, const Launch& launch, std::byte* arena, const SlotOffsets& slots,
                 const ConstantAt& constant_at, std::span<std::byte*> memory) {
  for (const auto [node, region, index] : plan.placements) {
    switch (region) {
      case Placement::Region::Input: memory[node] = launch.inputs[index]; break;
      case Placement::Region::Output: memory[node] = launch.outputs[index]; break;
      case Placement::Region::Constant: memory[node] = constant_at(index); break;
      case Placement::Region::Arena: memory[node] = arena + slots[index]; break;
    }
  }
}

inline int64_t value_of(const KernelArgument& argument, const Launch& launch, std::span<std::byte* const> memory) {
  return argument.scalar ? static_cast<int64_t>(evaluate(argument.scalar, launch.symbols))
                         : reinterpret_cast<int64_t>(memory[argument.node]);
}

}  // namespace tiercel
