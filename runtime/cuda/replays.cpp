#include "runtime/cuda/replays.h"

#include <algorithm>
#include <cstdlib>

#include "ir/support/error.h"
#include "jit/policy.h"

namespace tiercel::cuda {
namespace {

bool are_graphs_wanted() {
  const char* setting = std::getenv("TIERCEL_CUDA_GRAPHS");
  return !setting || std::string_view(setting) != "0";
}

}  // namespace

bool Replays::launch(const Gpu& gpu, const Key& key, const std::function<Graph()>& make, Stream stream) {
  static const bool kIsWanted = are_graphs_wanted();
  const std::lock_guard lock(mutex_);
  if (!kIsWanted || has_failed_) return false;
  if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    entries_.push_front({key});
    if (entries_.size() > policy::kMostReplays) entries_.pop_back();
  }
  Entry& entry = entries_.front();
  if (!entry.graph && ++entry.calls < policy::kCallsBeforeGraph) return false;
  try {
    if (!entry.graph) entry.graph = make();
  } catch (const Error&) {
    // If the work itself is at fault, launching it step by step will say so.
    has_failed_ = true;
    return false;
  }
  gpu.launch(entry.graph, stream);
  return true;
}

}  // namespace tiercel::cuda
