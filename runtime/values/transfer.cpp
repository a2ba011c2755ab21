#include "runtime/values/transfer.h"

#include "runtime/system/cuda_driver.h"

namespace tiercel {

Tensor copied(const TensorData& tensor, Device device, Host& host) {
  const int64_t bytes = tensor.end() - tensor.data;
  const Tensor flat = host.allocate(tensor.dtype, {bytes / size_of(tensor.dtype)}, {1}, device);
  const Device gpu = device.is_gpu() ? device : tensor.device;
  cuda::Stream const stream = host.stream(gpu);
  host.run_detached([&] {
    device.is_gpu() ? cuda::Gpu::at(gpu).upload(flat->data, {tensor.data, tensor.end()}, stream)
                    : cuda::Gpu::at(gpu).download({flat->data, flat->data + bytes}, tensor.data, stream);
  });
  const Tensor copy = host.view(flat, tensor.sizes, tensor.strides, 0, false);
  return tensor.is_conjugated ? host.reinterpret(copy, Reinterpretation::Conjugate) : copy;
}

Value moved(Value value, Device device, Host& host) {
  if (const Tensor* tensor = value.tensor(); tensor && (*tensor)->device != device)
    return {copied(**tensor, device, host)};
  if (auto* items = std::get_if<Value::List>(&value.held)) {
    for (Value& item : *items) item = moved(std::move(item), device, host);
  }
  if (Object* dict = value.object(); dict && dict->kind() == ObjectKind::Dict) {
    for (const auto& [key, item] : items_of(*dict)) {
      if (item.tensor()) dict->store(Access::Item, key, moved(item, device, host));
    }
  }
  return value;
}

void wait_for(Device device, Host& host) {
  if (device.is_gpu()) cuda::Gpu::at(device).wait(host.stream(device));
}

Tensor readable(const TensorData& tensor) {
  if (!tensor.device.is_gpu()) return std::make_shared<TensorData>(tensor);
  cuda::Gpu::at(tensor.device).wait_until_idle();
  return copied(tensor, kCpu, default_host());
}

}  // namespace tiercel
