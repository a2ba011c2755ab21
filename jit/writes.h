// Where a trace writes over memory, which limits how far a read can be put off.
#pragma once

#include "ir/trace.h"

namespace tiercel {

class Writes {
 public:
  explicit Writes(const Trace& trace);

  // Whether what node `from` reads is still there when the later node `to` runs.
  bool allow_moving(int from, int to) const;
  // Whether anything is written over after node `from` and before node `to`.
  bool any_between(int from, int to) const;

 private:
  struct Write {
    int home, place;
    bool is_scatter;
  };

  const Trace& trace_;
  std::vector<int> place_of_;
  std::vector<Write> writes_;
};

}  // namespace tiercel
