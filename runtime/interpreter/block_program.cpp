#include "runtime/interpreter/block_program.h"

#include <cstring>

#include "ir/support/error.h"

namespace tiercel {
namespace {

BlockFunction int64_function(ScalarOp op) { return block_function(op, DType::Int64, DType::Int64); }

void divide_down(void* out, const void* a, const void* b, const void* /*c*/, int count) {
  for (int i = 0; i < count; ++i) {
    const int64_t x = static_cast<const int64_t*>(a)[i];
    const int64_t y = static_cast<const int64_t*>(b)[i];
    static_cast<int64_t*>(out)[i] = x / y - static_cast<int64_t>(x % y < 0);
  }
}

}  // namespace

int BlockProgram::push(Instruction instruction) {
  instructions_.push_back(std::move(instruction));
  return static_cast<int>(instructions_.size()) - 1;
}

int BlockProgram::on_indices(BlockFunction function, int a, int b) {
  return push({.kind = Instruction::Kind::Apply, .function = function, .a = a, .b = b});
}

int BlockProgram::add(const Expr& x) {
  if (const auto found = registers_.find(x->fingerprint); found != registers_.end()) return found->second;
  std::array<int, 3> operands = {-1, -1, -1};
  for (size_t i = 0; i < x->operands.size(); ++i) operands[i] = add(x->operands[i]);
  const int result = [&] {
    switch (x->op) {
      case ScalarOp::Constant: return push({.kind = Instruction::Kind::Constant, .dtype = x->type, .bits = x->bits});
      case ScalarOp::Position: return add_index(x->coords.front());
      case ScalarOp::NonNegative:
        return on_indices(int64_function(ScalarOp::LessEqual), add(position(0)), add_index(x->coords.front()));
      case ScalarOp::Load:
        return push({.kind = Instruction::Kind::Load,
                     .dtype = x->storage,
                     .address = add_place(x),
                     .memory = memory_[x->id],
                     .a = operands[0]});
      default:
        return push({.kind = Instruction::Kind::Apply,
                     .function = function_of(*x),
                     .a = operands[0],
                     .b = operands[1],
                     .c = operands[2]});
    }
  }();
  return registers_[x->fingerprint] = result;
}

int BlockProgram::add_atom(const AtomPtr& atom) {
  switch (atom->kind) {
    case Atom::Kind::Var: return add(position(Sym(atom)));
    case Atom::Kind::Data: return add(Expr(atom->data));
    case Atom::Kind::Div: return on_indices(divide_down, add(position(atom->a)), add(position(atom->b)));
    case Atom::Kind::Min: return add(minimum(position(atom->a), position(atom->b)));
    case Atom::Kind::Max: return add(maximum(position(atom->a), position(atom->b)));
    default: bug("a symbol was left in an interpreted index");
  }
}

BlockProgram::Address BlockProgram::add_address(const Sym& index) {
  Address address{.constant = index.constant_term()};
  int rest = -1;
  for (const Term& term : index.terms()) {
    if (term.factors.size() == 1 && term.factors.front()->kind == Atom::Kind::Var) {
      address.terms.emplace_back(term.factors.front()->id, term.coefficient);
      if (term.factors.front()->id == along_) address.step = term.coefficient;
      continue;
    }
    int part = add(position(term.coefficient));
    for (const AtomPtr& factor : term.factors) part = on_indices(int64_function(ScalarOp::Mul), part, add_atom(factor));
    rest = rest < 0 ? part : on_indices(int64_function(ScalarOp::Add), rest, part);
  }
  if (rest < 0) return address;
  const int linear = push({.kind = Instruction::Kind::Index, .address = std::move(address)});
  return {.offsets = on_indices(int64_function(ScalarOp::Add), linear, rest)};
}

BlockProgram::Address BlockProgram::add_place(const Expr& load) {
  Address address = add_address(load->coords.front());
  address.length = bytes_of_(load->id) / size_of(load->storage);
  return address;
}

int BlockProgram::add_index(const Sym& index) {
  Address address = add_address(index);
  return address.offsets >= 0 ? address.offsets
                              : push({.kind = Instruction::Kind::Index, .address = std::move(address)});
}

BlockProgram::Run::Run(const BlockProgram& program, std::byte* registers) : program_(program), registers_(registers) {
  int reg = 0;
  for (const Instruction& instruction : program.instructions_) {
    std::byte* out = (*this)[reg++];
    if (instruction.kind != Instruction::Kind::Constant) continue;
    const size_t width = size_of(instruction.dtype);
    std::memcpy(out, &instruction.bits, width);
    for (size_t filled = width; filled < kBlock * width; filled *= 2) std::memcpy(out + filled, out, filled);
  }
}

Places BlockProgram::Run::places(const Address& address, const int64_t* vars) const {
  Places places{address.constant, address.step, reinterpret_cast<const int64_t*>((*this)[address.offsets]),
                address.length};
  for (const auto& [var, coefficient] : address.terms) places.first += vars[var] * coefficient;
  return places;
}

bool BlockProgram::Run::evaluate(const int64_t* vars, int count) {
  const Run& registers = *this;
  int reg = 0;
  for (const Instruction& instruction : program_.instructions_) {
    std::byte* out = registers[reg++];
    switch (instruction.kind) {
      case Instruction::Kind::Constant: break;
      case Instruction::Kind::Index: {
        const Places at = places(instruction.address, vars);
        for (int i = 0; i < count; ++i) reinterpret_cast<int64_t*>(out)[i] = at.first + i * at.step;
        break;
      }
      case Instruction::Kind::Load:
        if (!read_elements(instruction.dtype, instruction.memory, places(instruction.address, vars),
                           reinterpret_cast<const uint8_t*>(registers[instruction.a]), out, count))
          return false;
        break;
      case Instruction::Kind::Apply:
        instruction.function(out, registers[instruction.a], registers[instruction.b], registers[instruction.c], count);
        break;
    }
  }
  return true;
}

}  // namespace tiercel
