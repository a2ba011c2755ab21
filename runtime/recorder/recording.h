// What one run of a segment does: its guards, a pure trace, its effects, and how to hand the results on.
#pragma once

#include <optional>

#include "ir/scalar/strides.h"
#include "ir/trace/trace.h"
#include "runtime/recorder/lessons.h"
#include "runtime/recorder/object_model.h"
#include "runtime/recorder/predictions.h"

namespace tiercel {

// A tensor that leaves a segment: an input or an output of the trace, or a view of one.
struct LeavingTensor {
  enum class Source : uint8_t { Input, Output };

  Source source;
  int index;  // the slot, or the place among the trace's outputs
  std::optional<Geometry> view;
  Sym offset;
  bool detached = false;
  DType dtype = DType::Float32;  // of the view, which may see complex numbers as reals, or the reverse
  bool conjugated = false;
};

struct LeavingValue {
  struct TensorIndex {
    size_t index;  // among the leaving tensors
  };
  struct ObjectIndex {
    size_t index;  // among the bound objects, and then those made
  };
  // The number in a leaving tensor.
  struct Element {
    size_t index;
  };

  std::variant<Literal, Sym, Expr, TensorIndex, ObjectIndex, Element, std::vector<LeavingValue>> value;
};

struct Recording {
  // New metadata for an input.
  struct Restride {
    int slot;
    Geometry geometry;
    Sym offset;
  };

  int end = 0;    // the node that runs next
  int steps = 0;  // the nodes that it ran
  Guards guards;
  Trace trace;
  std::vector<Geometry> outputs;  // what to allocate for each of the trace's outputs
  std::vector<DType> output_dtypes;
  std::vector<int> bumped_slots;  // whose version counters go up
  std::vector<LeavingTensor> tensors;
  std::vector<ObjectKind> made_objects;
  std::vector<Effect<LeavingValue>> effects;
  std::optional<Restride> restride;
  std::vector<std::pair<int, LeavingValue>> results;  // by register
  std::vector<int> dying;                             // the registers that nothing reads after it

  Predictions predictions;  // on a GPU, if the host's kernels stand in for the trace

  // Why not even the first node could be recorded.
  std::optional<Error> refusal;
  // Of the node at `end`, if that is what stopped it.
  std::optional<HostAccess> host_access;
  // Of the node at `end`, if it could have been a step but for knowing what its results are like.
  std::optional<Lessons::Question> open_question;
  // False if it stopped at an error, which says nothing about later calls.
  bool reusable = true;
};

}  // namespace tiercel
