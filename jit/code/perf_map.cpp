#include "jit/code/perf_map.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "ir/support/error.h"
#include "ir/support/short_lock.h"

namespace tiercel {
namespace {

bool is_wanted() {
  const char* setting = std::getenv("TIERCEL_PERF");
  return setting ? std::string_view(setting) == "1" : std::getenv("PERF_BUILDID_DIR") != nullptr;
}

}  // namespace

void name_for_perf(const std::shared_ptr<const MachineCode>& code, std::string_view name, std::string_view compiler) {
  static const bool kIsWanted = is_wanted();
  if (!kIsWanted) return;
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file < 0) return;
  const std::string line = fmt::format("{:x} {:x} tiercel::{} [{}]\n", reinterpret_cast<uintptr_t>(code->function),
                                       code->bytes, name, compiler);
  const bool is_named = write(file, line.data(), line.size()) > 0;
  close(file);
  static auto* const kept = new std::vector<std::shared_ptr<const MachineCode>>;
  const ShortLock lock;
  if (is_named) kept->push_back(code);
}

}  // namespace tiercel
