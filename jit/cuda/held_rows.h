// A row that several loops read, as a softmax's is, comes from memory once and stays in its team's registers.
#pragma once

#include "jit/cuda/source_writer.h"
#include "jit/cuda/widening.h"

namespace tiercel::cuda {

class HeldRows {
 public:
  HeldRows() = default;
  // Writes the loads, where `active`, `member` and the row's axes are known.
  HeldRows(SourceWriter& out, const Nest& nest, int team);

  // The array that has a member's packs of a wide load, one for each of its turns, if there is one.
  std::optional<std::string> array_of(const Expr& load, const Axis& axis, int lanes) const;

  // A loop over a member's packs, in which `turn` and `number` are known. It is unrolled, since registers have no
  // addresses.
  void write_turns(SourceWriter& out, int64_t packs, const std::string& number,
                   const std::function<void()>& body) const;

 private:
  int64_t turns_for(int64_t packs) const { return (packs + team_ - 1) / team_; }
  void write_loads(SourceWriter& out, const Expr& load, const Axis& axis, int lanes);

  int team_ = 1;
  std::map<Fingerprint, std::string> arrays_;
};

}  // namespace tiercel::cuda
