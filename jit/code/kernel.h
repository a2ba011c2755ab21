// A kernel, with the machine code that it has so far. Layers that repeat, in one model or in several, share one for as
// long as any plan holds it.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "jit/kernel/machine_code.h"
#include "jit/kernel/target.h"

namespace tiercel {

enum class Compiler : uint8_t { Asmjit, Llvm };

class Kernel {
 public:
  enum class Origin : uint8_t { Compiled, Shared, Disk };

  // It keeps the name that its first user gave it.
  static std::shared_ptr<Kernel> shared(KernelIr ir, const CpuTarget& target, std::string name);
  Kernel(KernelIr ir, const CpuTarget& target, std::string name)
      : ir_(std::move(ir)), target_(target), name_(std::move(name)) {}

  // Null until it has been compiled.
  KernelFunction function(Compiler compiler) const {
    return functions_[static_cast<size_t>(compiler)].load(std::memory_order_acquire);
  }
  // Safe to call from many threads.
  Origin compile(Compiler compiler);
  // In instructions, which is what the time to compile it follows.
  int64_t size() const;

 private:
  KernelIr ir_;
  CpuTarget target_;
  std::string name_;
  std::array<std::shared_ptr<const MachineCode>, 2> code_;
  std::array<std::atomic<KernelFunction>, 2> functions_{};
};

}  // namespace tiercel
