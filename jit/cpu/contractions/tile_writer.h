// The parts of a register-tiled product. One operand is packed into panels two vectors wide. The other is broadcast an
// element at a time from wherever it lies, so weights need no packed copy. Sums go to scratch, and the epilogue reads
// them from there along whichever axis its destination is consecutive in.
#pragma once

#include "jit/cpu/lanes/lane_group.h"
#include "jit/kernel/target.h"
#include "jit/loops/loop_ir.h"
#include "jit/policy.h"

namespace tiercel {

// Rows in a thread's scratch, of the type of the sums.
struct Scratch {
  Reg start, pitch;
};

class TileWriter {
 public:
  static constexpr int kVectors = 2, kMostVectors = 3;
  // The sums fill the registers that the vectors of a panel and one broadcast leave.
  static int height_for(const CpuTarget& target) {
    return std::min((target.vector_registers - kVectors - 1) / kVectors, policy::kTallestTile);
  }

  struct Packed {
    Expr element;
    Axis lanes, depth, taps;
    bool has_small_indices = false;
    bool splits_panels = false;  // a range of lanes may end half-way through one, whatever the extent
  };

  struct Broadcast {
    Expr element;  // a load of the type of the sums, or of bfloat16 if they are paired
    Axis rows;
    Sym depth_step;
    bool is_prefetched = false;
  };

  struct Tile {
    int height, vectors;
    Reg panel, depth;
    Scratch sums;
    Reg adds;  // whether the sums already hold an earlier part of the depth
    Sym whole_depth;
    // If the whole depth is one run, this may take each sum in place of the scratch.
    std::function<void(int row, int vector, Reg sum)> take;
    // Called before each cache line's worth of levels, to prefetch a little at a time. A burst would stall the loads.
    std::function<void(Reg line)> prefetch;
    // If this gives the vectors of a level, the tile fills the panel with them and does not read it.
    std::function<Reg(Reg level, int further, int vector)> source;
    int64_t run = routine::kLongestRun;  // in terms
  };

  // If `is_paired`, a lane of a panel holds two bfloat16s, from neighbouring levels. A tile's depth then counts pairs.
  TileWriter(KernelContext& context, DType type, bool is_paired = false)
      : context_(context), k_(context.k), type_(type), is_paired_(is_paired) {}

  Reg zero() { return k_.constant(vector_type(type_), 0); }
  Sym add_scratch(const Sym& elements) { return context_.add_scratch(elements * size_of(type_)); }
  Instruction access(Code code, Reg pointer, Reg index, int64_t further) const {
    return {.code = code, .type = vector_type(type_), .a = pointer, .b = index, .imm = further, .element = type_};
  }

  int64_t per_line() const { return kCacheLine / size_of(type_); }
  int width() const { return k_.lanes() * kVectors; }
  Reg row_of(const Scratch& scratch, Reg row) { return at(scratch.start, k_.multiply(row, scratch.pitch)); }
  Reg at(Reg pointer, Reg elements) { return k_.offset(pointer, elements, type_); }
  Reg load(Reg pointer, Reg index, int64_t further = 0);
  void store(Reg pointer, Reg index, int64_t further, Reg value);

  // One of `parts` even shares of an extent, in whole grains.
  Range share(Reg part, const Sym& parts, const Sym& extent, int64_t grain);
  // Each row of `panels` is a panel, with room for a depth rounded up to whole vectors. `lanes` starts on a vector.
  void pack(const Packed& operand, const LaneGroup& outer, Range lanes, Range depth, const Scratch& panels);
  // Calls `body` for each tile's first row and height. `rows` starts on a tile. The last tile of a symbolic extent
  // repeats the last row to fill its height.
  void for_each_tile(const Axis& axis, Range rows, int height,
                     const std::function<void(Reg row, int height, bool repeats)>& body);
  // `outer` is at the first of the depth.
  void multiply(const Broadcast& operand, const LaneGroup& outer, Reg row, bool repeats, const Tile& tile);
  // Adds a tile's levels to its sums, in runs. Each level is this many terms. `add` adds some levels to variables,
  // which go row by row.
  using Adder = std::function<void(std::span<const Reg> sums, Range levels)>;
  void accumulate(const Tile& tile, int64_t terms, const Adder& add);
  void add_product(Reg sum, Reg factor, Reg vector);
  // As `multiply`, for a tile that `pack_rows` has copied.
  void multiply_packed(Reg rows, const Tile& tile);
  // For an operand that is consecutive along its rows. Each row of `to` gets a tile, with a vector for each level.
  void pack_rows(const Broadcast& operand, const LaneGroup& outer, Range rows, int height, const Axis& axis,
                 Range depth, const Scratch& to);
  // Copies one lane of a panel, so that it is consecutive.
  void unpack_lane(Reg panel, Reg lane, Reg depth, Reg to);
  // A tile of one lane, as dot products with what `unpack_lane` gave. The operand is consecutive along the depth.
  void multiply_lane(const Broadcast& operand, const LaneGroup& outer, Reg row, const Tile& tile);
  // Both have room for whole vectors each way.
  void transpose(const Scratch& from, Reg rows, Reg columns, const Scratch& to);
  // Applies the epilogue to sums whose rows run along `across`, with vectors along `along`. Unless `is_whole`, the last
  // vector of a row is masked.
  void finish(const Contraction& c, const LaneGroup& outer, const Axis& across, Range rows, const Axis& along,
              Range lanes, bool is_whole, const Scratch& sums);
  void for_each_vector(Range range, bool is_whole, const std::function<void(Reg first, Reg mask)>& body);

  bool divides(int64_t step, const Sym& extent) const { return exact_quotient(extent, step).has_value(); }

 private:
  struct Rows {
    std::vector<std::pair<Reg, int64_t>> starts;  // a pointer, and elements past it
    Sym depth_step;
    std::optional<Sym> prefetched;  // how far ahead
  };

  void multiply_rows(const Rows& rows, const Tile& tile);
  void add_levels(const Rows& rows, const Tile& tile, std::span<const Reg> sums, Range levels);
  void add_run(const Tile& tile, const Adder& add, Range levels, const Scratch& to, Reg adds);
  void pack_along_lanes(const Packed& operand, const LaneGroup& outer, Range lanes, Range depth, const Scratch& panels);
  void pack_along_depth(const Packed& operand, const LaneGroup& outer, Range lanes, Range depth, const Scratch& panels);

  KernelContext& context_;
  KernelBuilder& k_;
  DType type_;
  bool is_paired_;
  std::optional<Sym> stretch_at_;
};

// Whether some loads are consecutive along an axis, and the rest do not vary with it.
bool has_only_runs_along(const Expr& x, const Axis& axis);
// A vector of an expression along an axis, from a multiple of the lanes. A division of the axis by whole vectors, as in
// a row of an image or a group of weights, is then the same in every lane, so it causes no gather.
class AlignedVectors {
 public:
  AlignedVectors(KernelBuilder& k, const Expr& x, const Axis& axis);
  Reg read(const LaneGroup& group, Reg first, int number, Reg mask) const;

 private:
  KernelBuilder& k_;
  Expr x_;
  Axis axis_;
  bool is_split_ = false;
};

// How many vectors of results take their epilogue together, so that none waits on its own last step.
int woven_epilogues(const Contraction& c);

inline Sym round_up(const Sym& x, const Sym& step) { return ceil_div(x, step) * step; }

}  // namespace tiercel
