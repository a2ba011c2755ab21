// Between Tiercel's tensors and DLPack's.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <optional>

#include "runtime/values/value.h"

namespace tiercel {

constexpr DLDataType to_dlpack(DType dtype) {
  return {static_cast<uint8_t>(facts_of(dtype).dlpack), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

// Nothing for one that Tiercel lacks.
constexpr std::optional<DType> from_dlpack(DLDataType type) {
  for (const DTypeFacts& row : kDTypes) {
    const DLDataType known = to_dlpack(row.dtype);
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return row.dtype;
  }
  return std::nullopt;
}

// Nothing for one that Tiercel lacks.
inline std::optional<Device> device_of(const DLTensor& tensor) {
  if (tensor.device.device_type == kDLCPU) return kCpu;
  const Device device{tensor.device.device_id};
  return tensor.device.device_type == kDLCUDA && device.is_gpu() ? std::optional(device) : std::nullopt;
}

// It points into the tensor's sizes and strides.
inline DLTensor to_dlpack(TensorData& tensor) {
  return {tensor.data,
          {tensor.device.is_gpu() ? kDLCUDA : kDLCPU, std::max(tensor.device.ordinal, 0)},
          static_cast<int>(tensor.sizes.size()),
          to_dlpack(tensor.dtype),
          tensor.sizes.data(),
          tensor.strides.data(),
          0};
}

struct ManagedTensor : DLManagedTensor {
  TensorData tensor;
  std::shared_ptr<void> owner;
};

// Once it is released, its deleter lets go of `owner`.
inline std::unique_ptr<ManagedTensor> managed(TensorData tensor, std::shared_ptr<void> owner) {
  auto result = std::make_unique<ManagedTensor>();
  result->tensor = std::move(tensor);
  result->owner = std::move(owner);
  result->dl_tensor = to_dlpack(result->tensor);
  result->deleter = [](DLManagedTensor* self) { delete static_cast<ManagedTensor*>(self); };
  return result;
}

}  // namespace tiercel
