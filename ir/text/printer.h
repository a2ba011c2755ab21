#pragma once

#include <string>

#include "ir/graph/graph.h"

namespace tiercel {

// The text form, one op a line. It parses back to the same graph, unless the graph holds objects of its host's.
std::string to_string(const Graph& graph);

}  // namespace tiercel
