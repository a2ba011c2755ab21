// Evaluates expressions a block of elements at a time, so that the cost of interpreting is paid once per block.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/scalar/expr.h"
#include "runtime/values/elements.h"

namespace tiercel {

class BlockProgram {
 public:
  static constexpr int kBlock = 256;
  static constexpr size_t kRegisterBytes = kBlock * sizeof(Bits);

  // An index: linear in the loop variables, plus a register for whatever is not.
  struct Address {
    int64_t constant = 0, step = 0;
    std::vector<std::pair<int, int64_t>> terms;
    int offsets = -1;
    int64_t length = INT64_MAX;  // of the memory that it points into
  };

  using BytesOf = std::function<int64_t(int node)>;

  // A block runs along the variable `along`. `memory` holds each trace node's address.
  BlockProgram(int along, std::span<std::byte* const> memory, BytesOf bytes_of)
      : along_(along), memory_(memory), bytes_of_(std::move(bytes_of)) {}

  // Expressions must be addressed and free of symbols. Returns the register that will hold the value.
  int add(const Expr& x);
  Address add_place(const Expr& load);
  size_t bytes() const { return instructions_.size() * kRegisterBytes; }

  // One thread's run of the program, in `bytes()` bytes.
  class Run {
   public:
    Run(const BlockProgram& program, std::byte* registers);
    // `vars` holds each loop variable's value at the block's first element. False if a load strays from its memory.
    [[nodiscard]] bool evaluate(const int64_t* vars, int count);
    std::byte* operator[](int reg) const { return reg < 0 ? nullptr : registers_ + reg * kRegisterBytes; }
    Places places(const Address& address, const int64_t* vars) const;

   private:
    const BlockProgram& program_;
    std::byte* registers_;
  };

 private:
  struct Instruction {
    enum class Kind : uint8_t { Constant, Index, Load, Apply };

    Kind kind;
    DType dtype = DType::Int64;
    Bits bits = 0;
    Address address;
    const std::byte* memory = nullptr;
    BlockFunction function = nullptr;
    int a = -1, b = -1, c = -1;
  };

  int push(Instruction instruction);
  Address add_address(const Sym& index);
  int add_index(const Sym& index);
  int add_atom(const AtomPtr& atom);
  int on_indices(BlockFunction function, int a, int b);

  int along_;
  std::span<std::byte* const> memory_;
  BytesOf bytes_of_;
  std::vector<Instruction> instructions_;  // each writes the register of its own number
  std::unordered_map<Fingerprint, int, Fingerprint::Hash> registers_;
};

}  // namespace tiercel
