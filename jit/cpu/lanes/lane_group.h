// Lowers expressions to Kernel IR for one vector's worth of loop iterations.
#pragma once

#include <map>
#include <unordered_map>

#include "jit/cpu/lanes/kernel_context.h"

namespace tiercel {

class LaneGroup {
 public:
  explicit LaneGroup(KernelContext& context) : context_(&context), k_(&context.k) {}

  // The same group, inside a loop that gives `var` this value plus `further`.
  LaneGroup at(int var, Reg value, int64_t further = 0) const;
  // A group whose lanes run along `var`, from `first` plus `number` vectors. `mask` may be absent.
  LaneGroup along(int var, Reg first, int number, Reg mask) const;

  Reg mask() const { return mask_; }
  void set_row_value(int node, Reg value) { row_values_[node] = value; }
  // The caller knows that offsets between lanes fit in int32, and dividends are below kSmallIndex.
  void assume_small_indices() { has_small_indices_ = true; }

  Reg vector(const Expr& x);
  Reg scalar(const Sym& x);
  // Of a condition on indices alone, in a group with no lanes.
  Reg truth(const Expr& x) { return lower(x); }
  // Where a load would read, in the first lane.
  Reg pointer(const Expr& load);

  // Rounds or wraps a vector to a narrow dtype.
  Reg narrow(Reg value, DType dtype);
  void store(const Expr& destination, Reg value);
  // For a destination that steps by as many elements from lane to lane as there are values, which is a power of two.
  // Each value goes one further than the last.
  void store_by_turns(const Expr& destination, std::vector<Reg> values);

 private:
  struct Binding {
    Reg base;
    int64_t offset;
  };

  // constant + the scalars + lane_step * lane + the terms that vary in some other way
  struct SplitIndex {
    int64_t constant = 0;
    std::vector<Reg> scalars;
    Reg lane_step;
    Sym irregular;
  };

  struct Access {
    enum class Pattern { Uniform, Consecutive, Reversed, EveryOther, Apart, Scattered };

    Pattern pattern;
    Instruction instruction;
  };

  // A Scalar where that is possible, and otherwise a vector.
  Reg lower(const Expr& x);
  Reg lower_uncached(const Expr& x);
  Reg lower_apply(const Expr& x);
  Reg lower_arm(const Expr& choice, bool is_first);
  Reg lower_cast(const Expr& x);
  Reg lower_load(const Expr& x);
  Reg lower_nonnegative(const Sym& x);
  Reg as_vector(Reg reg, DType type);

  SplitIndex split(const Sym& x);
  Reg sum_of_scalars(const SplitIndex& index);
  Reg lower_index(const Sym& x, Type type);
  Reg lower_term(const Term& term, Type type);
  Reg lower_atom(const Atom& atom);
  Reg lower_uncached(const Atom& atom);
  Reg lower_division(const Atom& atom);
  Reg lane_offsets(const SplitIndex& index, Type type);
  Reg as_index_vector(Reg reg, Type type);

  Type lane_type(const Sym& x) const;

  Access access(const Expr& place, bool is_store, bool must_scatter, bool is_conditional);
  Reg load_every_other(Instruction load, const std::function<Reg(const Instruction&)>& emit);
  Reg load_from_pairs(Instruction load, bool takes_second, const std::function<Reg(const Instruction&)>& emit);
  Reg load_reversed(Instruction load, const std::function<Reg(const Instruction&)>& emit);
  // Between a mask and ones and zeros, which can move between lanes.
  Reg from_mask(Reg mask);
  Reg to_mask(Reg numbers);
  Reg to_memory(Reg value, DType dtype);
  Reg from_memory(Reg bits, DType dtype);

  KernelContext* context_;
  KernelBuilder* k_;
  std::map<int, Binding> vars_;
  int along_ = -1, number_ = 0;
  Reg mask_ = kNoReg;
  bool has_small_indices_ = false;
  std::map<int, Reg> row_values_;
  std::unordered_map<Fingerprint, Reg, Fingerprint::Hash> lowered_;
};

}  // namespace tiercel
