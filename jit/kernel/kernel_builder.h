// Builds Kernel IR. A pure instruction goes into the outermost block that has its operands, and is made only once, so
// hoisting and sharing need no pass.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <unordered_map>

#include "jit/kernel/kernel_ir.h"

namespace tiercel {

struct Range {
  Reg begin, end;
};

class KernelBuilder {
 public:
  explicit KernelBuilder(int lanes);

  int lanes() const { return kernel_.lanes; }
  Type type(Reg reg) const { return kernel_.instructions[reg].type; }
  const Instruction& instruction(Reg reg) const { return kernel_.instructions[reg]; }
  // Whether all lanes are known to be equal.
  bool is_uniform(Reg reg) const { return facts_[reg].uniform; }
  void declare_uniform(Reg reg) { facts_[reg].uniform = true; }
  // How many loops are around it.
  int depth(Reg reg) const { return facts_[reg].depth; }
  std::optional<int64_t> constant_value(Reg reg) const;

  Reg pure(Instruction instruction);
  // Stays where it is put: an effect, or a load of memory that the kernel writes.
  Reg here(Instruction instruction);

  Reg constant(Type type, int64_t bits);
  Reg scalar(int64_t value) { return constant(Type::Scalar, value); }
  Reg broadcast(Type type, Reg scalar);
  Reg lanes_below(Reg count);
  // Operands have one type, except for a Select's condition.
  Reg apply(ScalarOp op, Reg a, Reg b = kNoReg, Reg c = kNoReg);
  Reg add(Reg a, Reg b) { return apply(ScalarOp::Add, a, b); }

  Reg subtract(Reg a, Reg b) { return apply(ScalarOp::Sub, a, b); }
  Reg multiply(Reg a, Reg b) { return apply(ScalarOp::Mul, a, b); }
  Reg multiply_add(Reg a, Reg b, Reg c) {
    return is_float(type(a)) ? apply(ScalarOp::Fma, a, b, c) : add(multiply(a, b), c);
  }
  Reg lesser(Reg a, Reg b) { return apply(ScalarOp::Min, a, b); }
  Reg greater(Reg a, Reg b) { return apply(ScalarOp::Max, a, b); }
  Reg plus(Reg a, int64_t b) { return add(a, scalar(b)); }
  Reg times(Reg a, int64_t b) { return multiply(a, scalar(b)); }
  Reg overlap(Range a, Range b) {
    return apply(ScalarOp::And, apply(ScalarOp::Less, a.begin, b.end), apply(ScalarOp::Less, b.begin, a.end));
  }
  Reg floor_divide(Reg a, Reg b);
  Reg offset(Reg pointer, Reg elements, DType element);
  Reg shuffle(Shuffle how, Reg a, Reg b);
  // Every lane gets the result.
  Reg across_lanes(ScalarOp op, Reg x);
  // As many vectors as there are lanes.
  void transpose(std::vector<Reg>& square);
  // The lanes of both by turns, and the reverse.
  std::array<Reg, 2> zip(Reg even, Reg odd);
  std::array<Reg, 2> unzip(Reg first, Reg second);
  Reg reversed(Reg x);
  Reg convert(Type type, Reg x) { return this->type(x) == type ? x : pure({Code::Convert, type, x}); }

  Reg variable(Reg initial) { return here({Code::Variable, type(initial), initial}); }
  void assign(Reg variable, Reg value) { here({Code::Assign, type(variable), variable, value}); }
  void accumulate(Reg variable, Reg a, Reg b);
  void loop(Reg begin, Reg end, int64_t step, const std::function<void(Reg index)>& body);
  // `truth` is a Scalar.
  void when(Reg truth, const std::function<void()>& body);
  // Each call of `body` makes a chain of values with no effects. They are then woven together, since a CPU looks only
  // so far ahead for work that need not wait.
  void side_by_side(size_t count, const std::function<void(size_t)>& body);
  bool is_weaving() const { return is_weaving_; }
  // Nothing that `body` makes is hoisted out of it or shared with the rest, so it holds no register elsewhere.
  void isolated(const std::function<void()>& body);

  // Without the instructions that nothing needs.
  KernelIr finish() &&;

 private:
  struct Facts {
    int depth;
    bool uniform;
  };

  Reg record(const Instruction& instruction, int depth);
  std::optional<Reg> simplify(ScalarOp op, Reg a, Reg b);

  KernelIr kernel_;
  std::vector<Facts> facts_;
  std::vector<int> open_blocks_;
  int least_depth_ = 0;
  bool is_weaving_ = false;
  std::unordered_map<Fingerprint, Reg, Fingerprint::Hash> made_;
};

}  // namespace tiercel
