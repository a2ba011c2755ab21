// Reads what `torch.export.save` writes. Nothing in the file is run: its pickles are skipped, or refused.
#pragma once

#include "ir/exported/program.h"

namespace tiercel::exported {

// An op that Tiercel lacks is left as a node with no `op`. Raises a FileError.
Program read(const InputFile& file);

}  // namespace tiercel::exported
