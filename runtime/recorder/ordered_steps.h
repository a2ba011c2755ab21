// Records the steps that have effects, which are draws and the host's ops, with the receipts that keep them in order.
#pragma once

#include "runtime/interpreter/host_steps.h"
#include "runtime/recorder/lessons.h"

namespace tiercel {

class OrderedSteps {
 public:
  explicit OrderedSteps(Builder& builder) : builder_(builder) {}

  TensorRef add_draw(const routine::Draw& how, DType dtype, Geometry geometry);
  // The call has its registers. `inputs` are the segment's, by slot.
  Arg add_host_op(HostedCall call, const Lessons::Answer& answer, const std::vector<TensorRef>& inputs);
  // Puts a Check after each receipt.
  void add_checks(Trace& trace) const;

 private:
  std::vector<TensorRef> after_the_last(std::vector<TensorRef> operands) const;

  Builder& builder_;
  std::vector<TensorRef> receipts_;
  std::vector<int> receipt_nodes_;
};

}  // namespace tiercel
