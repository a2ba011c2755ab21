// Verifies a plan's kernels: their structure at once, and their accesses for each set of sizes that the plan meets.
#pragma once

#include <memory>
#include <set>

#include "ir/trace/trace.h"
#include "jit/cpu/lanes/kernel_context.h"

namespace tiercel {

class PlanVerifier {
 public:
  // One use of a kernel. `written` is what the rest of the plan takes it to write.
  void add(const Trace& trace, std::shared_ptr<const LoweredKernel> kernel, std::string name,
           const std::vector<KernelArgument>& arguments, const std::set<int>& written);
  // Safe to call from many threads.
  void verify(std::span<const int64_t> symbols) const;

 private:
  struct Use {
    std::shared_ptr<const LoweredKernel> kernel;
    std::string name;
    std::vector<Expr> values;  // for each argument, the number or the buffer's bytes
    std::vector<bool> is_written;
  };

  std::vector<Use> uses_;
  mutable std::set<Fingerprint> verified_;
};

}  // namespace tiercel
