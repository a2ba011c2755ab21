#include "jit/cuda/schedule.h"

#include <algorithm>
#include <bit>

#include "jit/policy.h"

namespace tiercel::cuda {
namespace {

bool is_pointwise(const Nest& nest) {
  if (nest.loops.size() != 1 || !nest.loops.front().axes.empty()) return false;
  return std::ranges::all_of(nest.loops.front().statements,
                             [](const Statement& s) { return s.kind == Statement::Kind::Store; });
}

// Of the accesses that move with both, whether more lie side by side along the rows than along the loop.
bool favours_rows(const Nest& nest, const Loop& loop) {
  if (nest.outer.empty()) return false;
  const Axis &row = nest.outer.back(), &inner = loop.axes.back();
  int votes = 0;
  for_each_load(loop.roots(), [&](const Expr& load) {
    const auto is_dense = [&](const Axis& axis) {
      return static_cast<int>(coefficient_of(load->coords.front(), axis.id).value_or(0).is(1));
    };
    if ((load->vars & var_bit(row.id)) && (load->vars & var_bit(inner.id))) votes += is_dense(row) - is_dense(inner);
  });
  return votes > 0;
}

}  // namespace

Schedule schedule_for_gpu(Nest nest) {
  simplify_axes(nest);
  Schedule schedule{std::move(nest)};
  const Nest& simple = schedule.nest;
  schedule.is_pointwise = is_pointwise(simple);
  if (simple.loops.empty()) return schedule;
  const Loop& longest =
      *std::ranges::max_element(simple.loops, {}, [](const Loop& loop) { return trips_of(loop.axes); });
  const int64_t length = trips_of(longest.axes), rows = trips_of(simple.outer);
  if (length <= policy::kElementsPerGpuThread) return schedule;
  const bool is_scan = longest.is_scan();
  if (favours_rows(simple, longest)) {
    schedule.interleaves = !is_scan && rows < policy::kRowsToFillGpu;
    if (schedule.interleaves) schedule.team = kBlock / kWarp;
  } else if (is_scan) {
    schedule.team = kWarp;
  } else if (length > policy::kLongestWarpRow || (length > kBlock && rows * kWarp < policy::kRowsToFillGpu)) {
    schedule.team = kBlock;
  } else {
    schedule.team =
        static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(length / policy::kElementsPerGpuThread), kWarp));
  }
  return schedule;
}

int64_t reduction_parts(int64_t results, int64_t length, bool goes_down_columns) {
  // A block then takes as many results as a warp has threads.
  if (goes_down_columns) return std::min(policy::kBlocksToFillGpu / ((results + kWarp - 1) / kWarp), length / kBlock);
  if (length < policy::kLeastSplitReduction || results >= policy::kBlocksToFillGpu / 8) return 1;
  return std::min(policy::kBlocksToFillGpu / results, length / policy::kLongestWarpRow / 2);
}

}  // namespace tiercel::cuda
