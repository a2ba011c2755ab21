// What the Tab key offers.
#pragma once

#include "runtime/shell/session.h"

namespace tiercel {

struct Completions {
  size_t start;                    // of the word in the line
  std::vector<std::string> words;  // sorted; each would replace it
};

// `line` is what comes before the cursor.
Completions complete(const Session& session, const std::string& line);

}  // namespace tiercel
