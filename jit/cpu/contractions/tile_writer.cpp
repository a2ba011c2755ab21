#include "jit/cpu/contractions/tile_writer.h"

#include "jit/cpu/lanes/bfloat16_pairs.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using routine::kLongestStretch;

// No axis of a contraction has this id.
constexpr int kSpareVar = kMaxVars - 3;
// Larger distances do not fit an instruction.
constexpr int64_t kFurthestOffset = 1 << 24;

bool is_near(const Sym& step) { return step.is_constant() && std::abs(step.constant_term()) < kFurthestOffset; }

}  // namespace

bool has_only_runs_along(const Expr& x, const Axis& axis) {
  bool has_run = false, has_other = false;
  for_each_load({&x, 1}, [&](const Expr& load) {
    has_run = has_run || steps_by(load, axis, 1);
    has_other = has_other || !load->operands.empty() || !(steps_by(load, axis, 1) || steps_by(load, axis, 0));
  });
  return has_run && !has_other;
}

AlignedVectors::AlignedVectors(KernelBuilder& k, const Expr& x, const Axis& axis) : k_(k), x_(x), axis_(axis) {
  for_each_node({&x, 1}, [&](const Expr& node) {
    is_split_ = is_split_ || (!node->coords.empty() && !coefficient_of(node->coords.front(), axis.id));
  });
  is_split_ = is_split_ && exact_quotient(axis.extent, k.lanes());
  Rewriter split;
  split.vars[axis.id] =
      var_of({kSpareVar, ceil_div(axis.extent, k.lanes())}) * k.lanes() + Sym::var(axis.id, k.lanes());
  if (is_split_) x_ = split(x);
}

Reg AlignedVectors::read(const LaneGroup& group, Reg first, int number, Reg mask) const {
  if (!is_split_) return group.along(axis_.id, first, number, mask).vector(x_);
  const Reg vector = k_.floor_divide(first, k_.scalar(k_.lanes()));
  // What is the same in every lane is read with no mask, even for a vector that lies wholly past the end.
  const Reg last = LaneGroup(group).scalar(axis_.extent / k_.lanes() - 1);
  const LaneGroup inside = mask == kNoReg ? group.at(kSpareVar, vector, number)
                                          : group.at(kSpareVar, k_.lesser(k_.plus(vector, number), last));
  return inside.along(axis_.id, k_.scalar(0), 0, mask).vector(x_);
}

int woven_epilogues(const Contraction& c) {
  const int cost = cost_of(c.epilogue);
  return cost > policy::kLeastWovenCost && cost <= policy::kBriefBody ? policy::kWovenEpilogues : 1;
}

Reg TileWriter::load(Reg pointer, Reg index, int64_t further) {
  return k_.here(access(Code::Load, pointer, index, further));
}

void TileWriter::store(Reg pointer, Reg index, int64_t further, Reg value) {
  Instruction instruction = access(Code::Store, pointer, index, further);
  instruction.d = value;
  k_.here(instruction);
}

void TileWriter::for_each_vector(Range range, bool is_whole, const std::function<void(Reg, Reg)>& body) {
  const int lanes = k_.lanes();
  const Reg spare =
      is_whole ? k_.scalar(0) : k_.apply(ScalarOp::And, k_.subtract(range.end, range.begin), k_.scalar(lanes - 1));
  const Reg tail = k_.greater(k_.subtract(range.end, spare), range.begin);
  k_.loop(range.begin, tail, lanes, [&](Reg first) { body(first, kNoReg); });
  if (!is_whole) k_.loop(tail, range.end, lanes, [&](Reg) { body(tail, k_.lanes_below(spare)); });
}

Range TileWriter::share(Reg part, const Sym& parts, const Sym& extent, int64_t grain) {
  const auto edge = [&](Reg number) {
    const Reg grains = k_.multiply(number, context_.invariant(ceil_div(extent, grain)));
    return k_.times(k_.floor_divide(grains, context_.invariant(parts)), grain);
  };
  return {edge(part), k_.lesser(edge(k_.plus(part, 1)), context_.invariant(extent))};
}

