// Runs only the arithmetic that addresses, masks and loops depend on, on bounds in place of values. A loop's body runs
// once, for all of its iterations together. Where that is too coarse to prove an access, the iterations are halved,
// down to single ones. So a report is about a real iteration.
#include "jit/cpu/verify/accesses.h"

#include <algorithm>

#include "ir/support/error.h"
#include "jit/cpu/verify/lane_bounds.h"

namespace tiercel {
namespace {

constexpr int kNoBuffer = -1;

bool touches_memory(Code code) { return code >= Code::Load && code <= Code::Scatter; }

// The instructions whose values an address, a mask or a loop needs.
std::vector<bool> steering(const KernelIr& kernel) {
  std::vector<bool> steers(kernel.instructions.size());
  std::vector<Reg> pending;
  for (const std::vector<Reg>& block : kernel.blocks) {
    for (const Reg reg : block) {
      const Instruction& x = kernel.instructions[reg];
      if (touches_memory(x.code) || x.code == Code::Loop) pending.insert(pending.end(), {x.a, x.b, x.c});
    }
  }
  while (!pending.empty()) {
    const Reg reg = pending.back();
    pending.pop_back();
    if (reg == kNoReg || steers[reg]) continue;
    steers[reg] = true;
    const Instruction& x = kernel.instructions[reg];
    if (x.code < Code::Load) pending.insert(pending.end(), {x.a, x.b, x.c});
  }
  return steers;
}

class Walk {
 public:
  Walk(const LoweredKernel& kernel, std::span<const BoundArgument> arguments, std::span<const int64_t> symbols)
      : ir_(kernel.ir),
        arguments_(arguments),
        buffers_(arguments.begin(), arguments.end()),
        tasks_(kernel.tasks.evaluate(symbols)),
        steers_(steering(ir_)),
        blocks_(ir_.blocks),
        values_(ir_.instructions.size() * ir_.lanes),
        pointees_(ir_.instructions.size(), kNoBuffer) {
    buffers_.push_back({BoundArgument::Kind::ReadOnly, std::ssize(arguments) * int64_t{sizeof(int64_t)}});
    for (const auto& [offset, bytes] : kernel.scratch_pieces) {
      pieces_[offset.evaluate(symbols)] = static_cast<int>(buffers_.size());
      buffers_.push_back({BoundArgument::Kind::Writable, bytes.evaluate(symbols)});
    }
    for (const auto& [reg, bound] : kernel.data_indices) {
      int64_t& least = index_bounds_.try_emplace(reg, INT64_MAX).first->second;
      least = std::min(least, bound.evaluate(symbols));
    }
    for (std::vector<Reg>& block : blocks_) {
      std::erase_if(block, [&](Reg reg) {
        const Code code = ir_.instructions[reg].code;
        return !steers_[reg] && !touches_memory(code) && code != Code::Loop;
      });
    }
  }

  // The instruction that strays, and how. Indices that come from data are tried at each end of their checked range.
  std::optional<std::pair<Reg, std::string>> find_fault() {
    bool is_sound = run_block(0);
    takes_last_index_ = true;
    is_sound = is_sound && (index_bounds_.empty() || run_block(0));
    if (is_sound) return std::nullopt;
    const int buffer = pointees_[ir_.instructions[stray_].a];
    if (buffer == kNoBuffer) return std::pair(stray_, "goes through no buffer's address");
    if (!is_permitted(ir_.instructions[stray_])) return std::pair(stray_, "writes to a buffer that is read-only");
    return std::pair(stray_, fmt::format("reaches from byte {} to {} of a buffer of {}", reach_.low, reach_.high,
                                         buffers_[buffer].value));
  }

 private:
  Bounds& at(Reg reg, int lane) { return values_[static_cast<size_t>(reg) * ir_.lanes + lane]; }
  // A Scalar has one lane, which stands for all.
  Bounds read(Reg reg, int lane = 0) {
    return reg == kNoReg ? Bounds::exactly(0) : at(reg, ir_.instructions[reg].type == Type::Scalar ? 0 : lane);
  }
  int argument_list() const { return static_cast<int>(arguments_.size()); }

