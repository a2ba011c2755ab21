// A Scalar is an i64, and a Variable is a stack slot until sroa has run. With mask registers a Mask is a vector of i1.
// Without, it is a vector of whole lanes, as the CPU holds it: LLVM would pack and unpack an i1 vector at each block.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <set>
#include <string>

#include "jit/kernel/kernel_ir.h"
#include "jit/kernel/target.h"

namespace tiercel::llvm {

constexpr std::string_view kReferenceName = "tiercel_reference";

class Writer {
 public:
  Writer(const KernelIr& kernel, const CpuTarget& cpu)
      : kernel_(kernel), cpu_(cpu), values_(kernel.instructions.size()) {}

  std::string write() &&;

 private:
  struct Value {
    std::string type, name;

    std::string typed() const { return type + " " + name; }
  };
  using Values = std::vector<Value>;

  // module_text.cpp: control flow, operands and memory.
  void write_block(int block);
  Value write(const Instruction& x);
  void write_loop(Reg index);
  Value address(const Instruction& x);
  Value load(const Instruction& x);
  Value load_one(const Instruction& x);
  Value move_apart(Instruction x);
  void store(const Instruction& x);

  const Instruction& at(Reg reg) const { return kernel_.instructions[reg]; }
  Value value(Reg reg);
  std::string vector_of(std::string_view element) const { return fmt::format("<{} x {}>", kernel_.lanes, element); }
  std::string type_of(Type type) const;
  // The vector of integers as wide as a type's lanes.
  std::string bits_of(Type type) const { return vector_of(is_wide(type) ? "i64" : "i32"); }
  Value lanes_of(std::string_view element, const std::function<std::string(int lane)>& each) const;
  Value constant(Type type, int64_t bits) const;
  Value real(Type type, double number) const;
  // From a Mask to a vector of i1, and back. An absent mask has every lane.
  Value truths(Reg mask);
  Value any_of(const Value& truths);
  Value mask_of(const Value& truths);

  template <typename... Args>
  Value emit(const std::string& type, fmt::format_string<Args...> format, Args&&... args) {
    Value result{type, fmt::format("%v{}", names_++)};
    line(fmt::format("{} = {}", result.name, fmt::format(format, std::forward<Args>(args)...)));
    return result;
  }
  void line(const std::string& text) { body_ += "  " + text + "\n"; }
  std::string new_label() { return fmt::format("b{}", names_++); }
  void begin_block(const std::string& label) { body_ += label + ":\n"; }
  Value stack_slot(const std::string& type);
  Value binary(std::string_view op, const Value& a, const Value& b) {
    return emit(a.type, "{} {}, {}", op, a.typed(), b.name);
  }
  Value compare(std::string_view how, const Value& a, const Value& b);
  Value select(const Value& truths, const Value& a, const Value& b) {
    return emit(a.type, "select {}, {}, {}", truths.typed(), a.typed(), b.typed());
  }
  Value cast(std::string_view op, const Value& a, const std::string& type) {
    return a.type == type ? a : emit(type, "{} {} to {}", op, a.typed(), type);
  }
  Value call(const std::string& type, const std::string& function, const Values& arguments);
  // An intrinsic that is named for the type of its first argument, and returns that type.
  Value intrinsic(std::string_view name, const Values& arguments);
  Value splat(const Value& element);
  Value shuffle(const Value& a, const Value& b, const std::function<int(int lane)>& source);
  Value first_lane(const Value& vector);

  // arithmetic.cpp
  Value apply(const Instruction& x);
  Value float_apply(const Instruction& x, const Value& a, const Value& b);
  Value integer_apply(const Instruction& x, const Value& a, const Value& b);
  Value scale(Type type, const Value& x, const Value& n);
  Value exponent(Type type, const Value& x);
  Value floor_divide(const Value& a, const Value& b);
  Value convert(const Instruction& x);
  Value patch(const Instruction& x);
  Value call_reference(const Instruction& x);

  // dot_products.cpp
  // A vector's lanes, each as several narrower elements.
  Value parts_of(Reg reg, std::string_view element);
  Value neighbouring_products(const Value& a, std::string_view widening, const Value& b, int count,
                              std::string_view sum);
  Value with_pairs(const Instruction& x);
  Value with_quads(const Instruction& x);
  Value multiply_bytes(const Instruction& x);
  Value multiply_halves(const Instruction& x);

  const KernelIr& kernel_;
  CpuTarget cpu_;
  Values values_;
  std::string entry_, body_;
  std::set<std::string> declarations_;
  Values reference_slots_;
  int names_ = 0;
};

}  // namespace tiercel::llvm
