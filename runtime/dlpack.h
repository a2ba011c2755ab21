// Between Tiercel's tensors and DLPack's.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <optional>

#include "runtime/value.h"

namespace tiercel {

constexpr DLDataType to_dlpack(DType dtype) {
  constexpr uint8_t kBool = 6;  // Debian's header predates it
  switch (dtype) {
    case DType::Bool: return {kBool, 8, 1};
    case DType::UInt8: return {kDLUInt, 8, 1};
    case DType::Int8: return {kDLInt, 8, 1};
    case DType::Int16: return {kDLInt, 16, 1};
    case DType::Int32: return {kDLInt, 32, 1};
    case DType::Int64: return {kDLInt, 64, 1};
    case DType::Float16: return {kDLFloat, 16, 1};
    case DType::BFloat16: return {kDLBfloat, 16, 1};
    case DType::Float32: return {kDLFloat, 32, 1};
    default: return {kDLFloat, 64, 1};
  }
}

// Nothing for one that Tiercel lacks.
constexpr std::optional<DType> from_dlpack(DLDataType type) {
  for (int code = static_cast<int>(DType::Float64); code >= 0; --code) {
    const DLDataType known = to_dlpack(static_cast<DType>(code));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return static_cast<DType>(code);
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
