// What all parts of one kernel share: its arguments and its scratch memory.
#pragma once

#include <map>
#include <set>

#include "ir/scalar/expr.h"
#include "jit/kernel/kernel_builder.h"
#include "jit/loops/kernel_argument.h"

namespace tiercel {

constexpr int64_t kCacheLine = 64;

struct LoweredKernel {
  KernelIr ir;
  std::vector<KernelArgument> arguments;
  Sym tasks;
  Sym cost;           // in vector instructions times lanes
  Sym largest_task;   // its cost, or 0 if tasks are alike
  Sym scratch_bytes;  // per thread

  // For the verifier.
  std::vector<std::pair<Sym, Sym>> scratch_pieces;  // the offset and the bytes of each
  std::vector<std::pair<Reg, Sym>> data_indices;    // values that an op has checked to lie below a bound
};

class KernelContext {
 public:
  // A row buffer holds `row_width` rows side by side.
  KernelContext(int lanes, int row_width, std::set<int> written)
      : k(lanes), row_width_(row_width), written_(std::move(written)) {}

  KernelBuilder k;

  Reg parameter(int number) { return k.pure({.code = Code::Parameter, .imm = number}); }
  Reg pointer_to(int node);
  // A Scalar, for an expression that does not vary inside the kernel.
  Reg invariant(const Expr& x);
  Reg invariant(const Sym& x) { return invariant(position(x)); }
  bool is_written(int node) const { return written_.contains(node); }
  void note_data_index(Reg value, const Sym& bound) { data_indices_.emplace_back(value, bound); }

  // Returns the new piece's offset.
  Sym add_scratch(const Sym& bytes);
  Reg scratch_at(const Sym& offset);
  void add_row_buffer(int node, const Sym& bytes_per_row);
  void share_row_buffer(int node, int owner);
  bool is_row_buffer(int node) const { return row_buffers_.contains(node); }
  int row_width() const { return row_width_; }

  // Runs `body` on each of this call's tasks. A task's number is given as digits in these bases, slowest first.
  void for_each_task(const Sizes& bases, const std::function<void(const std::vector<Reg>& digits)>& body);
  LoweredKernel finish(Sym cost, Sym largest_task = 0) &&;

 private:
  Reg argument(const KernelArgument& wanted);

  int row_width_;
  std::set<int> written_;
  std::map<int, Sym> row_buffers_;  // offsets in the scratch
  Sym scratch_bytes_, tasks_ = 1;
  std::vector<KernelArgument> arguments_;
  std::vector<std::pair<Sym, Sym>> scratch_pieces_;
  std::vector<std::pair<Reg, Sym>> data_indices_;
};

}  // namespace tiercel
