// Guards: everything a trace relied on, as reads along the access paths of its live values. They are checked on every
// call before anything runs, and checking them also gathers the trace's arguments.
#pragma once

#include <forward_list>
#include <span>
#include <string>
#include <vector>

#include "ir/scalar/condition.h"
#include "ir/scalar/expr.h"
#include "runtime/values/object.h"

namespace tiercel {

constexpr std::string_view kSizePath = "{}.shape[{}]";
constexpr std::string_view kStridePath = "{}.stride({})";
constexpr std::string_view kItemPath = "{}[{}]";

// A trace's arguments in one call. A float's symbol holds its bits.
struct Bindings {
  boost::container::small_vector<int64_t, 8> symbols;
  boost::container::small_vector<const Tensor*, 16> tensors;  // by slot
  std::vector<Value> objects;                                 // and whatever else is only passed along
  std::forward_list<Value> found;                             // keeps what was read from objects alive

  std::span<const int64_t> values() const { return {symbols.data(), symbols.size()}; }
  std::span<const Tensor* const> slots() const { return {tensors.data(), tensors.size()}; }
};

// An integer either gives a new symbol its value, or must equal an expression of earlier symbols.
struct IntegerGuard {
  Sym expected;
  bool binds = false;
};

struct Guard {
  // Absent: the object has no such key. NotPlain: the use would run code of the host's.
  enum class Kind : uint8_t { Literal, Opaque, Int, Float, Tensor, Tuple, Object, Absent, NotPlain };

  Kind kind = Kind::Literal;
  std::string path;
  Literal literal;                           // Literal
  IntegerGuard integer;                      // Int
  DType dtype = DType::Float32;              // Tensor
  Device device;                             // Tensor
  bool is_conjugated = false;                // Tensor
  std::vector<IntegerGuard> sizes, strides;  // Tensor
  std::vector<Guard> items;                  // Tuple
  ObjectKind object_kind = ObjectKind::List;
  int same_as = -1;  // Object: an earlier one that it must be
};

// Where a guarded value comes from: a register, or a tensor or an object that an earlier guard has passed.
struct Source {
  // Distance: the bytes to the tensor in slot `key`, or None if the two share no memory.
  enum class Kind : uint8_t { Register, Element, Distance, Field, Size, Keys };

  Kind kind;
  int id;  // the register, the slot or the object
  Access access = Access::Item;
  Literal key;
  std::optional<Sym> index;             // a list's key
  Object::Use use = Object::Use::Read;  // a store reads nothing, and gives None

  // Nothing if the use is not plain. Unbound if the key is absent.
  std::optional<Value> read(const Bindings& bindings) const;
};

struct Guards {
  struct Read {
    Source source;
    Guard guard;
    size_t conditions_first = 0;  // the size conditions that its index may rely on
  };
  // Whether a written input shares memory with any other.
  struct Overlap {
    int slot;
    bool expected;
  };

  std::vector<Read> reads;  // symbols, slots and objects are numbered in the order that these meet them
  std::vector<Condition> size_conditions;
  std::vector<Expr> scalar_conditions;
  std::vector<Overlap> overlaps;
  std::vector<int> distinct_objects;  // stored to or compared, so they must not have become one with another
  std::vector<std::pair<int, int>> slot_registers;  // each slot that is a whole register, and that register
  std::vector<std::string> symbol_paths, slot_paths, object_paths;

  // On failure, fills `why` if it is given.
  bool check(std::span<const Value> frame, Bindings& bindings, std::string* why = nullptr) const;
};

// For each tensor, whether the bytes from its first element to its last meet another's.
boost::container::small_vector<bool, 16> find_overlaps(std::span<const Tensor* const> tensors);

}  // namespace tiercel
