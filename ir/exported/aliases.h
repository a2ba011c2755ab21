// Which values of a decomposed program may be views of others.
#pragma once

#include "ir/graph/graph.h"

namespace tiercel::exported {

// By register: whether it is one of `roots`, or may share memory with one.
std::vector<bool> possible_aliases(const Graph& graph, const std::vector<Register>& roots);

}  // namespace tiercel::exported
