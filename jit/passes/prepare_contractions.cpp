#include <algorithm>
#include <utility>

#include "ir/ops/shapes.h"
#include "jit/passes/contractions.h"
#include "jit/passes/simplifying.h"
#include "jit/passes/writes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

// Whether the dimensions from `first` on are one run in memory.
bool is_one_run(const StridedWindow& window, int first) {
  std::optional<Sym> reach;
  for (int dim = static_cast<int>(window.sizes.size()) - 1; dim >= first; --dim) {
    if (window.sizes[dim].is(1)) continue;
    if (reach && !same(*reach, window.strides[dim])) return false;
    reach = window.strides[dim] * window.sizes[dim];
  }
  return true;
}

bool is_odd(const Sym& stride) { return !exact_quotient(stride, 2); }

class Preparer {
 public:
  Preparer(Trace& trace, bool multiplies_pairs)
      : trace_(trace), multiplies_pairs_(multiplies_pairs), pinned_(trace.pinned()), writes_(trace) {}

  void run() {
    products_ = std::ranges::count_if(trace_.sequence,
                                      [&](int id) { return trace_.nodes[id].calls<routine::MatMul>() != nullptr; });
    for (const int id : std::exchange(trace_.sequence, {})) {
      const TraceNode& node = trace_.nodes[id];
      if (is_contraction(node) && !node.has_no_work()) {
        if (node.calls<routine::Convolution>()) {
          prepare_convolution(id);
        } else if (node.calls<routine::MatMul>()) {
          prepare_product(id);
        }
      } else if (const auto* how = node.calls<routine::Convolution>(); how && how->is_filter_gradient) {
        make_product_of_filter_gradient(trace_, id);
      }
      trace_.sequence.push_back(id);
    }
  }

 private:
  void prepare_product(int id) {
    TraceNode& node = trace_.nodes[id];
    const int row = static_cast<int>(node.sizes.size()) - 2;
    const int column = row + 1;
    const Sym depth = node.windows[0].sizes[column];
    if (is_at_most(depth, policy::kShallowProduct) ||
        is_at_most(node.sizes[row] * node.sizes[column], policy::kTinyProduct)) {
      return make_sum_of_products(node, {depth}, [&](const Index& i, const Index& k) {
        return std::pair(element_of(node.windows[0], with(i, column, k[0])),
                         element_of(node.windows[1], with(i, row, k[0])));
      });
    }
    // First, since a copy may hide that an operand repeats.
    node.windows = {through_copies(id, 0, false), through_copies(id, 1, false)};
    // A batch dimension that one operand lacks will lengthen the other's side.
    const auto side = [&](int dim, const Window& other) {
      Sym extent = node.sizes[dim];
      for (int item = 0; item < row; ++item)
        extent = other.element->vars & var_bit(item) ? extent : extent * node.sizes[item];
      return extent;
    };
    const bool streams = is_few(side(row, node.windows[1])) || is_few(side(column, node.windows[0]));
    const VarSet batch = var_bit(row) - 1;
    const bool has_weights = (node.windows[1].element->vars & batch) == 0;
    // Attention's products fuse only if they are not paired.
    const bool may_attend =
        !has_weights && products_ > 1 && std::min(depth.hint(), node.sizes[column].hint()) <= policy::kWidestFusedHead;
    if (!streams && !may_attend && pair_product(id)) return;
    // A tile broadcasts one operand in the type of its sums, so only the other can stay narrow. That is the weights,
    // or the cache that a few queries read.
    const bool has_few_rows =
        node.sizes[row].is(1) || is_at_most(side(row, node.windows[1]), policy::kMostSweptVectors);
    node.windows = {through_copies(id, 0, streams), through_copies(id, 1, streams || has_weights || has_few_rows)};
    split_product(trace_, id);
  }

  // What a window's element is a copy of, or null.
  Expr source_of(const Expr& element, int reader) const {
    const TraceNode& copy = trace_.nodes[element->id];
    const bool is_copy = copy.kind == Kind::Map && !pinned_[element->id] && copy.body->op == ScalarOp::Load &&
                         copy.body->operands.empty() && writes_.allow_moving(element->id, reader);
    return is_copy ? at_index(element->coords)(copy.body) : Expr();
  }

  Window through_copies(int id, int operand, bool may_be_narrow) const {
    Window window = trace_.nodes[id].windows[operand];
    const int rank = static_cast<int>(window.sizes.size());
    const std::vector<Axis> matrix = axes_of(window.sizes, rank - 2, rank);
    while (const Expr source = source_of(window.element, id)) {
      const Expr addressed = addressing(trace_)(source);
      const Sym& address = addressed->coords.front();
      const bool keeps_batch =
          (source->vars & (var_bit(rank - 2) - 1)) == (window.element->vars & (var_bit(rank - 2) - 1));
      if ((source->storage != trace_.nodes[id].dtype && !(may_be_narrow && keeps_batch)) ||
          (address.vars() & kReadsData) || !is_strided(trace_, {window.sizes, source}) ||
          std::ranges::none_of(matrix, [&](const Axis& axis) { return steps_by(addressed, axis, 1); })) {
        break;
      }
      window.element = source;
    }
    return window;
  }

  bool may_pair(const TraceNode& node, const Sym& depth) const {
    return multiplies_pairs_ && exact_quotient(depth, 2) &&
           node.numel().hint() > policy::kLeastPairedProducts / depth.hint();
  }

  static bool are_bfloat16(const std::vector<Window>& windows) {
    return std::ranges::all_of(windows, [](const Window& each) { return each.element->storage == DType::BFloat16; });
  }

