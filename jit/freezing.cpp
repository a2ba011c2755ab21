#include "jit/freezing.h"

#include <algorithm>
#include <utility>

#include "ir/passes/passes.h"
#include "ir/strides.h"
#include "jit/contractions/passes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

// `whole` is scale * sum + shift.
struct Affine {
  Expr whole, scale, shift;
};

Expr replaced(const Expr& x, const Expr& old, const Expr& fresh) {
  // Rewriter replaces loads alone, so this rebuilds the nodes above `old`, operands first.
  std::unordered_map<Fingerprint, Expr, Fingerprint::Hash> rebuilt = {{old->fingerprint, fresh}};
  for_each_node({&x, 1}, [&](const Expr& node) {
    std::vector<Expr> operands = node->operands;
    bool changed = false;
    for (Expr& operand : operands) {
      if (const auto found = rebuilt.find(operand->fingerprint); found != rebuilt.end())
        operand = found->second, changed = true;
    }
    if (!changed || node->op == ScalarOp::Load || rebuilt.contains(node->fingerprint)) return;
    const bool converts = node->op == ScalarOp::Cast || node->op == ScalarOp::Narrow;
    rebuilt[node->fingerprint] = converts
                                     ? cast(operands.front(), node->op == ScalarOp::Cast ? node->type : node->storage)
                                     : apply(node->op, operands);
  });
  return rebuilt.contains(x->fingerprint) ? rebuilt[x->fingerprint] : x;
}

class Freezer {
 public:
  Freezer(Trace& trace, const std::vector<bool>& slots)
      : trace_(trace), pinned_(trace.pinned()), first_free_slot_(static_cast<int>(slots.size())) {
    readers_.resize(trace.nodes.size());
    for (const int id : trace.sequence) {
      const TraceNode& node = trace.nodes[id];
      if (node.kind == Kind::Input ? slots[node.slot] : !pinned_[id] && is_fixed(node)) fixed_.insert(id);
      for (const int read : node.reads()) readers_[read].push_back(id);
    }
  }

  Trace run() && {
    for (const int id : std::vector(trace_.sequence)) {
      if (!is_contraction(trace_.nodes[id]) || trace_.nodes[id].has_no_work() || trace_.nodes[id].body ||
          fixed_.contains(id))
        continue;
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
    return node.kind != Kind::Check && node.kind != Kind::Blank && is_static(node.extents) &&
           std::ranges::all_of(node.windows, is_static, &Window::sizes) &&
           std::ranges::all_of(node.roots(), [&](const Expr& root) { return is_fixed(root); });
  }

  // The longest chain of float32 ops on the sum whose other operands are fixed, and vary with nothing but the channel.
  Affine affine_in(const Expr& body, const Expr& sum, VarSet channel) const {
    Affine chain{sum, constant(DType::Float32, 1), {}};
    while (true) {
      std::vector<Expr> users;
      for_each_node({&body, 1}, [&](const Expr& node) {
        for (const Expr& operand : node->operands) {
          if (same(operand, chain.whole)) users.push_back(node);
        }
      });
      if (users.size() != 1 || users.front()->operands.size() != 2) return chain;
      const Expr& user = users.front();
      const bool is_left = same(user->operands[0], chain.whole);
      const Expr& other = user->operands[is_left ? 1 : 0];
      if ((other->vars & ~(channel | kReadsData)) || !is_fixed(other)) return chain;
      if (user->op == ScalarOp::Mul || (user->op == ScalarOp::Div && is_left)) {
        chain = {user, apply(user->op, chain.scale, other), chain.shift ? apply(user->op, chain.shift, other) : Expr()};
      } else if (user->op == ScalarOp::Add || (user->op == ScalarOp::Sub && is_left)) {
        chain = {user, chain.scale,
                 chain.shift                 ? apply(user->op, chain.shift, other)
                 : user->op == ScalarOp::Add ? other
                                             : -other};
      } else {
        return chain;
      }
    }
  }

  // Rewrites the contraction's reader, and returns the scale that its weights must then have, at a channel.
  Expr fold_reader(int id, int channel_dim, const Sym& at) {
    if (pinned_[id] || readers_[id].size() != 1 || trace_.nodes[readers_[id].front()].kind != Kind::Map) return {};
    const int reader = readers_[id].front();
    const Expr body = trace_.nodes[reader].body;
    std::vector<Expr> sums;
    for_each_load({&body, 1}, [&](const Expr& load) {
      if (load->id == id) sums.push_back(load);
    });
    const Sym& channel = sums.front()->coords[channel_dim];
    const Sym channels = trace_.nodes[id].sizes[channel_dim];
    if (sums.size() != 1 || !sums.front()->operands.empty() || !channel.as_var() ||
        !same(trace_.nodes[reader].sizes[*channel.as_var()], channels))
      return {};
    const Affine chain = affine_in(body, sums.front(), channel.vars());
    if (same(chain.scale, constant(DType::Float32, 1))) return {};
    const auto per_channel = [&](const Expr& x) {
      Rewriter rename;
      rename.vars[*channel.as_var()] = Sym::var(0, channels);
      return add_fixed({channels}, {0}, rename(x));
    };
    // Only what `replaced` reaches can be folded.
    const Expr stand_in = load(-1, DType::Float32, {});
    bool remains = false;
    for_each_load(std::array{replaced(body, chain.whole, stand_in)},
                  [&](const Expr& load) { remains = remains || load->id == id; });
    if (remains) return {};
    const Expr shifted =
        chain.shift ? sums.front() + load(per_channel(chain.shift), DType::Float32, {channel}) : sums.front();
    trace_.nodes[reader].body = replaced(body, chain.whole, shifted);
    return load(per_channel(chain.scale), DType::Float32, {at});
  }

  void prepare_weights(int id) {
    const Window weights = trace_.nodes[id].windows[1];
    const int rank = static_cast<int>(weights.sizes.size());
    const bool is_product = trace_.nodes[id].routine.kind == Routine::Kind::MatMul;
    const int first = is_product ? rank - 2 : 0;
    const Sizes sizes(weights.sizes.begin() + first, weights.sizes.end());
    if ((weights.element->vars & (var_bit(first) - 1)) || !std::ranges::all_of(sizes, &Sym::is_constant)) return;
    const Index vars = loop_vars(sizes);
    Index index(first);
    index.insert(index.end(), vars.begin(), vars.end());
    const Expr scale = fold_reader(id, is_product ? rank - 1 : 1, vars[is_product ? 1 : 0]);
    const bool lies_across = is_product && !is_few(trace_.nodes[id].sizes[first]) && !sizes[0].is(1) &&
                             !steps_by(addressing(trace_)(weights.element), {first, sizes[0]}, 1);
    if (!scale && !lies_across) return;
    const Expr element = element_of(weights, index);
    const int copy =
        add_fixed(sizes, is_product ? std::vector{1, 0} : row_major_order(rank), scale ? element * scale : element);
    const Index all = loop_vars(weights.sizes);
    trace_.nodes[id].windows[1].element = load(copy, DType::Float32, {all.begin() + first, all.end()});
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
  std::vector<std::vector<int>> readers_;
  std::set<int> fixed_;  // the nodes that are the same in every call
};

}  // namespace

Trace freeze(Trace& trace, const std::vector<bool>& frozen) { return Freezer(trace, frozen).run(); }

}  // namespace tiercel
