// What the fuzzers do with a program that has been read.
#pragma once

#include <functional>

#include "ir/exported/program.h"

namespace tiercel::fuzz {

// Returns whether the action succeeded. An error for the user is an answer too; any other ends the process.
bool attempt(const std::function<void()>& action);

// Ends the process unless the printed graph parses.
void require_reparse(const Graph& graph);

// Calls it on its declared inputs, in the interpreter and then on the baseline tier, with little memory and time.
void call_briefly(Program program);

}  // namespace tiercel::fuzz
