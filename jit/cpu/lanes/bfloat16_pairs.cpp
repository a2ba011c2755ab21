#include "jit/cpu/lanes/bfloat16_pairs.h"

#include <algorithm>

#include "ir/scalar/rewrite.h"
#include "jit/passes/contractions.h"

namespace tiercel {
namespace {

bool is_run(const Expr& place, const Axis& axis) {
  return place->storage == DType::BFloat16 && place->operands.empty() && steps_by(place, axis, 1) &&
         !(place->coords.front().vars() & kReadsData);
}

Reg half_of(KernelBuilder& k, Reg pair, bool is_second) {
  const Reg bits = is_second ? k.apply(ScalarOp::And, pair, k.constant(Type::I32, -0x10000))
                             : k.apply(ScalarOp::ShiftLeft, pair, k.constant(Type::I32, 16));
  return k.pure({Code::Bitcast, Type::F32, bits});
}

}  // namespace

Reg pair_of(KernelBuilder& k, Reg first, Reg second) {
  const auto bits = [&](Reg x) { return k.pure({Code::Bitcast, Type::I32, x}); };
  const Reg low = k.apply(ScalarOp::And, k.apply(ScalarOp::ShiftRight, bits(first), k.constant(Type::I32, 16)),
                          k.constant(Type::I32, 0xffff));
  return k.pure({Code::Bitcast, Type::F32, k.apply(ScalarOp::Or, low, bits(second))});
}

bool suits_pairs(const Nest& nest) {
  if (!nest.is_elementwise() || nest.loops.size() != 1) return false;
  const Axis& axis = nest.outer.back();
  const std::set<int> written = nest.writes();
  return std::ranges::all_of(nest.loops.front().statements, [&](const Statement& s) {
    bool suits = s.is_stored && is_run(s.destination, axis);
    for_each_node({&s.value, 1}, [&](const Expr& x) {
      const bool is_load = x->op == ScalarOp::Load, reads_place = !x->coords.empty() && (x->vars & var_bit(axis.id));
      suits = suits && !(is_load && written.contains(x->id)) && (!reads_place || (is_load && is_run(x, axis)));
    });
    return suits;
  });
}

Reg run_in_pairs(KernelBuilder& k, const Nest& nest, Range range, int unroll, const LaneGroup& outer) {
  const Axis& axis = nest.outer.back();
  std::vector<Statement> statements = nest.loops.front().statements;
  std::vector<Expr> sources;
  Rewriter staged;
  staged.loads = [&](const ExprNode& old, const Index& coords, const Expr&) {
    if (!(old.vars & var_bit(axis.id))) return Expr();
    sources.push_back(load(old.id, old.storage, coords));
    return load(-static_cast<int>(sources.size()), old.storage, {var_of(axis)});
  };
  for (Statement& s : statements) s.value = staged(s.value);

  const int chains = std::max(unroll, 2);
  const int64_t step = int64_t{chains} * k.lanes();
  const Reg end = k.add(range.begin, k.apply(ScalarOp::And, k.subtract(range.end, range.begin), k.scalar(-step)));
  k.loop(range.begin, end, step, [&](Reg first) {
    const auto access = [&](Code code, const Expr& place, int64_t chain) {
      const Reg start = outer.at(axis.id, first).pointer(place);
      return Instruction{
          .code = code, .type = Type::I32, .a = start, .imm = chain / 2 * k.lanes(), .element = DType::Int32};
    };
    std::vector<std::vector<Reg>> values(chains);
    k.side_by_side(chains, [&](size_t chain) {
      LaneGroup group = outer.along(axis.id, first, 0, kNoReg);
      for (int i = 0; i < std::ssize(sources); ++i) {
        const Reg pair = k.pure(access(Code::Load, sources[i], static_cast<int64_t>(chain)));
        group.set_row_value(-1 - i, half_of(k, pair, chain % 2 == 1));
      }
      for (const Statement& s : statements)
        values[chain].push_back(group.narrow(group.vector(s.value), DType::BFloat16));
    });
    for (int chain = 0; chain < chains; chain += 2) {
      for (size_t i = 0; i < statements.size(); ++i) {
        Instruction store = access(Code::Store, statements[i].destination, chain);
        store.d = k.pure({Code::Bitcast, Type::I32, pair_of(k, values[chain][i], values[chain + 1][i])});
        k.here(store);
      }
    }
  });
  return end;
}

}  // namespace tiercel
