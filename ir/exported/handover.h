// Nodes that only PyTorch can run, as one node that carries their JSON to it.
#pragma once

#include "ir/graph/graph.h"

namespace tiercel::exported {

// Its arguments are a label, the JSON of a graph, the dtype of autocast or None, and that graph's inputs. It gives a
// tuple of that graph's outputs.
constexpr std::string_view kHandover = "pytorch.run";

// The name to show for a node that runs in the host.
inline const std::string& label_of(const Node& node) {
  const auto* label = node.name == kHandover && !node.args.empty()
                          ? std::get_if<std::string>(std::get_if<Literal>(&node.args.front().value))
                          : nullptr;
  return label ? *label : node.name;
}

}  // namespace tiercel::exported
