// The results of a plan's preparation (see jit/passes/freezing.h), kept for as long as the weights they came from are
// unchanged.
#pragma once

#include <memory>

#include "ir/trace/trace.h"
#include "runtime/recorder/guards.h"
#include "runtime/system/allocator.h"
#include "runtime/values/host.h"

namespace tiercel {

class FrozenWeights {
 public:
  struct Prepared {
    std::vector<std::unique_ptr<Watch>> watches;
    std::vector<const std::byte*> addresses;
    std::vector<Buffer> results;
  };

  explicit FrozenWeights(const Trace& preparation);

  // Prepares them again if a weight has changed, which is a failed guard.
  std::shared_ptr<const Prepared> get(const Bindings& bindings, const Guards& guards, std::string_view function,
                                      Host& host);

 private:
  using Sets = std::vector<std::shared_ptr<const Prepared>>;

  std::shared_ptr<const Prepared> prepare(const Bindings& bindings, Host& host) const;

  const Trace& preparation_;
  std::vector<int> slots_;
  // Layers of one class share a graph, and each has a set. The list is replaced and never changed.
  std::shared_ptr<const Sets> sets_ = std::make_shared<Sets>();
};

}  // namespace tiercel
