#include "jit/passes/freezing.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/scalar/strides.h"
#include "jit/passes/contractions.h"
#include "jit/passes/simplifying.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

class Freezer {
 public:
  Freezer(Trace& trace, const std::vector<bool>& slots)
      : trace_(trace), pinned_(trace.pinned()), first_free_slot_(static_cast<int>(slots.size())) {
    for (const int id : trace.sequence) {
      const TraceNode& node = trace.nodes[id];
      if (node.kind == Kind::Input ? slots[node.slot] : !pinned_[id] && is_fixed(node)) fixed_.insert(id);
    }
  }

  Trace run() && {
    for (const int id : std::vector(trace_.sequence)) {
      if (!trace_.nodes[id].calls<routine::MatMul>() || trace_.nodes[id].has_no_work() || fixed_.contains(id)) continue;
      const Window& weights = trace_.nodes[id].windows[1];
      if (fixed_.contains(weights.element->id) && weights.element->storage == DType::Float32 &&
          is_fixed(weights.element))
        prepare_weights(id);
    }
    return hoist();
  }

 private:
  // An index read from data may be out of range until its Check has run.
  bool is_fixed(const Expr& x) const {
    bool fixed = true;
    for_each_node({&x, 1}, [&](const Expr& node) {
      const auto varies = [](const Sym& coord) { return has_symbols(coord) || (coord.vars() & kReadsData); };
      fixed = fixed && node->op != ScalarOp::Param && std::ranges::none_of(node->coords, varies) &&
              (node->op != ScalarOp::Load || fixed_.contains(node->id));
    });
    return fixed;
  }

  bool is_fixed(const TraceNode& node) const {
    const auto is_static = [](const Sizes& sizes) { return std::ranges::all_of(sizes, &Sym::is_constant); };
    // The interpreter's routines take strided float32 operands, and give a row-major product.
    const auto is_plain = [](const Window& window) {
      return window.element->storage == DType::Float32 && std::ranges::none_of(window.element->coords, divides_a_var);
    };
    if (is_contraction(node) && (!std::ranges::all_of(node.windows, is_plain) || !std::ranges::is_sorted(node.order)))
      return false;
    return node.kind != Kind::Check && node.kind != Kind::Blank && !needs_host(node.routine) &&
           is_static(node.extents) && std::ranges::all_of(node.windows, is_static, &Window::sizes) &&
           std::ranges::all_of(node.roots(), [&](const Expr& root) { return is_fixed(root); });
  }

  // A matrix whose depth is its outer dimension is copied with the depth innermost.
  void prepare_weights(int id) {
    const Window weights = trace_.nodes[id].windows[1];
    const int first = static_cast<int>(weights.sizes.size()) - 2;
    Sizes sizes = weights.sizes;
    for (int dim = 0; dim < first; ++dim) sizes[dim] = weights.element->vars & var_bit(dim) ? sizes[dim] : 1;
    if (!std::ranges::all_of(sizes, &Sym::is_constant) || is_few(trace_.nodes[id].sizes[first]) || sizes[first].is(1) ||
        steps_by(addressing(trace_)(weights.element), {first, sizes[first]}, 1))
      return;
    std::vector<int> order = row_major_order(first + 2);
    std::swap(order[first], order[first + 1]);
    const int copy = add_fixed(sizes, std::move(order), element_of(weights, loop_vars(sizes)));
    trace_.nodes[id].windows[1].element = load(copy, DType::Float32, loop_vars(sizes));
  }

  // It goes last in the sequence, which is before its readers once it has been hoisted.
  int add_fixed(const Sizes& sizes, std::vector<int> order, const Expr& body) {
    const int id = trace_.add({.kind = Kind::Map,
                               .dtype = DType::Float32,
                               .sizes = sizes,
                               .order = std::move(order),
                               .extents = sizes,
                               .body = body});
    fixed_.insert(id);
    return id;
  }

  Trace hoist() {
    Trace preparation{.nodes = trace_.nodes};
    std::set<int> needed;
    for (const int id : trace_.sequence) {
      if (fixed_.contains(id)) {
        preparation.sequence.push_back(id);
      } else {
        for (const int read : trace_.nodes[id].reads()) needed.insert(read);
      }
    }
    for (const int id : preparation.sequence) {
      TraceNode& node = trace_.nodes[id];
      if (node.kind == Kind::Input || node.kind == Kind::Constant || !needed.contains(id)) continue;
      node = {.kind = Kind::Input,
              .dtype = node.dtype,
              .sizes = node.sizes,
              .order = node.order,
              .slot = first_free_slot_ + static_cast<int>(preparation.outputs.size())};
      preparation.outputs.push_back(id);
    }
    std::ranges::stable_partition(trace_.sequence, [&](int id) { return fixed_.contains(id); });
    eliminate_dead_code(preparation);
    eliminate_dead_code(trace_);
    return preparation;
  }

  Trace& trace_;
  std::vector<bool> pinned_;
  int first_free_slot_;
  std::set<int> fixed_;  // the nodes that are the same in every call
};

}  // namespace

Trace freeze(Trace& trace, const std::vector<bool>& frozen) { return Freezer(trace, frozen).run(); }

}  // namespace tiercel
