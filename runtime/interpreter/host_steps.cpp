#include "runtime/interpreter/host_steps.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/interpreter/draws.h"

namespace tiercel {
namespace {

// Up to this, a copy costs less than making a host's tensor over Tiercel's memory.
constexpr ptrdiff_t kMostCopiedBytes = 16 << 10;

Dims evaluated(const Sizes& sizes, const Launch& launch) {
  Dims values;
  for (const Sym& size : sizes) values.push_back(size.evaluate(launch.symbols));
  return values;
}

bool overlap(const TensorData& a, const TensorData& b) { return a.data < b.end() && b.data < a.end(); }

bool is_laid_out(const TensorData& tensor, const Dims& sizes, const Dims& strides) {
  bool is_so = tensor.sizes == sizes;
  for (size_t dim = 0; is_so && dim < sizes.size() && tensor.numel() > 0; ++dim)
    is_so = sizes[dim] == 1 || tensor.strides[dim] == strides[dim];
  return is_so;
}

bool is_as_recorded(const Value& leaf, const Trace& trace, int id, const Launch& launch) {
  if (id < 0 || !leaf.tensor()) return id < 0 && !leaf.tensor();
  const TraceNode& node = trace.nodes[id];
  return (*leaf.tensor())->dtype == node.dtype &&
         is_laid_out(**leaf.tensor(), evaluated(node.sizes, launch), evaluated(node.strides(), launch));
}

std::optional<size_t> output_in(const Trace& trace, int home) {
  const auto found = std::ranges::find(trace.outputs, home, [&](int id) { return trace.home_of(id); });
  return found == trace.outputs.end() ? std::nullopt : std::optional<size_t>(found - trace.outputs.begin());
}

// Makes a call's arguments, from one tensor for each of its operands.
class Arguments {
 public:
  Arguments(const HostedCall& call, const std::vector<Tensor>& tensors, const Launch& launch)
      : call_(call), tensors_(tensors), launch_(launch) {}

  Value operator()(const Operand& operand) const {
    if (const auto* literal = std::get_if<Literal>(&operand.value)) return {*literal};
    if (const auto* reg = std::get_if<Register>(&operand.value)) return (*this)(call_.registers.at(reg->id));
    return all(std::get<std::vector<Operand>>(operand.value));
  }

  Value operator()(const Arg& arg) const {
    if (arg.literal()) return {*arg.literal()};
    if (arg.is_int()) return {Literal(arg.sym().evaluate(launch_.symbols))};
    if (arg.is_real()) return {Literal(std::bit_cast<double>(evaluate(arg.number(), launch_.symbols)))};
    if (arg.is_list()) return all(arg.list());
    const auto identity = [](const HostedCall::Operand& each) { return each.tensor.identity; };
    return {tensors_[std::ranges::find(call_.operands, arg.tensor().identity, identity) - call_.operands.begin()]};
  }

  template <typename Item>
  Value all(const std::vector<Item>& items) const {
    Value::List values;
    values.reserve(items.size());
    for (const Item& item : items) values.push_back((*this)(item));
    return {std::move(values)};
  }

 private:
  const HostedCall& call_;
  const std::vector<Tensor>& tensors_;
  const Launch& launch_;
};

}  // namespace

void add_leaves(const Value& value, std::vector<const Value*>& leaves) {
  if (!value.list()) return leaves.push_back(&value);
  for (const Value& item : *value.list()) add_leaves(item, leaves);
}

bool are_new_tensors(std::span<const Value* const> leaves, const Value::List& args, const Host::Keywords& kwargs) {
  std::vector<const Value*> others;
  for (const Value& arg : args) add_leaves(arg, others);
  for (const auto& [name, arg] : kwargs) add_leaves(arg, others);
  for (const Value* leaf : leaves) {
    if (std::get_if<None>(leaf->literal())) continue;
    if (!leaf->tensor() || (*leaf->tensor())->device.is_gpu()) return false;
    const auto meets = [&](const Value* other) {
      return other->tensor() && overlap(**other->tensor(), **leaf->tensor());
    };
    if (std::ranges::any_of(others, meets)) return false;
    others.push_back(leaf);
  }
  return true;
}

bool is_own_work(const TraceNode& node) {
  if (node.kind == TraceNode::Kind::Check) return !node.message.empty();
  return !needs_host(node.routine) || node.calls<routine::Draw>() != nullptr;
}

// Shows Tiercel's own memory to the host. If a tensor over the arena outlives the op, as one does in a traceback, the
// arena becomes that tensor's.
class HostSteps::Lender {
 public:
  Lender(Host& host, Workspace* arena) : host_(host), arena_(arena) {}
  ~Lender() {
    if (is_owed()) *loan_ = arena_->surrender();
  }
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;

  bool is_owed() const { return loan_.use_count() > 1; }

  Tensor lend(TensorData tensor) {
    const ptrdiff_t bytes = tensor.end() - tensor.data;
    if (bytes > kMostCopiedBytes && arena_ && arena_->holds(tensor.data)) {
      if (!loan_) loan_ = std::make_shared<std::unique_ptr<Workspace::Block>>();
      return host_.adopt(std::move(tensor), loan_);
    }
    Tensor copy = host_.allocate(tensor.dtype, tensor.sizes, tensor.strides, kCpu);
    std::memcpy(copy->data, tensor.data, bytes);
    return copy;
  }

