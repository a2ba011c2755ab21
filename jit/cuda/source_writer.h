// Writes expressions as statements of CUDA C, and gathers the parameters that they need.
#pragma once

#include <fmt/core.h>

#include <map>

#include "jit/loops/kernel_argument.h"

namespace tiercel::cuda {

// Of a value in registers, and of an element in memory.
std::string_view value_type(DType dtype);
std::string_view element_type(DType dtype);

// `op` of two values that have been written.
std::string call_of(ScalarOp op, std::string_view a, std::string_view b);

// Names count from each kernel's start, so layers that repeat have the same source.
class SourceWriter {
 public:
  template <typename... Ts>
  void line(fmt::format_string<Ts...> format, Ts&&... values) {
    text_ += std::string(2 * known_.size(), ' ') + fmt::format(format, std::forward<Ts>(values)...) + "\n";
  }
  // What is computed in a block is forgotten at its end.
  void block(std::string_view head, const std::function<void()>& body);

  std::string fresh(std::string_view prefix) { return fmt::format("{}{}", prefix, names_++); }
  // Each of these writes what is needed, and returns a name or a short expression.
  std::string value(const Expr& x);
  // An `int` where nothing can overflow one, and otherwise a `long long`.
  std::string index(const Sym& x);
  std::string pointer(int node, DType dtype);
  std::string place(const Expr& load) {
    return fmt::format("{}[{}]", pointer(load->id, load->storage), index(load->coords.front()));
  }

  // Says that a value, or a node's memory, or every load of a node, already has a name.
  void bind_value(const Expr& x, std::string name) { known_.back()[x->fingerprint] = std::move(name); }
  void bind_memory(int node, std::string name) { pointers_[node] = std::move(name); }
  void bind_loads(int node, std::string name) { row_values_[node] = std::move(name); }

  const std::string& text() const { return text_; }
  const std::vector<std::string>& parameters() const { return parameters_; }
  const std::vector<KernelArgument>& arguments() const { return arguments_; }

 private:
  std::string remembered(Fingerprint key, std::string_view type, const std::function<std::string()>& compute);
  std::string computation(const Expr& x);
  std::string atom(const AtomPtr& factor);
  std::string scalar_parameter(const Expr& scalar);

  std::string text_;
  std::vector<std::unordered_map<Fingerprint, std::string, Fingerprint::Hash>> known_{1};  // by open block
  std::map<int, std::string> pointers_, row_values_;
  std::map<Fingerprint, std::string> scalars_;
  std::vector<std::string> parameters_;
  std::vector<KernelArgument> arguments_;
  int names_ = 0;
};

std::string_view index_type(const Sym& x);

}  // namespace tiercel::cuda
