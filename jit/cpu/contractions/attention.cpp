// Attention, one panel of queries at a time. The queries are in lanes throughout, so the softmax never crosses lanes,
// and its result is already the second product's packed panel. Runs of keys at either end that are hidden from the
// whole panel are skipped.
#include <algorithm>

#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/cpu/lanes/loop_writer.h"
#include "jit/loops/hidden_keys.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

constexpr int64_t kRun = routine::kLongestRun, kStretch = routine::kLongestStretch;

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
    if (scores_.column.extent.hint() >= policy::kLeastKeysToSkip && steps_by(scores_.right, scores_.depth, 1) &&
        steps_by(mixture_.right, mixture_.column, 1))
      is_hidden_ = hiding_condition(softmax_, scores_.destination->id, mixture_.left->id);
    // With room for the last tile, and for the last square of a transposition.
    const std::vector<int> chain = replacements_of_scores();
    for (const auto& [id, bytes] : softmax_.row_buffers) {
      if (std::ranges::find(chain.begin() + 1, chain.end(), id) == chain.end())
        context_.add_row_buffer(id, bytes + int64_t{height_ + lanes} * size_of(scores_.type));
    }
    for (const int id : std::span(chain).subspan(1)) context_.share_row_buffer(id, chain.front());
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

  // The scores, and each row that can be written over the one before: that is read no later, and only at the same key.
  // One buffer leaves more of the cache to the keys and the values.
  std::vector<int> replacements_of_scores() const {
    std::vector<int> chain = {scores_.destination->id};
    for (auto loop = softmax_.loops.begin(); loop != softmax_.loops.end(); ++loop) {
      const auto store = std::ranges::find_if(loop->statements, [&](const Statement& s) {
        return s.kind == Statement::Kind::Store && s.destination->storage == scores_.type &&
               softmax_.row_buffers.contains(s.destination->id) && s.destination->id != chain.back();
      });
      bool may_replace = store != loop->statements.end() && chain.back() != mixture_.left->id;
      for (auto later = loop; may_replace && later != softmax_.loops.end(); ++later) {
        for (const Statement& s : later->statements) {
          may_replace = may_replace && s.destination->id != chain.back();
          for_each_load({&s.value, 1}, [&](const Expr& x) {
            if (x->id == chain.back())
              may_replace = may_replace && later == loop && same(x->coords, store->destination->coords);
          });
        }
      }
      if (may_replace) chain.push_back(store->destination->id);
    }
    return chain;
  }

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

  static TileWriter::Broadcast operand_of(const Contraction& c) {
    return {c.right, c.column, coefficient_of(c.right->coords.front(), c.depth.id).value()};
  }

  // The keys of the tile after the next. Heads are often interleaved, and the CPU does not foresee such reads.
  void prefetch_keys(const LaneGroup& item, Reg row) {
    const Axis &key = scores_.column, &feature = scores_.depth;
    if (!steps_by(scores_.right, feature, 1) || !feature.extent.is_constant() ||
        key.extent.hint() * feature.extent.hint() < policy::kLeastPrefetchedFloats)
      return;
    for (int i = 0; i < height_; ++i) {
      const Reg start = item.at(key.id, row, 2 * height_ + i).at(feature.id, k_.scalar(0)).pointer(scores_.right);
      for (int64_t place = 0; place < feature.extent.constant_term(); place += tiles_.per_line())
        k_.here(tiles_.access(Code::Prefetch, start, kNoReg, place));
    }
  }

  void score(const LaneGroup& item, Reg queries, std::optional<Range> keys) {
    const Scratch scores = panel_at(context_.pointer_to(scores_.destination->id));
    const Axis &key = scores_.column, &feature = scores_.depth;
    tiles_.for_each_tile(key, all_of(key), height_, [&](Reg row, int height, bool repeats) {
      const auto run = [&] {
        prefetch_keys(item, row);
        tiles_.multiply(operand_of(scores_), item.at(feature.id, k_.scalar(0)), row, repeats,
                        {height, TileWriter::kVectors, queries, context_.invariant(feature.extent),
                         panel_at(tiles_.row_of(scores, row)), k_.scalar(0), feature.extent});
      };
      keys ? k_.when(k_.overlap({row, k_.plus(row, height)}, *keys), run) : run();
    });
  }

  // Calls `body` for each part of some keys that has any of the `shown` ones.
  void for_each_part(Range keys, int64_t size, std::optional<Range> shown, const std::function<void(Range)>& body) {
    k_.loop(keys.begin, keys.end, size, [&](Reg first) {
      const Range part{first, k_.lesser(k_.plus(first, size), keys.end)};
      shown ? k_.when(k_.overlap(part, *shown), [&] { body(part); }) : body(part);
    });
  }

  // Every tile takes one run of keys before any takes the next, so that its values and weights stay in the L1 cache.
  void mix_runs(const LaneGroup& item, Range keys, std::optional<Range> shown, const Scratch& sums) {
    const Scratch weights = panel_at(context_.pointer_to(mixture_.left->id));
    const Axis &key = mixture_.depth, &feature = mixture_.column;
    const Reg earliest = shown ? k_.greater(keys.begin, shown->begin) : keys.begin;
    for_each_part(keys, kRun, shown, [&](Range run) {
      const Reg count = tiles_.divides(kRun, key.extent) ? k_.scalar(kRun) : k_.subtract(run.end, run.begin);
      const Reg adds = k_.apply(ScalarOp::Less, earliest, run.begin);
      tiles_.for_each_tile(feature, all_of(feature), height_, [&](Reg row, int height, bool repeats) {
        tiles_.multiply(operand_of(mixture_), item.at(key.id, run.begin), row, repeats,
                        {height, TileWriter::kVectors, tiles_.row_of(weights, run.begin), count,
                         panel_at(tiles_.row_of(sums, row)), adds, kRun});
      });
    });
  }

  // As in any product, runs are summed in stretches, and then the stretches are.
  void mix(const LaneGroup& item, std::optional<Range> shown, const Scratch& sums) {
    const Range all = all_of(mixture_.depth);
    if (is_at_most(mixture_.depth.extent, kStretch)) return mix_runs(item, all, shown, sums);
    const Reg partial = context_.scratch_at(turned_at_);  // which is free until the sums are whole
    const Reg size = context_.invariant(mixture_.column.extent * tiles_.width());
    k_.loop(k_.scalar(0), size, k_.lanes(), [&](Reg place) { tiles_.store(sums.start, place, 0, tiles_.zero()); });
    for_each_part(all, kStretch, shown, [&](Range stretch) {
      mix_runs(item, stretch, shown, panel_at(partial));
      k_.loop(k_.scalar(0), size, k_.lanes(), [&](Reg place) {
        tiles_.store(sums.start, place, 0, k_.add(tiles_.load(partial, place), tiles_.load(sums.start, place)));
      });
    });
  }

  Groups rows_of(const LaneGroup& item, Range queries) {
    Groups rows;
    for (int number = 0; number < TileWriter::kVectors; ++number) {
      const Reg left =
          k_.greater(k_.plus(k_.subtract(queries.end, queries.begin), -int64_t{number} * k_.lanes()), k_.scalar(0));
      rows.push_back(item.along(query_.id, queries.begin, number,
                                tiles_.divides(tiles_.width(), query_.extent) ? kNoReg : k_.lanes_below(left)));
    }
    return rows;
  }

  Reg integer(int64_t value) { return k_.constant(Type::I32, value); }
  Reg as_scalar(Reg uniform) { return k_.pure({Code::FirstLane, Type::Scalar, uniform}); }

  // How many runs of keys in a row are hidden, from the first or from the last. One is always left.
  Reg hidden_runs(const Groups& rows, Reg runs, Reg most, bool from_last) {
    const int key_id = softmax_.loops.front().axes.front().id;
    const Reg count = k_.variable(integer(0)), goes_on = k_.variable(integer(1));
    k_.loop(k_.scalar(0), most, 1, [&](Reg number) {
      k_.when(as_scalar(goes_on), [&] {
        const Reg first = k_.times(from_last ? k_.subtract(k_.plus(runs, -1), number) : number, kRun);
        k_.loop(first, k_.lesser(k_.plus(first, kRun), all_of(scores_.column).end), 1, [&](Reg key) {
          for (const LaneGroup& row : rows) {
            const Reg kept = k_.apply(ScalarOp::Select, row.at(key_id, key).vector(is_hidden_), goes_on, integer(0));
            k_.assign(goes_on, row.mask() == kNoReg ? kept : k_.apply(ScalarOp::Select, row.mask(), kept, goes_on));
          }
        });
        k_.assign(goes_on, k_.across_lanes(ScalarOp::Min, goes_on));
        k_.assign(count, k_.add(count, goes_on));
      });
    });
    return k_.greater(k_.lesser(as_scalar(count), most), k_.scalar(0));
  }

  void add_squares(Reg total, const LaneGroup& at_key, const Expr& element, const Axis& along) {
    const Reg own = k_.variable(tiles_.zero());
    tiles_.for_each_vector(all_of(along), tiles_.divides(k_.lanes(), along.extent), [&](Reg first, Reg mask) {
      const Reg x = at_key.along(along.id, first, 0, mask).vector(element);
      k_.accumulate(own, x, x);
    });
    k_.assign(total, k_.add(total, own));
  }

  // Eager reads hidden keys and values too, so one that is not finite or could overflow a product must be read.
  Reg are_harmless(const LaneGroup& item, Reg packed, Range shown) {
    const Reg total = k_.variable(tiles_.zero());
    k_.loop(k_.scalar(0), k_.times(all_of(scores_.depth).end, tiles_.width()), k_.lanes(), [&](Reg place) {
      const Reg x = tiles_.load(packed, place);
      k_.accumulate(total, x, x);
    });
    for (const Range keys : {Range{k_.scalar(0), shown.begin}, Range{shown.end, all_of(scores_.column).end}}) {
      k_.loop(keys.begin, keys.end, 1, [&](Reg key) {
        add_squares(total, item.at(scores_.column.id, key), scores_.right, scores_.depth);
        add_squares(total, item.at(mixture_.depth.id, key), mixture_.right, mixture_.column);
      });
    }
    const Reg limit = LaneGroup(context_).vector(constant(scores_.type, kLargestHiddenProduct));
    const Reg is_small = k_.apply(ScalarOp::Less, k_.across_lanes(ScalarOp::Add, total), limit);
    return k_.apply(ScalarOp::Select, is_small, integer(1), integer(0));
  }

  Range keys_to_read(const LaneGroup& item, Range queries, Reg packed) {
    const Range all = all_of(scores_.column);
    const Reg runs = context_.invariant(ceil_div(scores_.column.extent, kRun));
    const Groups rows = rows_of(item, queries);
    const Reg before = hidden_runs(rows, runs, k_.plus(runs, -1), false);
    const Reg after = hidden_runs(rows, runs, k_.subtract(k_.plus(runs, -1), before), true);
    const Range shown{k_.times(before, kRun), k_.lesser(k_.times(k_.subtract(runs, after), kRun), all.end)};
    const Reg skips = k_.variable(integer(0));
    k_.when(k_.apply(ScalarOp::Less, k_.scalar(0), k_.add(before, after)),
            [&] { k_.assign(skips, are_harmless(item, packed, shown)); });
    const Reg does_skip = k_.apply(ScalarOp::Less, k_.scalar(0), as_scalar(skips));
    return {k_.apply(ScalarOp::Select, does_skip, shown.begin, all.begin),
            k_.apply(ScalarOp::Select, does_skip, shown.end, all.end)};
  }

  void run_panel(const LaneGroup& item, Range queries) {
    const Reg packed = context_.scratch_at(queries_at_);
    tiles_.pack({scores_.left, query_, scores_.depth, scores_.taps}, item, queries, all_of(scores_.depth),
                panel_at(packed));
    for (const auto& [id, source] : staged_)
      tiles_.pack(source, item, queries, all_of(source.depth), panel_at(context_.pointer_to(id)));
    std::optional<Range> keys;
    if (is_hidden_) k_.isolated([&] { keys = keys_to_read(item, queries, packed); });
    score(item, packed, keys);
    k_.isolated([&] {
      Groups rows = rows_of(item, queries);
      for (const Loop& loop : softmax_.loops)
        LoopWriter(k_, policy::keys_abreast(cost_of(loop))).run_loop(softmax_, loop, 0, true, rows, keys);
    });
    const Scratch sums = panel_at(context_.scratch_at(sums_at_));
    k_.isolated([&] { mix(item, keys, sums); });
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
  Expr is_hidden_;  // null if no key is ever skipped
  Sym queries_at_, sums_at_, turned_at_;
};

}  // namespace

LoweredKernel lower_attention(const Attention& attention, int lanes, const CpuTarget& target) {
  return AttentionKernel(attention, lanes, target).write();
}

}  // namespace tiercel
