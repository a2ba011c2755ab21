// Joins a graph's nodes to the op table.
#pragma once

#include "ir/graph/graph.h"

namespace tiercel {

// Looks the node's op up by its name, appends the node, and returns its result.
Register add_op(Graph& graph, Node node);

// Raises unless names are distinct, blocks nest, what is read is assigned, and each known op's arguments fit its
// schema.
void verify(const Graph& graph);

}  // namespace tiercel
