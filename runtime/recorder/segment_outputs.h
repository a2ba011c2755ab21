// Says how to make real values of what leaves a segment.
#pragma once

#include <unordered_map>

#include "runtime/recorder/recording.h"

namespace tiercel {

class SegmentOutputs {
 public:
  // Nothing may be imported from here on.
  SegmentOutputs(const Builder& builder, const SegmentInputs& inputs, ObjectModel& objects, Recording& recording)
      : builder_(builder), inputs_(inputs), objects_(objects), recording_(recording) {}

  LeavingValue leave(const Arg& arg);
  // Adds the effects and the sizes of the outputs. Returns the trace nodes that are the outputs.
  std::vector<int> finish() &&;

 private:
  LeavingValue leave(ObjectRef object);
  LeavingTensor leave(const TensorRef& tensor);
  Effect<LeavingValue> leave(const Effect<Arg>& effect);

  const Builder& builder_;
  const SegmentInputs& inputs_;
  ObjectModel& objects_;
  Recording& recording_;
  std::unordered_map<int, size_t> tensors_;  // by identity
  std::unordered_map<int, int> output_of_;   // by storage
  std::vector<TensorRef> outputs_;           // one of each storage
  std::vector<bool> allocated_as_;
  std::unordered_map<int, size_t> place_of_made_;  // by id
  std::vector<ObjectRef> made_;
};

}  // namespace tiercel
