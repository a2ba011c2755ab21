// A convolution in tiles, and the depthwise one that follows it.
//
//   for each task:            an image, a band of lines and a block of channels
//     pack the band
//     for a few channels:     multiply, and finish them into scratch, between margins of zeros
//       for each of them:     the depthwise convolution
#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// Ids that neither convolution uses.
constexpr int kBand = kMaxVars - 1, kFirstChannel = kMaxVars - 2;

class ExpansionKernel {
 public:
  ExpansionKernel(const Expansion& expansion, int lanes)
      : e_(expansion),
        between_(expansion.dense.destination->id),
        context_(lanes, 1, {expansion.depthwise.destination->id}),
        k_(context_.k),
        tiles_(context_, expansion.dense.type),
        band_{kBand, ceil_div(e_.depthwise.row.extent, e_.band_height)},
        // A band at an edge moves inwards, so that all have the same sizes.
        top_(min(var_of(band_) * e_.band_height, e_.depthwise.row.extent - e_.band_height)),
        first_line_(max(min(top_ * e_.down.stride - e_.down.padding, e_.down.extent - e_.lines_made()), 0)),
        pixels_(e_.lines_made() * e_.across.extent),
        margin_(round_up(e_.down.padding * e_.across.extent + e_.across.padding, tiles_.width()).hint()),
        // Channels share the margin between them. The last vector of a narrow line reads a little past it.
        pitch_(round_up(pixels_, tiles_.width()).hint() + margin_) {}

  LoweredKernel write(const CpuTarget& target) && {
    const int64_t channels = TileWriter::height_for(target);
    context_.add_row_buffer(between_, (margin_ + channels * pitch_ + tiles_.width()) * size_of(e_.dense.type));
    const Contraction dense = dense_band(), depthwise = depthwise_band();
    const Sequel sequel{.first_row = kFirstChannel,
                        .begin_task = [&] { clear_margins(channels); },
                        .use_rows =
                            [&](const LaneGroup& item, Range rows) {
                              k_.loop(rows.begin, rows.end, 1, [&](Reg channel) {
                                write_depthwise_plane(context_, depthwise, item.at(channel_axis().id, channel));
                              });
                            },
                        .prefetched = near_result(dense, depthwise)};
    const Sym largest_task = write_tiles(context_, dense, target, &sequel);
    return std::move(context_).finish(dense.multiplications(), largest_task);
  }

 private:
  const Axis& channel_axis() const { return e_.depthwise.batch.back(); }

  Expr in_scratch(const Axis& channel, const Sym& pixel) const {
    const Sym place = var_of(channel) - Sym::var(kFirstChannel, channel.extent);
    return load(between_, e_.dense.type, {margin_ + place * pitch_ + pixel});
  }

  Contraction dense_band() const {
    Contraction c = e_.dense;
    c.batch.push_back(band_);
    c.column.extent = pixels_;
    Rewriter in_band;
    in_band.vars[c.column.id] = first_line_ * e_.across.extent + var_of(c.column);
    c.right = in_band(c.right);
    c.epilogue = in_band(c.epilogue);
    c.destination = in_scratch(c.row, var_of(c.column));
    return c;
  }

  Contraction depthwise_band() const {
    Contraction c = e_.depthwise;
    c.row.extent = e_.band_height;
    Rewriter in_band;
    in_band.vars[c.row.id] = top_ + var_of(c.row);
    c.destination = in_band(c.destination);
    c.epilogue = in_band(c.epilogue);
    const auto source = [](const Expansion::Sliding& how, const Sym& result, const Sym& tap) {
      return result * how.stride + tap * how.dilation - how.padding;
    };
    const Sym line = source(e_.down, top_ + var_of(c.row), var_of(c.taps) / e_.across.taps) - first_line_;
    const Sym place = source(e_.across, var_of(c.column), var_of(c.taps) % e_.across.taps);
    c.right = select(in_range(place, e_.across.extent), in_scratch(channel_axis(), line * e_.across.extent + place), 0);
    return c;
  }

  Expr near_result(const Contraction& dense, const Contraction& depthwise) const {
    Rewriter from_dense;
    from_dense.vars = {{channel_axis().id, var_of(dense.row)},
                       {depthwise.row.id, 0},
                       {depthwise.column.id, var_of(dense.column) / (e_.down.stride * e_.across.stride)}};
    return from_dense(depthwise.destination);
  }

  // Each begins in the last vector of the channel before, which a mask keeps from being written over.
  void clear_margins(int64_t channels) {
    const Reg start = context_.pointer_to(between_);
    k_.loop(k_.scalar(0), k_.scalar(channels + 1), 1, [&](Reg channel) {
      const Reg from = k_.greater(k_.plus(k_.times(channel, pitch_), -tiles_.width()), k_.scalar(0));
      k_.loop(from, k_.plus(k_.times(channel, pitch_), margin_), k_.lanes(),
              [&](Reg place) { tiles_.store(start, place, 0, tiles_.zero()); });
    });
  }

  const Expansion& e_;
  int between_;
  KernelContext context_;
  KernelBuilder& k_;
  TileWriter tiles_;
  Axis band_;
  Sym top_, first_line_;  // of a band: in the result, and between the two
  int64_t pixels_, margin_, pitch_;
};

}  // namespace

LoweredKernel lower_expansion(const Expansion& expansion, int lanes, const CpuTarget& target) {
  return ExpansionKernel(expansion, lanes).write(target);
}

}  // namespace tiercel
