// Finds the products, convolutions and attentions of a trace, as Loop IR. Nothing here knows a target.
#pragma once

#include <map>

#include "jit/loops/loop_ir.h"
#include "jit/passes/contractions.h"

namespace tiercel {

// Each contraction, by the node that it writes: its own, or that of the Map which has become its epilogue.
std::map<int, Contraction> find_contractions(const Trace& trace);

void fuse_attention(const Trace& trace, std::vector<Step>& steps);
void fuse_expansions(const Trace& trace, std::vector<Step>& steps);
void write_stencils_in_place(const Trace& trace, std::vector<Step>& steps);

bool fits_32_bit_lanes(const Expr& x);

}  // namespace tiercel
