#include "runtime/threads.h"

#include <pthread.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace tiercel {
namespace {

namespace fs = std::filesystem;

int forks = 0;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

bool is_count_chosen() {
  static const bool kIsChosen = std::getenv("OMP_NUM_THREADS") != nullptr;
  return kIsChosen;
}

// Version 2 has both numbers in one file, and version 1 a file for each. No limit is "max", or -1.
int quota_in(const fs::path& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  // Rounded down, since a thread that spins past the quota stalls them all.
  return quota > 0 && period > 0 ? static_cast<int>(std::clamp<int64_t>(quota / period, 1, INT32_MAX)) : INT32_MAX;
}

}  // namespace

int fork_depth() { return forks; }

int usable_threads(int wanted) { return forks > 0 ? 1 : std::max(wanted, 1); }

int cpu_quota(const std::string& root) {
  int cores = INT32_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(std::getline(std::getline(groups, id, ':'), controllers, ':'), path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Any group above this one may limit it, and a container sees its own at the top.
    const fs::path mount = root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (fs::path group = path;; group = group.parent_path()) {
      cores = std::min(cores, quota_in(mount / group.relative_path()));
      if (!group.has_relative_path()) break;
    }
  }
  return cores;
}

int within_quota(int threads) {
  static const int kQuota = is_count_chosen() ? INT32_MAX : cpu_quota("");
  return std::min(threads, kQuota);
}

int default_threads() {
  const int most = omp_get_max_threads();
  return is_count_chosen() ? most : within_quota(std::min(most, omp_get_num_procs()));
}

}  // namespace tiercel
