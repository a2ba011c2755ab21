// Lowers expressions to Kernel IR for one vector's worth of loop iterations.
#pragma once

#include <map>
#include <unordered_map>

#include "ir/expr.h"
#include "jit/kernel_builder.h"
#include "jit/loop_ir.h"

namespace tiercel {

// What a kernel is given: a node's address, or a value that depends only on the trace's symbols.
struct KernelArgument {
  int node = -1;
  Expr scalar;
};

// What all of a kernel's lane groups share.
class KernelContext {
 public:
  // A row buffer holds `row_width` rows side by side.
  KernelContext(const Nest& nest, int lanes, int row_width);

  KernelBuilder k;

  Reg parameter(int number) { return k.pure({.code = Code::Parameter, .imm = number}); }
  Reg pointer_to(int node);
  // A Scalar, for an expression that does not vary inside the kernel.
  Reg invariant(const Expr& x);
  Reg invariant(const Sym& x) { return invariant(position(x)); }
  bool is_written(int node) const { return written_.contains(node); }
  bool is_row_buffer(int node) const { return scratch_offsets_.contains(node); }
  int row_width() const { return row_width_; }

  const std::vector<KernelArgument>& arguments() const { return arguments_; }
  const Sym& scratch_bytes() const { return scratch_bytes_; }

 private:
  Reg argument(const KernelArgument& wanted);

  int row_width_;
  std::set<int> written_;
  std::map<int, Sym> scratch_offsets_;
  Sym scratch_bytes_;
  std::vector<KernelArgument> arguments_;
};

class LaneGroup {
 public:
  explicit LaneGroup(KernelContext& context) : context_(&context), k_(&context.k) {}

  // The same group, inside a loop that gives `var` this value.
  LaneGroup at(int var, Reg value) const;
  // A group whose lanes run along `var`, from `first` plus `number` vectors. `mask` may be absent.
  LaneGroup along(int var, Reg first, int number, Reg mask) const;

  Reg mask() const { return mask_; }
  void set_row_value(int node, Reg value) { row_values_[node] = value; }

  Reg vector(const Expr& x);
  Reg scalar(const Sym& x);
  // Rounds or wraps a vector to a narrow dtype.
  Reg narrow(Reg value, DType dtype);
  void store(const Expr& destination, Reg value);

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
    enum class Pattern { Uniform, Consecutive, Scattered };

    Pattern pattern;
    Instruction instruction;
  };

  // A Scalar where that is possible, and otherwise a vector.
  Reg lower(const Expr& x);
  Reg lower_uncached(const Expr& x);
  Reg lower_apply(const Expr& x);
  Reg lower_cast(const Expr& x);
  Reg lower_load(const Expr& x);
  Reg lower_nonnegative(const Sym& x);
  Reg as_vector(Reg reg, DType type);

  SplitIndex split(const Sym& x);
  Reg sum_of_scalars(const SplitIndex& index);
  Reg lower_index(const Sym& x, Type type);
  Reg lower_term(const Term& term, Type type);
  Reg lower_atom(const Atom& atom);
  Reg lower_division(const Atom& atom);
  Reg lane_offsets(const SplitIndex& index, Type type);
  Reg as_index_vector(Reg reg, Type type);

  Access access(const Expr& place, bool must_scatter);
  Reg to_memory(Reg value, DType dtype);
  Reg from_memory(Reg bits, DType dtype);

  KernelContext* context_;
  KernelBuilder* k_;
  std::map<int, Binding> vars_;
  int along_ = -1, number_ = 0;
  Reg mask_ = kNoReg;
  std::map<int, Reg> row_values_;
  std::unordered_map<Fingerprint, Reg, Fingerprint::Hash> lowered_;
};

}  // namespace tiercel
