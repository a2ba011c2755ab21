// What a function has seen of its host's ops. An op first runs between two segments. Once the geometry of its results
// is known from that, it can be a step inside one, where each run checks the geometry again.
#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "ir/scalar/strides.h"
#include "runtime/values/host.h"

namespace tiercel {

struct HostedCall;

class Lessons {
 public:
  // A call of an op whose results are not known yet.
  struct Question {
    int node;
    std::string reason;
    Fingerprint form;  // all but the numbers
    Sizes numbers;     // its tensors' sizes, and its ints
  };

  struct Answer {
    struct Result {
      DType dtype;
      Geometry geometry;
    };

    Value nesting;  // tuples of None, and of true for each tensor
    std::vector<Result> tensors;
  };

  explicit Lessons(size_t nodes) : standings_(nodes) {}

  // Whether the node is pure, and has not been barred.
  bool may_be_step(int index, const Node& node, Host& host);
  void bar(int index) { standings_[index] = Standing::Barred; }

  // Bars the op if there can be no answer. Throws the Question if there may be one after the op has run.
  std::optional<Answer> answer(const HostedCall& call);
  // Returns whether the question may now have an answer.
  bool learn(const Question& question, std::span<const int64_t> symbols, const Value::List& args,
             const Host::Keywords& kwargs, const Value& result);

 private:
  enum class Standing : uint8_t { Unknown, Pure, Barred };

  struct Example {
    Dims numbers;
    Value nesting;
    std::vector<TensorData> tensors;
  };

  static std::optional<Answer> generalised(const std::vector<Example>& examples, const Sizes& numbers);

  std::vector<std::atomic<Standing>> standings_;                          // by node
  std::map<std::pair<int, Fingerprint>, std::vector<Example>> examples_;  // by node and form
  std::map<int, size_t> counts_;                                          // of those, by node
};

}  // namespace tiercel
