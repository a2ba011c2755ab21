#include "jit/cpu/contractions/tile_blocks.h"

#include <algorithm>
#include <numeric>

#include "jit/cpu/contractions/division.h"
#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class BlockChooser {
 public:
  BlockChooser(const Contraction& c, const Orientation& way, int lanes, int height)
      : c_(c),
        way_(way),
        lanes_(lanes),
        width_(lanes * TileWriter::kVectors),
        per_lane_(is_paired(c) ? 2 : 1),
        transposed_(is_transposed(c, way)),
        b_{.row_grain = transposed_ ? std::lcm(height, lanes) : height, .lane_grain = width_} {}

  TileBlocks choose(int threads, bool keeps_lanes_whole) && {
    b_.streams_panels = may_stream();
    const Sym& rows = way_.rows.extent;
    const Sym panels = ceil_div(way_.lanes.extent, width_);
    const Sym& taps = c_.taps.extent;
    const Sym most = max(most_levels() / taps, 1) * per_lane_;
    const Sym parts = ceil_div(c_.depth.extent, most);
    b_.depth = parts.is(1)            ? c_.depth.extent
               : !parts.is_constant() ? most
                                      : round_up(ceil_div(c_.depth.extent, parts), (taps.is(1) ? 16L : 1L) * per_lane_);
    b_.stragglers = count_stragglers();
    const Sym most_panels =
        max(min(policy::kPackedBytes / size_of(c_.type) / (b_.depth / per_lane_ * taps),
                transposed_ || b_.streams_panels ? policy::kMostTransposedLanes : policy::kMostLanes) /
                width_,
            1);

    if (keeps_lanes_whole) {
      divide_rows(threads);
    } else if (rows.is_constant() && panels.is_constant() && most_panels.is_constant() && c_.items().is_constant()) {
      divide_known(threads, most_panels.hint());
    } else {
      divide_unknown(threads, most_panels);
    }
    b_.rows = ceil_div(ceil_div(rows, b_.row_grain), b_.row_parts) * b_.row_grain;
    return b_;
  }

 private:
  // The other operand is read again for each block of lanes, so with many lanes a wider, shallower block is better.
  int64_t most_levels() const {
    if (b_.streams_panels) return policy::kStreamedDepth;
    const bool is_vast =
        is_large_on_both_sides(way_) && (c_.depth.extent * c_.taps.extent).hint() > policy::kMostDepth * per_lane_;
    return is_vast ? policy::kMostDepth / 2 : policy::kMostDepth;
  }

  int64_t count_stragglers() const {
    const Sym spare = way_.lanes.extent % lanes_;
    const int64_t levels = (b_.depth * c_.taps.extent).hint();
    const bool may = per_lane_ == 1 && spare.is_constant() && way_.rows.extent.is_constant() &&
                     depth_step(c_, way_).is(1) && levels >= policy::kLeastDepthPerStraggler * spare.hint() &&
                     levels <= policy::kMostDepth;  // they are added in one run
    return may && spare.hint() <= lanes_ / 2 ? spare.hint() : 0;
  }

  // The blocks are shallow, so a very long sum would drift, and many rows would each be read in many pieces.
  bool may_stream() const {
    return typical(way_.rows) <= policy::kMostRowsToStream && c_.taps.extent.is(1) &&
           steps_by(way_.packed, way_.lanes, 1) &&
           c_.depth.extent.hint() <= policy::kStreamedDepth * routine::kLongestRun &&
           way_.lanes.extent.hint() * c_.depth.extent.hint() >= policy::kLeastStreamedFloats;
  }

  void divide_rows(int threads) {
    const Sym items = c_.items();
    const Sym wanted = items.is_constant() && items.hint() < policy::kPiecesPerShare * threads
                           ? threads / std::gcd<int64_t>(threads, items.hint())
                           : ceil_div(threads, items);
    b_.row_parts = min(wanted, ceil_div(way_.rows.extent, b_.row_grain));
    b_.lane_parts = 1;
    b_.lanes = round_up(way_.lanes.extent, width_);
  }

  // Each task packs all of its lanes, and fetches all of its rows.
  void divide_known(int threads, int64_t most_panels) {
    const int64_t rows = way_.rows.extent.hint(), grains = blocks(rows, b_.row_grain);
    // Stragglers go with the last whole panel.
    const int64_t grain = b_.stragglers > 0 ? width_ : lanes_;
    const int64_t lanes = way_.lanes.extent.hint(), lane_grains = blocks(lanes, grain);
    const auto cycles = [&](int64_t row_blocks, int64_t lane_blocks) {
      const auto height = static_cast<double>(std::min(blocks(grains, row_blocks) * b_.row_grain, rows));
      const int64_t width = std::min(blocks(lane_grains, lane_blocks) * grain, lanes), count = blocks(width, lanes_);
      const double vectors = static_cast<double>(count) + (count % 2 == 1 ? policy::kLoneVectorPenalty : 0);
      return static_cast<double>((c_.depth.extent * c_.taps.extent).hint()) *
             (height * (vectors * policy::kFmaCycles + policy::kFetchCycles) +
              static_cast<double>(width) * packing_cycles(c_, way_));
    };
    const auto [row_blocks, lane_blocks] =
        best_division(threads, c_.items().hint(), {is_split() ? blocks(rows, policy::kMostTaskRows) : 1, grains},
                      {blocks(lane_grains, most_panels * width_ / grain), lane_grains}, cycles);
    const int64_t panels = blocks(lanes, width_);
    const bool gains = blocks(lane_grains, lane_blocks) * grain < blocks(panels, lane_blocks) * width_;
    b_.row_parts = row_blocks;
    b_.lane_parts = lane_blocks;
    b_.lanes = blocks(panels, lane_blocks) * width_;
    if (gains) b_.lane_grain = grain;
  }

  // Threads divide the larger operand between them.
  void divide_unknown(int threads, const Sym& most_panels) {
    const Sym& rows = way_.rows.extent;
    const Sym panels = ceil_div(way_.lanes.extent, width_);
    const Sym wanted = ceil_div(threads, c_.items());
    const bool divides_rows = way_.lanes.extent.is_constant()
                                  ? rows.hint() > way_.lanes.extent.hint() && rows.is_constant()
                                  : rows.is_constant() && rows.hint() >= policy::kTypicalExtent;
    b_.row_parts = divides_rows ? min(wanted, ceil_div(rows, policy::kLeastTaskRows))
                                : min(ceil_div(wanted, panels), ceil_div(rows, b_.row_grain));
    // Which is the larger may be known only in the call.
    if (divides_rows && !way_.lanes.extent.is_constant())
      b_.row_parts = min(b_.row_parts, ceil_div(rows, way_.lanes.extent));
    if (is_split()) b_.row_parts = round_up(ceil_div(rows, policy::kMostTaskRows), b_.row_parts);
    b_.lane_parts = min(round_up(ceil_div(panels, most_panels), ceil_div(wanted, b_.row_parts)), panels);
    b_.lanes =
        (panels.is_constant() && b_.lane_parts.is_constant() ? ceil_div(panels, b_.lane_parts) : most_panels) * width_;
  }

  bool is_split() const { return !same(b_.depth, c_.depth.extent); }

  const Contraction& c_;
  const Orientation& way_;
  int lanes_, width_, per_lane_;
  bool transposed_;
  TileBlocks b_;
};

}  // namespace

TileBlocks choose_blocks(const Contraction& c, const Orientation& way, int lanes, const CpuTarget& target,
                         bool keeps_lanes_whole) {
  return BlockChooser(c, way, lanes, TileWriter::height_for(target)).choose(sharers_of(c, target), keeps_lanes_whole);
}

}  // namespace tiercel
