// The gradient of a convolution's weight, as a product whose depth runs over the pixels.
//
// The image is copied once, padded and with its channels last. What a row of the filter meets at one pixel is then a
// consecutive run, so the product packs whole vectors and no copy has an element for each tap.
#include <utility>

#include "ir/ops/shapes.h"
#include "ir/trace/loops.h"
#include "jit/passes/contractions.h"

namespace tiercel {
namespace {

class Rewrite {
 public:
  Rewrite(Trace& trace, int id)
      : trace_(trace),
        id_(id),
        original_(trace.nodes[id]),
        how_(sliding_of(original_)),
        rank_(static_cast<int>(original_.sizes.size())),
        channels_(original_.sizes[1]),
        outputs_(original_.sizes[0] / how_.groups),
        filter_(subrange(original_.sizes, 2, rank_)),
        pixels_(without(original_.windows[1].sizes, 1)),
        taps_per_run_(how_.dilation.back() == 1 ? filter_.back() : 1),
        run_(ceil_div(taps_per_run_ * channels_, policy::kFilterRunGrain) * policy::kFilterRunGrain),
        runs_(with(filter_, rank_ - 3, filter_.back() / taps_per_run_)) {}

  void run() {
    // Either the items of the batch have sums of their own, or the gradient is copied so that they are one depth.
    const Sym columns = product(runs_) * run_;
    const Sym parts = product(without(pixels_, 0)).hint() > columns.hint() ? pixels_[0] : 1;
    const Sizes sizes = {parts, how_.groups, outputs_, columns};
    const Sym depth = parts.is(1) ? product(pixels_) : product(without(pixels_, 0));
    TraceNode sums = dense_node(TraceNode::Kind::Call, original_.dtype, sizes, original_.origin);
    sums.windows = {gradients(with(sizes, 3, depth)), images(with(sizes, 2, depth))};
    const int id = trace_.add(std::move(sums));
    make_sum_of_products(trace_.nodes[id_], {parts}, [&](const Index& i, const Index& part) {
      Index tap = subrange(i, 2, rank_);
      const Sym within = taps_per_run_.is(1) ? 0 : std::exchange(tap.back(), 0);
      const Sym column = dot(tap, contiguous_strides(runs_)) * run_ + within * channels_ + i[1];
      return std::pair(load(id, original_.dtype, {part[0], i[0] / outputs_, i[0] % outputs_, column}),
                       constant(original_.dtype, 1));
    });
  }

 private:
  // The item and the place, for one level of a part's depth.
  Index pixel_at(const Sizes& sizes, const Sym& part, const Sym& level) const {
    return sizes[0].is(1) ? unflatten(level, pixels_) : inserted(unflatten(level, without(pixels_, 0)), 0, part);
  }

  Window gradients(const Sizes& sizes) {
    const Index i = loop_vars(sizes);
    const Index place = inserted(pixel_at(sizes, i[0], i[3]), 1, i[1] * outputs_ + i[2]);
    const Window window{sizes, element_of(original_.windows[1], place)};
    return is_strided(trace_, window) ? window : add_copy(trace_, window, original_.origin);
  }

  Window images(const Sizes& sizes) {
    // Along a dimension with one tap, the copy leaves out what the stride skips.
    const auto skipped = [&](int d) { return filter_[d].is(1) ? how_.stride[d] : 1; };
    Sizes extents = {how_.groups, pixels_[0]};
    for (int d = 0; d < rank_ - 2; ++d)
      extents.push_back((pixels_[d + 1] - 1) * (how_.stride[d] / skipped(d)) + (filter_[d] - 1) * how_.dilation[d] + 1);
    extents.back() = extents.back() + ceil_div(run_, channels_) - taps_per_run_;
    extents.push_back(channels_);
    const Index at = loop_vars(extents);
    Index source = {at[1], at[0] * channels_ + at.back()};
    for (int d = 0; d < rank_ - 2; ++d) source.push_back(at[d + 2] * skipped(d) - how_.padding[d]);
    const Window copy = add_copy(trace_, {extents, element_or_zero(original_.windows[0], source)}, original_.origin);

    const Index i = loop_vars(sizes);
    const Index tap = unflatten(i[3] / run_, runs_);
    Index place = inserted(pixel_at(sizes, i[0], i[2]), 0, i[1]);
    for (int d = 0; d < rank_ - 2; ++d)
      place[d + 2] = place[d + 2] * (how_.stride[d] / skipped(d)) + tap[d] * how_.dilation[d];
    place.push_back(i[3] % run_);  // past the channels, this reaches into the next pixels
    return {sizes, load(copy.element->id, original_.dtype, place)};
  }

  Trace& trace_;
  int id_;
  TraceNode original_;
  const routine::Convolution& how_;
  int rank_;
  Sym channels_, outputs_;  // of a group
  Sizes filter_, pixels_;
  Sym taps_per_run_, run_;
  Sizes runs_;
};

}  // namespace

void make_product_of_filter_gradient(Trace& trace, int id) { Rewrite(trace, id).run(); }

}  // namespace tiercel
