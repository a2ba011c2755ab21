// The op table. An op is defined once, by a schema and a body. The body checks its arguments, applies eager's rules for
// sizes, dtype and strides, and tells the builder what to compute and what to write; every tier runs what it said.
#pragma once

#include <deque>
#include <functional>
#include <map>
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
  // For a call with a complex tensor, number or dtype. Without one, such a call is Unsupported.
  OpBody complex_body;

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

  // These three take ops that are already defined: "add" is each of its overloads, and "add.Tensor" is one.
  void define_complex(std::initializer_list<std::string_view> names, const std::function<OpBody(const Op&)>& body_for);
  // An in-place form, if the op has one, writes what `body` returns.
  void define_complex_with_inplace(std::string_view name, const OpBody& body);
  // Their own bodies are right for complex calls.
  void admit_complex(std::initializer_list<std::string_view> names);

  // The ops that are defined from here on are composite.
  void begin_composites() { in_composites_ = true; }

  const std::deque<Op>& ops() const { return ops_; }

 private:
  std::vector<Op*> named(std::string_view name);

  std::deque<Op> ops_;
  std::multimap<std::string_view, Op*> by_family_;  // "aten.add"
  bool in_composites_ = false;
};

// A complex tensor, number or dtype, or a tuple that holds one.
bool is_complex(const Arg& arg);

const std::deque<Op>& all_ops();
const Op* find_op(std::string_view name);
// The overloads of "aten.add", in order of definition.
std::vector<const Op*> find_overloads(std::string_view name);

// Records one op from another's body. Arguments left off take their defaults.
Arg invoke(Builder& builder, std::string_view name, std::vector<Arg> args);

}  // namespace tiercel
