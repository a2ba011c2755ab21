// The op table. An op is defined once, by a schema and a body. The body checks its arguments, applies eager's rules for
// sizes, dtype and strides, and tells the builder what to compute and what to write; every tier runs what it said.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "ir/builder/arg.h"
#include "ir/graph/schema.h"

namespace tiercel {

using OpBody = std::function<Arg(Builder&, const Args&)>;

struct Op {
  std::string name;       // "aten.add.Tensor"
  std::string signature;  // what `schema` was parsed from
  Schema schema;
  OpBody body;
  // PyTorch defines it in terms of other ops too, so a front end that has PyTorch may as well expand it.
  bool is_composite = false;

  // One argument per formal.
  Arg record(Builder& builder, std::vector<Arg> args) const;
};

class OpTable {
 public:
  // A name with no namespace is ATen's.
  void define(std::string_view signature, OpBody body);
  // An op that writes what `body` returns to its first argument.
  void define_inplace(std::string_view signature, const OpBody& body);
  // Both: the second has `_` added to its name.
  void define_with_inplace(std::string_view signature, const OpBody& body);

  // The ops that are defined from here on are composite.
  void begin_composites() { in_composites_ = true; }

  const std::deque<Op>& ops() const { return ops_; }

 private:
  std::deque<Op> ops_;
  bool in_composites_ = false;
};

const std::deque<Op>& all_ops();
const Op* find_op(std::string_view name);
// The overloads of "aten.add", in order of definition.
std::vector<const Op*> find_overloads(std::string_view name);

// Records one op from another's body. Arguments left off take their defaults.
Arg invoke(Builder& builder, std::string_view name, std::vector<Arg> args);

}  // namespace tiercel