  bool run_block(int block) {
    return std::ranges::all_of(blocks_[block], [&](Reg reg) {
      const Instruction& x = ir_.instructions[reg];
      if (x.code == Code::Loop) return run_loop(reg, x);
      if (touches_memory(x.code) && !stays_inside(x)) {
        stray_ = reg;
        return false;
      }
      if (steers_[reg] && !point(reg, x)) evaluate(reg, x);
      return true;
    });
  }

  bool run_loop(Reg reg, const Instruction& x) {
    const Bounds begin = read(x.a), end = read(x.b);
    if (begin.low >= end.high) return true;
    const auto step = static_cast<double>(x.imm);
    const double last =
        begin.is_exact() ? begin.low + std::floor((end.high - 1 - begin.low) / step) * step : end.high - 1;
    // With vague limits, it is an outer loop that has to be halved.
    return run_iterations(reg, x, {begin.low, last}, begin.is_exact() && end.is_exact());
  }

  bool run_iterations(Reg reg, const Instruction& x, Bounds index, bool may_halve) {
    at(reg, 0) = index;
    if (run_block(x.body)) return true;
    if (!may_halve || index.is_exact()) return false;
    const auto step = static_cast<double>(x.imm);
    const double middle = index.low + std::floor((index.high - index.low) / step / 2) * step;
    return run_iterations(reg, x, {index.low, middle}, true) &&
           run_iterations(reg, x, {middle + step, index.high}, true);
  }

  bool is_permitted(const Instruction& x) const {
    return !x.has_effect() || buffers_[pointees_[x.a]].kind == BoundArgument::Kind::Writable;
  }

  bool stays_inside(const Instruction& x) {
    if (pointees_[x.a] == kNoBuffer || !is_permitted(x)) return false;
    const bool is_one = x.code == Code::LoadOne || x.code == Code::StoreOne;
    const bool is_indexed = x.code == Code::Gather || x.code == Code::Scatter;
    const int step = is_indexed ? 0 : x.code == Code::LoadApart || x.code == Code::StoreApart ? x.step : 1;
    const auto size = static_cast<double>(size_of(x.element));
    const auto bytes = static_cast<double>(buffers_[pointees_[x.a]].value);
    const Bounds start = read(x.a);
    for (int lane = 0; lane < (is_one ? 1 : ir_.lanes); ++lane) {
      if (x.c != kNoReg && read(x.c, lane).high == 0) continue;
      const Bounds index = read(x.b, lane);
      const auto further = static_cast<double>(x.imm + int64_t{lane} * step);
      reach_ = {start.low + (index.low + further) * size, start.high + (index.high + further + 1) * size};
      if (reach_.low < 0 || reach_.high > bytes) return false;
    }
    return true;
  }

  // A pointer's value is its distance in bytes from the start of its buffer. Returns whether `x` makes one.
  bool point(Reg reg, const Instruction& x) {
    const auto into = [&](int buffer, Bounds offset) {
      pointees_[reg] = buffer;
      at(reg, 0) = offset;
      return true;
    };
    const auto piece_at = [&](Bounds offset) {
      const auto found = offset.is_exact() ? pieces_.find(static_cast<int64_t>(offset.low)) : pieces_.end();
      return into(found == pieces_.end() ? kNoBuffer : found->second, Bounds::exactly(0));
    };
    const auto is_parameter = [&](const Instruction& y, int number) {
      return y.code == Code::Parameter && y.imm == number;
    };
    if (is_parameter(x, kArgumentsParameter)) return into(argument_list(), Bounds::exactly(0));
    if (is_parameter(x, kScratchParameter)) return piece_at(Bounds::exactly(0));
    if (x.code == Code::Argument && arguments_[x.imm].kind != BoundArgument::Kind::Number)
      return into(static_cast<int>(x.imm), Bounds::exactly(0));
    if (x.code == Code::Offset) {
      const Bounds bytes = bounds_of(ScalarOp::Mul, read(x.b), Bounds::exactly(static_cast<double>(x.imm)), {});
      return into(pointees_[x.a], bounds_of(ScalarOp::Add, read(x.a), bytes, {}));
    }
    if (x.op == ScalarOp::Add && is_parameter(ir_.instructions[x.a], kScratchParameter)) return piece_at(read(x.b));
    // The list of arguments stands in for an address that a condition rules out.
    if (x.op != ScalarOp::Select || !is_parameter(ir_.instructions[x.c], kArgumentsParameter)) return false;
    const Reg taken = read(x.a).high == 0 ? x.c : x.b;
    return into(pointees_[taken], read(taken));
  }

