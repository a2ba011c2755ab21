// What the C++ tests share.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "ir/text/parser.h"
#include "runtime/function.h"
#include "runtime/recorder/recorder.h"

namespace tiercel {

// Contiguous. With no elements given, they are small seeded whole numbers, which every dtype holds exactly.
Value tensor(const Dims& sizes, const std::vector<double>& elements = {}, DType dtype = DType::Float32);
Value view_of(const Value& base, const Dims& sizes, const Dims& strides, int64_t offset = 0);
inline Value number(const Literal& literal) { return {literal}; }
// In row-major order.
std::vector<double> elements_of(const Value& value);

// The trace of a function that is one segment.
Trace trace_of(std::string_view source, Value::List arguments);

// The message of the Error that `action` raises.
std::string error_of(const std::function<void()>& action);

// Keeps the events of its lifetime.
class Events {
 public:
  Events();

  std::vector<Tier> calls;
  std::vector<std::string> guard_failures;
  int recordings = 0, promotions = 0;

 private:
  Subscription subscription_;
};

}  // namespace tiercel
