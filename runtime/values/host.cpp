#include "runtime/values/host.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "ir/support/short_lock.h"
#include "runtime/system/allocator.h"
#include "runtime/system/cuda_driver.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

struct OwnedTensor : TensorData {
  Buffer memory;
};

struct AdoptedTensor : TensorData {
  std::shared_ptr<void> owner;
};

int64_t& version_of(const Tensor& tensor) { return (tensor->base ? tensor->base : tensor)->version; }

class VersionWatch : public Watch {
 public:
  explicit VersionWatch(const Tensor& tensor) : tensor_(tensor), version_(version_of(tensor)) {}

  bool is(const Tensor& tensor) const override { return tensor_.lock() == tensor; }
  bool is_current() const override {
    const Tensor tensor = tensor_.lock();
    return tensor && version_of(tensor) == version_;
  }

 private:
  std::weak_ptr<TensorData> tensor_;
  int64_t version_;
};

uint32_t first_seed() {
  const char* const chosen = std::getenv("TIERCEL_SEED");
  return chosen ? static_cast<uint32_t>(std::strtoull(chosen, nullptr, 10)) : std::random_device()();
}

}  // namespace

// A draw may be long, so it holds the lock only once it has lost a race.
void Host::advance_generator(const std::function<void(Generator&)>& draw) {
  static Generator shared = Generator::seeded(first_seed());
  const Generator before = (ShortLock(), Generator(shared));
  Generator after = before;
  draw(after);
  const ShortLock lock;
  if (shared == before) {
    shared = after;
  } else {
    draw(shared);
  }
}

void Host::note_write(const Tensor& tensor) { ++version_of(tensor); }
std::unique_ptr<Watch> Host::watch(const Tensor& tensor) { return std::make_unique<VersionWatch>(tensor); }

Tensor Host::allocate(DType dtype, const Dims& sizes, const Dims& strides, Device device) {
  if (device.is_gpu()) {
    TensorData tensor{.dtype = dtype, .sizes = sizes, .strides = strides, .device = device};
    const auto memory = cuda::Gpu::at(device).allocate(tensor.numel() * size_of(dtype), stream(device));
    tensor.data = memory.get();
    return adopt(std::move(tensor), memory);
  }
  auto tensor = std::make_shared<OwnedTensor>(OwnedTensor{{nullptr, dtype, sizes, strides}});
  tensor->memory = tiercel::allocate(tensor->numel() * size_of(dtype));
  tensor->data = tensor->memory.get();
  return tensor;
}

Tensor Host::adopt(TensorData tensor, std::shared_ptr<void> owner) {
  return std::make_shared<AdoptedTensor>(AdoptedTensor{std::move(tensor), std::move(owner)});
}

Tensor Host::view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool /*detached*/) {
  return std::make_shared<TensorData>(TensorData{base->data + offset * size_of(base->dtype), base->dtype, sizes,
                                                 strides, base->base ? base->base : base, 0, base->device,
                                                 base->is_conjugated});
}

void Host::restride(const Tensor& tensor, const Dims& sizes, const Dims& strides, int64_t offset) {
  tensor->data += offset * size_of(tensor->dtype);
  tensor->sizes = sizes;
  tensor->strides = strides;
}

Value Host::run_op(const Node& node, const Value::List& /*args*/, const Keywords& /*kwargs*/) {
  bug("a host with no ops was asked to run " + node.name);
}

int Host::threads() { return default_threads(); }
void Host::warn(const std::string& message) { fmt::print(stderr, "tiercel: warning: {}\n", message); }

Tensor tensor_of(const Literal& number, Host& host) {
  const bool is_bool = std::holds_alternative<bool>(number), is_int = std::holds_alternative<int64_t>(number);
  if (!is_bool && !is_int && !std::holds_alternative<double>(number)) return nullptr;
  Tensor tensor = host.allocate(is_bool ? DType::Bool : is_int ? DType::Int64 : DType::Float64, {}, {}, kCpu);
  set_element(*tensor, 0, number);
  return tensor;
}

bool refresh(const Value& value, Host& host) {
  if (value.tensor()) return host.refresh(**value.tensor());
  return value.list() &&
         std::ranges::count_if(*value.list(), [&](const Value& item) { return refresh(item, host); }) > 0;
}

Host& default_host() {
  static Host host;
  return host;
}

}  // namespace tiercel
