// A graph: a function with eager PyTorch's semantics. Views and in-place ops stay as they were written.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph/literal.h"

namespace tiercel {

struct Op;
struct Graph;

// A variable. Parameters are numbered first.
struct Register {
  int id;
};

struct Operand {
  std::variant<Literal, Register, std::vector<Operand>> value;
};

// Control flow is written in line: If ... [Else ...] End, and Loop ... End, which repeats until a Break.
struct Node {
  enum class Kind : uint8_t { Op, If, Else, Loop, End, Break, Continue, Return };

  std::string name;           // in full, as in "aten.add.Tensor"
  std::vector<Operand> args;  // If: a bool. Return: the value
  std::vector<std::pair<std::string, Operand>> kwargs;
  const Op* op = nullptr;  // null if only a host can run it
  Kind kind = Kind::Op;
  int result = -1;     // the register that an Op assigns
  std::string source;  // where the user wrote it, if that is known
  // A region: a function with its own variants, which all its callers share. The node has its name, and no kwargs.
  std::shared_ptr<const Graph> callee;
  std::string module;  // the path of the module whose code it is, if that is known
};

// Like Python's annotations, these are not enforced. A named dimension, an `int` and a `float` are symbolic from the
// first call, and those with one name share a symbol for as long as their values agree.
struct Annotation {
  enum class Kind : uint8_t { Absent, Int, Float, Tensor };
  using Dim = std::variant<int64_t, std::string>;

  Kind kind = Kind::Absent;
  DType dtype = DType::Float32;
  std::vector<Dim> dims;
};

struct Parameter {
  std::string name;
  Annotation annotation;
};

struct Graph {
  std::string name = "graph";
  std::vector<Parameter> parameters;
  std::vector<std::string> locals;  // the names of the other registers; a temporary's is empty
  std::vector<Node> nodes;
  Operand result;

  int register_count() const { return static_cast<int>(parameters.size() + locals.size()); }
  std::string register_name(int id) const;
  // Parameters must all have been added.
  Register add_local(std::string local = {});
  // For add_op, in ir/ops/op_nodes.h. If the node names no result, it gets a new temporary.
  Register append(Node node);
  void require_node_count(size_t count) const;
  void add_control(Node::Kind kind, std::vector<Operand> args = {}, std::string source = {});
};

// The op that `a = b` is.
constexpr std::string_view kAssign = "builtins.assign";
// The op that ends a segment, so that what is no longer needed is freed.
constexpr std::string_view kBoundary = "tiercel.boundary.default";
// The op that makes the condition of an If.
constexpr std::string_view kTruth = "operator.truth";

// Whether it calls a function by name. If it has no callee, the function is found when the call is made.
inline bool is_call(const Node& node) {
  return node.kind == Node::Kind::Op && node.name.find('.') == std::string::npos;
}

void for_each_register(const Operand& operand, const std::function<void(int)>& visit);
void for_each_register(const Node& node, const std::function<void(int)>& visit);

}  // namespace tiercel
