// A pad, a roll or a join chooses by position along its rows. Cut where those choices change, each piece is a plain
// loop, with no masks.
#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel {

struct Piece {
  Sym begin;  // along the whole axis
  Nest nest;  // its last outer axis counts from there
};

// Cuts the last outer axis of an elementwise nest. Empty if that would gain nothing.
std::vector<Piece> pieces_of(const Nest& nest);

// Whether an element may be computed twice. An input may be replaced where it lies, if each element is read from there.
bool may_repeat_elements(const Nest& nest);

}  // namespace tiercel