void TileWriter::pack(const Packed& operand, const LaneGroup& outer, Range lanes, Range depth, const Scratch& panels) {
  LaneGroup group = outer;
  if (operand.has_small_indices) group.assume_small_indices();
  const Expr source = principal_load(operand.element);
  const bool transposes = operand.taps.extent.is(1) && source->operands.empty() && steps_by(source, operand.depth, 1) &&
                          !has_only_runs_along(operand.element, operand.lanes);
  if (is_paired_) depth = {k_.floor_divide(depth.begin, k_.scalar(2)), k_.floor_divide(depth.end, k_.scalar(2))};
  k_.isolated([&] {
    transposes ? pack_along_depth(operand, group, lanes, depth, panels)
               : pack_along_lanes(operand, group, lanes, depth, panels);
  });
}

void TileWriter::pack_along_lanes(const Packed& operand, const LaneGroup& outer, Range lanes, Range depth,
                                  const Scratch& panels) {
  const Reg taps = context_.invariant(operand.taps.extent);
  const AlignedVectors vectors(k_, operand.element, operand.lanes);
  const auto copy = [&](Reg panel, Reg tap, Reg level, bool is_masked) {
    const Reg first = k_.add(lanes.begin, k_.times(panel, width()));
    // Pairs are counted through the taps of two channels.
    const auto at_half = [&](int half) {
      const Reg place = k_.plus(k_.times(tap, 2), half);
      const Reg channel = operand.taps.extent.is(1) ? k_.scalar(half) : k_.floor_divide(place, taps);
      return outer.at(operand.taps.id, k_.subtract(place, k_.multiply(channel, taps)))
          .at(operand.depth.id, k_.add(k_.times(level, 2), channel));
    };
    const Reg to = at(row_of(panels, panel), k_.times(k_.subtract(tap, k_.multiply(depth.begin, taps)), width()));
    for (int number = 0; number < kVectors; ++number) {
      const Reg left = k_.greater(k_.plus(k_.subtract(lanes.end, first), -int64_t{number} * k_.lanes()), k_.scalar(0));
      const Reg mask = is_masked ? k_.lanes_below(left) : kNoReg;
      const auto read = [&](const LaneGroup& group) { return vectors.read(group, first, number, mask); };
      const Reg value = read(is_paired_ ? at_half(0) : outer.at(operand.taps.id, tap).at(operand.depth.id, level));
      store(to, k_.multiply(level, k_.times(taps, width())), int64_t{number} * k_.lanes(),
            is_paired_ ? pair_of(k_, value, read(at_half(1))) : value);
    }
  };
  // Plain rows are read as they lie. Otherwise the depth goes inside, since masks and offsets do not vary with it.
  const bool by_rows = operand.taps.extent.is(1) && has_only_runs_along(operand.element, operand.lanes);
  const auto copy_panels = [&](Reg begin, Reg end, bool is_masked) {
    if (by_rows && !is_masked) {
      return k_.loop(depth.begin, depth.end, 1, [&](Reg level) {
        k_.loop(begin, end, 1, [&](Reg panel) { copy(panel, k_.scalar(0), level, false); });
      });
    }
    k_.loop(begin, end, 1, [&](Reg panel) {
      k_.loop(k_.scalar(0), taps, 1, [&](Reg tap) {
        k_.loop(depth.begin, depth.end, 1, [&](Reg level) { copy(panel, tap, level, is_masked); });
      });
    });
  };
  const Reg count = k_.subtract(lanes.end, lanes.begin);
  const Reg whole = k_.floor_divide(count, k_.scalar(width()));
  copy_panels(k_.scalar(0), whole, false);
  if (operand.splits_panels || !divides(width(), operand.lanes.extent))
    copy_panels(whole, k_.floor_divide(k_.plus(count, width() - 1), k_.scalar(width())), true);
}

