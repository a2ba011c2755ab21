// Writes each group of nodes as a nest.
#include <algorithm>
#include <utility>

#include "jit/loops/fusion_group.h"
#include "jit/loops/loop_ir.h"
#include "jit/loops/matching.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

class NestWriter {
 public:
  NestWriter(const Trace& trace, const FusionGroup& group, const std::vector<bool>& escapes)
      : trace_(trace), group_(group), escapes_(escapes) {}

  Nest write() && {
    const FusionGroup::Member& first = group_.members().front();
    const TraceNode& node = trace_.nodes[first.id];
    for (const auto& [axis, dim] : first.dims)
      nest_.outer.push_back({static_cast<int>(nest_.outer.size()), node.extents[dim]});
    nest_.ordered = node.kind == Kind::Scatter && !node.distinct;
    for (const FusionGroup::Member& member : group_.members()) add(member);
    for (const Sym& coord : nest_.loops.front().statements.front().destination->coords) {
      if (const std::optional<int> var = coord.as_var(); var && nest_.ordered) nest_.apart |= var_bit(*var);
    }
    drop_unread();
    address();
    return std::move(nest_);
  }

 private:
  void add(const FusionGroup::Member& member) {
    const TraceNode& node = trace_.nodes[member.id];
    nest_.members.push_back(member.id);
    Rewriter rename;
    auto outer = nest_.outer.begin();
    for (const auto& [axis, dim] : member.dims) rename.vars[dim] = var_of(*outer++);
    std::vector<Axis> inner;
    for (const Axis& axis : axes_of(node.extents, 0, node.extents.size())) {
      if (member.is_row_dim(axis.id)) continue;
      inner.push_back({static_cast<int>(nest_.outer.size() + inner.size()), rename(axis.extent)});
      rename.vars[axis.id] = var_of(inner.back());
    }
    Statement statement{Statement::Kind::Store, rename(destination_of(trace_, member.id)), rename(node.body),
                        node.combine};
    if (node.kind == Kind::Reduce) statement.kind = Statement::Kind::Reduce;
    if (node.kind == Kind::Scan) statement.kind = Statement::Kind::Scan;
    if (node.kind == Kind::Reduce || (node.kind == Kind::Map && inner.empty())) nest_.row_values.insert(member.id);
    if (!join_last_loop(inner, statement)) nest_.loops.push_back({std::move(inner), {std::move(statement)}});
  }

  // Possible if the statement reads that loop's results only where the same iteration has just computed them.
  bool join_last_loop(const std::vector<Axis>& axes, Statement statement) {
    const auto same_extent = [](const Axis& a, const Axis& b) { return same(a.extent, b.extent); };
    if (nest_.loops.empty() || !std::ranges::equal(axes, nest_.loops.back().axes, same_extent)) return false;
    std::vector<Statement>& earlier = nest_.loops.back().statements;
    bool possible = true;
    Rewriter forward;
    forward.loads = [&](const ExprNode& load, const Index& coords, const Expr&) {
      const auto found = std::ranges::find(earlier, load.id, [](const Statement& s) { return s.destination->id; });
      if (found == earlier.end()) return Expr();
      possible = possible && found->kind == Statement::Kind::Store && same(coords, found->destination->coords);
      return found->value;
    };
    statement.value = forward(statement.value);
    if (possible) earlier.push_back(std::move(statement));
    return possible;
  }

  void drop_unread() {
    std::set<int> read;
    for (const Loop& loop : nest_.loops) {
      for (const Statement& statement : loop.statements) {
        for_each_load({&statement.value, 1}, [&](const Expr& load) { read.insert(load->id); });
      }
    }
    for (Loop& loop : nest_.loops) {
      std::erase_if(loop.statements, [&](const Statement& s) {
        return !escapes_[s.destination->id] && !read.contains(s.destination->id);
      });
      for (Statement& statement : loop.statements) {
        const int id = statement.destination->id;
        if (escapes_[id]) continue;
        statement.is_stored = !nest_.row_values.contains(id);
        if (statement.is_stored) add_row_buffer(id);
      }
    }
  }

  void add_row_buffer(int id) {
    const TraceNode& node = trace_.nodes[id];
    const FusionGroup::Member& member = *std::ranges::find(group_.members(), id, &FusionGroup::Member::id);
    Sizes& strides = local_strides_[id] = Sizes(node.sizes.size());
    Sym step = 1;
    for (auto dim = node.order.rbegin(); dim != node.order.rend(); ++dim) {
      if (!member.is_row_dim(*dim)) strides[*dim] = std::exchange(step, step * node.sizes[*dim]);
    }
    nest_.row_buffers[id] = step * size_of(node.dtype);
  }

  void address() {
    Rewriter in_memory = addressing(trace_);
    Rewriter anywhere;
    anywhere.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
      if (nest_.row_values.contains(old.id)) return load(old.id, old.storage, {0});
      const auto local = local_strides_.find(old.id);
      return local == local_strides_.end() ? in_memory.loads(old, coords, mask)
                                           : load(old.id, old.storage, {dot(coords, local->second)});
    };
    for (Loop& loop : nest_.loops) {
      for (Statement& statement : loop.statements) {
        statement.value = anywhere(statement.value);
        statement.destination = (escapes_[statement.destination->id] ? in_memory : anywhere)(statement.destination);
      }
    }
  }

  const Trace& trace_;
  const FusionGroup& group_;
  const std::vector<bool>& escapes_;
  Nest nest_;
  std::map<int, Sizes> local_strides_;
};

}  // namespace

std::vector<Step> fuse(const Trace& trace, Contractions wanted) {
  const bool generates = wanted == Contractions::Generated;
  std::vector<std::variant<FusionGroup, int>> groups;
  std::vector<size_t> group_of(trace.nodes.size(), SIZE_MAX);
  std::vector<bool> escapes = trace.pinned();
  // By the node at whose place each runs.
  std::map<int, Contraction> contractions = generates ? find_contractions(trace) : std::map<int, Contraction>();
  std::set<int> prologues;
  for (const auto& [last, c] : contractions) {
    if (c.prologue) prologues.insert(*c.prologue);
  }
  for (const int id : trace.sequence) {
    const TraceNode& node = trace.nodes[id];
    if (node.has_no_work()) continue;
    FusionGroup* last = groups.empty() ? nullptr : std::get_if<FusionGroup>(&groups.back());
    if (prologues.contains(id) || (generates && is_contraction(node) && !contractions.contains(id))) {
      for (const int read : node.reads()) escapes[read] = true;
      continue;
    }
    if (node.kind == Kind::Call || node.kind == Kind::Check || contractions.contains(id)) {
      groups.emplace_back(id);
    } else if (!last || !last->try_add(id)) {
      groups.emplace_back(std::in_place_type<FusionGroup>, trace, id);
    }
    group_of[id] = groups.size() - 1;
    for (const int read : node.reads()) escapes[read] = escapes[read] || group_of[read] != group_of[id];
  }
  std::vector<Step> steps;
  for (const auto& group : groups) {
    if (const auto* nodes = std::get_if<FusionGroup>(&group)) {
      steps.emplace_back(NestWriter(trace, *nodes, escapes).write());
    } else if (auto found = contractions.extract(std::get<int>(group))) {
      steps.emplace_back(std::move(found.mapped()));
    } else {
      steps.emplace_back(LoneNode{std::get<int>(group)});
    }
  }
  if (!generates) return steps;
  fuse_attention(trace, steps);
  fuse_expansions(trace, steps);
  write_stencils_in_place(trace, steps);
  return steps;
}

}  // namespace tiercel
