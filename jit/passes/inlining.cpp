#include <algorithm>

#include "ir/trace/loops.h"
#include "jit/passes/index_growth.h"
#include "jit/passes/simplifying.h"
#include "jit/passes/trace_passes.h"
#include "jit/passes/writes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

Expr masked(const Expr& outer, const Expr& inner) { return outer && inner ? outer & inner : outer ? outer : inner; }

Expr body_at(const TraceNode& node, const Index& coords, const Expr& mask) {
  if (!mask && same(coords, loop_vars(node.sizes))) return node.body;
  Rewriter substitute = at_index(coords);
  if (!mask) return substitute(node.body);
  substitute.loads = [&](const ExprNode& old, const Index& at, const Expr& own) {
    return load(old.id, old.storage, at, masked(mask, own));
  };
  return select(mask, substitute(node.body), 0);
}

void unroll(TraceNode& node) {
  const size_t rank = node.sizes.size();
  const Sym window = product(std::span(node.extents).subspan(rank));
  if (!window.is_constant() || window.hint() > policy::kMostUnrolledWindow ||
      window.hint() * cost_of(node.body) > policy::kMostInlinedCost) {
    return;
  }
  const DType type = node.body->type;
  Expr total = node.combine == Combine::Sum ? identity_of(node.combine, type) : Expr();
  for (int64_t step = 0; step < window.hint(); ++step) {
    Rewriter at_step;
    int64_t rest = step;
    for (size_t var = node.extents.size(); var-- > rank; rest /= node.extents[var].hint()) {
      at_step.vars[static_cast<int>(var)] = rest % node.extents[var].hint();
    }
    total = total ? apply(op_of(node.combine, type), total, at_step(node.body)) : at_step(node.body);
  }
  node.kind = Kind::Map;
  node.combine = Combine::Replace;
  node.extents = node.sizes;
  node.body = cast(total, node.dtype);
}

class Inliner {
 public:
  explicit Inliner(Trace& trace)
      : trace_(trace),
        uses_(trace.nodes.size()),
        reads_(trace.nodes.size()),
        pinned_(trace.pinned()),
        stored_(pinned_),
        writes_(trace) {
    for (int place = 0; place < std::ssize(trace.sequence); ++place) {
      const TraceNode& node = trace.nodes[trace.sequence[place]];
      note_uses(node, place);
      const bool is_made = node.kind == Kind::Call || node.kind == Kind::Reduce || node.kind == Kind::Scan;
      made_before_.push_back(made_before_.back() + (is_made ? static_cast<double>(node.bytes().hint()) : 0));
    }
  }

  void run() {
    std::vector<bool> inlined(trace_.nodes.size());
    Rewriter expand;
    expand.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
      return inlined[old.id] ? body_at(trace_.nodes[old.id], coords, mask) : Expr();
    };
    for (int place = 0; place < std::ssize(trace_.sequence); ++place) {
      const int id = trace_.sequence[place];
      TraceNode& node = trace_.nodes[id];
      rewrite_node(node, expand);
      for (const int read : reads_[id]) {
        if (inlined[read]) absorb(node.origin, trace_.nodes[read].origin);
      }
      if (node.kind == Kind::Reduce) unroll(node);
      inlined[id] = node.kind == Kind::Map && !stored_[id] && pays(node, uses_[id]) && !would_hoard(id, place) &&
                    writes_.allow_moving(id, trace_.sequence[uses_[id].last]);
    }
  }

 private:
  struct Uses {
    double evaluations = 0;
    int last = 0, readers = 0;
    IndexGrowth indices;
  };

  void note_uses(const TraceNode& node, int place) {
    const auto iterations = static_cast<double>(product(node.extents).hint());

    for_each_load(node.roots(), [&](const Expr& load) {
      uses_[load->id].evaluations += iterations;
      uses_[load->id].readers += static_cast<int>(uses_[load->id].last != place);
      uses_[load->id].last = place;
      uses_[load->id].indices.add(load->coords);
      reads_[trace_.sequence[place]].push_back(load->id);
      if (node.kind == Kind::Call || node.kind == Kind::Check) stored_[load->id] = true;
    });
  }

  // Whether its operands would outlive work that could have had their memory, as a chunk's scores would if the few that
  // were picked from them were read only at the end.
  bool would_hoard(int id, int place) const {
    const TraceNode& node = trace_.nodes[id];
    const double made = made_before_[uses_[id].last] - made_before_[place];
    if (made < policy::kLeastHeldBytes) return false;
    double held = -static_cast<double>(node.bytes().hint());
    for (const int read : node.reads()) {
      const TraceNode& operand = trace_.nodes[read];
      const bool lasts_anyway = operand.kind == Kind::Input || pinned_[read] || uses_[read].last >= uses_[id].last;
      held += lasts_anyway ? 0 : static_cast<double>(operand.bytes().hint());
    }
    return held >= policy::kLeastHeldBytes;
  }

  bool pays(const TraceNode& node, const Uses& uses) const {
    IndexGrowth own;
    own.add(node.body);
    if (!own.admits(uses.indices)) return false;
    const double times = uses.evaluations / static_cast<double>(std::max<int64_t>(node.numel().hint(), 1));
    const int cost = cost_of(node.body);
    if (times <= 1) return cost <= policy::kMostInlinedCost;
    if (!(node.body->vars & kReadsData)) return cost <= policy::kMostRecomputedCost;
    if (times <= 2 && cost <= policy::kMostTwiceComputedCost) return true;
    // A GPU has arithmetic to spare, and one reader's windows overlap in its cache. A stored Map goes through memory.
    if (trace_.device.is_gpu() && uses.readers == 1 && times <= policy::kMostRecomputations &&
        cost <= policy::kMostRecomputedCost)
      return true;
    const Expr& copied = node.body->op == ScalarOp::Cast ? node.body->operands.front() : node.body;
    // A copy that broadcasts would be larger than its source, which is no harder to read.
    const auto repeats = [&](const Axis& axis) { return !(node.body->vars & var_bit(axis.id)); };
    return copied->op == ScalarOp::Load && cost <= 2 &&
           (times <= policy::kMostRecomputations ||
            std::ranges::any_of(axes_of(node.sizes, 0, node.sizes.size()), repeats));
  }

  Trace& trace_;
  std::vector<Uses> uses_;
  std::vector<std::vector<int>> reads_;
  std::vector<bool> pinned_, stored_;
  std::vector<double> made_before_ = {0};  // by place: the bytes of the nodes that cannot be inlined
  Writes writes_;
};

}  // namespace

void inline_maps(Trace& trace) {
  // Twice, since the readers of a Map may have become one.
  for (int round = 0; round < 2; ++round) {
    Inliner(trace).run();
    eliminate_dead_code(trace);
  }
}

}  // namespace tiercel