 private:
  Host& host_;
  Workspace* arena_;
  std::shared_ptr<std::unique_ptr<Workspace::Block>> loan_;
};

void HostSteps::run(const Trace& trace, int id, std::span<const StridedWindow> windows, std::span<std::byte*> memory,
                    const Launch& launch, Workspace* arena) {
  const TraceNode& node = trace.nodes[id];
  if (node.calls<routine::HostResult>()) return place_result(trace, id, memory, launch);
  if (const auto* how = node.calls<routine::Draw>()) {
    const bool is_first = !first_generator_;
    if (is_first) first_generator_ = std::make_unique<Generator>();
    const Drawing drawing{how->distribution, node.dtype, evaluate(how->first, launch.symbols),
                          evaluate(how->second, launch.symbols)};
    return host_.advance_generator([&](Generator& generator) {
      if (is_first) *first_generator_ = generator;
      draw(drawing, memory[id], node.numel().evaluate(launch.symbols), generator);
    });
  }
  if (const auto* op = node.calls<routine::Host>())
    host_.run_attached([&] { run_op(trace, *op->call, windows, memory, launch, arena); });
  *reinterpret_cast<int64_t*>(memory[id]) = kNoOffender;
}

// The host's tensor whose memory is the node's, if there is one.
const Tensor* HostSteps::tensor_behind(const Trace& trace, int id) const {
  const int home = trace.home_of(id);
  const TraceNode& node = trace.nodes[home];
  if (node.kind == TraceNode::Kind::Input) return node.slot < std::ssize(inputs_) ? inputs_[node.slot] : nullptr;
  if (const auto found = results_.find(home); found != results_.end()) return &found->second;
  const std::optional<size_t> output = output_in(trace, home);
  return output ? &outputs_[*output] : nullptr;
}

void HostSteps::run_op(const Trace& trace, const HostedCall& call, std::span<const StridedWindow> windows,
                       std::span<std::byte* const> memory, const Launch& launch, Workspace* arena) {
  const Stopwatch stopwatch(is_wanted(Extra::Timings));
  released_.clear();
  // An output that the op is about to make needs no memory of its own.
  for (const int id : call.results) {
    const std::optional<size_t> output = id < 0 ? std::nullopt : output_in(trace, id);
    if (output && outputs_[*output]->dtype == trace.nodes[id].dtype && outputs_[*output]->numel() > 0)
      outputs_[*output] = std::make_shared<TensorData>(*outputs_[*output]);
  }
  Lender lender(host_, arena);
  Value result;
  std::vector<const Value*> leaves;
  bool is_expected = false;
  {
    std::vector<Tensor> tensors;
    for (const auto& [operand, is_an_input] : call.operands) {
      const StridedWindow& window = windows[tensors.size()];
      const Tensor* const base = tensor_behind(trace, window.node);
      const Dims sizes = evaluated(operand.sizes, launch), strides = evaluated(operand.strides, launch);
      const int64_t offset = window.offset.evaluate(launch.symbols);
      if (!base || (*base)->dtype != operand.dtype) {
        tensors.push_back(
            lender.lend({memory[window.node] + offset * size_of(operand.dtype), operand.dtype, sizes, strides}));
      } else if (is_an_input || (offset == 0 && (*base)->sizes == sizes && (*base)->strides == strides)) {
        tensors.push_back(*base);
      } else {
        tensors.push_back(host_.view(*base, sizes, strides, offset, operand.detached));
      }
    }
    const Arguments arguments(call, tensors, launch);
    const Value args = arguments.all(call.node->args);
    Host::Keywords kwargs;
    for (const auto& [name, operand] : call.node->kwargs) kwargs.emplace_back(name, arguments(operand));
    result = host_.run_op(*call.node, *args.list(), kwargs);
    add_leaves(result, leaves);
    is_expected = are_new_tensors(leaves, *args.list(), kwargs);
  }
  const auto fits = [&](const Value* leaf, int id) { return is_as_recorded(*leaf, trace, id, launch); };
  if (!is_expected || lender.is_owed() || !std::ranges::equal(leaves, call.results, fits)) {
    if (first_generator_) host_.advance_generator([&](Generator& generator) { generator = *first_generator_; });
    throw Surprise{call.index};
  }
  for (size_t place = 0; place < leaves.size(); ++place) {
    if (leaves[place]->tensor()) results_[call.results[place]] = *leaves[place]->tensor();
  }
  if (!function_) return;
  emit({.kind = Event::Kind::HostOp,
        .function = *function_,
        .detail = call.node->name,
        .count = 1,
        .lap = stopwatch.lap(),
        .reason = call.reason,
        .place = call.node->source});
}

void HostSteps::place_result(const Trace& trace, int id, std::span<std::byte*> memory, const Launch& launch) {
  const Tensor& result = results_.at(id);
  // The plan may have put the new contents of an input in the input's own memory.
  const auto is_in_place = [&](const Commit& commit) { return memory[commit.input] == memory[id]; };
  const std::optional<size_t> output = output_in(trace, id);
  if (output ? outputs_[*output]->dtype != result->dtype
             : memory[id] && std::ranges::any_of(trace.commits, is_in_place)) {
    std::memcpy(memory[id], result->data, trace.nodes[id].bytes().evaluate(launch.symbols));
    return release(id);
  }
  memory[id] = result->data;
  if (output) as_outputs_.emplace_back(*output, result);
}

void HostSteps::release(int id) {
  if (auto entry = results_.extract(id)) released_.push_back(std::move(entry.mapped()));
}

void HostSteps::hand_over_outputs() {
  for (const auto& [place, result] : as_outputs_) {
    Tensor& output = outputs_[place];
    output = is_laid_out(*result, output->sizes, output->strides)
                 ? result
                 : host_.view(result, output->sizes, output->strides, 0, true);
  }
}

}  // namespace tiercel