void TileWriter::pack_along_depth(const Packed& operand, const LaneGroup& outer, Range lanes, Range depth,
                                  const Scratch& panels) {
  const int grain = operand.splits_panels ? k_.lanes() : width();
  const bool is_whole = divides(grain, operand.lanes.extent);
  const AlignedVectors vectors(k_, operand.element, operand.depth);
  const Reg count = k_.apply(ScalarOp::And, k_.plus(k_.subtract(lanes.end, lanes.begin), grain - 1), k_.scalar(-grain));
  k_.loop(k_.scalar(0), count, k_.lanes(), [&](Reg place) {
    const Reg first = k_.add(lanes.begin, place);
    const Reg panel = row_of(panels, k_.floor_divide(place, k_.scalar(width())));
    const Reg to =
        at(panel, k_.subtract(k_.apply(ScalarOp::And, place, k_.scalar(width() - 1)), k_.times(depth.begin, width())));
    for_each_vector(
        depth, divides(k_.lanes() * (is_paired_ ? 2L : 1L), operand.depth.extent), [&](Reg level, Reg mask) {
          std::vector<Reg> square;
          for (int i = 0; i < k_.lanes(); ++i) {
            const LaneGroup row =
                is_whole ? outer.at(operand.lanes.id, first, i)
                         : outer.at(operand.lanes.id, k_.lesser(k_.plus(first, i), k_.plus(lanes.end, -1)));
            if (!is_paired_) {
              square.push_back(vectors.read(row, level, 0, mask));
              continue;
            }
            Instruction pairs =
                access(Code::Load, row.at(operand.depth.id, k_.scalar(0)).pointer(operand.element), level, 0);
            pairs.c = mask;
            square.push_back(k_.here(pairs));
          }
          k_.transpose(square);
          for (int i = 0; i < k_.lanes(); ++i) store(to, k_.times(level, width()), int64_t{i} * width(), square[i]);
        });
  });
}

void TileWriter::for_each_tile(const Axis& axis, Range rows, int height,
                               const std::function<void(Reg, int, bool)>& body) {
  const Sym spare = axis.extent % height;
  const Reg tail = context_.invariant(axis.extent - spare);
  k_.loop(rows.begin, k_.lesser(rows.end, tail), height, [&](Reg row) { body(row, height, false); });
  if (spare.is(0)) return;
  k_.loop(k_.greater(rows.begin, tail), rows.end, height, [&](Reg row) {
    body(row, spare.is_constant() ? static_cast<int>(spare.constant_term()) : height, !spare.is_constant());
  });
}

void TileWriter::multiply(const Broadcast& operand, const LaneGroup& outer, Reg row, bool repeats, const Tile& tile) {
  const Sym row_step = coefficient_of(operand.element->coords.front(), operand.rows.id).value();
  const auto start_of = [&](Reg which) { return outer.at(operand.rows.id, which).pointer(operand.element); };
  const int per_lane = is_paired_ ? 2 : 1;
  Rows rows{.depth_step = operand.depth_step};
  for (int i = 0; i < tile.height; ++i) {
    if (is_near(row_step) && !repeats && row_step.constant_term() % per_lane == 0) {
      rows.starts.emplace_back(start_of(row), i * row_step.constant_term() / per_lane);
    } else {
      const Reg which = k_.plus(row, i);
      rows.starts.emplace_back(
          start_of(repeats ? k_.lesser(which, context_.invariant(operand.rows.extent - 1)) : which), 0);
    }
  }
  // Further along than this tile is: rows a page apart share a set of the cache, which holds too few for both tiles.
  if (operand.is_prefetched) rows.prefetched = row_step * tile.height / per_lane + policy::kPrefetchSkew;
  multiply_rows(rows, tile);
}

