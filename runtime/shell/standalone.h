// What the command and the C API share, having no PyTorch to lean on.
#pragma once

#include "runtime/system/cuda_driver.h"
#include "runtime/values/options.h"

namespace tiercel {

// Throws a Misuse for a mistake in the options, and an Error if there is no such GPU.
template <typename Misuse>
void choose_device(Options& options, std::string_view name) {
  const std::optional<Device> device = device_named(name == "cuda" ? "cuda:0" : name);
  if (!device) throw Misuse(fmt::format("the device must be cpu, cuda or cuda:N, but is '{}'", name));
  options.device = *device;
  if (!device->is_gpu()) return;
  if (options.tier == Tier::Interpreter) throw Misuse("without PyTorch, a GPU has no interpreter tier");
  cuda::Gpu::at(*device);
}

}  // namespace tiercel
