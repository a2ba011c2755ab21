// An exported graph's nodes, as nodes of a Graph. Subgraphs are written in line.
#pragma once

#include <set>

#include "ir/exported/schema.h"
#include "ir/graph/graph.h"

namespace tiercel::exported {

using Operands = std::vector<Operand>;

// Autocast, for the tensors that were on one kind of device at export.
struct Autocast {
  bool is_on = false;
  DType dtype = DType::BFloat16;
  bool has_gpu_rules = false;

  std::optional<DType> dtype_if_on() const { return is_on ? std::optional(dtype) : std::nullopt; }
};

struct Autocasts {
  // Every tensor runs on the CPU, so the caller's autocast reaches them all.
  static Autocasts of_caller(std::optional<DType> dtype);

  Autocast cpu, gpu;
  bool is_callers_on = false;  // the dtypes in the file are then not those of the run
};

// Has PyTorch run an op on a tensor, with these keywords, which are arguments as the file would write them.
Operand hand_over_op(Graph& graph, const std::string& label, std::string_view op, const Operand& tensor,
                     const Json& keywords);

class Translator {
 public:
  // `body` is the whole program's graph or a subgraph.
  Translator(const Json& body, Graph& graph, Autocasts autocasts) : body_(body), graph_(graph), autocasts_(autocasts) {}

  // Returns its outputs.
  Operands translate(const Operands& inputs) &&;

 private:
  Operand operand_of(const Choice& argument) const;
  Operands items_of(const Json& input) const;
  void bind(const Choice& output, const Operand& value);
  Operand emit(std::string_view op, Operands args, int result = -1);
  Operands unpacked(const Operand& tuple, size_t count);

  void add_op(const std::string& name, const Json& node);
  void bind_all(const Json& outputs, const Operand& result);

  // These are in autocast.cpp.
  Autocasts autocasts_in(const Json& block_inputs) const;
  const Json& meta_of(const Choice& argument) const;
  bool is_on_gpu(const Json& node) const;
  const Autocast& autocast_of(const Json& node) const { return is_on_gpu(node) ? autocasts_.gpu : autocasts_.cpu; }
  // Nothing, if only PyTorch can tell what autocast does to it.
  std::optional<Operands> autocast_operands(const std::string& name, const Json& node);
  std::optional<DType> recorded_dtype(const Json& node) const;
  Operand converted(const Choice& argument, const std::function<Operand(const Operand&)>& convert);

  // This is in gpu_attention.cpp. It returns false for any other node.
  bool add_gpu_attention(std::string_view name, const Json& node);

  // These are in handover.cpp.
  bool is_read_later(const std::string& name);
  void hand_over(const std::string& label, const Json& nodes);
  void add_transform();

  // These are in higher_order.cpp. The first returns nothing for an op that it does not know.
  std::optional<Operands> add_higher_order(std::string_view name, const Json& inputs);
  Operands subgraph(const Json& input, const Operands& arguments, const Autocasts& autocasts);
  Operands add_cond(const Json& inputs);
  Operands add_while_loop(const Json& inputs);
  Operands add_scan(const Json& body, const Operands& initial, const Operands& sequences, const Operands& others);
  void break_unless(const Operand& condition);

  const Json& body_;
  Graph& graph_;
  Autocasts autocasts_;
  std::unordered_map<std::string, Operand> values_;
  std::string source_, module_;                         // of the node being translated
  size_t next_ = 0;                                     // the node after that one
  std::unordered_map<std::string, size_t> last_reads_;  // by name, once one has been asked for
  int depth_ = 0;
};

}  // namespace tiercel::exported
