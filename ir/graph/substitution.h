// Replaces the registers that a graph's nodes read.
#pragma once

#include "ir/graph/graph.h"

namespace tiercel {

using Substitution = std::function<Operand(Register)>;

inline void substitute(Operand& operand, const Substitution& replacement) {
  if (auto* items = std::get_if<std::vector<Operand>>(&operand.value)) {
    for (Operand& item : *items) substitute(item, replacement);
  } else if (const auto* reg = std::get_if<Register>(&operand.value)) {
    operand = replacement(*reg);
  }
}

inline void substitute(Node& node, const Substitution& replacement) {
  for (Operand& operand : node.args) substitute(operand, replacement);
  for (auto& [name, operand] : node.kwargs) substitute(operand, replacement);
}

}  // namespace tiercel
