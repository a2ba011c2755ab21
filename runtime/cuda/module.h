// One kernel's code for one GPU. Layers that repeat share it, for as long as any plan holds it.
#pragma once

#include <atomic>

#include "runtime/system/cuda_driver.h"

namespace tiercel::cuda {

class Module {
 public:
  static std::shared_ptr<Module> shared(const Gpu& gpu, const std::string& name, const std::string& source);
  Module(const Gpu& gpu, std::string name, std::string source)
      : gpu_(gpu), name_(std::move(name)), source_(std::move(source)) {}

  // Runs NVRTC, and asks nothing of the driver. A failure waits for `load`. Returns whether no cache had the code.
  bool compile() noexcept;
  bool is_compiled() const { return is_compiled_.load(std::memory_order_acquire); }
  // It must have been compiled. Gives the CUfunction.
  void* load();

 private:
  const Gpu& gpu_;
  std::string name_, source_;
  std::mutex mutex_;
  std::atomic<bool> is_compiled_ = false;
  std::string cubin_;
  std::exception_ptr failure_;
  Function function_;
};

}  // namespace tiercel::cuda
