// An exported program's inputs and outputs: their sizes, their ranges and how they nest.
#pragma once

#include "ir/exported/program.h"
#include "ir/exported/schema.h"

namespace tiercel::exported {

// Fills in the program's ports, trees and free sizes. `inputs` and `outputs` are the user's, as the graph lists them.
void read_signature(const Json& model, const std::vector<const Json*>& inputs, const std::vector<const Json*>& outputs,
                    Program& program);

}  // namespace tiercel::exported
