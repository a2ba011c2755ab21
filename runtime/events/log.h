// TIERCEL_LOG: events as lines on standard error.
#pragma once

#include <set>
#include <string>

#include "runtime/events/events.h"

namespace tiercel {

// The event's topic, and what its line says. One that no topic shows has neither.
std::pair<std::string_view, std::string> topic_and_text(const Event& event);

class Log {
 public:
  // A comma-separated list of topics. Unknown ones are reported on standard error.
  explicit Log(std::string_view setting);
  static const Log& from_environment();

  bool shows(std::string_view topic) const { return topics_.contains(topic); }
  void write(const Event& event) const;

 private:
  std::set<std::string, std::less<>> topics_;
};

}  // namespace tiercel
