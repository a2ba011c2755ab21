// What the `tiercel` command does, once its arguments have been parsed.
#pragma once

#include <string>
#include <vector>

#include "runtime/profile/report.h"

namespace tiercel {

struct Request {
  std::string file;
  std::vector<std::string> inputs;
  std::string tier = "auto", device = "cpu";
  int threads = 0, for_threads = 0, architecture = kUsualArchitecture;
  bool freezes = true, allows_tf32 = false;
  int64_t repeat = 1;
  std::string output, stage, trace, html;
};

// A mistake in the arguments that shows only once the file has been read.
class UsageError : public Error {
 public:
  explicit UsageError(const std::string& message) : Error(ErrorKind::Value, message) {}
};

void run_task(const Request& request);
void profile_task(const Request& request);
void dump_task(const Request& request);
// Returns false if a script had an error.
bool shell_task(const Request& request);
void cache_task(bool clears);

}  // namespace tiercel
