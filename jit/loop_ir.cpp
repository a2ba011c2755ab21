#include "jit/loop_ir.h"

#include "ir/join.h"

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

}  // namespace

std::vector<Expr> Nest::roots() const {
  std::vector<Expr> roots;
  for (const Loop& loop : loops) {
    for (const Statement& statement : loop.statements)
      roots.insert(roots.end(), {statement.destination, statement.value});
  }
  return roots;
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

std::string to_string(const Nest& nest) {
  std::string text = header(nest.outer) + (nest.ordered ? "  # in order\n" : "\n");
  for (const auto& [id, elements] : nest.row_buffers)
    text += fmt::format("  v{} = buffer({})\n", id, to_string(elements));
  for (const Loop& loop : nest.loops) {
    if (!loop.axes.empty()) text += "  " + header(loop.axes) + "\n";
    for (const Statement& statement : loop.statements)
      text += (loop.axes.empty() ? "  " : "    ") + to_string(statement) + "\n";
  }
  return text;
}

}  // namespace tiercel
