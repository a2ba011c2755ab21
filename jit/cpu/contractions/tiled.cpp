// A product or a convolution in register tiles.
//
//   for each task:               a batch item, a block of rows and a block of lanes
//     for each block of depth:   pack it, to stay in the second-level cache
//       for each group of rows:
//         for each tile of rows, for each panel:  multiply
//         after the last of the depth:            the epilogue
#include <algorithm>
#include <bit>

#include "jit/cpu/contractions/division.h"
#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/orientation.h"
#include "jit/cpu/contractions/tile_blocks.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class TiledKernel {
 public:
  TiledKernel(KernelContext& context, const Contraction& c, const CpuTarget& target, const Sequel* sequel)
      : c_(c),
        sequel_(sequel),
        way_(sequel ? Orientation{c.row, c.column, c.left, c.right} : orient(c, context.k.lanes())),
        context_(context),
        k_(context_.k),
        tiles_(context_, c.type, is_paired(c)),
        per_lane_(is_paired(c) ? 2 : 1),
        height_(TileWriter::height_for(target)),
        transposed_(is_transposed(c, way_)),
        packs_rows_(!sequel && height_ <= k_.lanes() && packs_rows(c, way_)),  // a vector must hold a tile's level
        group_(transposed_ || packs_rows_ ? policy::kTransposedRows : height_),
        blocks_(choose_blocks(c, way_, k_.lanes(), target, sequel != nullptr)) {
    const int lanes = k_.lanes();
    const Sym levels = round_up(blocks_.depth / per_lane_ * c.taps.extent, lanes);
    // An odd number of lines apart, so that panels do not meet in the cache.
    panel_pitch_ = (levels + 1) * tiles_.width();
    sums_pitch_ = blocks_.lanes + (blocks_.lanes.is_constant() && blocks_.lanes.hint() % 128 == 0 ? tiles_.width() : 0);
    panels_at_ = tiles_.add_scratch(panel_pitch_ * (blocks_.lanes / tiles_.width()));
    sums_at_ = tiles_.add_scratch(sums_pitch_ * ((is_split() ? blocks_.rows : 0) + group_));
    rows_pitch_ = (levels + 2) * lanes;
    rows_at_ = tiles_.add_scratch(packs_rows_ ? rows_pitch_ * (group_ / height_) : 0);
    stragglers_at_ = tiles_.add_scratch(levels * blocks_.stragglers);
    turned_at_ = tiles_.add_scratch(transposed_ ? blocks_.lanes * group_ : 0);
  }

  Sym write() && {
    for_each_item(
        context_, c_, {blocks_.row_parts, blocks_.lane_parts}, [&](const LaneGroup& item, std::span<const Reg> digits) {
          const Range rows = tiles_.share(digits.front(), blocks_.row_parts, way_.rows.extent, blocks_.row_grain);
          const Range lanes = tiles_.share(digits.back(), blocks_.lane_parts, way_.lanes.extent, blocks_.lane_grain);
          if (sequel_) sequel_->begin_task();
          const Reg all = context_.invariant(c_.depth.extent);
          const Reg depth_blocks = context_.invariant(ceil_div(c_.depth.extent, blocks_.depth));
          k_.loop(k_.scalar(0), depth_blocks, 1, [&](Reg block) {
            const Reg begin = k_.multiply(block, context_.invariant(blocks_.depth));
            const Reg end = k_.add(begin, context_.invariant(blocks_.depth));
            run_block(item, rows, lanes, {begin, k_.lesser(end, all)});
          });
        });
    const Sym lanes =
        min(ceil_div(ceil_div(way_.lanes.extent, blocks_.lane_grain), blocks_.lane_parts) * blocks_.lane_grain,
            way_.lanes.extent);
    return min(blocks_.rows, way_.rows.extent) * lanes * c_.depth.extent * c_.taps.extent;
  }

 private:
  bool is_split() const { return !same(blocks_.depth, c_.depth.extent); }
  Reg is_last_block(Range depth) { return k_.apply(ScalarOp::Equal, depth.end, context_.invariant(c_.depth.extent)); }
  bool splits_panels() const { return blocks_.lane_grain < tiles_.width(); }

  // Eager's library takes 192 terms at a time in a large product. The end of each run costs a little.
  int64_t longest_run() const {
    const bool is_large = c_.taps.extent.is(1) && per_lane_ == 1 && is_large_on_both_sides(way_);
    return (is_large ? 2 : 1) * routine::kLongestRun;
  }

  // A shallow tile would spend much of its time on a round trip through the scratch.
  bool finishes_in_registers() const {
    int cost = 0;
    for_each_node({&c_.epilogue, 1}, [&](const Expr& x) { cost += cost_of(x->op); });
    return !transposed_ && is_at_most(c_.depth.extent * c_.taps.extent, routine::kLongestRun) &&
           way_.rows.extent.is_constant() && tiles_.divides(k_.lanes(), way_.lanes.extent) &&
           cost <= policy::kCostliestEpilogueInRegisters;
  }

  // Calls `body` with each straggler's place among the block's lanes, and its consecutive copy.
  void for_each_straggler(Range lanes, const std::function<void(Reg place, Reg copy)>& body) {
    if (blocks_.stragglers == 0) return;
    const Reg first = context_.invariant(way_.lanes.extent - blocks_.stragglers);
    const Scratch copies{context_.scratch_at(stragglers_at_),
                         context_.invariant(round_up(blocks_.depth * c_.taps.extent, k_.lanes()))};
    k_.loop(first, lanes.end, 1,
            [&](Reg lane) { body(k_.subtract(lane, lanes.begin), tiles_.row_of(copies, k_.subtract(lane, first))); });
  }

  Reg levels_in(Range depth) {
    return k_.multiply(k_.floor_divide(k_.subtract(depth.end, depth.begin), k_.scalar(per_lane_)),
                       context_.invariant(c_.taps.extent));
  }

  // A task's first tiles then fill the whole panels as they multiply, so the copy costs no time of its own.
  bool packs_in_passing() const {
    const Sym spare_grains =
        ceil_div(way_.rows.extent, blocks_.row_grain) - 2 * blocks_.row_parts;  // so that one is of full height
    return per_lane_ == 1 && c_.taps.extent.is(1) && has_only_runs_along(way_.packed, way_.lanes) &&
           is_at_most(blocks_.rows, policy::kMostRowsToStream) && is_at_most(-spare_grains, 0);
  }

  Reg passed_panels(Range lanes) {
    if (!packs_in_passing()) return k_.scalar(0);
    return k_.floor_divide(k_.subtract(lanes.end, lanes.begin), k_.scalar(tiles_.width()));
  }

  void run_block(const LaneGroup& outer, Range rows, Range lanes, Range depth) {
    const Scratch panels{context_.scratch_at(panels_at_), context_.invariant(panel_pitch_)};
    const Reg passed = passed_panels(lanes);
    tiles_.pack({way_.packed, way_.lanes, c_.depth, c_.taps, c_.has_small_indices, splits_panels()}, outer,
                {k_.add(lanes.begin, k_.times(passed, tiles_.width())), lanes.end}, depth,
                {tiles_.row_of(panels, passed), panels.pitch});
    for_each_straggler(lanes, [&](Reg place, Reg copy) {
      const Reg panel = tiles_.row_of(panels, k_.floor_divide(place, k_.scalar(tiles_.width())));
      tiles_.unpack_lane(panel, k_.apply(ScalarOp::And, place, k_.scalar(tiles_.width() - 1)), levels_in(depth), copy);
    });
    const Reg is_last = is_last_block(depth);
    k_.loop(rows.begin, rows.end, group_, [&](Reg first) {
      const Range group{first, k_.lesser(k_.plus(first, group_), rows.end)};
      const LaneGroup item = sequel_ ? outer.at(sequel_->first_row, first) : outer;
      Scratch sums{context_.scratch_at(sums_at_), context_.invariant(sums_pitch_)};
      if (is_split()) sums.start = tiles_.row_of(sums, k_.subtract(first, rows.begin));
      const Scratch copies{context_.scratch_at(rows_at_), context_.invariant(rows_pitch_)};
      if (packs_rows_) tiles_.pack_rows({way_.broadcast, way_.rows}, item, group, height_, c_.depth, depth, copies);
      tiles_.for_each_tile(way_.rows, group, height_, [&](Reg row, int height, bool repeats) {
        const Reg within = k_.subtract(row, first);
        const Reg copy = packs_rows_ ? tiles_.row_of(copies, k_.floor_divide(within, k_.scalar(height_))) : kNoReg;
        run_tiles(item, rows, {row, height, repeats, copy}, lanes, depth, panels,
                  {tiles_.row_of(sums, within), sums.pitch});
      });
      if (!finishes_in_registers()) k_.when(is_last, [&] { finish(item, group, lanes, sums); });
      if (sequel_) k_.when(is_last, [&] { sequel_->use_rows(item, group); });
    });
  }

  struct TileRows {
    Reg first;
    int height;
    bool repeats;
    Reg copy;  // if they were packed
  };

  void run_tiles(const LaneGroup& item, Range rows, const TileRows& own, Range lanes, Range depth,
                 const Scratch& panels, const Scratch& sums) {
    const Reg row = own.first;
    const int height = own.height;
    const Sym step = depth_step(c_, way_);
    const bool is_large =
        way_.rows.extent.hint() * c_.depth.extent.hint() * c_.taps.extent.hint() >= policy::kLeastPrefetchedFloats;
    const bool prefetches_rows = is_large && step.is(1) && height == height_;
    const bool shares_prefetches = prefetches_rows && prefetching_panels() > 1;
    const TileWriter::Broadcast operand{way_.broadcast, way_.rows, step, prefetches_rows && !shares_prefetches};
    const LaneGroup start = item.at(c_.depth.id, depth.begin).at(c_.taps.id, k_.scalar(0));
    const Reg levels = levels_in(depth);
    const Reg adds = k_.apply(ScalarOp::Less, k_.scalar(0), depth.begin);
    const int64_t rounding = blocks_.stragglers > 0 ? 0 : k_.lanes() - 1;
    const Reg vectors = k_.floor_divide(k_.plus(k_.subtract(lanes.end, lanes.begin), rounding), k_.scalar(k_.lanes()));
    const Reg whole = k_.floor_divide(vectors, k_.scalar(TileWriter::kVectors));
    const auto number_of = [&](Reg panel) {
      return k_.add(k_.multiply(k_.floor_divide(k_.subtract(row, rows.begin), k_.scalar(height_)), whole), panel);
    };
    const auto run = [&](Reg panel, int count, bool packs = false) {
      const Scratch place{tiles_.at(sums.start, k_.times(panel, tiles_.width())), sums.pitch};
      TileWriter::Tile tile{height,
                            count,
                            tiles_.row_of(panels, panel),
                            levels,
                            place,
                            adds,
                            c_.depth.extent / per_lane_ * c_.taps.extent};
      tile.run = longest_run();
      if (blocks_.streams_panels && count == TileWriter::kVectors)
        tile.prefetch = [&](Reg line) { prefetch_next_block(item, number_of(panel), line, lanes, depth); };
      if (shares_prefetches && count == TileWriter::kVectors)
        tile.prefetch = [&](Reg line) { prefetch_next_rows(start, row, panel, line); };
      const Reg first = k_.add(lanes.begin, k_.times(panel, tiles_.width()));
      if (packs) {
        tile.source = [&](Reg level, int further, int vector) {
          const LaneGroup at_level = start.at(c_.depth.id, k_.add(depth.begin, level), further);
          return read_in_passing(at_level.along(way_.lanes.id, first, vector, kNoReg), vector == 0);
        };
      }
      if (finishes_in_registers()) {
        tile.take = [&](int i, int vector, Reg sum) {
          LaneGroup group = item.at(way_.rows.id, row, i).along(way_.lanes.id, first, vector, kNoReg);
          group.set_row_value(c_.node, sum);
          group.store(c_.destination, group.vector(c_.epilogue));
        };
      }
      packs_rows_ ? tiles_.multiply_packed(own.copy, tile) : tiles_.multiply(operand, start, row, own.repeats, tile);
    };
    const Reg passed = height == height_ ? k_.multiply(passed_panels(lanes), k_.apply(ScalarOp::Equal, row, rows.begin))
                                         : k_.scalar(0);
    k_.loop(k_.scalar(0), passed, 1, [&](Reg panel) { run(panel, TileWriter::kVectors, true); });
    k_.loop(passed, whole, 1, [&](Reg panel) {
      const auto prefetch = [&] {
        prefetch_epilogue(item.at(way_.lanes.id, k_.add(lanes.begin, k_.times(panel, tiles_.width()))), row, height);
      };
      if (!transposed_) is_split() ? k_.when(is_last_block(depth), prefetch) : prefetch();
      run(panel, TileWriter::kVectors);
    });
    for_each_straggler(lanes, [&](Reg place, Reg copy) {
      tiles_.multiply_lane(operand, start, row,
                           {height, 0, copy, levels, {tiles_.at(sums.start, place), sums.pitch}, adds});
    });
    if (!splits_panels() && tiles_.divides(TileWriter::kVectors, (way_.lanes.extent + rounding) / k_.lanes())) return;
    k_.when(k_.apply(ScalarOp::And, vectors, k_.scalar(1)), [&] { run(whole, 1); });
  }

  // With few lanes, the rows come from memory as fast as it can give them. Each panel then fetches its own share of the
  // next tile's, which evens out the demand.
  int64_t prefetching_panels() const {
    const Sym fewest = way_.lanes.extent / tiles_.width() / blocks_.lane_parts;
    const bool is_streamed = is_at_most(way_.lanes.extent, policy::kMostLanes) && !blocks_.streams_panels;
    return is_streamed && fewest.is_constant() ? fewest.hint() : 1;
  }

  void prefetch_next_rows(const LaneGroup& start, Reg row, Reg panel, Reg line) {
    const int64_t share = blocks(height_, prefetching_panels());
    const Reg first = k_.add(k_.plus(row, height_), k_.lesser(k_.times(panel, share), k_.scalar(height_ - share)));
    for (int64_t i = 0; i < share; ++i) {
      const Reg next = start.at(way_.rows.id, first, i).pointer(way_.broadcast);
      k_.here(tiles_.access(Code::Prefetch, next, k_.times(line, tiles_.per_line()), 0));
    }
  }

  // The levels lie too far apart for the CPU to fetch the next panels unasked.
  Reg read_in_passing(LaneGroup group, bool prefetches) {
    for_each_load({&way_.packed, 1}, [&](const Expr& x) {
      if (!prefetches || !steps_by(x, way_.lanes, 1)) return;
      const int64_t ahead = 2 * tiles_.width() + k_.lanes();
      k_.here({.code = Code::Prefetch, .a = group.pointer(x), .imm = ahead, .element = x->storage});
    });
    return group.vector(way_.packed);
  }

  // The epilogue would otherwise meet all of its misses together, with no arithmetic to hide them.
  void prefetch_epilogue(const LaneGroup& panel, Reg row, int height) {
    std::vector<Expr> streams = {sequel_ ? sequel_->prefetched : c_.destination};
    for_each_load({&c_.epilogue, 1}, [&](const Expr& load) {
      if (steps_by(load, way_.lanes, 1) && (load->vars & var_bit(way_.rows.id))) streams.push_back(load);
    });
    for (const Expr& stream : streams) {
      const std::optional<Sym> step = coefficient_of(stream->coords.front(), way_.rows.id);
      if (!step || step->vars() != 0 || (stream->coords.front().vars() & kReadsData)) continue;
      const Reg start = panel.at(way_.rows.id, row).pointer(stream);
      for (int i = 0; i < height; ++i) {
        for (int64_t lane = 0; lane < tiles_.width(); lane += kCacheLine / size_of(stream->storage))
          k_.here({.code = Code::Prefetch,
                   .a = k_.offset(start, context_.invariant(*step * i), stream->storage),
                   .imm = lane,
                   .element = stream->storage});
      }
    }
  }

  // Each stop of each tile fetches a few neighbouring cache lines of one row.
  void prefetch_next_block(const LaneGroup& item, Reg tile, Reg stop, Range lanes, Range depth) {
    const DType dtype = way_.packed->storage;
    const int64_t per_line = kCacheLine / size_of(dtype), lines = blocks(blocks_.lanes.hint(), per_line);
    const int64_t levels = blocks_.depth.hint(), stops = blocks(levels / per_lane_, tiles_.per_line());
    const int64_t rows = blocks_.rows.is_constant() ? blocks_.rows.hint() : policy::kLeastTaskRows;
    const int64_t all_stops = stops * blocks(rows, height_) * (blocks_.lanes.hint() / tiles_.width());
    const auto per_row =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(all_stops / levels, 1, lines)));
    const int64_t count = blocks(lines, per_row);
    const Reg number = k_.add(k_.times(tile, stops), stop);
    const Reg is_last = is_last_block(depth);
    const Reg level = k_.add(k_.apply(ScalarOp::Select, is_last, k_.scalar(0), depth.end),
                             k_.lesser(k_.floor_divide(number, k_.scalar(per_row)), k_.scalar(levels - 1)));
    const Reg lane = k_.add(k_.apply(ScalarOp::Select, is_last, lanes.end, lanes.begin),
                            k_.times(k_.apply(ScalarOp::And, number, k_.scalar(per_row - 1)), count * per_line));
    const Reg start = item.at(c_.depth.id, level).at(way_.lanes.id, lane).pointer(way_.packed);
    for (int64_t line = 0; line < count; ++line)
      k_.here({.code = Code::Prefetch, .a = start, .imm = line * per_line, .element = dtype});
  }

  void finish(const LaneGroup& item, Range rows, Range lanes, const Scratch& sums) {
    if (!transposed_)
      return tiles_.finish(c_, item, way_.rows, rows, way_.lanes, lanes, tiles_.divides(k_.lanes(), way_.lanes.extent),
                           sums);
    const Scratch turned{context_.scratch_at(turned_at_), k_.scalar(group_)};
    tiles_.transpose(sums, k_.subtract(rows.end, rows.begin), k_.subtract(lanes.end, lanes.begin), turned);
    tiles_.finish(c_, item, way_.lanes, lanes, way_.rows, rows, tiles_.divides(k_.lanes(), way_.rows.extent), turned);
  }

  const Contraction& c_;
  const Sequel* sequel_;
  Orientation way_;
  KernelContext& context_;
  KernelBuilder& k_;
  TileWriter tiles_;
  int per_lane_;  // levels of the depth in a lane of a panel
  int height_;
  bool transposed_, packs_rows_;
  int64_t group_;  // rows between epilogues
  TileBlocks blocks_;
  Sym panel_pitch_, rows_pitch_, sums_pitch_;
  Sym panels_at_, rows_at_, sums_at_, stragglers_at_, turned_at_;
};

}  // namespace

