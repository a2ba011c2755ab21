#include "ir/trace/trace.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/scalar/bounds.h"
#include "ir/scalar/rewrite.h"
#include "ir/scalar/strides.h"
#include "ir/support/join.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

std::string definition(const TraceNode& node) {
  const auto over = [&] { return fmt::format("{} over {}", to_string(node.body), to_string(node.extents)); };
  switch (node.kind) {
    case Kind::Input: return fmt::format("input {}", node.slot);
    case Kind::Constant: return "constant";
    case Kind::Blank: return "blank";
    case Kind::Map: return to_string(node.body);
    case Kind::Reduce: return fmt::format("{} of {}", name_of(node.combine), over());
    case Kind::Scan: return fmt::format("running {} along i{} of {}", name_of(node.combine), node.axis, over());
    case Kind::Scatter: return fmt::format("{} {} with {}", name_of(node.combine), to_string(node.target), over());
    case Kind::Call:
      return fmt::format("{}({})", name_of(node.routine),
                         join(node.roots(), [](const Expr& operand) { return to_string(operand); }));
    case Kind::Check: return "check " + to_string(node.body);
  }
  bug("unknown trace node");
}

}  // namespace

std::string_view name_of(Combine combine) {
  constexpr std::array<std::string_view, 5> kNames = {"replace", "sum", "product", "max", "min"};
  return kNames[static_cast<size_t>(combine)];
}

ScalarOp op_of(Combine combine, DType type) {
  const bool logical = type == DType::Bool;
  switch (combine) {
    case Combine::Sum: return logical ? ScalarOp::Or : ScalarOp::Add;
    case Combine::Product: return logical ? ScalarOp::And : ScalarOp::Mul;
    case Combine::Max: return logical ? ScalarOp::Or : ScalarOp::Max;
    case Combine::Min: return logical ? ScalarOp::And : ScalarOp::Min;
    default: bug("replacing is not a reduction");
  }
}

Expr identity_of(Combine combine, DType type) {
  switch (combine) {
    case Combine::Product: return constant(type, 1);
    case Combine::Max: return constant(type, is_float(type) ? -HUGE_VALL : lowest_of(type));
    case Combine::Min: return constant(type, is_float(type) ? HUGE_VALL : highest_of(type));
    default: return constant(type, 0);
  }
}

void absorb(Sites& sites, const Sites& others) {
  // Enough for any report, and it keeps a long chain of copies linear.
  constexpr int kMostSites = 256;
  const auto step = [](const auto& site) { return site->step; };
  Sites both;
  std::ranges::set_union(sites, others, std::back_inserter(both), {}, step, step);
  if (std::ssize(both) > kMostSites) both.erase(both.begin(), both.end() - kMostSites);
  sites = std::move(both);
}

Sizes TraceNode::strides() const { return dense_strides(sizes, order); }

bool TraceNode::has_no_work() const {
  if (kind == Kind::Input || kind == Kind::Constant || kind == Kind::Blank) return true;
  return std::ranges::any_of(extents, [](const Sym& extent) { return extent.is(0); });
}

std::vector<Expr> TraceNode::roots() const {
  std::vector<Expr> roots;
  roots.reserve(windows.size() + 2);
  for (const Window& window : windows) roots.push_back(window.element);
  if (body) roots.push_back(body);
  if (target) roots.push_back(target);
  return roots;
}

std::vector<int> TraceNode::reads() const {
  std::vector<int> ids;
  for_each_load(roots(), [&](const Expr& load) {
    if (std::ranges::find(ids, load->id) == ids.end()) ids.push_back(load->id);
  });
  return ids;
}

Index loop_vars(std::span<const Sym> extents) {
  Index vars;
  vars.reserve(extents.size());
  for (const Sym& extent : extents)
    vars.push_back(Sym::var(static_cast<int>(vars.size()), upper_bound(extent).value()));
  return vars;
}

int Trace::add(TraceNode node) {
  nodes.push_back(std::move(node));
  sequence.push_back(static_cast<int>(nodes.size()) - 1);
  return sequence.back();
}

std::vector<bool> Trace::pinned() const {
  std::vector<bool> pinned(nodes.size());
  for (const int id : outputs) pinned[id] = true;
  for (const Commit& commit : commits) pinned[commit.value] = true;
  for (const int id : sequence) {
    if (nodes[id].kind == Kind::Scatter) pinned[id] = pinned[nodes[id].target->id] = true;
  }
  return pinned;
}

void rewrite_node(TraceNode& node, Rewriter& rewriter) {
  node.body = rewriter(node.body);
  node.target = rewriter(node.target);
  for (Window& window : node.windows) window.element = rewriter(window.element);
}

std::string to_string(const Trace& trace) {
  std::string text;
  for (const int id : trace.sequence) {
    const TraceNode& node = trace.nodes[id];
    if (node.kind != Kind::Check) text += fmt::format("v{}: {}{} = ", id, name_of(node.dtype), to_string(node.sizes));
    text += definition(node) + "\n";
  }
  for (const Commit& commit : trace.commits) text += fmt::format("commit v{} to v{}\n", commit.value, commit.input);
  return text + "return [" + join(trace.outputs, [](int id) { return fmt::format("v{}", id); }) + "]\n";
}

}  // namespace tiercel
