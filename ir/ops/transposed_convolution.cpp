// Along one dimension, tap t sends input i to place i * stride + t * dilation of the padded result. Taps a period apart
// reach the same places, one in each stride, and no other tap does. They form a phase, named by its first tap, whose
// results are a plain convolution with those taps turned around. Phases of one length share a convolution, as channels.
#include "ir/ops/transposed_convolution.h"

#include <boost/integer/mod_inverse.hpp>
#include <numeric>

#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

int64_t floored(int64_t dividend, int64_t divisor) { return (Sym(dividend) / divisor).constant_term(); }

// Neighbouring phases of one dimension that have the same number of taps.
struct Phases {
  int64_t first, count, taps;
  int64_t period, dilation;  // between a phase's taps: in the filter, and over the input
  int64_t cropped;           // results at each end that only the padding would get

  int64_t reach() const { return (taps - 1) * dilation; }
};

class Decomposition {
 public:
  Decomposition(Builder& b, const TensorRef& x, const TensorRef& weight, const routine::Convolution& how)
      : b_(b), x_(x), weight_(weight), how_(how) {}

  // One choice of phases for each dimension, in every way.
  std::vector<std::vector<Phases>> parts(const std::vector<int64_t>& most_extra) const {
    std::vector<std::vector<Phases>> all(1);
    for (size_t d = 0; d < how_.stride.size(); ++d) {
      const std::vector<Phases> choices = phases_along(d, most_extra[d]);
      for (const std::vector<Phases>& start : std::exchange(all, {})) {
        for (const Phases& choice : choices) all.emplace_back(start).push_back(choice);
      }
    }
    return all;
  }

  TensorRef sums_of(const std::vector<Phases>& part, const Convolver& convolve) const {
    const Sym inputs = x_.sizes[1] / how_.groups;
    const Sizes channels = channels_of(part);
    routine::Convolution plain{.groups = how_.groups};
    Sizes sizes = {product(channels), inputs};
    for (const Phases& phases : part) {
      sizes.emplace_back(phases.taps);
      plain.stride.push_back(1);
      plain.padding.push_back(phases.reach() - phases.cropped);
      plain.dilation.push_back(phases.dilation);
    }
    const TensorRef filter = b_.map(x_.dtype, {sizes}, [&](const Index& i) {
      const Index channel = unflatten(i[0], channels);
      Index source = {channel[0] / weight_.sizes[1] * inputs + i[1], channel[0] % weight_.sizes[1]};
      for (size_t d = 0; d < part.size(); ++d)
        source.push_back(part[d].first + channel[d + 1] + (part[d].taps - 1 - i[d + 2]) * part[d].period);
      return b_.load(weight_, source);
    });
    return convolve(filter, plain);
  }

  // The part's share of an element of the result, or `otherwise` if it has none.
  Expr element(const std::vector<Phases>& part, const TensorRef& sums, const Index& i, const Expr& otherwise) const {
    Index channel = {i[1]}, place;
    Expr is_reached = boolean(true);
    for (size_t d = 0; d < part.size(); ++d) {
      const Phases& phases = part[d];
      const int64_t common = how_.stride[d] / phases.period;
      const int64_t inverse =
          phases.period == 1 ? 0 : boost::integer::mod_inverse(phases.dilation % phases.period, phases.period);
      const Sym padded = i[d + 2] + how_.padding[d];
      const Sym phase = padded / common * inverse % phases.period;
      place.push_back((padded - phase * how_.dilation[d]) / how_.stride[d] - phases.cropped);
      channel.push_back(phase - phases.first);
      is_reached = is_reached & nonnegative(-(padded % common));
      if (phases.count < phases.period) is_reached = is_reached & in_range(channel.back(), phases.count);
      is_reached = is_reached & in_range(place.back(), sums.sizes[d + 2]);
    }
    const Index source = concatenated({i[0], dot(channel, contiguous_strides(channels_of(part)))}, place);
    const Expr share = b_.load(sums, source, is_reached);
    return otherwise ? select(is_reached, share, otherwise) : share;
  }

 private:
  Sizes channels_of(const std::vector<Phases>& part) const {
    Sizes channels = {weight_.sizes[1] * how_.groups};
    for (const Phases& phases : part) channels.emplace_back(phases.count);
    return channels;
  }

  std::vector<Phases> phases_along(size_t d, int64_t most_extra) const {
    const int64_t stride = how_.stride[d], dilation = how_.dilation[d], padding = how_.padding[d];
    const int64_t taps = weight_.sizes[d + 2].pin(), common = std::gcd(stride, dilation), period = stride / common;
    std::vector<Phases> both = {{0, taps % period, taps / period + 1, period, dilation / common},
                                {taps % period, period - taps % period, taps / period, period, dilation / common}};
    for (Phases& phases : both) {
      const int64_t before = -floored((phases.first + phases.count - 1) * dilation - padding, stride);
      const int64_t after =
          phases.reach() - floored((taps - 1 - phases.first) * dilation - padding + most_extra, stride);
      phases.cropped = std::max<int64_t>(std::min({before, after, phases.reach()}), 0);
    }
    std::erase_if(both, [&](const Phases& phases) {
      return phases.count == 0 || phases.taps == 0 || x_.sizes[d + 2] + phases.reach() <= 2 * phases.cropped;
    });
    return both;
  }

  Builder& b_;
  const TensorRef &x_, &weight_;
  const routine::Convolution& how_;
};

}  // namespace

TensorRef convolve_transposed(Builder& b, const TensorRef& x, const TensorRef& weight, const routine::Convolution& how,
                              const std::vector<int64_t>& most_extra, const Geometry& result,
                              const Convolver& convolve) {
  const Decomposition decomposition(b, x, weight, how);
  const std::vector<std::vector<Phases>> parts = decomposition.parts(most_extra);
  std::vector<TensorRef> sums;
  sums.reserve(parts.size());
  for (const std::vector<Phases>& part : parts) sums.push_back(decomposition.sums_of(part, convolve));
  return b.map(x.dtype, result, [&](const Index& i) {
    Expr value;
    for (size_t k = 0; k < parts.size(); ++k) value = decomposition.element(parts[k], sums[k], i, value);
    return value ? value : constant(x.dtype, 0);
  });
}

}  // namespace tiercel
