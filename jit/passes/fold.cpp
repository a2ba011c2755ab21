// Scalar constants fold as expressions are built (see `apply`). This pass folds whole tensors.
#include <algorithm>
#include <cstring>

#include "ir/scalar/rewrite.h"
#include "jit/passes/simplifying.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

bool is_small_and_static(const TraceNode& node) {
  const Sym iterations = product(node.extents);
  return iterations.is_constant() && iterations.constant_term() <= policy::kMostFoldedIterations && !node.has_no_work();
}

bool reads_only_constants(const Trace& trace, const TraceNode& node) {
  bool known = true;
  for_each_node(node.roots(), [&](const Expr& x) {
    known = known && x->op != ScalarOp::Param && std::ranges::none_of(x->coords, has_symbols) &&
            (x->op != ScalarOp::Load || trace.nodes[x->id].kind == Kind::Constant);
  });
  return known;
}

// The one value that every element has, if there is one.
Expr uniform_value(const TraceNode& node) {
  const std::vector<std::byte>& bytes = *node.contents;
  const size_t width = size_of(node.dtype);
  if (node.dtype != compute_type(node.dtype) ||
      std::memcmp(bytes.data(), bytes.data() + width, bytes.size() - width) != 0) {
    return {};
  }
  Bits bits = 0;
  std::memcpy(&bits, bytes.data(), width);
  return from_bits(node.dtype, bits);
}

}  // namespace

void fold_constants(Trace& trace, const NodeEvaluator& evaluate_node) {
  const std::vector<bool> pinned = trace.pinned();
  std::vector<Expr> uniform(trace.nodes.size());
  Rewriter propagate;
  propagate.loads = [&](const ExprNode& load, const Index&, const Expr& mask) {
    const Expr& value = uniform[load.id];
    return value && mask ? select(mask, value, 0) : value;
  };
  for (const int id : trace.sequence) {
    TraceNode& node = trace.nodes[id];
    // A routine's operands must stay in memory.
    if (node.kind != Kind::Call) rewrite_node(node, propagate);
    if (pinned[id] || (node.kind != Kind::Map && node.kind != Kind::Reduce && node.kind != Kind::Scan)) continue;
    if (node.kind == Kind::Map && is_constant(node.body)) {
      uniform[id] = node.body;
    } else if (is_small_and_static(node) && reads_only_constants(trace, node)) {
      auto contents = std::make_shared<std::vector<std::byte>>(node.bytes().hint());
      evaluate_node(trace, id, contents->data());
      node = {.kind = Kind::Constant,
              .dtype = node.dtype,
              .sizes = node.sizes,
              .order = node.order,
              .origin = node.origin,
              .contents = std::move(contents)};
      uniform[id] = uniform_value(node);
    }
  }
  const Expr passed = constant(DType::Int64, kNoOffender);
  std::erase_if(trace.sequence,
                [&](int id) { return trace.nodes[id].kind == Kind::Check && same(trace.nodes[id].body, passed); });
}

}  // namespace tiercel
