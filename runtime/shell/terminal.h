// Runs a shell on the process's own input: with line editing at a terminal, and otherwise as a script.
#pragma once

#include "runtime/shell/shell.h"

namespace tiercel {

// To standard output and standard error.
Shell::Output standard_output();

// Returns false if a script had an error.
bool converse(Shell& shell);

}  // namespace tiercel
