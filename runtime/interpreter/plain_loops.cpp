#include "runtime/interpreter/plain_loops.h"

namespace tiercel {
namespace {

// Takes `index` through all the values of its dimensions from `first` up to `end`.
template <typename Visit>
void for_each_index(Dims& index, const Dims& sizes, size_t first, size_t end, const Visit& visit) {
  if (first == end) return visit();
  for (index[first] = 0; index[first] < sizes[first]; ++index[first])
    for_each_index(index, sizes, first + 1, end, visit);
}

float& at(const View<float>& view, const Dims& index) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < index.size(); ++dim) offset += index[dim] * view.strides[dim];
  return view.data[offset];
}

}  // namespace

void plain_convolve(const routine::Convolution& how, const Operands<float>& views) {
  const bool is_forward = !how.is_filter_gradient;
  const View<float>&x = views[0], &filter = views[is_forward ? 1 : 2], &y = views[is_forward ? 2 : 1];
  const size_t rank = x.sizes.size();
  Dims of_x(rank), of_filter(rank), of_y(rank);
  const auto under_tap = [&] {
    of_x[0] = of_y[0];
    of_x[1] = of_y[1] / (y.sizes[1] / how.groups) * filter.sizes[1] + of_filter[1];
    for (size_t dim = 2; dim < rank; ++dim) {
      of_x[dim] = of_y[dim] * how.stride[dim - 2] + of_filter[dim] * how.dilation[dim - 2] - how.padding[dim - 2];
      if (of_x[dim] < 0 || of_x[dim] >= x.sizes[dim]) return 0.0;
    }
    return double{at(x, of_x)};
  };
  for_each_index(is_forward ? of_y : of_filter, views[2].sizes, 0, rank, [&] {
    double sum = 0;
    if (is_forward) {
      of_filter[0] = of_y[1];
      for_each_index(of_filter, filter.sizes, 1, rank, [&] { sum += under_tap() * at(filter, of_filter); });
    } else {
      of_y[1] = of_filter[0];
      for (of_y[0] = 0; of_y[0] < y.sizes[0]; ++of_y[0])
        for_each_index(of_y, y.sizes, 2, rank, [&] { sum += under_tap() * at(y, of_y); });
    }
    at(views[2], is_forward ? of_y : of_filter) = static_cast<float>(sum);
  });
}

}  // namespace tiercel
