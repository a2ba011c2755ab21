#pragma once

#include <string_view>

#include "ir/graph/graph.h"
#include "ir/text/scope.h"

namespace tiercel {

// Reads a file's functions, and links them. An error gives its line and column.
Graph parse(std::string_view source);

// The same, but their calls to each other and to the scope's functions are left to be found by name.
std::vector<Graph> parse_functions(std::string_view source, Scope scope);

// Statements outside any function. The graph returns the value of the last, if that is an expression.
Graph parse_statements(std::string_view source, const Scope& scope);

}  // namespace tiercel
