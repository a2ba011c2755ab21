// One call of a Function, while it runs.
#pragma once

#include <algorithm>
#include <span>

#include "runtime/function.h"

namespace tiercel {

// See Executor::precedence.
class TierOfCall {
 public:
  void note(Tier tier, int precedence) {
    if (precedence < precedence_) return;
    lowest_ = precedence > precedence_ ? tier : std::min(tier, lowest_);
    precedence_ = precedence;
  }
  Tier get() const { return lowest_; }

 private:
  Tier lowest_ = Tier::Interpreter;
  int precedence_ = -1;
};

struct Function::Call {
  Host& host;
  Value::List frame;  // by register
  TierOfCall tier;
  bool is_interpreted = false;  // since a store that cannot be replayed
  bool has_changed_metadata = false;
};

Value resolve(const Graph& graph, const Operand& operand, std::span<const Value> frame);

}  // namespace tiercel