void TileWriter::pack_rows(const Broadcast& operand, const LaneGroup& outer, Range rows, int height, const Axis& axis,
                           Range depth, const Scratch& to) {
  k_.isolated([&] {
    k_.loop(depth.begin, depth.end, 1, [&](Reg level) {
      for (int tile = 0; tile < policy::kTransposedRows / height; ++tile) {
        const Reg first = k_.plus(rows.begin, int64_t{tile} * height);
        const Reg mask = k_.lanes_below(k_.greater(k_.subtract(rows.end, first), k_.scalar(0)));
        Instruction source =
            access(Code::Load, outer.at(axis.id, level).at(operand.rows.id, rows.begin).pointer(operand.element),
                   kNoReg, int64_t{tile} * height);
        source.c = mask;
        store(row_of(to, k_.scalar(tile)), k_.times(k_.subtract(level, depth.begin), k_.lanes()), 0, k_.here(source));
      }
    });
  });
}

void TileWriter::multiply_packed(Reg rows, const Tile& tile) {
  Rows places{.depth_step = k_.lanes()};
  for (int i = 0; i < tile.height; ++i) places.starts.emplace_back(rows, i);
  multiply_rows(places, tile);
}

void TileWriter::multiply_rows(const Rows& rows, const Tile& tile) {
  accumulate(tile, 1, [&](std::span<const Reg> sums, Range levels) { add_levels(rows, tile, sums, levels); });
}

void TileWriter::accumulate(const Tile& tile, int64_t terms, const Adder& add) {
  const int64_t run = tile.run / terms, longest_stretch = kLongestStretch / tile.run * run;
  const auto in_runs = [&](Range levels, const Scratch& to, Reg adds) {
    k_.loop(levels.begin, levels.end, run, [&](Reg first) {
      const Reg is_later = k_.apply(ScalarOp::Less, levels.begin, first);
      add_run(tile, add, {first, k_.lesser(k_.plus(first, run), levels.end)}, to,
              k_.apply(ScalarOp::Or, adds, is_later));
    });
  };
  k_.isolated([&] {
    const Range all{k_.scalar(0), tile.depth};
    if (is_at_most(tile.whole_depth, run)) return add_run(tile, add, all, tile.sums, tile.adds);
    if (is_at_most(tile.whole_depth, longest_stretch)) return in_runs(all, tile.sums, tile.adds);
    const int64_t pitch = int64_t{kMostVectors} * k_.lanes();
    if (!stretch_at_) stretch_at_ = add_scratch(policy::kTallestTile * pitch);
    const Scratch stretch{context_.scratch_at(*stretch_at_), k_.scalar(pitch)};
    k_.loop(all.begin, all.end, longest_stretch, [&](Reg first) {
      in_runs({first, k_.lesser(k_.plus(first, longest_stretch), all.end)}, stretch, k_.scalar(0));
      const Reg is_later = k_.apply(ScalarOp::Less, all.begin, first);
      const Reg adds = k_.broadcast(Type::Mask, k_.apply(ScalarOp::Or, tile.adds, is_later));
      k_.loop(k_.scalar(0), k_.scalar(tile.height), 1, [&](Reg row) {
        for (int lane = 0; lane < tile.vectors * k_.lanes(); lane += k_.lanes()) {
          const Reg to = row_of(tile.sums, row);
          const Reg sum = load(row_of(stretch, row), kNoReg, lane);
          store(to, kNoReg, lane, k_.apply(ScalarOp::Select, adds, k_.add(sum, load(to, kNoReg, lane)), sum));
        }
      });
    });
  });
}

void TileWriter::add_product(Reg sum, Reg factor, Reg vector) {
  is_paired_ ? void(k_.here({Code::AddPairs, Type::F32, sum, factor, vector})) : k_.accumulate(sum, factor, vector);
}

