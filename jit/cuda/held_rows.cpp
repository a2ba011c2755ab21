#include "jit/cuda/held_rows.h"

namespace tiercel::cuda {
namespace {

// 64 registers of a thread's 255, which leaves a multiprocessor room for a second block.
constexpr int64_t kMostHeldBytes = 256, kMostTurns = 16;

Fingerprint key_of(const Expr& load, const Axis& axis, int lanes) {
  Rewriter at_start;
  at_start.vars[axis.id] = 0;
  return Hasher().add(at_start(load)->fingerprint).add(axis.extent.fingerprint()).add(lanes).finish();
}

// Whether its place and its contents are settled before the row begins.
bool is_settled(const Nest& nest, const Expr& load) {
  return !(load->coords.front().vars() & kReadsData) && nest.reads().contains(load->id) &&
         !nest.writes().contains(load->id);
}

}  // namespace

HeldRows::HeldRows(SourceWriter& out, const Nest& nest, int team) : team_(team) {
  std::map<Fingerprint, int> readers;
  int64_t room = kMostHeldBytes;
  for (const Loop& loop : nest.loops) {
    if (nest.ordered || loop.is_scan() || loop.axes.size() != 1 || !loop.axes.front().extent.is_constant()) continue;
    const Axis& axis = loop.axes.front();
    const Widening wide = widening_of(axis, loop.statements);
    const int64_t turns = turns_for(axis.extent.hint() / wide.lanes);
    if (!wide.multiples.empty() || turns == 0 || turns > kMostTurns) continue;
    for (const Expr& load : wide.loads) {
      const int64_t bytes = turns * wide.lanes * size_of(load->storage);
      if (++readers[key_of(load, axis, wide.lanes)] != 2 || bytes > room || !is_settled(nest, load)) continue;
      room -= bytes;
      write_loads(out, load, axis, wide.lanes);
    }
  }
}

// Where the row is not aligned, no loop takes its wide form, and the array goes unread.
void HeldRows::write_loads(SourceWriter& out, const Expr& load, const Axis& axis, int lanes) {
  const int64_t packs = axis.extent.hint() / lanes;
  const std::string array = arrays_[key_of(load, axis, lanes)] = out.fresh("h"), type = pack_type(load, lanes);
  out.line("{} {}[{}];", type, array, turns_for(packs));
  out.block(fmt::format("if (active && is_aligned<{}>({}))", lanes, out.pointer(load->id, load->storage)), [&] {
    write_turns(out, packs, fmt::format("i{}", axis.id), [&] {
      out.line("{}[turn] = *(const {}*)&{};", array, type, out.place(lanes_along(axis, lanes).front()(load)));
    });
  });
}

std::optional<std::string> HeldRows::array_of(const Expr& load, const Axis& axis, int lanes) const {
  const auto found = arrays_.find(key_of(load, axis, lanes));
  return found == arrays_.end() ? std::nullopt : std::optional(found->second);
}

void HeldRows::write_turns(SourceWriter& out, int64_t packs, const std::string& number,
                           const std::function<void()>& body) const {
  out.line("#pragma unroll");
  out.block(fmt::format("for (int turn = 0; turn < {}; ++turn)", turns_for(packs)), [&] {
    out.line("const int {} = member + turn * {};", number, team_);
    out.block(packs % team_ == 0 ? "" : fmt::format("if ({} < {})", number, packs), body);
  });
}

}  // namespace tiercel::cuda
