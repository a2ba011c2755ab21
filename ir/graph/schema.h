// An op's signature, in ATen's notation without the results: "add.Tensor(Tensor self, Tensor other, *, Scalar
// alpha=1)".
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph/graph.h"

namespace tiercel {

struct Formal {
  std::string name;
  std::string type;  // without list brackets, `?` and alias marks
  bool is_list = false;
  bool optional = false;
  bool keyword_only = false;
  bool written = false;
  std::optional<Operand> default_value;
};

struct Schema {
  std::string name;
  std::vector<Formal> formals;

  static Schema parse(std::string_view text);

  // Why the node's arguments do not fit, if they do not. ATen lets a number stand for a tensor; `strict` does not.
  std::optional<std::string> mismatch(const Node& node, bool strict) const;
  // One operand per formal, defaults included. The node must fit.
  std::vector<const Operand*> bind(const Node& node) const;
};

}  // namespace tiercel
