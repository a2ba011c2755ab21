#include "runtime/values/complex.h"

#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

void split_into_pairs(TensorData& tensor) {
  for (int64_t& stride : tensor.strides) stride *= 2;
  tensor.sizes.push_back(2);
  tensor.strides.push_back(1);
  tensor.dtype = real_type(tensor.dtype);
}

void join_pairs(TensorData& tensor) {
  tensor.sizes.pop_back();
  tensor.strides.pop_back();
  for (int64_t& stride : tensor.strides) stride /= 2;
  tensor.dtype = complex_type(tensor.dtype);
}

}  // namespace

Tensor Host::reinterpret(const Tensor& base, Reinterpretation how) {
  const Tensor result = view(base, base->sizes, base->strides, 0, false);
  switch (how) {
    case Reinterpretation::Real: split_into_pairs(*result); break;
    case Reinterpretation::Complex: join_pairs(*result); break;
    case Reinterpretation::Conjugate: result->is_conjugated = !base->is_conjugated; break;
  }
  return result;
}

Tensor view_as(Tensor base, const TensorData& view, int64_t offset, bool detached, Host& host) {
  const auto conjugated = [&](const Tensor& tensor, bool wanted) {
    return tensor->is_conjugated == wanted ? tensor : host.reinterpret(tensor, Reinterpretation::Conjugate);
  };
  if (is_complex(view.dtype) && !is_complex(base->dtype)) {
    TensorData pairs = view;
    split_into_pairs(pairs);
    base = host.view(base, pairs.sizes, pairs.strides, 2 * offset, detached);
    return conjugated(host.reinterpret(base, Reinterpretation::Complex), view.is_conjugated);
  }
  if (view.dtype != base->dtype) base = host.reinterpret(conjugated(base, false), Reinterpretation::Real);
  return conjugated(host.view(base, view.sizes, view.strides, offset, detached), view.is_conjugated);
}

Tensor without_conjugation(const Tensor& tensor, Host& host) {
  if (!tensor->is_conjugated) return tensor;
  const Tensor source = readable(*tensor);
  const Tensor copy = host.allocate(tensor->dtype, tensor->sizes, row_major_strides(tensor->sizes), kCpu);
  int64_t place = 0;
  for_each_offset(*source, [&](int64_t offset) { set_element(*copy, place++, element_at(*source, offset)); });
  return *moved({copy}, tensor->device, host).tensor();
}

}  // namespace tiercel
