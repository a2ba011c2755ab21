// Cuts a contraction along its depth, for threads to share. The number of parts depends on the sizes alone, so the
// rounding never depends on the threads.
#include <algorithm>

#include "ir/ops/shapes.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// Threads that shared the columns of a large row-major matrix would each read short runs of it. Those that shared a
// small result would each read all of one long operand.
bool is_deep(const Trace& trace, const Window& right, const Sym& rows, const Sizes& matrix) {
  if (product(matrix).hint() < policy::kLeastStreamedFloats) return false;
  const Axis column{static_cast<int>(right.sizes.size()) - 1, matrix[1]};
  if (is_few(rows)) return steps_by(addressing(trace)(right.element), column, 1);
  return is_at_most(max(rows, matrix[1]),
                    std::min(policy::kLongestSplitSide, matrix[0].hint() / policy::kLeastDepthPerSplitSide));
}

// With few places, threads divide a wide layer by its channels. If the next layer narrows, each half of its depth can
// stay with the threads that made it, and only the results pass between cores.
bool narrows(const Sym& depth, const Sym& width, const Sym& places, int64_t most_places) {
  return is_at_most(places, most_places) && places.hint() >= policy::kLeastHalvedPlaces &&
         depth.hint() >= policy::kLeastNarrowing * width.hint() &&
         (depth * width * places).hint() >= policy::kLeastParallelProducts && exact_quotient(depth, 4);
}

void add_up(Trace& trace, int id, TraceNode partial, int64_t parts,
            const std::function<Index(const Index& result, const Sym& part)>& place) {
  partial.extents = partial.sizes;
  partial.order = row_major_order(static_cast<int>(partial.sizes.size()));
  const DType type = partial.dtype;
  const int sums = trace.add(std::move(partial));
  make_sum_of_products(trace.nodes[id], {parts}, [&](const Index& i, const Index& part) {
    return std::pair(load(sums, type, place(i, part[0])), constant(type, 1));
  });
}

}  // namespace

void split_product(Trace& trace, int id) {
  TraceNode partial = trace.nodes[id];
  const int row = static_cast<int>(partial.sizes.size()) - 2;
  const Sizes matrix = subrange(partial.windows[1].sizes, row, row + 2);
  const Sym rows = product(subrange(partial.sizes, 0, row + 1));
  if (!product(matrix).is_constant()) return;
  const bool has_weights = (partial.windows[1].element->vars & (var_bit(row) - 1)) == 0;
  int64_t parts = has_weights && narrows(matrix[0], matrix[1], rows, policy::kMostHalvedTokens) ? 2 : 1;
  if (is_deep(trace, partial.windows[1], rows, matrix)) parts = policy::kDepthParts;
  if (parts == 1 || !exact_quotient(matrix[0], parts)) return;
  const Sym length = matrix[0] / parts;
  for (const int operand : {0, 1}) {
    Window& window = partial.windows[operand];
    const int depth = row + 1 - operand;
    const Sizes sizes = inserted(with(window.sizes, depth, length), 0, parts);
    const Index i = loop_vars(sizes);
    window = {sizes, element_of(window, with(without(i, 0), depth, i[0] * length + i[depth + 1]))};
  }
  partial.sizes = inserted(partial.sizes, 0, parts);
  add_up(trace, id, std::move(partial), parts, [](const Index& i, const Sym& part) { return inserted(i, 0, part); });
}

// The halves are two groups, each with all of the filters.
void split_convolution(Trace& trace, int id) {
  TraceNode partial = trace.nodes[id];
  const Window weight = partial.windows[1];
  const Sym &filters = weight.sizes[0], &channels = weight.sizes[1];
  const bool is_pointwise = sliding_of(partial).groups == 1 && same(product(weight.sizes), filters * channels);
  if (!is_pointwise || !product(weight.sizes).is_constant() || !partial.sizes[0].is(1) ||
      !narrows(channels, filters, partial.numel() / filters, policy::kMostHalvedPixels))
    return;
  const Sizes sizes = with(with(weight.sizes, 0, filters * 2), 1, channels / 2);
  const Index i = loop_vars(sizes);
  const Index source = with(with(i, 0, i[0] % filters), 1, i[0] / filters * sizes[1] + i[1]);
  partial.windows[1] = {sizes, element_of(weight, source)};
  std::get<routine::Convolution>(partial.routine).groups = 2;
  partial.sizes[1] = filters * 2;
  add_up(trace, id, std::move(partial), 2,
         [&](const Index& at, const Sym& part) { return with(at, 1, part * filters + at[1]); });
}

}  // namespace tiercel
