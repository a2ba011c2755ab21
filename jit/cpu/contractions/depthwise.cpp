// A depthwise convolution, in tiles of several rows by one vector. Each input vector is loaded once, for all the rows
// whose windows hold it.
#include <algorithm>

#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/lanes/lane_group.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class DepthwiseKernel {
 public:
  DepthwiseKernel(const Contraction& c, int lanes) : c_(c), context_(lanes, 1, {c.destination->id}), k_(context_.k) {}

  LoweredKernel write() && {
    const Sym& rows = c_.row.extent;
    const Sym height = rows.is_constant() ? ceil_div(rows, ceil_div(rows, policy::kMostDepthwiseRows))
                                          : policy::kMostDepthwiseRows / 2;
    const Sym whole = rows / height * height;
    for_each_item(context_, c_, {}, [&](const LaneGroup& item, std::span<const Reg>) {
      run_tiles(item, 0, rows / height, height.hint());
      rows.is_constant() ? run_tiles(item, whole, min(rows - whole, 1), (rows - whole).hint())
                         : run_tiles(item, whole, rows - whole, 1);
    });
    return std::move(context_).finish(c_.multiplications() * policy::kStreamedProductCost);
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

  void run_tile(const LaneGroup& outer, const Inputs& inputs, const Sym& top, int64_t height) {
    LaneGroup group = outer;
    std::vector<Reg> sums(height);
    for (Reg& sum : sums) sum = k_.variable(k_.constant(vector_type(c_.type), 0));
    for (const auto& [input, uses] : inputs) {
      const Reg value = group.vector(input);
      for (const auto& [row, weight] : uses) k_.accumulate(sums[row], value, group.vector(weight));
    }
    for (int64_t row = 0; row < height; ++row) {
      group = outer;
      group.set_row_value(c_.node, sums[row]);
      const Reg value = group.vector(in_tile(c_.epilogue, top + row));
      (spills_into_tile(height - 1 - row) ? group.along(c_.column.id, k_.scalar(0), 0, kNoReg) : group)
          .store(in_tile(c_.destination, top + row), value);
    }
  }

  const Contraction& c_;
  KernelContext context_;
  KernelBuilder& k_;
};

}  // namespace

LoweredKernel lower_depthwise(const Contraction& contraction, int lanes) {
  return DepthwiseKernel(contraction, lanes).write();
}

}  // namespace tiercel