void TileWriter::add_levels(const Rows& rows, const Tile& tile, std::span<const Reg> sums, Range levels) {
  const Reg step = context_.invariant(rows.depth_step);
  const auto run_levels = [&](Reg first, int count) {
    for (int level = 0; level < count; ++level) {
      std::vector<Reg> vectors(tile.vectors);
      for (int v = 0; v < tile.vectors; ++v) {
        const int64_t further = level * width() + v * k_.lanes();
        vectors[v] = tile.source ? tile.source(first, level, v) : load(tile.panel, k_.times(first, width()), further);
        if (tile.source) store(tile.panel, k_.times(first, width()), further, vectors[v]);
      }
      const bool near = is_near(rows.depth_step);
      const Reg index = k_.multiply(near ? first : k_.plus(first, level), step);
      for (int i = 0; i < tile.height; ++i) {
        const int64_t further = rows.starts[i].second + (near ? level * rows.depth_step.constant_term() : 0);
        const Reg factor = k_.here(access(Code::LoadOne, rows.starts[i].first, index, further));
        for (int v = 0; v < tile.vectors; ++v) add_product(sums[i * tile.vectors + v], factor, vectors[v]);
      }
    }
  };
  const bool prefetches = rows.prefetched || tile.prefetch;
  // The tiles that do most of the work are unrolled further.
  const bool is_usual = tile.vectors == kVectors && tile.height > policy::kTallestTile / 2 && !tile.source;
  const int unroll = (is_usual ? 2 : 1) * policy::kDepthUnroll;
  const int64_t stride = prefetches ? per_line() : unroll;
  const Reg whole = k_.apply(ScalarOp::And, levels.end, k_.scalar(-stride));
  k_.loop(levels.begin, whole, stride, [&](Reg first) {
    if (!prefetches) return run_levels(first, unroll);
    for (const auto& [start, further] : std::span(rows.starts).first(rows.prefetched ? rows.starts.size() : 0))
      k_.here(access(Code::Prefetch, start, k_.add(first, context_.invariant(*rows.prefetched)), further));
    if (tile.prefetch) tile.prefetch(k_.floor_divide(first, k_.scalar(stride)));
    k_.loop(k_.scalar(0), k_.scalar(stride), unroll, [&](Reg level) { run_levels(k_.add(first, level), unroll); });
  });
  k_.loop(whole, levels.end, 1, [&](Reg level) { run_levels(level, 1); });
}

void TileWriter::add_run(const Tile& tile, const Adder& add, Range levels, const Scratch& to, Reg adds) {
  std::vector<Reg> sums(static_cast<size_t>(tile.height) * tile.vectors);
  for (Reg& sum : sums) sum = k_.variable(zero());
  add(sums, levels);
  for (int i = 0; tile.take && i < std::ssize(sums); ++i) tile.take(i / tile.vectors, i % tile.vectors, sums[i]);
  if (tile.take) return;
  const auto for_each_sum = [&](const std::function<void(Reg sum, Reg pointer, int64_t further)>& body) {
    const std::optional<int64_t> pitch = k_.constant_value(to.pitch);
    for (int i = 0; i < tile.height; ++i) {
      const Reg pointer = pitch ? to.start : row_of(to, k_.scalar(i));
      for (int v = 0; v < tile.vectors; ++v)
        body(sums[i * tile.vectors + v], pointer, i * pitch.value_or(0) + int64_t{v} * k_.lanes());
    }
  };
  k_.when(adds, [&] {
    for_each_sum(
        [&](Reg sum, Reg pointer, int64_t further) { k_.assign(sum, k_.add(sum, load(pointer, kNoReg, further))); });
  });
  for_each_sum([&](Reg sum, Reg pointer, int64_t further) { store(pointer, kNoReg, further, sum); });
}

void TileWriter::unpack_lane(Reg panel, Reg lane, Reg depth, Reg to) {
  k_.loop(k_.scalar(0), depth, 1, [&](Reg level) {
    Instruction copy = access(Code::StoreOne, to, level, 0);
    copy.d = k_.here(access(Code::LoadOne, at(panel, lane), k_.times(level, width()), 0));
    k_.here(copy);
  });
}

