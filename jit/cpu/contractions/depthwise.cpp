// A depthwise convolution, in tiles of several rows by one vector. Each input vector is loaded once, for all the rows
// whose windows hold it.
#include <algorithm>

#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/cpu/lanes/lane_group.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class PlaneWriter {
 public:
  PlaneWriter(KernelContext& context, const Contraction& c) : c_(c), context_(context), k_(context.k) {}

  void write(const LaneGroup& item) {
    const Sym& rows = c_.row.extent;
    const Sym height = rows.is_constant() ? ceil_div(rows, ceil_div(rows, policy::kMostDepthwiseRows))
                                          : policy::kMostDepthwiseRows / 2;
    const Sym whole = rows / height * height;
    run_tiles(item, 0, rows / height, height.hint());
    rows.is_constant() ? run_tiles(item, whole, min(rows - whole, 1), (rows - whole).hint())
                       : run_tiles(item, whole, rows - whole, 1);
  }

 private:
  struct Use {
    int64_t row;
    Expr weight;
  };
  using Inputs = std::vector<std::pair<Expr, std::vector<Use>>>;

  // The row axis counts tiles from here on, so that bounds show which rows never meet the padding.
  Expr in_tile(const Expr& x, const Sym& row, int64_t tap = 0) const {
    Rewriter substitute;
    substitute.vars = {{c_.row.id, row}, {c_.taps.id, tap}};
    return substitute(x);
  }

  void run_tiles(const LaneGroup& item, const Sym& first, const Sym& count, int64_t height) {
    if (count.is(0)) return;
    const Sym top = first + Sym::var(c_.row.id, count) * height;
    Inputs inputs;
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t tap = 0; tap < c_.taps.extent.hint(); ++tap) {
        const Expr input = in_tile(c_.right, top + row, tap);
        auto known = std::ranges::find_if(inputs, [&](const auto& entry) { return same(entry.first, input); });
        if (known == inputs.end()) known = inputs.insert(known, {input, {}});
        known->second.push_back({row, in_tile(c_.left, 0, tap)});
      }
    }
    const Sym& width = c_.column.extent;
    // A masked store is slow on some CPUs, so the last vector of a row overlaps the one before where it can.
    const bool overlaps = width.is_constant() && width.hint() >= k_.lanes();
    k_.loop(k_.scalar(0), context_.invariant(count), 1, [&](Reg tile) {
      k_.loop(k_.scalar(0), context_.invariant(width), k_.lanes(), [&](Reg column) {
        const Reg mask =
            overlaps ? kNoReg
                     : k_.lanes_below(k_.lesser(k_.subtract(context_.invariant(width), column), k_.scalar(k_.lanes())));
        const Reg start = overlaps ? k_.lesser(column, context_.invariant(width - k_.lanes())) : column;
        run_tile(item.at(c_.row.id, tile).along(c_.column.id, start, 0, mask), inputs, top, height);
      });
    });
  }

  // Whether a whole vector that is stored in a narrow row ends among the rows below, which are stored after it.
  bool spills_into_tile(int64_t rows_below) const {
    const Sym& width = c_.column.extent;
    return width.is_constant() && width.hint() < k_.lanes() && steps_by(c_.destination, c_.column, 1) &&
           steps_by(c_.destination, c_.row, width.hint()) && (rows_below + 1) * width.hint() >= k_.lanes();
  }

  // A row is stored as soon as it has all of its taps, so only a few sums need registers at once.
  void run_tile(const LaneGroup& outer, const Inputs& inputs, const Sym& top, int64_t height) {
    LaneGroup group = outer;
    std::vector<Reg> sums(height);
    std::vector<int64_t> taps(height);
    const int woven = woven_epilogues(c_);
    int64_t stored = 0;
    for (const auto& [input, uses] : inputs) {
      const Reg value = group.vector(input);
      for (const auto& [row, weight] : uses) {
        if (taps[row]++ == 0) sums[row] = k_.variable(k_.constant(vector_type(c_.type), 0));
        k_.accumulate(sums[row], value, group.vector(weight));
      }
      for (int64_t end = 0; stored < height; stored = end) {
        end = std::min(stored + woven, height);
        if (std::any_of(&taps[stored], &taps[end - 1] + 1, [&](int64_t met) { return !c_.taps.extent.is(met); })) break;
        store_rows(outer, std::span(sums).subspan(stored, end - stored), top + stored, height - stored);
      }
    }
  }

  // `rows_left` counts these and the tile's later ones.
  void store_rows(const LaneGroup& outer, std::span<const Reg> sums, const Sym& top, int64_t rows_left) {
    std::vector<Reg> values;
    k_.side_by_side(sums.size(), [&](size_t row) {
      LaneGroup group = outer;
      group.set_row_value(c_.node, sums[row]);
      values.push_back(group.vector(in_tile(c_.epilogue, top + static_cast<int64_t>(row))));
    });
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      LaneGroup group =
          spills_into_tile(rows_left - 1 - row) ? outer.along(c_.column.id, k_.scalar(0), 0, kNoReg) : outer;
      group.store(in_tile(c_.destination, top + row), values[row]);
    }
  }

  const Contraction& c_;
  KernelContext& context_;
  KernelBuilder& k_;
};

}  // namespace

void write_depthwise_plane(KernelContext& context, const Contraction& c, const LaneGroup& item) {
  PlaneWriter(context, c).write(item);
}

LoweredKernel lower_depthwise(const Contraction& contraction, int lanes) {
  KernelContext context(lanes, 1, {contraction.destination->id});
  for_each_item(context, contraction, {}, [&](const LaneGroup& item, std::span<const Reg>) {
    write_depthwise_plane(context, contraction, item);
  });
  return std::move(context).finish(contraction.multiplications() * policy::kStreamedProductCost);
}

}  // namespace tiercel
