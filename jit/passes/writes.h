// Where a trace writes over memory, which limits how far a read can be put off.
#pragma once

#include <set>

#include "ir/trace/trace.h"

namespace tiercel {

class Writes {
 public:
  explicit Writes(const Trace& trace);

  // Whether what node `from` reads is still there when the later node `to` runs.
  bool allow_moving(int from, int to) const;
  // Whether anything is written over after node `from` and before node `to`.
  bool any_between(int from, int to) const;

 private:
  // Inputs that may overlap count as one memory.
  int memory_of(int id) const;

  const Trace& trace_;
  std::vector<int> place_of_;
  std::set<int> places_;  // of the writes
  // A memory, and when it is written: twice the place, and one more if that is not before the node's own reads.
  std::set<std::pair<int, int>> writes_;
};

}  // namespace tiercel