void for_each_item(KernelContext& context, const Contraction& c, const Sizes& bases,
                   const std::function<void(const LaneGroup&, std::span<const Reg>)>& body) {
  Sizes all;
  for (const Axis& axis : c.batch) all.push_back(axis.extent);
  all.insert(all.end(), bases.begin(), bases.end());
  context.for_each_task(all, [&](const std::vector<Reg>& digits) {
    LaneGroup item(context);
    for (size_t i = 0; i < c.batch.size(); ++i) item = item.at(c.batch[i].id, digits[i]);
    body(item, std::span(digits).subspan(c.batch.size()));
  });
}

int sharers_of(const Contraction& c, const CpuTarget& target) {
  const Sym work = c.multiplications();
  return work.is_constant() && work.hint() < policy::kLeastParallelProducts ? 1 : target.threads;
}

Sym write_tiles(KernelContext& context, const Contraction& c, const CpuTarget& target, const Sequel* sequel) {
  if (is_paired(c) && !target.dot_products.bfloat16) bug("both operands of a tiled product were left narrow");
  return TiledKernel(context, c, target, sequel).write();
}

LoweredKernel lower_contraction(const Contraction& contraction, int lanes, const CpuTarget& target) {
  if (contraction.quantization) return lower_quantized(contraction, lanes, target);
  if (contraction.is_depthwise) return lower_depthwise(contraction, lanes);
  if (contraction.strips) return lower_strips(contraction, lanes, target);
  if (std::optional<LoweredKernel> kernel = lower_matrix_vector(contraction, lanes, target)) return *std::move(kernel);
  KernelContext context(lanes, 1, {contraction.destination->id});
  const Sym largest_task = write_tiles(context, contraction, target);
  return std::move(context).finish(contraction.multiplications(), largest_task);
}

}  // namespace tiercel
