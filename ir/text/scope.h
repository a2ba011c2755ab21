// What a piece of text may refer to outside itself, and where it came from.
#pragma once

#include <optional>
#include <set>
#include <string>

namespace tiercel {

struct Scope {
  // A call to one of these is left for `link`, or to be found by name when it is made.
  std::set<std::string> functions;
  // For statements outside any function: the variables so far. They live in a dict, which is the one parameter.
  std::optional<std::set<std::string>> variables;
  // If there is a label, each op's source is the label, its line and its column. Otherwise it is its line.
  std::optional<std::string> label;
  int first_line = 1;
};

}  // namespace tiercel
