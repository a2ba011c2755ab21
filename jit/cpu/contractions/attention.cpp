// Attention, one panel of queries at a time. The queries are in lanes throughout, so the softmax never crosses lanes,
// and its result is already the second product's packed panel.
#include <algorithm>

#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/cpu/lanes/loop_writer.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// In training, the softmax also stores a number for each query.
std::set<int> written_by(const Attention& attention) {
  std::set<int> nodes = attention.softmax.writes();
  nodes.insert(attention.mixture.destination->id);
  return nodes;
}

class AttentionKernel {
 public:
  AttentionKernel(const Attention& attention, int lanes, const CpuTarget& target)
      : scores_(attention.scores),
        mixture_(attention.mixture),
        softmax_(attention.softmax),
        query_(scores_.row),
        context_(lanes, lanes * TileWriter::kVectors, written_by(attention)),
        k_(context_.k),
        tiles_(context_, scores_.type),
        height_(TileWriter::height_for(target)) {
    stage_masks();
    // With room for the last tile, and for the last square of a transposition.
    for (const auto& [id, bytes] : softmax_.row_buffers)
      context_.add_row_buffer(id, bytes + int64_t{height_ + lanes} * size_of(scores_.type));
    const auto panel = [&](const Sym& rows) {
      return tiles_.add_scratch(round_up(rows + height_, lanes) * tiles_.width());
    };
    queries_at_ = panel(scores_.depth.extent);
    sums_at_ = panel(mixture_.column.extent);
    turned_at_ = panel(mixture_.column.extent);
  }

  LoweredKernel write() && {
    const Axis& item = scores_.batch.front();
    context_.for_each_task({item.extent, ceil_div(query_.extent, tiles_.width())}, [&](const std::vector<Reg>& digits) {
      const Reg first = k_.times(digits[1], tiles_.width());
      run_panel(LaneGroup(context_).at(item.id, digits[0]),
                {first, k_.lesser(k_.plus(first, tiles_.width()), context_.invariant(query_.extent))});
    });
    return std::move(context_).finish(scores_.multiplications() + mixture_.multiplications());
  }

 private:
  struct Staged {
    int id;
    TileWriter::Packed source;
  };

  // A mask or a bias is consecutive along the keys, so it would be gathered. It is transposed into a row buffer.
  void stage_masks() {
    for (Loop& loop : softmax_.loops) {
      Rewriter stage;
      stage.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
        const Expr source = load(old.id, old.storage, coords);
        const bool is_exact = old.storage == DType::Bool || compute_type(old.storage) == scores_.type;
        if (mask || !is_exact || loop.axes.empty() || softmax_.row_buffers.contains(old.id) ||
            (coords.front().vars() & kReadsData) || !steps_by(source, loop.axes.front(), 1) ||
            steps_by(source, query_, 0)) {
          return Expr();
        }
        const Axis& key = loop.axes.front();
        const Expr number = cast(source, scores_.type);
        auto found =
            std::ranges::find_if(staged_, [&](const Staged& known) { return same(known.source.element, number); });
        if (found == staged_.end())
          found = staged_.insert(
              found, {-1 - static_cast<int>(staged_.size()), TileWriter::Packed{number, query_, key, scores_.taps}});
        softmax_.row_buffers[found->id] = key.extent * size_of(scores_.type);
        return cast(load(found->id, scores_.type, {var_of(key)}), source->type);
      };
      for (Statement& statement : loop.statements) statement.value = stage(statement.value);
    }
  }

  Scratch panel_at(Reg start) { return {start, k_.scalar(tiles_.width())}; }
  Range all_of(const Axis& axis) { return {k_.scalar(0), context_.invariant(axis.extent)}; }

  void multiply(const Contraction& c, const LaneGroup& item, Reg panel, const Scratch& sums) {
    const TileWriter::Broadcast operand{c.right, c.column, coefficient_of(c.right->coords.front(), c.depth.id).value()};
    tiles_.for_each_tile(c.column, all_of(c.column), height_, [&](Reg row, int height, bool repeats) {
      tiles_.multiply(operand, item.at(c.depth.id, k_.scalar(0)), row, repeats,
                      {height, TileWriter::kVectors, panel, context_.invariant(c.depth.extent),
                       panel_at(tiles_.row_of(sums, row)), k_.scalar(0), c.depth.extent});
    });
  }

  void run_panel(const LaneGroup& item, Range queries) {
    const Reg packed = context_.scratch_at(queries_at_);
    tiles_.pack({scores_.left, query_, scores_.depth, scores_.taps}, item, queries, all_of(scores_.depth),
                panel_at(packed));
    multiply(scores_, item, packed, panel_at(context_.pointer_to(scores_.destination->id)));
    for (const auto& [id, source] : staged_)
      tiles_.pack(source, item, queries, all_of(source.depth), panel_at(context_.pointer_to(id)));
    k_.isolated([&] {
      Groups rows;
      for (int number = 0; number < TileWriter::kVectors; ++number) {
        const Reg left =
            k_.greater(k_.plus(k_.subtract(queries.end, queries.begin), -int64_t{number} * k_.lanes()), k_.scalar(0));
        rows.push_back(item.along(query_.id, queries.begin, number,
                                  tiles_.divides(tiles_.width(), query_.extent) ? kNoReg : k_.lanes_below(left)));
      }
      for (const Loop& loop : softmax_.loops) LoopWriter(k_).run_loop(softmax_, loop, 0, true, rows);
    });
    const Scratch sums = panel_at(context_.scratch_at(sums_at_));
    multiply(mixture_, item, context_.pointer_to(mixture_.left->id), sums);
    const Axis& feature = mixture_.column;
    if (!steps_by(mixture_.destination, feature, 1))
      return tiles_.finish(mixture_, item, feature, all_of(feature), query_, queries,
                           tiles_.divides(k_.lanes(), query_.extent), sums);
    const Scratch turned{context_.scratch_at(turned_at_), context_.invariant(round_up(feature.extent, k_.lanes()))};
    tiles_.transpose(sums, context_.invariant(feature.extent), k_.scalar(tiles_.width()), turned);
    tiles_.finish(mixture_, item, query_, queries, feature, all_of(feature), tiles_.divides(k_.lanes(), feature.extent),
                  turned);
  }

  const Contraction &scores_, &mixture_;
  Nest softmax_;
  Axis query_;
  KernelContext context_;
  KernelBuilder& k_;
  TileWriter tiles_;
  int height_;
  std::vector<Staged> staged_;
  Sym queries_at_, sums_at_, turned_at_;
};

}  // namespace

LoweredKernel lower_attention(const Attention& attention, int lanes, const CpuTarget& target) {
  return AttentionKernel(attention, lanes, target).write();
}

}  // namespace tiercel
