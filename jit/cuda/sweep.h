// One loop of a nest, shared among threads.
#pragma once

#include "jit/cuda/held_rows.h"
#include "jit/cuda/source_writer.h"
#include "jit/loops/loop_ir.h"

namespace tiercel::cuda {

// Which iterations a thread takes: those from `first`, `step` apart. Both are text.
struct Share {
  std::string first, step;
  bool is_contiguous;  // neighbouring threads take neighbouring iterations, which wide accesses need
  HeldRows held;
};

// Declares each axis's variable, from an iteration's number.
void declare_axes(SourceWriter& out, std::span<const Axis> axes, const std::string& number);

// What to do with a statement's values in one iteration, which has one for each lane. It returns false to leave them to
// be stored.
using Consumer = std::function<bool(const Statement& statement, const std::vector<std::string>& values)>;

// Takes up to 16 bytes at a time where memory is consecutive, and checks at run time whatever that needs of sizes and
// addresses. Returns how many iterations it then takes at once. `collides` is for a scatter whose places may repeat.
int write_sweep(SourceWriter& out, const std::vector<Axis>& axes, const std::vector<Statement>& statements,
                const Share& share, bool collides, const Consumer& consume);

void write_store(SourceWriter& out, const Statement& statement, const std::string& place, const std::string& value,
                 bool collides);

}  // namespace tiercel::cuda
