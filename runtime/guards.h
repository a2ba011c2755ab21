// Guards: everything a trace relied on, as a tree over the access paths of its live values. They are checked on every
// call before anything runs, and checking them also gathers the trace's arguments.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/condition.h"
#include "ir/expr.h"
#include "runtime/value.h"

namespace tiercel {

constexpr std::string_view kSizePath = "{}.shape[{}]";
constexpr std::string_view kStridePath = "{}.stride({})";
constexpr std::string_view kItemPath = "{}[{}]";

// A trace's arguments in one call. A float's symbol holds its bits.
struct Bindings {
  boost::container::small_vector<int64_t, 8> symbols;
  boost::container::small_vector<const Tensor*, 16> tensors;  // by slot

  std::span<const int64_t> values() const { return {symbols.data(), symbols.size()}; }
};

// An integer either gives a new symbol its value, or must equal an expression of earlier symbols.
struct IntegerGuard {
  Sym expected;
  bool binds = false;
};

struct Guard {
  // An Item is the one element of a tensor that an earlier guard has passed.
  enum class Kind : uint8_t { Literal, Opaque, Int, Float, Tensor, List, Item };

  Kind kind;
  std::string path;
  Literal literal;                           // Literal
  IntegerGuard integer;                      // Int
  DType dtype = DType::Float32;              // Tensor
  std::vector<IntegerGuard> sizes, strides;  // Tensor
  std::vector<Guard> items;                  // List, Item
  int slot = 0;  // Item
};

struct Guards {
  struct Root {
    int register_id;
    Guard guard;
  };

  // Whether a written input shares memory with any other.
  struct Overlap {
    int slot;
    bool expected;
  };

  std::vector<Root> roots;  // symbols and slots are numbered in the order that this tree meets them
  std::vector<Condition> size_conditions;
  std::vector<Expr> scalar_conditions;
  std::vector<Overlap> overlaps;
  std::vector<std::string> symbol_paths, slot_paths;

  // On failure, fills `why` if it is given.
  bool check(std::span<const Value> frame, Bindings& bindings, std::string* why = nullptr) const;
};

// For each tensor, whether the bytes from its first element to its last meet another's.
boost::container::small_vector<bool, 16> find_overlaps(std::span<const Tensor* const> tensors);

}  // namespace tiercel
