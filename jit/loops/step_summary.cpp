#include "jit/loops/step_summary.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "ir/support/cases.h"
#include "ir/support/join.h"

namespace tiercel {
namespace {

constexpr size_t kMostOpsInName = 4;

int64_t flops_of(const Expr& x) {
  if (!is_float(x->type) || x->op < ScalarOp::Fma) return 0;
  return x->op == ScalarOp::Fma ? 2 : 1;
}

DType factors_of(const Contraction& c) {
  if (c.quantization) return c.quantization->bits == 4 ? DType::Int8 : DType::Int16;
  return c.left->storage == DType::BFloat16 ? DType::BFloat16 : c.type;
}

class Tally {
 public:
  explicit Tally(const Trace& trace) : trace_(trace) {}

  void operator()(const Nest& nest) {
    for (const int id : nest.members) add_origin(id, trace_.nodes[id].kind == TraceNode::Kind::Reduce);
    for (const Loop& loop : nest.loops) {
      std::vector<Axis> axes = nest.outer;
      axes.insert(axes.end(), loop.axes.begin(), loop.axes.end());
      add(loop.roots(), axes);
      for (const Statement& statement : loop.statements) add_combining(statement.combine, statement.value, axes);
    }
  }

  void operator()(const Contraction& c) {
    if (c.prologue) add_origin(*c.prologue, false);
    for (const int id : {c.node, c.destination->id}) add_origin(id, true);
    std::vector<Axis> axes = c.batch;
    axes.insert(axes.end(), {c.row, c.column});
    add({c.destination, c.epilogue}, axes);
    axes.insert(axes.end(), {c.depth, c.taps});
    add({c.left}, axes);
    if (c.quantization) add({c.quantization->scales}, axes);
    if (c.right->op != ScalarOp::Load) std::erase_if(axes, [&](const Axis& axis) { return axis.id == c.row.id; });
    add({c.right}, axes);
    summary_.flops = summary_.flops + 2 * c.multiplications();
    summary_.factors = factors_of(c);
  }

  void operator()(const Attention& attention) {
    (*this)(attention.scores);
    (*this)(attention.softmax);
    (*this)(attention.mixture);
  }

  void operator()(const Expansion& expansion) {
    (*this)(expansion.dense);
    (*this)(expansion.depthwise);
  }

  void operator()(LoneNode lone) {
    const int id = lone.id;
    const TraceNode& node = trace_.nodes[id];
    add_origin(id, true);
    if (node.kind == TraceNode::Kind::Check) return;
    const std::vector<Axis> axes = axes_of(node.extents, 0, node.extents.size());
    elements_[id] = iterations(axes);
    if (node.kind != TraceNode::Kind::Call) {
      add({node.body}, axes);
      return add_combining(node.combine, node.body, axes);
    }
    for (const Window& window : node.windows) add({window.element}, axes_of(window.sizes, 0, window.sizes.size()));
    summary_.flops = summary_.flops + 2 * node.numel() * depth_of(node);
  }

  // `in_memory` leaves out what stays in registers and in a row's scratch.
  StepSummary finish(const std::set<int>& in_memory) && {
    for (const auto& [id, count] : elements_) {
      const TraceNode& node = trace_.nodes[id];
      if (in_memory.contains(id)) summary_.bytes = summary_.bytes + min(count, node.numel()) * size_of(node.dtype);
    }
    if (!summary_.chief && !summary_.origin.empty()) summary_.chief = summary_.origin.back();
    return std::move(summary_);
  }

 private:
  // The multiplications for each element of a routine's result.
  static Sym depth_of(const TraceNode& node) {
    return std::visit(
        Cases{[&](const routine::MatMul&) { return node.windows[0].sizes.back(); },
              [&](const routine::DecodedMatMul&) { return node.windows[0].sizes.back(); },
              [&](const routine::QuantizedMatMul&) { return product(std::span(node.windows[0].sizes).subspan(2)); },
              [&](const routine::Convolution& how) {
                const Sizes& sizes = node.windows[1].sizes;
                return sizes[how.is_filter_gradient ? 0 : 1] * product(std::span(sizes).subspan(2));
              },
              [](const auto&) { return Sym(0); }},
        node.routine);
  }

  void add_origin(int id, bool may_be_chief) {
    const Sites& origin = trace_.nodes[id].origin;
    absorb(summary_.origin, origin);
    if (may_be_chief && !summary_.chief && !origin.empty()) summary_.chief = origin.back();
  }

  void add(const std::vector<Expr>& roots, const std::vector<Axis>& axes) {
    int64_t flops = 0;
    for_each_node(roots, [&](const Expr& x) {
      flops += flops_of(x);
      if (x->op == ScalarOp::Load) elements_[x->id] = elements_[x->id] + iterations(axes, x->vars);
    });
    summary_.flops = summary_.flops + flops * iterations(axes);
  }

  void add_combining(Combine combine, const Expr& value, const std::vector<Axis>& axes) {
    if (combine != Combine::Replace && is_float(value->type)) summary_.flops = summary_.flops + iterations(axes);
  }

  const Trace& trace_;
  StepSummary summary_;
  std::map<int, Sym> elements_;  // touched, by node
};

}  // namespace

std::string place_of(const StepSummary& step) {
  if (!step.chief) return {};
  const Site& site = *step.chief;
  return site.module + (site.module.empty() || site.source.empty() ? "" : ", ") + site.source;
}

std::vector<std::string> op_names(const Sites& origin) {
  std::vector<std::string> names;
  for (const auto& site : origin) {
    std::string name = site->op.substr(site->op.find('.') + 1);
    name.erase(std::min(name.find('.'), name.size()));
    name.erase(name.find_last_not_of('_') + 1).erase(0, name.find_first_not_of('_'));
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

std::shared_ptr<const StepSummary> summarize(const Trace& trace, const Step& step) {
  Tally tally(trace);
  std::visit(tally, step);
  std::set<int> in_memory = reads_of(trace, step);
  in_memory.merge(writes_of(trace, step));
  StepSummary summary = std::move(tally).finish(in_memory);
  std::vector<std::string> names = op_names(summary.origin);
  if (names.size() > kMostOpsInName) names.erase(names.begin() + kMostOpsInName - 1, names.end() - 1);
  summary.name = join(names, std::identity(), "_");
  if (const auto* lone = std::get_if<LoneNode>(&step); lone && trace.nodes[lone->id].kind == TraceNode::Kind::Check)
    summary.name += "_check";
  return std::make_shared<const StepSummary>(std::move(summary));
}

}  // namespace tiercel
