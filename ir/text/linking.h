// Joins the functions of one file.
#pragma once

#include "ir/graph/graph.h"

namespace tiercel {

// A node whose name has no dot calls one of them. Returns the last function that no other calls, verified.
Graph link(std::vector<Graph> functions);

}  // namespace tiercel
