#include "jit/code/kernel.h"

#include "ir/support/weak_table.h"
#include "jit/code/disk_cache.h"
#include "jit/code/perf_map.h"
#include "jit/llvm/module_text.h"
#include "jit/llvm/orc.h"
#include "jit/x86/baseline.h"

namespace tiercel {
namespace {

std::pair<std::shared_ptr<const MachineCode>, Kernel::Origin> compile_with_llvm(const KernelIr& ir,
                                                                                const CpuTarget& target) {
  const std::string text = llvm::module_text(ir, target);
  const DiskCache cache = DiskCache::from_environment();
  const std::string key = llvm::toolchain(target) + text;
  if (const std::optional<std::string> object = cache.find(key)) return {llvm::load(*object), Kernel::Origin::Disk};
  const std::string object = llvm::compile(text, target);
  std::shared_ptr<const MachineCode> code = llvm::load(object);
  cache.add(key, object);
  return {std::move(code), Kernel::Origin::Compiled};
}

}  // namespace

std::shared_ptr<Kernel> Kernel::shared(KernelIr ir, const CpuTarget& target, std::string name) {
  const Fingerprint key = Hasher().add(target.isa).add(ir.fingerprint()).finish();
  return shared_by<Kernel>(key, std::move(ir), target, std::move(name));
}

Kernel::Origin Kernel::compile(Compiler compiler) {
  if (function(compiler)) return Origin::Shared;
  const auto [code, origin] = compiler == Compiler::Llvm ? compile_with_llvm(ir_, target_)
                                                         : std::pair(x86::compile(ir_, target_.isa), Origin::Compiled);
  name_for_perf(code, name_, compiler == Compiler::Llvm ? "optimized" : "baseline");
  const ShortLock lock;
  if (const auto index = static_cast<size_t>(compiler); !code_[index]) {
    code_[index] = code;
    functions_[index].store(code->function, std::memory_order_release);
  }
  return origin;
}

int64_t Kernel::size() const {
  int64_t count = 0;
  for (const std::vector<Reg>& block : ir_.blocks) count += std::ssize(block);
  return count;
}

}  // namespace tiercel
