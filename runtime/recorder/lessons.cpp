#include "runtime/recorder/lessons.h"

#include <algorithm>

#include "ir/support/short_lock.h"
#include "runtime/interpreter/host_steps.h"

namespace tiercel {
namespace {

// Each example costs a recording. Past these, the op is left between segments.
constexpr size_t kMostExamplesOfAnOp = 16, kMostExamplesToGeneralise = 4;

bool is_real(DType dtype) { return category_of(dtype) <= category_of(DType::Float64); }

// Returns false for what a step cannot be given.
bool describe(const Arg& arg, Hasher& form, Sizes& numbers) {
  if (arg.is_list()) {
    form.add(arg.list().size());
    return std::ranges::all_of(arg.list(), [&](const Arg& item) { return describe(item, form, numbers); });
  }
  if (arg.is_int()) numbers.push_back(arg.sym());
  if (arg.is_real()) form.add(arg.number()->fingerprint);
  if (arg.literal()) form.add(fingerprint_of(to_string(*arg.literal())));
  form.add(arg.is_int());
  if (!arg.is_tensor()) return !arg.object();
  const TensorRef& tensor = arg.tensor();
  form.add(tensor.dtype).add(tensor.rank());
  for (const int dim : order_by_stride(tensor))
    form.add(dim).add(tensor.sizes[dim].is(1)).add(tensor.strides[dim].is(0));
  numbers.insert(numbers.end(), tensor.sizes.begin(), tensor.sizes.end());
  return is_real(tensor.dtype) && !tensor.device.is_gpu() && !tensor.empty();
}

Geometry geometry_of(const TensorData& tensor) {
  return {Sizes(tensor.sizes.begin(), tensor.sizes.end()), Sizes(tensor.strides.begin(), tensor.strides.end())};
}

Value nesting_of(const Value& result) {
  if (!result.list()) return result.tensor() ? Value{Literal(true)} : Value{};
  Value::List items;
  for (const Value& item : *result.list()) items.push_back(nesting_of(item));
  return {std::move(items)};
}

}  // namespace

bool Lessons::may_be_step(int index, const Node& node, Host& host) {
  Standing standing = standings_[index].load(std::memory_order_relaxed);
  if (standing == Standing::Unknown) {
    const bool is_pure = node.kind == Node::Kind::Op && !node.callee && !is_call(node) && host.is_pure(node);
    standings_[index].compare_exchange_strong(standing, is_pure ? Standing::Pure : Standing::Barred);
    standing = standings_[index];
  }
  return standing == Standing::Pure;
}

// Each size of a result is one of the call's numbers, if it always has been, or else a constant that has not changed
// while they did.
std::optional<Lessons::Answer> Lessons::generalised(const std::vector<Example>& examples, const Sizes& numbers) {
  const Example& first = examples.front();
  const auto always = [&](const auto& holds) { return std::ranges::all_of(examples, holds); };
  if (!always([&](const Example& each) { return each.tensors.size() == first.tensors.size(); })) return std::nullopt;
  Answer answer{first.nesting};
  for (size_t k = 0; k < first.tensors.size(); ++k) {
    const TensorData& seen = first.tensors[k];
    if (!always([&](const Example& each) { return each.tensors[k].sizes.size() == seen.sizes.size(); }))
      return std::nullopt;
    Sizes sizes;
    for (size_t dim = 0; dim < seen.sizes.size(); ++dim) {
      Sizes candidates;
      for (size_t place = 0; place < numbers.size(); ++place) {
        if (always([&](const Example& each) { return each.numbers[place] == each.tensors[k].sizes[dim]; }))
          candidates.push_back(numbers[place]);
      }
      if (candidates.empty() && examples.size() > 1 &&
          always([&](const Example& each) { return each.tensors[k].sizes[dim] == seen.sizes[dim]; }))
        candidates.emplace_back(seen.sizes[dim]);
      // Two that have only happened to be equal leave it open.
      const auto is_first = [&](const Sym& each) { return same(each, candidates.front()); };
      if (candidates.empty() || !std::ranges::all_of(candidates, is_first) || candidates.front().hint() < 0)
        return std::nullopt;
      sizes.push_back(candidates.front());
    }
    answer.tensors.push_back({seen.dtype, Geometry{sizes, dense_strides(sizes, order_by_stride(geometry_of(seen)))}});
  }
  return answer;
}

std::optional<Lessons::Answer> Lessons::answer(const HostedCall& call) {
  Hasher form;
  Question question{call.index, call.reason};
  const auto fits = [&](const auto& named) { return describe(named.second, form, question.numbers); };
  if (!std::ranges::all_of(call.registers, fits)) return bar(call.index), std::nullopt;
  question.form = form.finish();
  std::vector<Example> examples;
  {
    const ShortLock lock;
    if (const auto found = examples_.find({call.index, question.form}); found != examples_.end())
      examples = found->second;
  }
  if (std::ranges::all_of(question.numbers, &Sym::is_constant)) {
    for (const Example& example : examples) {
      if (!std::ranges::equal(question.numbers, example.numbers, {}, &Sym::constant_term)) continue;
      Answer answer{example.nesting};
      for (const TensorData& tensor : example.tensors) answer.tensors.push_back({tensor.dtype, geometry_of(tensor)});
      return answer;
    }
  } else if (!examples.empty()) {
    if (std::optional<Answer> answer = generalised(examples, question.numbers)) return answer;
    if (examples.size() >= kMostExamplesToGeneralise) return bar(call.index), std::nullopt;
  }
  throw question;  // NOLINT(bugprone-std-exception-baseclass): it is no error
}

bool Lessons::learn(const Question& question, std::span<const int64_t> symbols, const Value::List& args,
                    const Host::Keywords& kwargs, const Value& result) {
  if (standings_[question.node] == Standing::Barred) return false;
  Example example{.nesting = nesting_of(result)};
  for (const Sym& number : question.numbers) example.numbers.push_back(number.evaluate(symbols));
  std::vector<const Value*> leaves;
  add_leaves(result, leaves);
  bool is_usable = are_new_tensors(leaves, args, kwargs);
  for (const Value* leaf : leaves) {
    if (!leaf->tensor()) continue;
    const TensorData& tensor = **leaf->tensor();
    is_usable = is_usable && is_real(tensor.dtype) && (tensor.numel() == 0 || is_dense(geometry_of(tensor)));
    example.tensors.push_back({nullptr, tensor.dtype, tensor.sizes, tensor.strides});
  }
  const ShortLock lock;
  std::vector<Example>& examples = examples_[{question.node, question.form}];
  if (std::ranges::find(examples, example.numbers, &Example::numbers) != examples.end()) return false;
  if (!is_usable || ++counts_[question.node] > kMostExamplesOfAnOp) return bar(question.node), false;
  examples.push_back(std::move(example));
  return true;
}

}  // namespace tiercel
