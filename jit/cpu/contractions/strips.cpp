// A convolution in register tiles, whose taps all read one padded copy of a strip of the image.
//
//   for each task:                           a batch item, a block of rows, and some places of some lines
//     for each layer and block of channels:  copy the strip
//       for each tile of rows, for a few vectors of the strip:  multiply
//       after the last of them:              the epilogue, line by line
#include <algorithm>

#include "jit/cpu/contractions/division.h"
#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/orientation.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/cpu/lanes/bfloat16_pairs.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class StripKernel {
 public:
  StripKernel(const Contraction& c, int lanes, const CpuTarget& target)
      : c_(c),
        s_(c.strips.value()),
        context_(lanes, 1, {c.destination->id}),
        k_(context_.k),
        tiles_(context_, c.type, is_paired(c)),
        per_lane_(is_paired(c) ? 2 : 1),
        height_(height_for(c, target)),
        is_low_(height_ < TileWriter::height_for(target)),
        has_room_for_wide_tiles_((height_ + 1) * TileWriter::kMostVectors < target.vector_registers &&
                                 is_float(c.type)),
        transposed_(is_transposed(c, {c.row, c.column})),
        group_(transposed_ ? policy::kTransposedRows : height_),
        channels_(c.depth.extent.constant_term() / per_lane_) {
    lay_out_lines();
    choose_blocks(sharers_of(c, target));
    copy_at_ = tiles_.add_scratch(channel_pitch_ * round_up(channel_block_, turns_image() ? lanes : 1));
    sums_pitch_ = round_up(line_block_ * span_, tiles_.width()) + lanes;
    sums_at_ = tiles_.add_scratch(sums_pitch_ * ((is_split() ? row_block_ : 0) + group_));
    turned_at_ = tiles_.add_scratch(transposed_ ? sums_pitch_ * group_ : 0);
  }

  LoweredKernel write() && {
    const Sizes bases = {line_blocks_, place_blocks_, row_blocks_};
    for_each_item(context_, c_, bases, [&](const LaneGroup& item, std::span<const Reg> digits) {
      const Task task{item, tiles_.share(digits[2], row_blocks_, c_.row.extent, group_),
                      tiles_.share(digits[0], line_blocks_, s_.lines, 1),
                      tiles_.share(digits[1], place_blocks_, s_.places, tiles_.width())};
      const Range layers{LaneGroup(item).scalar(s_.first_layer), LaneGroup(item).scalar(s_.end_layer)};
      const Reg all = k_.scalar(channels_);
      k_.loop(layers.begin, layers.end, 1, [&](Reg layer) {
        k_.loop(k_.scalar(0), context_.invariant(ceil_div(channels_, channel_block_)), 1, [&](Reg block) {
          const Reg first = k_.multiply(block, context_.invariant(channel_block_));
          const Range channels{first, k_.lesser(k_.add(first, context_.invariant(channel_block_)), all)};
          turns_image() ? turn_strip(task, layer, channels) : copy_strip(task, layer, channels);
          run_block(task, layer, channels, k_.apply(ScalarOp::Less, layers.begin, k_.add(layer, channels.begin)),
                    k_.apply(ScalarOp::Equal, k_.add(layer, channels.end), k_.plus(k_.add(layers.end, all), -1)));
        });
      });
    });
    const Sym pixels = ceil_div(s_.lines, line_blocks_) * ceil_div(s_.places, place_blocks_);
    return std::move(context_).finish(c_.multiplications(),
                                      min(row_block_, c_.row.extent) * pixels * c_.depth.extent * c_.taps.extent);
  }

 private:
  struct Task {
    const LaneGroup& item;
    Range rows, lines, places;
  };

  // A last tile of a row or two has too few sums to keep the multipliers busy. A lower tile can be wider.
  static int height_for(const Contraction& c, const CpuTarget& target) {
    const int usual = TileWriter::height_for(target),
              lower = (target.vector_registers - 1) / TileWriter::kMostVectors - 1;
    return lower < usual && exact_quotient(c.row.extent, lower) && !exact_quotient(c.row.extent, usual) ? lower : usual;
  }

  int64_t reach(int dim) const { return (s_.taps[dim] - 1) * s_.dilation[dim]; }
  bool turns_image() const {
    return per_lane_ == 1 && steps_by(s_.element, c_.depth, 1) && !steps_by(s_.element, s_.place, 1);
  }
  bool is_split() const { return !channel_block_.is(channels_) || !s_.layer.extent.is(1); }
  Reg length(Range range) { return k_.subtract(range.end, range.begin); }
  int64_t weight_step(const Axis& axis) const {
    return coefficient_of(c_.left->coords.front(), axis.id).value().constant_term() / per_lane_;
  }

  // Lanes run on from the end of a line into the next, unless whole vectors for each line waste less. Neighbouring
  // lines share the zeros between them.
  void lay_out_lines() {
    const int lanes = k_.lanes();
    place_blocks_ = ceil_div(s_.places, policy::kWidestStrip);
    const Sym places = place_blocks_.is(1) ? s_.places : min(round_up(s_.places, tiles_.width()), policy::kWidestStrip);
    shared_ = place_blocks_.is(1) ? std::min(s_.padding, reach(1)) : 0;
    span_ = pitch_ =
        place_blocks_.is_constant() ? places + reach(1) - shared_ : min(s_.places, policy::kWidestStrip) + reach(1);
    if (!places.is_constant() || round_up(places, lanes).hint() > span_.hint()) return;
    span_ = round_up(places, lanes);
    pitch_ = round_up(places + reach(1), lanes);
    shared_ = 0;
  }

  // An odd number of vectors, so that channels do not meet in the cache.
  Sym channel_pitch_for(const Sym& lines) const {
    return round_up((lines + reach(0)) * pitch_, tiles_.width()) + int64_t{overrun() + 1} * k_.lanes();
  }

  void choose_blocks(int threads) {
    const Sym most_lines = min(max(policy::kStripLanes / span_, std::max<int64_t>(reach(0), 1)), s_.lines);
    // The blocks of channels group the sums, so they must not depend on the threads.
    const Sym most = max(min(policy::kPackedBytes / size_of(c_.type) / channel_pitch_for(most_lines),
                             policy::kMostDepth / (s_.taps[0] * s_.taps[1])),
                         1);
    channel_block_ = ceil_div(channels_, ceil_div(channels_, most));
    if (turns_image()) channel_block_ = min(round_up(channel_block_, k_.lanes()), channels_);

    const Sym items = c_.items() * place_blocks_, groups = ceil_div(c_.row.extent, group_);
    line_blocks_ = ceil_div(s_.lines, most_lines);
    row_blocks_ = is_split() ? min(ceil_div(c_.row.extent, policy::kMostStripRows), groups) : 1;
    if (items.is_constant() && groups.is_constant() && s_.lines.is_constant() && span_.is_constant()) {
      const auto [lines, rows] =
          best_division(threads, items.hint(), {line_blocks_.hint(), s_.lines.hint()},
                        {row_blocks_.hint(), groups.hint()}, [&](int64_t a, int64_t b) { return task_cycles(a, b); });
      line_blocks_ = lines;
      row_blocks_ = rows;
    } else {
      const Sym wanted = ceil_div(threads, items);
      const Sym worthwhile = min(s_.lines * span_ / policy::kLeastStripLanes, s_.lines);
      line_blocks_ = max(min(round_up(line_blocks_, wanted), worthwhile), line_blocks_);
      row_blocks_ = min(max(ceil_div(wanted, line_blocks_), row_blocks_), groups);
    }
    line_block_ = line_blocks_.is_constant() ? ceil_div(s_.lines, line_blocks_) : most_lines;
    row_block_ = ceil_div(groups, row_blocks_) * group_;
    channel_pitch_ = channel_pitch_for(line_block_);
  }

  // Each task copies all of its lines, and fetches all of its rows' weights.
  double task_cycles(int64_t line_blocks, int64_t row_blocks) const {
    const int64_t lines = blocks(s_.lines.hint(), line_blocks), all_rows = c_.row.extent.hint();
    const int64_t rows = std::min(blocks(blocks(all_rows, group_), row_blocks) * group_, all_rows);
    const int64_t count = blocks((lines - 1) * span_.hint() + std::min(s_.places.hint(), span_.hint()), k_.lanes());
    const double vectors =
        static_cast<double>(count) + static_cast<double>(count % vectors_across()) * policy::kLoneVectorPenalty;
    const double products =
        static_cast<double>(rows * s_.taps[0] * s_.taps[1]) * (vectors * policy::kFmaCycles + policy::kFetchCycles);
    const double copies = static_cast<double>((lines + reach(0)) * pitch_.hint()) * policy::kCopyCycles;
    return static_cast<double>(channels_ * s_.layer.extent.hint()) * (products + copies);
  }

  // A wider tile measures faster where lanes run on between lines, and slower where they do not. A low one needs the
  // width.
  int vectors_across() const {
    return has_room_for_wide_tiles_ && (same(span_, pitch_) || is_low_) ? TileWriter::kMostVectors
                                                                        : TileWriter::kVectors;
  }

  // How many vectors past a strip's end its last lanes may read, as an even number.
  int overrun() const { return static_cast<int>(round_up(ceil_div(shared_, k_.lanes()) + 1, 2).constant_term()); }

  Scratch copy() { return {context_.scratch_at(copy_at_), context_.invariant(channel_pitch_)}; }

  // What a task reads of the padded image.
  Reg lines_read(const Task& task) { return k_.plus(length(task.lines), reach(0)); }
  Range places_read(const Task& task) { return {task.places.begin, k_.plus(task.places.end, reach(1) - shared_)}; }

  // A short line is unrolled, so that its masks are constants.
  void for_each_place(Range places, const std::function<void(Reg first, Reg mask)>& body) {
    const std::optional<int64_t> count = k_.constant_value(length(places));
    if (!count || blocks(*count, k_.lanes()) > policy::kMostUnrolledWindow)
      return tiles_.for_each_vector(places, false, body);
    for (int64_t place = 0; place < *count; place += k_.lanes())
      body(k_.plus(places.begin, place),
           *count - place < k_.lanes() ? k_.lanes_below(k_.scalar(*count - place)) : kNoReg);
  }

  // A line's last vector spills into the next line, which is written after it.
  void copy_strip(const Task& task, Reg layer, Range channels) {
    const Reg lines = lines_read(task), pitch = context_.invariant(pitch_);
    const Range places = places_read(task);
    LaneGroup image = task.item.at(s_.layer.id, layer);
    if (c_.has_small_indices) image.assume_small_indices();
    k_.isolated([&] {
      k_.loop(channels.begin, channels.end, 1, [&](Reg channel) {
        const Reg strip = tiles_.row_of(copy(), k_.subtract(channel, channels.begin));
        k_.loop(k_.scalar(0), lines, 1, [&](Reg line) {
          const Reg to = tiles_.at(strip, k_.subtract(k_.multiply(line, pitch), places.begin));
          for_each_place(places, [&](Reg first, Reg mask) {
            const auto source = [&](int further) {
              return image.at(c_.depth.id, k_.times(channel, per_lane_), further)
                  .at(s_.line.id, k_.add(task.lines.begin, line))
                  .along(s_.place.id, first, 0, mask);
            };
            const auto read = [&](int half) { return source(half).vector(s_.element); };
            if (mask == kNoReg && steps_by(s_.element, s_.place, 1))
              k_.here({.code = Code::Prefetch, .a = source(per_lane_).pointer(s_.element), .element = c_.type});
            tiles_.store(to, first, 0, per_lane_ == 2 ? pair_of(k_, read(0), read(1)) : read(0));
          });
        });
        end_with_zeros(strip, lines);
      });
    });
  }

  // The same for an image whose channels lie last, a square of channels and places at a time.
  void turn_strip(const Task& task, Reg layer, Range channels) {
    const Reg lines = lines_read(task), pitch = context_.invariant(pitch_);
    const Range places = places_read(task);
    k_.isolated([&] {
      k_.loop(k_.scalar(0), lines, 1, [&](Reg line) {
        const LaneGroup image = task.item.at(s_.layer.id, layer).at(s_.line.id, k_.add(task.lines.begin, line));
        k_.loop(places.begin, places.end, k_.lanes(), [&](Reg first) {
          const Reg to = tiles_.at(copy().start, k_.add(k_.multiply(line, pitch), k_.subtract(first, places.begin)));
          turn_places(image, first, channels, to);
        });
      });
      k_.loop(k_.scalar(0), length(channels), 1,
              [&](Reg channel) { end_with_zeros(tiles_.row_of(copy(), channel), lines); });
    });
  }

  // A place in the padding reads the nearest pixel, and is cleared once it is a lane. A line in the padding reads
  // nothing.
  void turn_places(const LaneGroup& line, Reg first, Range channels, Reg to) {
    const Expr pixel = load(s_.element->id, s_.element->storage, s_.element->coords);
    const Expr is_inside = s_.element->operands.empty() ? boolean(true) : s_.element->operands.front();
    const Reg is_kept = line.along(s_.place.id, first, 0, kNoReg).vector(is_inside);
    const Reg least = k_.scalar(s_.padding), most = context_.invariant(s_.place.extent - s_.padding - 1);
    const Reg has_pixels = line.at(s_.place.id, least).truth(is_inside);
    const auto row_for = [&](Reg channel) { return k_.multiply(k_.subtract(channel, channels.begin), copy().pitch); };
    k_.when(has_pixels, [&] {
      tiles_.for_each_vector(channels, channels_ % k_.lanes() == 0, [&](Reg channel, Reg mask) {
        std::vector<Reg> square(k_.lanes());
        for (int i = 0; i < k_.lanes(); ++i) {
          const Reg place = k_.lesser(k_.greater(k_.plus(first, i), least), most);
          square[i] = line.at(s_.place.id, place).along(c_.depth.id, channel, 0, mask).vector(pixel);
        }
        k_.transpose(square);
        for (int i = 0; i < k_.lanes(); ++i)
          tiles_.store(tiles_.at(to, row_for(channel)), k_.times(copy().pitch, i), 0,
                       k_.apply(ScalarOp::Select, is_kept, square[i], tiles_.zero()));
      });
    });
    k_.loop(channels.begin, k_.apply(ScalarOp::Select, has_pixels, channels.begin, channels.end), 1,
            [&](Reg channel) { tiles_.store(to, row_for(channel), 0, tiles_.zero()); });
  }

  void end_with_zeros(Reg strip, Reg lines) {
    for (int64_t vector = 0; vector < overrun(); ++vector)
      tiles_.store(strip, k_.multiply(lines, context_.invariant(pitch_)), vector * k_.lanes(), tiles_.zero());
  }

  void run_block(const Task& task, Reg layer, Range channels, Reg adds, Reg is_last) {
    const Reg lanes =
        k_.add(k_.multiply(k_.plus(length(task.lines), -1), context_.invariant(span_)), length(task.places));
    const Reg vectors = k_.floor_divide(k_.plus(lanes, k_.lanes() - 1), k_.scalar(k_.lanes()));
    const int across = vectors_across();
    Reg whole = k_.times(k_.floor_divide(vectors, k_.scalar(across)), across);
    // A lone vector has too few sums to keep the multipliers busy, so it shares those of the last wide tile.
    const bool evens_out = across > TileWriter::kVectors;
    if (evens_out) {
      const Reg is_lone = k_.apply(ScalarOp::Equal, k_.subtract(vectors, whole), k_.scalar(1));
      whole = k_.greater(k_.subtract(whole, k_.times(is_lone, across)), k_.scalar(0));
    }
    const Reg paired =
        evens_out ? k_.add(whole, k_.apply(ScalarOp::And, k_.subtract(vectors, whole), k_.scalar(-2))) : whole;
    const LaneGroup start = task.item.at(c_.taps.id, k_.times(layer, s_.taps[0] * s_.taps[1]))
                                .at(c_.depth.id, k_.times(channels.begin, per_lane_));
    k_.loop(task.rows.begin, task.rows.end, group_, [&](Reg first) {
      const Range group{first, k_.lesser(k_.plus(first, group_), task.rows.end)};
      Scratch sums{context_.scratch_at(sums_at_), context_.invariant(sums_pitch_)};
      if (is_split()) sums.start = tiles_.row_of(sums, k_.subtract(first, task.rows.begin));
      tiles_.for_each_tile(c_.row, group, height_, [&](Reg row, int height, bool /*repeats*/) {
        const auto run = [&](Reg vector, int count) {
          const Reg lane = k_.times(vector, k_.lanes());
          const Scratch place{tiles_.at(tiles_.row_of(sums, k_.subtract(row, first)), lane), sums.pitch};
          multiply(start.at(c_.row.id, row).pointer(c_.left), lane,
                   {height, count, kNoReg, length(channels), place, adds, s_.layer.extent * channels_});
        };
        k_.loop(k_.scalar(0), whole, across, [&](Reg vector) { run(vector, across); });
        k_.loop(whole, paired, 2, [&](Reg vector) { run(vector, 2); });
        k_.loop(paired, vectors, 1, [&](Reg vector) { run(vector, 1); });
      });
      k_.when(is_last, [&] { finish(task, group, lanes, sums); });
    });
  }

  // Where in a channel's strip the first tap of a lane reads.
  Reg source_of(Reg lane) {
    if (same(span_, pitch_)) return lane;
    return k_.add(lane,
                  k_.multiply(k_.floor_divide(lane, context_.invariant(span_)), context_.invariant(pitch_ - span_)));
  }

  // A level is a channel, with all of its taps.
  void multiply(Reg weights, Reg lane, const TileWriter::Tile& tile) {
    std::vector<Reg> sources;
    sources.reserve(tile.vectors);
    for (int64_t v = 0; v < tile.vectors; ++v)
      sources.push_back(tiles_.at(copy().start, source_of(k_.plus(lane, v * k_.lanes()))));
    const int64_t row_step = weight_step(c_.row), tap_step = weight_step(c_.taps);
    const auto add_line = [&](std::span<const Reg> sums, Reg channel, Reg line) {
      const Reg in_strip =
          k_.add(k_.multiply(channel, copy().pitch), k_.multiply(line, context_.invariant(pitch_ * s_.dilation[0])));
      const Reg factors = tiles_.at(weights, k_.add(k_.times(channel, per_lane_ == 2 ? 1 : weight_step(c_.depth)),
                                                    k_.times(line, s_.taps[1] * tap_step)));
      for (int64_t tap = 0; tap < s_.taps[1]; ++tap) {
        std::vector<Reg> vectors;
        vectors.reserve(tile.vectors);
        for (const Reg source : sources) vectors.push_back(tiles_.load(source, in_strip, tap * s_.dilation[1]));
        for (int i = 0; i < tile.height; ++i) {
          const Reg factor = k_.here(tiles_.access(Code::LoadOne, factors, kNoReg, i * row_step + tap * tap_step));
          for (int v = 0; v < tile.vectors; ++v) tiles_.add_product(sums[i * tile.vectors + v], factor, vectors[v]);
        }
      }
    };
    tiles_.accumulate(tile, s_.taps[0] * s_.taps[1], [&](std::span<const Reg> sums, Range channels) {
      k_.loop(channels.begin, channels.end, 1, [&](Reg channel) {
        const int64_t unrolled =
            tile.vectors > 1 && s_.taps[0] * s_.taps[1] <= policy::kMostUnrolledWindow ? s_.taps[0] : 1;
        k_.loop(k_.scalar(0), k_.scalar(s_.taps[0]), unrolled, [&](Reg first) {
          for (int64_t line = 0; line < unrolled; ++line) add_line(sums, channel, k_.plus(first, line));
        });
      });
    });
  }

  void finish(const Task& task, Range rows, Reg lanes, const Scratch& sums) {
    const Scratch turned{context_.scratch_at(turned_at_), k_.scalar(group_)};
    if (transposed_) tiles_.transpose(sums, length(rows), lanes, turned);
    k_.loop(task.lines.begin, task.lines.end, 1, [&](Reg line) {
      const Reg lane = k_.multiply(k_.subtract(line, task.lines.begin), context_.invariant(span_));
      const Reg start = k_.multiply(line, context_.invariant(s_.places));
      const Range columns{k_.add(start, task.places.begin), k_.add(start, task.places.end)};
      if (transposed_) {
        tiles_.finish(c_, task.item, c_.column, columns, c_.row, rows, tiles_.divides(k_.lanes(), c_.row.extent),
                      {tiles_.row_of(turned, lane), turned.pitch});
      } else {
        tiles_.finish(c_, task.item, c_.row, rows, c_.column, columns, tiles_.divides(k_.lanes(), s_.places),
                      {tiles_.at(sums.start, lane), sums.pitch});
      }
    });
  }

  const Contraction& c_;
  const Contraction::Strips& s_;
  KernelContext context_;
  KernelBuilder& k_;
  TileWriter tiles_;
  int per_lane_;  // channels in a lane of the copy
  int height_;
  bool is_low_, has_room_for_wide_tiles_, transposed_;
  int64_t group_;                               // rows between epilogues
  int64_t channels_;                            // or pairs of them
  int64_t shared_ = 0;                          // zeros that end one line and begin the next
  Sym span_, pitch_;                            // from line to line: among the sums, and in the copy
  Sym line_block_, row_block_, channel_block_;  // at most
  Sym line_blocks_, place_blocks_, row_blocks_;
  Sym channel_pitch_, sums_pitch_;
  Sym copy_at_, sums_at_, turned_at_;
};

}  // namespace

LoweredKernel lower_strips(const Contraction& contraction, int lanes, const CpuTarget& target) {
  return StripKernel(contraction, lanes, target).write();
}

}  // namespace tiercel
