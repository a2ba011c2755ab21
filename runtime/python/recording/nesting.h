// Bounds the recorder's recursion into the program's values, which may be very deep or hold themselves.
#pragma once

#include "runtime/python/watcher/watcher.h"

namespace tiercel::python {

// One level, for as long as it lives.
class Nesting {
 public:
  Nesting() {
    if (depth() == kDeepest) throw Stop{"a value is nested too deeply"};
    ++depth();
  }
  ~Nesting() { --depth(); }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  static constexpr int kDeepest = 200;

  static int& depth() {
    thread_local int levels = 0;
    return levels;
  }
};

}  // namespace tiercel::python