  void evaluate(Reg reg, const Instruction& x) {
    const auto bound = index_bounds_.find(reg);
    for (int lane = 0; lane < (x.type == Type::Scalar ? 1 : ir_.lanes); ++lane) {
      Bounds& value = at(reg, lane) = as_held_in(x.type, lane_of(x, lane));
      if (bound != index_bounds_.end() && !value.is_exact())
        value = Bounds::exactly(takes_last_index_ ? static_cast<double>(bound->second - 1) : 0);
    }
  }

  Bounds lane_of(const Instruction& x, int lane) {
    const auto number = [](int64_t value) { return Bounds::exactly(static_cast<double>(value)); };
    switch (x.code) {
      case Code::Parameter: return number(x.imm == kEndTaskParameter ? tasks_ : 0);
      case Code::Argument: return number(arguments_[x.imm].value);
      case Code::Constant:
        return is_float(x.type) ? Bounds{} : number(x.type == Type::Mask ? x.imm >> lane & 1 : x.imm);
      case Code::LaneNumbers: return number(lane);
      case Code::LanesBelow:
        return read(x.a).low >= 0 && read(x.a).high <= 64 ? bounds_of(ScalarOp::Less, number(lane), read(x.a), {})
                                                          : Bounds{};
      case Code::Broadcast: return is_float(x.type) ? Bounds{} : read(x.a);
      case Code::FirstLane:
        if (ir_.instructions[x.a].type != Type::I32) return read(x.a);
        return {std::max<double>(read(x.a).low, INT32_MIN), std::min<double>(read(x.a).high, INT32_MAX)};
      case Code::AnyLane: return {0, 1};
      case Code::Convert: return read(x.a, lane);
      case Code::SwapLanes: return read(x.a, lane ^ static_cast<int>(x.imm));
      case Code::Shuffle: {
        const int source = Shuffle::decoded(x.imm).source(lane, ir_.lanes);
        return read(source < ir_.lanes ? x.a : x.b, source % ir_.lanes);
      }
      case Code::Apply: return bounds_of(x.op, read(x.a, lane), read(x.b, lane), read(x.c, lane));
      case Code::FloorDiv: return floored_quotient(read(x.a), read(x.b));
      default: return {};
    }
  }

  const KernelIr& ir_;
  std::span<const BoundArgument> arguments_;
  std::vector<BoundArgument> buffers_;  // the arguments, the list of them, and the pieces of scratch memory
  std::map<int64_t, int> pieces_;       // by offset
  std::map<Reg, int64_t> index_bounds_;
  int64_t tasks_;
  std::vector<bool> steers_;
  std::vector<std::vector<Reg>> blocks_;
  std::vector<Bounds> values_;
  std::vector<int> pointees_;
  bool takes_last_index_ = false;
  Reg stray_ = kNoReg;
  Bounds reach_;
};

}  // namespace

void verify_accesses(const LoweredKernel& kernel, std::string_view name, std::span<const BoundArgument> arguments,
                     std::span<const int64_t> symbols) {
  if (const auto fault = Walk(kernel, arguments, symbols).find_fault())
    bug(fmt::format("in the kernel {}, {} {}", name, to_string(kernel.ir, fault->first), fault->second));
}

}  // namespace tiercel
