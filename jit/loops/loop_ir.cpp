#include "jit/loops/loop_ir.h"

#include <algorithm>

#include "ir/support/join.h"

namespace tiercel {
namespace {

std::string header(const std::vector<Axis>& axes) {
  const auto range = [](const Axis& axis) { return fmt::format("i{} < {}", axis.id, to_string(axis.extent)); };
  return axes.empty() ? "once:" : "for " + join(axes, range) + ":";
}

std::string to_string(const Statement& statement) {
  const std::string how =
      statement.combine == Combine::Replace
          ? "="
          : fmt::format("{}{}=", statement.kind == Statement::Kind::Scan ? "running " : "", name_of(statement.combine));
  const std::string place =
      statement.is_stored ? to_string(statement.destination) : fmt::format("v{}", statement.destination->id);
  return fmt::format("{} {} {}", place, how, to_string(statement.value));
}

std::string text_of(const Nest& nest) {
  std::string text = header(nest.outer) + (nest.ordered ? "  # in order\n" : "\n");
  for (const auto& [id, bytes] : nest.row_buffers) text += fmt::format("  v{} = bytes({})\n", id, to_string(bytes));
  for (const Loop& loop : nest.loops) {
    if (!loop.axes.empty()) text += "  " + header(loop.axes) + "\n";
    for (const Statement& statement : loop.statements)
      text += (loop.axes.empty() ? "  " : "    ") + to_string(statement) + "\n";
  }
  return text;
}

std::string text_of(const Contraction& c) {
  std::vector<Axis> outer = c.batch;
  outer.insert(outer.end(), {c.row, c.column});
  const std::vector<Axis> inner = c.taps.extent.is(1) ? std::vector{c.depth} : std::vector{c.depth, c.taps};
  return fmt::format("{}\n  {}\n    v{}[0] sum= {} * {}\n  {} = {}\n", header(outer), header(inner), c.node,
                     to_string(c.left), to_string(c.right), to_string(c.destination), to_string(c.epilogue));
}

std::string text_of(const Attention& a) {
  return "attention:\n" + text_of(a.scores) + text_of(a.softmax) + text_of(a.mixture);
}
std::string text_of(const Expansion& e) {
  return fmt::format("in bands of {} lines:\n{}{}", e.band_height, text_of(e.dense), text_of(e.depthwise));
}
std::string text_of(LoneNode node) { return fmt::format("v{}\n", node.id); }

std::set<int> reads_of(const Contraction& c) {
  std::set<int> nodes;
  std::vector<Expr> roots = c.operands();
  roots.push_back(c.epilogue);
  for_each_load(roots, [&](const Expr& load) { nodes.insert(load->id); });
  nodes.erase(c.node);
  return nodes;
}

// Axes that keep rows apart go wherever suits the memory, and the others keep their order. Returns those that then
// lead.
std::vector<Axis> take_independent_axes(Nest& nest, std::span<const Expr> roots) {
  const auto is_apart = [&](const Axis& axis) { return (nest.apart & var_bit(axis.id)) != 0; };
  std::vector<Axis> others = nest.outer;
  std::erase_if(others, is_apart);
  order_axes(nest.outer, roots);
  for (auto next = others.begin(); Axis & axis : nest.outer) axis = is_apart(axis) ? axis : *next++;
  const auto end = std::ranges::find_if_not(nest.outer, is_apart);
  std::vector<Axis> leading(nest.outer.begin(), end);
  nest.outer.erase(nest.outer.begin(), end);
  return leading;
}

void put_back(Loop& loop, std::vector<Expr>::const_iterator& root) {
  for (Statement& statement : loop.statements) {
    statement.destination = *root++;
    statement.value = *root++;
  }
}

}  // namespace

std::vector<Expr> Loop::roots() const {
  std::vector<Expr> roots;
  for (const Statement& statement : statements) roots.insert(roots.end(), {statement.destination, statement.value});
  return roots;
}

std::vector<Expr> Nest::roots() const {
  std::vector<Expr> roots;
  for (const Loop& loop : loops) std::ranges::copy(loop.roots(), std::back_inserter(roots));
  return roots;
}

bool Nest::is_elementwise() const {
  const auto replaces = [](const Statement& s) {
    return s.kind == Statement::Kind::Store && s.combine == Combine::Replace;
  };
  return !ordered && row_buffers.empty() && std::ranges::all_of(loops, [&](const Loop& loop) {
    return loop.axes.empty() && std::ranges::all_of(loop.statements, replaces);
  });
}

std::set<int> Nest::reads() const {
  std::vector<Expr> read;
  for (const Loop& loop : loops) {
    for (const Statement& statement : loop.statements) {
      read.insert(read.end(), {statement.value, position(statement.destination->coords.front())});
    }
  }
  std::set<int> nodes;
  for_each_load(read, [&](const Expr& load) {
    if (!row_values.contains(load->id) && !row_buffers.contains(load->id)) nodes.insert(load->id);
  });
  return nodes;
}

std::set<int> Nest::writes() const {
  std::set<int> nodes;
  for (const Loop& loop : loops) {
    for (const Statement& statement : loop.statements) {
      if (statement.is_stored && !row_buffers.contains(statement.destination->id))
        nodes.insert(statement.destination->id);
    }
  }
  return nodes;
}

void simplify_axes(Nest& nest) {
  int next_id = static_cast<int>(nest.outer.size());
  for (const Loop& loop : nest.loops) next_id = std::max(next_id, loop.axes.empty() ? 0 : loop.axes.back().id + 1);
  for (Loop& loop : nest.loops) {
    if (loop.axes.empty() || loop.is_scan()) continue;
    std::vector<Expr> roots = loop.roots();
    const bool ragged = std::ranges::any_of(loop.axes, [](const Axis& axis) { return axis.extent.vars() != 0; });
    if (!ragged) split_divided_axes(loop.axes, roots, next_id);
    order_axes(loop.axes, roots);
    merge_axes(loop.axes, roots);
    auto root = roots.cbegin();
    put_back(loop, root);
  }
  std::vector<Expr> roots = nest.roots();
  // An extent that varies with an outer axis keeps that axis as it is.
  for (const Loop& loop : nest.loops) {
    for (const Axis& axis : loop.axes) roots.push_back(position(axis.extent));
  }
  std::vector<Axis> leading = nest.ordered ? take_independent_axes(nest, roots) : std::vector<Axis>();
  merge_axes(leading, roots);
  split_divided_axes(nest.outer, roots, next_id);
  if (!nest.ordered) order_axes(nest.outer, roots);
  merge_axes(nest.outer, roots);
  nest.outer.insert(nest.outer.begin(), leading.begin(), leading.end());
  nest.independent_axes = leading.size();
  auto root = roots.cbegin();
  for (Loop& loop : nest.loops) put_back(loop, root);
}

std::vector<Expr> Contraction::operands() const {
  if (!quantization) return {left, right};
  return {left, right, quantization->steps, quantization->totals, quantization->scales};
}

Sym Contraction::items() const {
  Sym count = 1;
  for (const Axis& axis : batch) count = count * axis.extent;
  return count;
}

std::set<int> reads_of(const Trace& trace, const Step& step) {
  if (const auto* nest = std::get_if<Nest>(&step)) return nest->reads();
  if (const auto* contraction = std::get_if<Contraction>(&step)) return reads_of(*contraction);
  if (const auto* attention = std::get_if<Attention>(&step)) {
    std::set<int> nodes = attention->softmax.reads();
    nodes.merge(reads_of(attention->scores));
    nodes.merge(reads_of(attention->mixture));
    nodes.erase(attention->mixture.left->id);
    return nodes;
  }
  if (const auto* expansion = std::get_if<Expansion>(&step)) {
    std::set<int> nodes = reads_of(expansion->depthwise);
    nodes.erase(expansion->dense.destination->id);
    nodes.merge(reads_of(expansion->dense));
    return nodes;
  }
  const std::vector<int> nodes = trace.nodes[std::get<LoneNode>(step).id].reads();
  return {nodes.begin(), nodes.end()};
}

std::set<int> writes_of(const Trace& trace, const Step& step) {
  if (const auto* nest = std::get_if<Nest>(&step)) return nest->writes();
  if (const auto* contraction = std::get_if<Contraction>(&step)) return {contraction->destination->id};
  if (const auto* attention = std::get_if<Attention>(&step)) {
    std::set<int> nodes = attention->softmax.writes();
    nodes.insert(attention->mixture.destination->id);
    return nodes;
  }
  if (const auto* expansion = std::get_if<Expansion>(&step)) return {expansion->depthwise.destination->id};
  const int id = std::get<LoneNode>(step).id;
  return trace.nodes[id].kind == TraceNode::Kind::Check ? std::set<int>() : std::set{id};
}

std::vector<std::vector<size_t>> readers_of(const Trace& trace, std::span<const Step> steps) {
  std::vector<std::vector<size_t>> readers(trace.nodes.size());
  for (size_t place = 0; place < steps.size(); ++place) {
    for (const int id : reads_of(trace, steps[place])) readers[id].push_back(place);
  }
  return readers;
}

std::string to_string(const Step& step) {
  return std::visit([](const auto& held) { return text_of(held); }, step);
}

}  // namespace tiercel
