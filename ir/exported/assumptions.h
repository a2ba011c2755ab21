// What an exported program assumes of its inputs beyond their ranges: its `guards_code`, which is Python text.
#pragma once

#include "ir/exported/program.h"

namespace tiercel::exported {

// Adds ops that raise unless the expression holds. It is parsed as the text form, and never run as Python. One that
// cannot be parsed becomes a warning.
void add_assumption(const std::string& expression, Program& program);

}  // namespace tiercel::exported
