#include "jit/loops/fusion_group.h"

#include <algorithm>

#include "ir/scalar/rewrite.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

bool is_fusible(const TraceNode& node) {
  const bool has_ragged_loop = std::ranges::any_of(node.extents, &Sym::vars);
  return (node.kind == Kind::Map || node.kind == Kind::Reduce) && !has_ragged_loop;
}

// Each coordinate is a constant or a loop variable of its own.
bool is_plain(const Expr& load) {
  std::set<int> vars;
  return load->operands.empty() && std::ranges::all_of(load->coords, [&](const Sym& coord) {
           return coord.vars() == 0 || (coord.as_var() && vars.insert(*coord.as_var()).second);
         });
}

}  // namespace

bool FusionGroup::Member::is_row_dim(int dim) const {
  return std::ranges::any_of(dims, [&](const auto& entry) { return entry.second == dim; });
}

FusionGroup::FusionGroup(const Trace& trace, int first) : trace_(trace), members_{{first}} {
  const TraceNode& node = trace.nodes[first];
  for (const int read : node.reads()) operands_.insert(read);
  const Sizes& parallel = node.kind == Kind::Reduce ? node.sizes : node.extents;
  for (int dim = 0; dim < std::ssize(parallel); ++dim) {
    if (!parallel[dim].is(1) && !(node.kind == Kind::Scan && dim == node.axis)) members_.front().dims[dim] = dim;
  }
}

const FusionGroup::Member* FusionGroup::find(int id) const {
  const auto found = std::ranges::find(members_, id, &Member::id);
  return found == members_.end() ? nullptr : &*found;
}

std::optional<FusionGroup::Member> FusionGroup::align(int id) const {
  const TraceNode& node = trace_.nodes[id];
  std::optional<Member> aligned;
  bool plain = true;
  for_each_load({&node.body, 1}, [&](const Expr& load) {
    const Member* producer = find(load->id);
    if (!producer) return;
    plain = plain && is_plain(load);
    std::map<int, int> dims;
    for (const auto& [axis, dim] : producer->dims) {
      const std::optional<int> var = load->coords[dim].as_var();
      if (!var || *var >= std::ssize(node.sizes) || !same(node.sizes[*var], trace_.nodes[load->id].sizes[dim]))
        continue;
      if (!aligned || (aligned->dims.contains(axis) && aligned->dims[axis] == *var)) dims[axis] = *var;
    }
    aligned = Member{id, std::move(dims)};
  });
  if (!plain) return std::nullopt;
  return aligned ? aligned : align_with_sibling(id);
}

// A node that reads no member still gains from sharing a loop with one that reads what it reads.
std::optional<FusionGroup::Member> FusionGroup::align_with_sibling(int id) const {
  const TraceNode& node = trace_.nodes[id];
  const std::vector<int> reads = node.reads();
  for (const Member& member : members_) {
    const TraceNode& sibling = trace_.nodes[member.id];
    if (!same(sibling.sizes, node.sizes) || !same(sibling.extents, node.extents) ||
        !same(sibling.strides(), node.strides()))
      continue;
    if (std::ranges::find_first_of(reads, sibling.reads()) != reads.end()) return Member{id, member.dims};
  }
  return std::nullopt;
}

bool FusionGroup::is_worthwhile(const std::vector<Member>& members) const {
  int64_t rows = 1;
  for (const auto& [axis, dim] : members.front().dims) rows *= trace_.nodes[members.front().id].sizes[dim].hint();
  bool small = true;
  bool suits_cache = rows >= policy::kLeastRows;
  for (const Member& member : members) {
    const TraceNode& node = trace_.nodes[member.id];
    const Sym iterations = product(node.extents);
    small = small && iterations.is_constant() && iterations.hint() <= policy::kSmallNest;
    std::vector<int> order = node.order;
    std::erase_if(order, [&](int dim) { return node.sizes[dim].is(1); });
    if (order.size() == member.dims.size()) continue;
    // A reduction's loop is over its window alone.
    if (node.kind == Kind::Reduce) return false;
    suits_cache = suits_cache && !member.is_row_dim(order.back()) && iterations.hint() / rows <= policy::kLongestRow;
  }
  const auto spans_rows_only = [&](const Member& member) {
    const Sizes& extents = trace_.nodes[member.id].extents;
    return std::ranges::count_if(extents, [](const Sym& extent) { return !extent.is(1); }) == std::ssize(member.dims);
  };
  return small || suits_cache || std::ranges::all_of(members, spans_rows_only);
}

bool FusionGroup::try_add(int id) {
  if (std::ssize(members_) >= policy::kMostFusedNodes || !is_fusible(trace_.nodes[id]) ||
      !is_fusible(trace_.nodes[members_.front().id])) {
    return false;
  }
  const std::optional<Member> joining = align(id);
  if (!joining) return false;
  std::set<int> operands = operands_;
  for (const int read : trace_.nodes[id].reads()) operands.insert(read);
  if (std::ssize(operands) > policy::kMostFusedOperands) return false;
  std::vector<Member> members = members_;
  for (Member& member : members)
    std::erase_if(member.dims, [&](const auto& entry) { return !joining->dims.contains(entry.first); });
  members.push_back(*joining);
  if (!is_worthwhile(members)) return false;
  members_ = std::move(members);
  operands_ = std::move(operands);
  return true;
}

}  // namespace tiercel
