#include "runtime/cuda/module.h"

#include "ir/support/weak_table.h"
#include "jit/cuda/nvrtc.h"

namespace tiercel::cuda {

std::shared_ptr<Module> Module::shared(const Gpu& gpu, const std::string& name, const std::string& source) {
  return shared_by<Module>(Hasher().add(gpu.device().ordinal).add(fingerprint_of(source)).finish(), gpu, name, source);
}

bool Module::compile() noexcept {
  const std::lock_guard lock(mutex_);
  if (is_compiled() && !failure_) return false;
  Cubin cubin{};
  failure_ = nullptr;
  try {
    cubin = cubin_of(source_, gpu_.architecture());
  } catch (...) {
    failure_ = std::current_exception();
  }
  cubin_ = std::move(cubin.bytes);
  is_compiled_.store(true, std::memory_order_release);
  return cubin.is_new;
}

void* Module::load() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (!function_) function_ = gpu_.load(cubin_, name_);
  return function_.get();
}

}  // namespace tiercel::cuda