  // The operand that tiles broadcast must have each pair side by side.
  bool pair_product(int id) {
    TraceNode& node = trace_.nodes[id];
    const int row = static_cast<int>(node.sizes.size()) - 2;
    const Sym depth = node.windows[1].sizes[row];
    if (!may_pair(node, depth)) return false;
    std::vector narrow = {through_copies(id, 0, true), through_copies(id, 1, true)};
    const auto has_pairs = [&](int operand) {
      return steps_by(addressing(trace_)(narrow[operand].element), {row + 1 - operand, depth}, 1);
    };
    if (!are_bfloat16(narrow) || !(has_pairs(0) || has_pairs(1))) return false;
    node.windows = std::move(narrow);
    return true;
  }

  void pair_convolution(int id) {
    TraceNode& node = trace_.nodes[id];
    if (!may_pair(node, node.windows[1].sizes[1])) return;
    std::vector<Window> narrow = node.windows;
    for (Window& window : narrow) {
      const Expr source = source_of(window.element, id);
      if (!source || (position_in_memory(source).vars() & kReadsData)) return;
      window.element = source;
      for (const Axis& axis : axes_of(window.sizes, 0, window.sizes.size())) {
        const std::optional<Sym> step = coefficient_of(position_in_memory(source), axis.id);
        if (!step || step->vars() != 0) return;
      }
    }
    if (are_bfloat16(narrow)) node.windows = std::move(narrow);
  }

  Sym position_in_memory(const Expr& element) const { return addressing(trace_)(element)->coords.front(); }

  // An image whose rows are not consecutive would be gathered once for each tap. One that is a whole intermediate gets
  // the right layout later, for nothing.
  void lay_out_by_planes(int id) {
    const Window image = trace_.nodes[id].windows[0];
    const Sizes& filter = trace_.nodes[id].windows[1].sizes;
    const int source = image.element->id;
    const bool is_free = !pinned_[source] && same(image.element->coords, loop_vars(trace_.nodes[source].sizes));
    if (is_free || product(std::span(filter).subspan(2)).is(1) || image.sizes.back().is(1) ||
        strided_windows(trace_, id)[0].strides.back().is(1))
      return;
    const bool strips_turn_it = suits_strips(trace_.nodes[id]) && image.element->storage == trace_.nodes[id].dtype &&
                                filter[1].hint() >= policy::kMostChannelsToPad &&
                                strided_windows(trace_, id)[0].strides[1].is(1);
    if (!strips_turn_it) replace_operand(id, 0, image.sizes, image.element);
  }

  void prepare_convolution(int id) {
    pair_convolution(id);
    const Window weight = trace_.nodes[id].windows[1];
    const int rank = static_cast<int>(weight.sizes.size());
    lay_out_by_planes(id);
    if (is_depthwise(trace_.nodes[id])) {
      TraceNode& node = trace_.nodes[id];
      if (is_at_most(product(subrange(weight.sizes, 2, rank)), policy::kMostDepthwiseTaps)) return;
      return make_sum_of_products(node, subrange(weight.sizes, 2, rank), [&](const Index& i, const Index& tap) {
        return std::pair(convolved_element(node, i, 0, tap), element_of(weight, concatenated({i[1], 0}, tap)));
      });
    }
    const StridedWindow filter = strided_windows(trace_, id)[1];
    if (suits_strips(trace_.nodes[id])) return lay_out_for_strips(id, filter);
    const bool parts_pairs =
        filter.dtype == DType::BFloat16 && !same(filter.strides[1], product(subrange(filter.sizes, 2, rank)));
    if (parts_pairs || !is_one_run(filter, 1)) replace_operand(id, 1, weight.sizes, weight.element);
    pad_image(id);
    split_convolution(trace_, id);
  }

  // Strips take weights with any fixed steps between taps and between channels. A pair is of two channels.
  void lay_out_for_strips(int id, const StridedWindow& filter) {
    const bool is_paired = filter.dtype == DType::BFloat16;
    if (is_one_run(filter, 2) && std::ranges::all_of(filter.strides, &Sym::is_constant) &&
        (!is_paired || (filter.strides[1].is(1) && std::ranges::count_if(filter.strides, is_odd) == 1)))
      return;
    const Window weight = trace_.nodes[id].windows[1];
    replace_operand(id, 1, weight.sizes, weight.element);
    std::vector<int>& order = trace_.nodes[trace_.nodes[id].windows[1].element->id].order;
    if (is_paired) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }

  // With few channels, packing a strided image would spend more on its masks than on its elements.
  void pad_image(int id) {
    const TraceNode& node = trace_.nodes[id];
    const Window image = node.windows[0];
    const std::vector<int64_t> padding = sliding_of(node).padding;
    if (!is_at_most(image.sizes[1], policy::kMostChannelsToPad) || sliding_of(node).stride.back() == 1 ||
        std::ranges::max(padding) == 0)
      return;
    Sizes sizes = image.sizes;
    for (size_t d = 0; d < padding.size(); ++d) sizes[d + 2] = sizes[d + 2] + 2 * padding[d];
    replace_operand(id, 0, sizes, padded_element(image, loop_vars(sizes), padding));
    std::ranges::fill(std::get<routine::Convolution>(trace_.nodes[id].routine).padding, 0);
  }

  void replace_operand(int id, int operand, const Sizes& sizes, const Expr& element) {
    Window copy = add_copy(trace_, {sizes, element}, trace_.nodes[id].origin);
    trace_.nodes[id].windows[operand] = std::move(copy);
  }

  Trace& trace_;
  bool multiplies_pairs_;
  std::vector<bool> pinned_;
  Writes writes_;
  int64_t products_ = 0;
};

}  // namespace

void prepare_contractions(Trace& trace, bool multiplies_pairs) {
  Preparer(trace, multiplies_pairs).run();
  eliminate_dead_code(trace);
}

}  // namespace tiercel
