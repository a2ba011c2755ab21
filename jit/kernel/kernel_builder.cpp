#include "jit/kernel/kernel_builder.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "ir/scalar/expr.h"

namespace tiercel {

KernelBuilder::KernelBuilder(int lanes) : kernel_{lanes, {}, {{}}}, open_blocks_{0} {}

std::optional<int64_t> KernelBuilder::constant_value(Reg reg) const {
  if (reg == kNoReg || kernel_.instructions[reg].code != Code::Constant) return std::nullopt;
  return kernel_.instructions[reg].imm;
}

Reg KernelBuilder::record(const Instruction& instruction, int depth) {
  const Code code = instruction.code;
  const bool makes_lanes = code == Code::LaneNumbers || code == Code::LanesBelow || code == Code::Load ||
                           code == Code::LoadApart || code == Code::Variable || code == Code::Shuffle ||
                           (code == Code::Constant && instruction.type == Type::Mask);
  const bool uniform = instruction.type == Type::Scalar ||
                       (!makes_lanes && std::ranges::all_of(instruction.operands(),
                                                            [&](Reg x) { return x == kNoReg || is_uniform(x); }));
  kernel_.instructions.push_back(instruction);
  facts_.push_back({depth, uniform});
  return static_cast<Reg>(facts_.size()) - 1;
}

Reg KernelBuilder::here(Instruction instruction) {
  return kernel_.blocks[open_blocks_.back()].emplace_back(
      record(instruction, static_cast<int>(open_blocks_.size()) - 1));
}

Reg KernelBuilder::pure(Instruction instruction) {
  int deepest = least_depth_;
  for (const Reg operand : instruction.operands()) {
    if (operand == kNoReg) continue;
    if (kernel_.instructions[operand].code == Code::Variable) return here(instruction);
    deepest = std::max(deepest, depth(operand));
  }
  Hasher hasher;
  instruction.hash_into(hasher);
  const auto [entry, fresh] = made_.try_emplace(hasher.finish());
  if (fresh) entry->second = kernel_.blocks[open_blocks_[deepest]].emplace_back(record(instruction, deepest));
  return entry->second;
}

Reg KernelBuilder::constant(Type type, int64_t bits) {
  const bool is_narrow = type == Type::I32 || type == Type::F32;
  return pure({.code = Code::Constant, .type = type, .imm = is_narrow ? static_cast<int32_t>(bits) : bits});
}

Reg KernelBuilder::broadcast(Type type, Reg scalar) {
  const std::optional<int64_t> bits = constant_value(scalar);
  if (!bits) return pure({Code::Broadcast, type, scalar});
  return constant(type, type == Type::Mask ? *bits * ((1 << lanes()) - 1) : *bits);
}

Reg KernelBuilder::lanes_below(Reg count) {
  const std::optional<int64_t> known = constant_value(count);
  return known ? constant(Type::Mask, (1 << std::min<int64_t>(*known, lanes())) - 1)
               : pure({Code::LanesBelow, Type::Mask, count});
}

Reg KernelBuilder::floor_divide(Reg a, Reg b) {
  const std::optional<int64_t> x = constant_value(a);
  const std::optional<int64_t> y = constant_value(b);
  if (x && y) return scalar((Sym(*x) / *y).constant_term());
  return y == 1 ? a : pure({Code::FloorDiv, Type::Scalar, a, b});
}

Reg KernelBuilder::offset(Reg pointer, Reg elements, DType element) {
  if (constant_value(elements) == 0) return pointer;
  return pure({.code = Code::Offset, .a = pointer, .b = elements, .imm = size_of(element)});
}

Reg KernelBuilder::shuffle(Shuffle how, Reg a, Reg b) {
  return pure({.code = Code::Shuffle, .type = type(a), .a = a, .b = b, .imm = how.encoded()});
}

Reg KernelBuilder::across_lanes(ScalarOp op, Reg x) {
  for (int distance = lanes() / 2; distance > 0; distance /= 2)
    x = apply(op, x, pure({.code = Code::SwapLanes, .type = type(x), .a = x, .imm = distance}));
  return x;
}

void KernelBuilder::transpose(std::vector<Reg>& square) {
  for (int width = lanes() / 2; width > 0; width /= 2) {
    for (int row = 0; row < lanes(); ++row) {
      if (row & width) continue;
      const Reg low = shuffle({Shuffle::Kind::Low, width}, square[row], square[row + width]);
      square[row + width] = shuffle({Shuffle::Kind::High, width}, square[row], square[row + width]);
      square[row] = low;
    }
  }
}

std::array<Reg, 2> KernelBuilder::zip(Reg even, Reg odd) {
  std::array both = {even, odd};
  for (int width = 1; width < lanes(); width *= 2)
    both = {shuffle({Shuffle::Kind::Low, width}, both[0], both[1]),
            shuffle({Shuffle::Kind::High, width}, both[0], both[1])};
  return both;
}

std::array<Reg, 2> KernelBuilder::unzip(Reg first, Reg second) {
  std::array both = {first, second};
  for (int width = lanes() / 2; width > 0; width /= 2)
    both = {shuffle({Shuffle::Kind::Low, width}, both[0], both[1]),
            shuffle({Shuffle::Kind::High, width}, both[0], both[1])};
  return both;
}

Reg KernelBuilder::reversed(Reg x) {
  for (int distance = 1; distance < lanes(); distance *= 2)
    x = pure({.code = Code::SwapLanes, .type = type(x), .a = x, .imm = distance});
  return x;
}

std::optional<Reg> KernelBuilder::simplify(ScalarOp op, Reg a, Reg b) {
  if (b == kNoReg || op == ScalarOp::Select || is_float(type(a)) || type(a) == Type::Mask) return std::nullopt;
  const std::optional<int64_t> x = constant_value(a);
  const std::optional<int64_t> y = constant_value(b);
  if (x && y && type(a) == Type::Scalar)
    return scalar(static_cast<int64_t>(tiercel::apply(op, position(*x), position(*y))->bits));
  if (((op == ScalarOp::Add || op == ScalarOp::Sub) && y == 0) || (op == ScalarOp::Mul && (y == 1 || x == 0))) return a;
  if ((op == ScalarOp::Add && x == 0) || (op == ScalarOp::Mul && (x == 1 || y == 0))) return b;
  return std::nullopt;
}

Reg KernelBuilder::apply(ScalarOp op, Reg a, Reg b, Reg c) {
  if (const std::optional<Reg> simpler = simplify(op, a, b)) return *simpler;
  // Emitters take a constant best on the right.
  if ((op == ScalarOp::Add || op == ScalarOp::Mul || op == ScalarOp::Fma) && constant_value(a)) std::swap(a, b);
  const Type operands = type(op == ScalarOp::Select ? b : a);
  return pure({.code = Code::Apply,
               .type = is_comparison(op) && operands != Type::Scalar ? Type::Mask : operands,
               .a = a,
               .b = b,
               .c = c,
               .op = op});
}

void KernelBuilder::accumulate(Reg variable, Reg a, Reg b) {
  if (!is_float(type(variable))) return assign(variable, multiply_add(a, b, variable));
  here({Code::Accumulate, type(variable), variable, a, b});
}

void KernelBuilder::loop(Reg begin, Reg end, int64_t step, const std::function<void(Reg index)>& body) {
  const std::optional<int64_t> first = constant_value(begin);
  const std::optional<int64_t> limit = constant_value(end);
  if (begin == end || (first && limit && *first >= *limit)) return;
  if (first && limit && *first + step >= *limit) return body(begin);
  const int block = static_cast<int>(kernel_.blocks.size());
  const Reg index = record({.code = Code::Loop, .a = begin, .b = end, .imm = step, .body = block},
                           static_cast<int>(open_blocks_.size()));
  kernel_.blocks.emplace_back();
  open_blocks_.push_back(block);
  body(index);
  open_blocks_.pop_back();
  // Only now, so that whatever the body hoisted comes before the loop.
  kernel_.blocks[open_blocks_.back()].push_back(index);
}

void KernelBuilder::when(Reg truth, const std::function<void()>& body) {
  loop(scalar(0), truth, 1, [&](Reg) { isolated(body); });
}

void KernelBuilder::side_by_side(size_t count, const std::function<void(size_t)>& body) {
  const auto block = [&]() -> std::vector<Reg>& { return kernel_.blocks[open_blocks_.back()]; };
  const size_t start = block().size();
  std::vector<std::deque<Reg>> chains;
  std::set<Reg> waiting;
  is_weaving_ = count > 1;
  for (size_t chain = 0; chain < count; ++chain) {
    body(chain);
    chains.emplace_back(block().begin() + static_cast<ptrdiff_t>(start), block().end());
    waiting.insert(chains.back().begin(), chains.back().end());
    block().resize(start);
  }
  is_weaving_ = false;
  while (!waiting.empty()) {
    for (std::deque<Reg>& chain : chains) {
      const auto waits = [&](Reg operand) { return waiting.contains(operand); };
      if (chain.empty() || std::ranges::any_of(instruction(chain.front()).operands(), waits)) continue;
      waiting.erase(block().emplace_back(chain.front()));
      chain.pop_front();
    }
  }
}

void KernelBuilder::isolated(const std::function<void()>& body) {
  auto outside = std::exchange(made_, {});
  const int depth = std::exchange(least_depth_, static_cast<int>(open_blocks_.size()) - 1);
  body();
  least_depth_ = depth;
  made_ = std::move(outside);
}

KernelIr KernelBuilder::finish() && {
  std::vector<bool> needed(kernel_.instructions.size());
  for (size_t reg = needed.size(); reg-- > 0;) {
    if (!needed[reg] && !kernel_.instructions[reg].has_effect()) continue;
    needed[reg] = true;
    for (const Reg operand : kernel_.instructions[reg].operands()) {
      if (operand != kNoReg) needed[operand] = true;
    }
  }
  for (std::vector<Reg>& block : kernel_.blocks) std::erase_if(block, [&](Reg reg) { return !needed[reg]; });
  return std::move(kernel_);
}

}  // namespace tiercel
