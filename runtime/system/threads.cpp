#include "runtime/system/threads.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace tiercel {
namespace {

namespace fs = std::filesystem;

int forks = 0;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

std::string contents_of(const fs::path& file) { return (std::ostringstream() << std::ifstream(file).rdbuf()).str(); }

// Whether the process has run no `exec` since it was forked. The flags are the seventh field after its name.
bool is_bare_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  const std::string status = contents_of("/proc/self/stat");
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags && (flags & kForkedWithoutExec);
}

// For a fork that came before Tiercel was loaded. A worker that loads OpenMP itself keeps its threads, but only the
// parent can vouch for that, while it lives. A fork has its parent's auxiliary vector, and its libraries' addresses.
bool may_have_inherited_openmp() noexcept try {
  const fs::path parent = fmt::format("/proc/{}", getppid());
  const std::string origin = contents_of(parent / "auxv");
  if (origin.empty() || origin != contents_of("/proc/self/auxv")) return is_bare_fork();
  Dl_info library{};
  if (!dladdr(reinterpret_cast<void*>(&omp_get_max_threads), &library)) return true;
  const std::string start = fmt::format("\n{:x}-", reinterpret_cast<uintptr_t>(library.dli_fbase));
  const std::string mappings = contents_of(parent / "maps");
  return mappings.empty() || mappings.find(start) != std::string::npos;
} catch (const std::exception&) {
  return true;
}

const bool kHasInheritedOpenMp = may_have_inherited_openmp();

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

int usable_threads(int wanted) { return forks > 0 || kHasInheritedOpenMp ? 1 : std::max(wanted, 1); }

LibraryThreads::LibraryThreads(int wanted)
    : count_(omp_in_parallel() || omp_get_max_active_levels() == 0 ? 1 : std::min(wanted, omp_get_thread_limit())) {
  omp_set_num_threads(count_);
  omp_set_dynamic(0);
}

LibraryThreads::~LibraryThreads() {
  omp_set_num_threads(count_before_);
  omp_set_dynamic(was_dynamic_);
}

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