void TileWriter::multiply_lane(const Broadcast& operand, const LaneGroup& outer, Reg row, const Tile& tile) {
  k_.isolated([&] {
    std::vector<Reg> sums(tile.height);
    for (Reg& sum : sums) sum = k_.variable(zero());
    for_each_vector({k_.scalar(0), tile.depth}, false, [&](Reg level, Reg mask) {
      const auto masked_load = [&](Reg pointer) {
        Instruction instruction = access(Code::Load, pointer, level, 0);
        instruction.c = mask;
        return k_.here(instruction);
      };
      const Reg factor = masked_load(tile.panel);
      for (int i = 0; i < tile.height; ++i)
        k_.accumulate(sums[i], factor, masked_load(outer.at(operand.rows.id, row, i).pointer(operand.element)));
    });
    const Reg adds = k_.broadcast(Type::Mask, tile.adds);
    for (int i = 0; i < tile.height; ++i) {
      Instruction result = access(Code::StoreOne, row_of(tile.sums, k_.scalar(i)), kNoReg, 0);
      const Reg total = k_.across_lanes(ScalarOp::Add, sums[i]);
      result.d =
          k_.apply(ScalarOp::Select, adds, k_.add(total, k_.here(access(Code::LoadOne, result.a, kNoReg, 0))), total);
      k_.here(result);
    }
  });
}

void TileWriter::transpose(const Scratch& from, Reg rows, Reg columns, const Scratch& to) {
  const auto place = [&](const Scratch& scratch, Reg row, int i) {
    const std::optional<int64_t> pitch = k_.constant_value(scratch.pitch);
    return std::pair(row_of(scratch, pitch ? row : k_.plus(row, i)), i * pitch.value_or(0));
  };
  k_.isolated([&] {
    k_.loop(k_.scalar(0), rows, k_.lanes(), [&](Reg row) {
      k_.loop(k_.scalar(0), columns, k_.lanes(), [&](Reg column) {
        std::vector<Reg> square(k_.lanes());
        for (int i = 0; i < k_.lanes(); ++i)
          square[i] = load(place(from, row, i).first, column, place(from, row, i).second);
        k_.transpose(square);
        for (int i = 0; i < k_.lanes(); ++i)
          store(place(to, column, i).first, row, place(to, column, i).second, square[i]);
      });
    });
  });
}

void TileWriter::finish(const Contraction& c, const LaneGroup& outer, const Axis& across, Range rows, const Axis& along,
                        Range lanes, bool is_whole, const Scratch& sums) {
  k_.isolated([&] {
    k_.loop(rows.begin, rows.end, 1, [&](Reg row) {
      const Reg from = at(row_of(sums, k_.subtract(row, rows.begin)), k_.subtract(k_.scalar(0), lanes.begin));
      const auto finish_vectors = [&](Reg first, int count, Reg mask) {
        std::vector<LaneGroup> groups;
        for (int number = 0; number < count; ++number) {
          groups.push_back(outer.at(across.id, row).along(along.id, first, number, mask));
          groups.back().set_row_value(c.node, load(from, first, int64_t{number} * k_.lanes()));
        }
        k_.side_by_side(count, [&](size_t i) { groups[i].vector(c.epilogue); });
        for (LaneGroup& group : groups) group.store(c.destination, group.vector(c.epilogue));
      };
      Reg begin = lanes.begin;
      if (const int woven = woven_epilogues(c); woven > 1) {
        const int64_t step = int64_t{woven} * k_.lanes();
        begin = k_.add(begin, k_.times(k_.floor_divide(k_.subtract(lanes.end, begin), k_.scalar(step)), step));
        k_.loop(lanes.begin, begin, step, [&](Reg first) { finish_vectors(first, woven, kNoReg); });
      }
      for_each_vector({begin, lanes.end}, is_whole, [&](Reg first, Reg mask) { finish_vectors(first, 1, mask); });
    });
  });
}

}  // namespace tiercel
