#include "runtime/recorder/predictions.h"

#include <algorithm>

namespace tiercel {
namespace {

void add_tensors(const Value& result, std::vector<const TensorData*>& tensors) {
  for (size_t i = 0; result.list() && i < result.list()->size(); ++i) add_tensors((*result.list())[i], tensors);
  if (result.tensor()) tensors.push_back(result.tensor()->get());
}

bool are_laid_out_alike(const TensorData& a, const TensorData* b) {
  bool are_alike = a.dtype == b->dtype && a.sizes == b->sizes;
  for (size_t dim = 0; are_alike && dim < a.sizes.size() && a.numel() > 0; ++dim)
    are_alike = a.sizes[dim] == 1 || a.strides[dim] == b->strides[dim];
  return are_alike;
}

}  // namespace

void Predictions::add(int step, const Arg& result) {
  for (size_t i = 0; result.is_list() && i < result.list().size(); ++i) add(step, result.list()[i]);
  if (!result.is_tensor()) return;
  TensorData& predicted = by_step_[step].emplace_back(TensorData{.dtype = result.tensor().dtype});
  for (const Sym& size : result.tensor().sizes) predicted.sizes.push_back(size.hint());
  for (const Sym& stride : result.tensor().strides) predicted.strides.push_back(stride.hint());
}

bool Predictions::fit(int step, const Value& result) const {
  const auto predicted = by_step_.find(step);
  std::vector<const TensorData*> tensors;
  add_tensors(result, tensors);
  // A gradient that was not asked for may be given anyway.
  return predicted == by_step_.end() || predicted->second.size() != tensors.size() ||
         std::ranges::equal(predicted->second, tensors, are_laid_out_alike);
}

}  // namespace tiercel
