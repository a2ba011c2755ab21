// The recorder. It follows a graph from some node for as long as it can without data, and says what that stretch, a
// segment, does: its guards, a pure trace, and how to hand the trace's results to the rest of the graph.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/strides.h"
#include "ir/trace.h"
#include "runtime/importer.h"

namespace tiercel {

// A tensor that leaves a segment: an input or an output of the trace, or a view of one.
struct LeavingTensor {
  enum class Source : uint8_t { Input, Output };

  Source source;
  int index;  // the slot, or the place among the trace's outputs
  std::optional<Geometry> view;
  Sym offset;
  bool detached = false;
};

struct LeavingValue {
  struct TensorIndex {
    size_t index;  // among the leaving tensors
  };

  std::variant<Literal, Sym, Expr, TensorIndex, std::vector<LeavingValue>> value;
};

struct Recording {
  int end = 0;  // the first node that is not part of it
  Guards guards;
  Trace trace;
  std::vector<Geometry> outputs;  // what to allocate for each of the trace's outputs
  std::vector<int> written_slots;
  std::vector<LeavingTensor> tensors;
  std::vector<std::pair<int, LeavingValue>> results;  // by register

  // Why not even the first node could be recorded.
  std::optional<Error> refusal;
  // False if it stopped at an error, which says nothing about later calls.
  bool reusable = true;
};

// Whether the recorder can take a node on at all.
bool is_recordable(const Node& node);

Recording record(const Graph& graph, std::span<const int> last_uses, DType default_float, int start,
                 std::span<const Value> frame, History& history);

}  // namespace tiercel
