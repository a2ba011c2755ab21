#include "tests/support.h"

#include <random>

#include "ir/scalar/expr.h"
#include "runtime/values/elements.h"

namespace tiercel {

Value tensor(const Dims& sizes, const std::vector<double>& elements, DType dtype) {
  const Tensor result = default_host().allocate(dtype, sizes, row_major_strides(sizes), kCpu);
  std::mt19937 random(result->numel());
  for (int64_t i = 0; i < result->numel(); ++i) {
    const Bits bits = constant(dtype, elements.empty() ? static_cast<double>(random() % 8) : elements.at(i))->bits;
    write_elements(dtype, result->data, {.first = i}, &bits, 1);
  }
  return {result};
}

Value view_of(const Value& base, const Dims& sizes, const Dims& strides, int64_t offset) {
  return {default_host().view(*base.tensor(), sizes, strides, offset, false)};
}

std::vector<double> elements_of(const Value& value) {
  const TensorData& x = **value.tensor();
  std::vector<double> elements;
  for_each_offset(x, [&](int64_t offset) {
    elements.push_back(static_cast<double>(value_of(Arg(element_at(x, offset)).number())));
  });
  return elements;
}

Trace trace_of(std::string_view source, Value::List arguments) {
  const Graph graph = parse(source);
  arguments.resize(answers_register(graph) + 1, {Unbound{}});
  History history;
  Recording recording = record(graph, Flow(graph), {}, 0, arguments, history);
  EXPECT_EQ(recording.end, std::ssize(graph.nodes));
  return std::move(recording.trace);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

Events::Events()
    : subscription_([this](const Event& event) {
        if (event.kind == Event::Kind::Call) calls.push_back(event.tier);
        if (event.kind == Event::Kind::GuardFailed) guard_failures.emplace_back(event.detail);
        if (event.kind == Event::Kind::Recorded) ++recordings;
        if (event.kind == Event::Kind::Promoted) ++promotions;
      }) {}

}  // namespace tiercel
