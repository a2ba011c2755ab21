// A matrix times a few vectors. Memory sets the pace, so the matrix is read once, as it lies and in its own dtype.
#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class MatrixVector {
 public:
  MatrixVector(const Contraction& c, bool rows_are_few, int lanes)
      : c_(c),
        few_(rows_are_few ? c.row : c.column),
        many_(rows_are_few ? c.column : c.row),
        vector_(rows_are_few ? c.left : c.right),
        matrix_(rows_are_few ? c.right : c.left),
        context_(lanes, 1, {c.destination->id}),
        k_(context_.k),
        tiles_(context_, c.type) {}

  std::optional<LoweredKernel> write(int threads) && {
    const Expr source = principal_load(matrix_);
    const bool by_dots = steps_by(source, c_.depth, 1), by_sweep = !by_dots && has_only_runs_along(matrix_, many_);
    if (!is_at_most(few_.extent, by_sweep ? policy::kMostSweptVectors : policy::kMostVectors) ||
        !source->operands.empty() || !(by_dots || by_sweep || suits_blocks()))
      return std::nullopt;
    // Long runs suit the prefetcher, so there are as few tasks as will do.
    const Sym parts = round_up(ceil_div(many_.extent, policy::kLongestSweep), ceil_div(threads, c_.items()));
    const Sym block = round_up(ceil_div(many_.extent, parts), by_dots || by_sweep ? tiles_.width() : block_width());
    const Sym sums_at = tiles_.add_scratch(block * few_.extent);
    const Sym stretch_at = !by_sweep || is_shallow() ? sums_at : tiles_.add_scratch(block * few_.extent);
    for_each_item(context_, c_, {ceil_div(many_.extent, block)},
                  [&](const LaneGroup& outer, std::span<const Reg> digits) {
                    const LaneGroup item = outer.at(c_.taps.id, k_.scalar(0));
                    const Reg begin = k_.multiply(digits.back(), context_.invariant(block));
                    const Range range{
                        begin, k_.lesser(k_.add(begin, context_.invariant(block)), context_.invariant(many_.extent))};
                    const Scratch sums{context_.scratch_at(sums_at), context_.invariant(block)};
                    k_.isolated([&] {
                      if (by_dots) return dots(item, range, block, sums);
                      by_sweep ? sweep(item, range, sums, {context_.scratch_at(stretch_at), sums.pitch})
                               : down_blocks(item, range, sums);
                    });
                    tiles_.finish(c_, item, few_, {k_.scalar(0), context_.invariant(few_.extent)}, many_, range,
                                  is_whole(many_), sums);
                  });
    return std::move(context_).finish(c_.multiplications() * policy::kStreamedProductCost);
  }

 private:
  bool is_whole(const Axis& axis) const { return tiles_.divides(k_.lanes(), axis.extent); }
  bool is_shallow() const { return is_at_most(c_.depth.extent, policy::kLongestPlainSum * policy::kSweptLevels); }
  void for_each_of_few(const LaneGroup& item, const std::function<void(Reg number, const LaneGroup& group)>& body) {
    k_.loop(k_.scalar(0), context_.invariant(few_.extent), 1,
            [&](Reg number) { body(number, item.at(few_.id, number)); });
  }

  // A vector's worth of the matrix's rows at a time. Each row has a vector of partial sums, and they are added as they
  // are transposed.
  void dots(const LaneGroup& item, Range range, const Sym& block, const Scratch& sums) {
    // The rows of a large matrix are taken far apart, so that each goes on where the last one ended.
    const bool is_large = many_.extent.is_constant() && block.is_constant() &&
                          many_.extent.hint() * c_.depth.extent.hint() >= policy::kLeastStreamedFloats;
    const int64_t apart = is_large ? block.hint() / k_.lanes() : 1;
    const bool is_exact = is_large ? tiles_.divides(block.hint(), many_.extent) : is_whole(many_);
    const Range depth{k_.scalar(0), context_.invariant(c_.depth.extent)};
    const AlignedVectors weights(k_, matrix_, c_.depth);
    k_.loop(range.begin, is_large ? k_.plus(range.begin, apart) : range.end, is_large ? 1 : k_.lanes(), [&](Reg first) {
      for_each_of_few(item, [&](Reg number, const LaneGroup& group) {
        std::vector<Reg> parts(k_.lanes());
        for (Reg& part : parts) part = k_.variable(tiles_.zero());

        tiles_.for_each_vector(depth, is_whole(c_.depth), [&](Reg level, Reg mask) {
          const Reg factor = group.along(c_.depth.id, level, 0, mask).vector(vector_);

          for (int i = 0; i < k_.lanes(); ++i) {
            const LaneGroup row =
                is_exact ? group.at(many_.id, first, i * apart)
                         : group.at(many_.id, k_.lesser(k_.plus(first, i * apart), k_.plus(range.end, -1)));
            k_.accumulate(parts[i], factor, weights.read(row, level, 0, mask));
          }
        });
        for (int width = k_.lanes() / 2; width > 0; width /= 2) {
          for (int i = 0; i < width; ++i) {
            parts[i] = k_.add(k_.shuffle({Shuffle::Kind::Low, width}, parts[i], parts[i + width]),
                              k_.shuffle({Shuffle::Kind::High, width}, parts[i], parts[i + width]));
          }
        }
        const Reg to = tiles_.at(tiles_.row_of(sums, number), k_.subtract(first, range.begin));
        const Reg offsets = k_.multiply(k_.pure({Code::LaneNumbers, Type::I32}), k_.constant(Type::I32, apart));
        k_.here({.code = is_large ? Code::Scatter : Code::Store,
                 .type = vector_type(c_.type),
                 .a = to,
                 .b = is_large ? offsets : kNoReg,
                 .d = parts.front(),
                 .element = c_.type});
      });
    });
  }

  // A few levels of the depth at a time, added along the whole range. A deep one is added up stretch by stretch, so
  // that it does not drift.
  void sweep(const LaneGroup& item, Range range, const Scratch& totals, const Scratch& sums) {
    const auto for_each_place = [&](const std::function<void(Reg)>& body) {
      k_.loop(k_.scalar(0), k_.multiply(sums.pitch, context_.invariant(few_.extent)), k_.lanes(), body);
    };
    const auto clear = [&](const Scratch& rows, Reg place) { tiles_.store(rows.start, place, 0, tiles_.zero()); };
    const auto for_each_level = [&](Reg begin, Reg end, const std::function<void(Reg)>& body) {
      if (is_shallow()) return k_.loop(begin, end, 1, body);
      const int64_t stretch = policy::kLongestPlainSum / 4;
      k_.loop(begin, end, stretch, [&](Reg first) {
        for_each_place([&](Reg place) { clear(sums, place); });
        k_.loop(first, k_.lesser(k_.plus(first, stretch), end), 1, body);
        for_each_place([&](Reg place) {
          tiles_.store(totals.start, place, 0,
                       k_.add(tiles_.load(totals.start, place), tiles_.load(sums.start, place)));
        });
      });
    };
    for_each_place([&](Reg place) { clear(totals, place); });
    const auto add_levels = [&](const Sym& begin, const Sym& end, int count) {
      // As with the rows of `dots`.
      const Sym apart = (end - begin) / count;
      for_each_level(context_.invariant(begin), context_.invariant(begin + apart), [&](Reg level) {
        for_each_of_few(item, [&](Reg number, const LaneGroup& group) {
          const Reg row = tiles_.at(tiles_.row_of(sums, number), k_.subtract(k_.scalar(0), range.begin));
          tiles_.for_each_vector(range, is_whole(many_), [&](Reg first, Reg mask) {
            Reg sum = tiles_.zero();
            for (int i = 0; i < count; ++i) {
              LaneGroup lanes =
                  (apart.is_constant() ? group.at(c_.depth.id, level, i * apart.hint())
                                       : group.at(c_.depth.id, k_.add(level, context_.invariant(apart * i))))
                      .along(many_.id, first, 0, mask);
              sum = k_.multiply_add(lanes.vector(matrix_), lanes.vector(vector_), sum);
            }
            tiles_.store(row, first, 0, k_.add(tiles_.load(row, first), sum));
          });
        });
      });
    };
    const Sym whole = c_.depth.extent / policy::kSweptLevels * policy::kSweptLevels;
    add_levels(0, whole, policy::kSweptLevels);
    add_levels(whole, c_.depth.extent, 1);
  }

  int64_t block_width() const { return int64_t{policy::kDecodedVectors} * k_.lanes(); }
  bool suits_blocks() const {
    return matrix_->op != ScalarOp::Load && tiles_.divides(block_width(), many_.extent) &&
           tiles_.divides(policy::kDecodedLevels, c_.depth.extent);
  }

  // Decoded weights whose columns are packed in blocks. Both axes are split, so that the formula's divisions and a
  // group's scales leave the inner loop.
  void down_blocks(const LaneGroup& item, Range range, const Scratch& sums) {
    const Axis block{kMaxVars - 1, many_.extent / block_width()},
        group{kMaxVars - 2, c_.depth.extent / policy::kDecodedLevels};
    const auto split = [&](const Expr& x, int vector) {
      Rewriter rewrite;
      rewrite.vars[many_.id] =
          var_of(block) * block_width() + int64_t{vector} * k_.lanes() + Sym::var(many_.id, k_.lanes());
      rewrite.vars[c_.depth.id] =
          var_of(group) * policy::kDecodedLevels + Sym::var(c_.depth.id, policy::kDecodedLevels);
      return rewrite(x);
    };
    k_.loop(range.begin, range.end, block_width(), [&](Reg first) {
      for_each_of_few(item.at(block.id, k_.floor_divide(first, k_.scalar(block_width()))), [&](Reg number,
                                                                                               const LaneGroup& outer) {
        const Reg to = tiles_.at(tiles_.row_of(sums, number), k_.subtract(first, range.begin));
        for (int64_t lane = 0; lane < block_width(); lane += k_.lanes()) tiles_.store(to, kNoReg, lane, tiles_.zero());
        k_.loop(k_.scalar(0), context_.invariant(group.extent), 1, [&](Reg which) {
          std::array<Reg, policy::kDecodedVectors> parts;
          for (Reg& part : parts) part = k_.variable(tiles_.zero());
          k_.loop(k_.scalar(0), k_.scalar(policy::kDecodedLevels), 1, [&](Reg level) {
            LaneGroup lanes = outer.at(group.id, which).at(c_.depth.id, level).along(many_.id, k_.scalar(0), 0, kNoReg);
            for (int v = 0; v < policy::kDecodedVectors; ++v)
              k_.accumulate(parts[v], lanes.vector(split(vector_, v)), lanes.vector(split(matrix_, v)));
          });
          for (int64_t lane = 0; const Reg part : parts) {
            tiles_.store(to, kNoReg, lane, k_.add(tiles_.load(to, kNoReg, lane), part));
            lane += k_.lanes();
          }
        });
      });
    });
  }

  const Contraction& c_;
  Axis few_, many_;
  Expr vector_, matrix_;
  KernelContext context_;
  KernelBuilder& k_;
  TileWriter tiles_;
};

}  // namespace

std::optional<LoweredKernel> lower_matrix_vector(const Contraction& c, int lanes, const CpuTarget& target) {
  const bool rows_are_few =
      c.row.extent.is_constant() && !(c.column.extent.is_constant() && c.column.extent.hint() < c.row.extent.hint());
  if (!c.taps.extent.is(1) || c.left->op != ScalarOp::Load || principal_load(c.right)->op != ScalarOp::Load ||
      (c.right->op != ScalarOp::Load && !rows_are_few))
    return std::nullopt;
  return MatrixVector(c, rows_are_few, lanes).write(target.threads);
}

}  // namespace tiercel
