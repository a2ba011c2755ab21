#pragma once

#include <string_view>

#include "ir/graph.h"

namespace tiercel {

// Reads one `def` in the text form. An error gives its line and column.
Graph parse(std::string_view source);

}  // namespace tiercel
