// The passes that prepare a trace for fusion. They know no target.
#pragma once

#include "ir/trace/trace.h"

namespace tiercel {

// An optimizer applies each op to all of its weights in turn. This puts each weight's ops together, so that they fuse.
void regroup_updates(Trace& trace);

// Replaces loads of a Map by its body, where recomputing costs less than storing, and unrolls tiny reductions. A body
// never moves past a write to the memory that it reads.
void inline_maps(Trace& trace);

// Lays out the intermediates that nobody sees by their strides: plane by plane around convolutions, and otherwise like
// what they are computed from.
void choose_layouts(Trace& trace);

// How many parts to cut a reduction into: 1 for one that is to stay whole. One that goes down columns has neighbouring
// results side by side in what it reads.
using ReductionParts = int64_t (*)(int64_t results, int64_t length, bool goes_down_columns);

// Turns a long reduction with few results into partial results and their reduction, so that threads can share it.
void split_long_reductions(Trace& trace, ReductionParts parts_for);

}  // namespace tiercel
