// A graph: a function with eager PyTorch's semantics. Views and in-place ops stay as they were written.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/literal.h"

namespace tiercel {

struct Op;

// Parameters are numbered first, and then each node's result.
struct Register {
  int id;
};

struct Operand {
  std::variant<Literal, Register, std::vector<Operand>> value;
};

struct Node {
  std::string name;  // in full, as in "aten.add.Tensor"
  std::vector<Operand> args;
  std::vector<std::pair<std::string, Operand>> kwargs;
  const Op* op = nullptr;  // null if only a host can run it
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
  std::vector<Node> nodes;
  Operand result;

  int register_count() const { return static_cast<int>(parameters.size() + nodes.size()); }
  int register_of(int node) const { return static_cast<int>(parameters.size()) + node; }
  std::string register_name(int id) const;
  // Looks the op up by name. Parameters must all have been added.
  Register add(Node node);
};

void for_each_register(const Operand& operand, const std::function<void(int)>& visit);
void for_each_register(const Node& node, const std::function<void(int)>& visit);

// For each register, the last node that reads it: nodes.size() if it is returned, and -1 if nothing reads it.
std::vector<int> last_uses(const Graph& graph);

// Raises unless names are distinct, values are defined before use, and each known op's arguments fit its schema.
void verify(const Graph& graph);

}  // namespace tiercel
