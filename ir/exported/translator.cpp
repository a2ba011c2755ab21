#include "ir/exported/translator.h"

#include "ir/ops/op.h"
#include "ir/ops/op_nodes.h"

namespace tiercel::exported {
namespace {

std::string op_named(std::string target) {
  static const std::map<std::string, std::string> kRenamed = {
      // A view suits the strides that it was traced with. Where others leave no view, eager would have copied.
      {"aten.view.default", "aten.reshape.default"},
      {"aten._unsafe_view.default", "aten.reshape.default"},
      {"aten.lift_fresh.default", "aten.lift_fresh_copy.default"},
      {"operator.pos", std::string(kAssign)},
      {"operator.abs", "builtins.abs"},
      {"torch.sym_not", "operator.not_"},
      {"torch.sym_int", "builtins.int"},
      {"torch.sym_sqrt", "math.sqrt"},
      {"torch._sym_sqrt", "math.sqrt"}};
  for (const std::string_view prefix : {"torch.ops.", "_"}) {
    if (target.starts_with(prefix)) target.erase(0, prefix.size());
  }
  const auto found = kRenamed.find(target);
  return found == kRenamed.end() ? target : found->second;
}

// The text form's ops reach into the host's objects, which an exported program has no business with.
bool is_exportable(std::string_view op) {
  return std::ranges::count(op, '.') == 2 || op.starts_with("operator.") || op.starts_with("math.") ||
         op.starts_with("torch.") || op == kAssign || op == "builtins.abs" || op == "builtins.int";
}

// The innermost line of a Python traceback that is not PyTorch's own, as "file:line (code)".
std::string source_in(std::string_view trace) {
  constexpr std::string_view kFile = "File \"", kLine = "\", line ";
  std::string found;
  for (size_t at = trace.rfind(kFile); at != std::string_view::npos; at = trace.rfind(kFile)) {
    const std::string_view frame = trace.substr(at + kFile.size());
    trace = trace.substr(0, at);
    const size_t end = frame.find(kLine);
    if (end == std::string_view::npos) continue;
    const bool is_pytorchs = frame.substr(0, end).find("/torch/") != std::string_view::npos;
    if (is_pytorchs && !found.empty()) continue;
    const std::string_view rest = frame.substr(end + kLine.size());
    std::string_view code = rest.substr(std::min(rest.find_first_not_of(" \n", rest.find('\n')), rest.size()));
    code = code.substr(0, code.find('\n'));
    found = fmt::format("{}:{}{}", frame.substr(0, end), rest.substr(0, rest.find(',')),
                        code.empty() ? "" : fmt::format(" ({})", code));
    if (!is_pytorchs) break;
  }
  return found;
}

// The stack is "key,path,class;..." and a key ends in its path, which may hold either mark.
std::string module_in(std::string_view stack) {
  std::string_view entry = stack.substr(stack.rfind(";L") + 1);
  entry = entry.substr(0, entry.rfind(','));
  for (auto commas = (std::ranges::count(entry, ',') + 1) / 2; commas > 0; --commas)
    entry.remove_prefix(entry.find(',') + 1);
  return std::string(entry);
}

// "as_ints" is a list of "as_int", and "as_int_lists" a list of "as_ints". Empty if it is no list.
std::string item_kind(const std::string& kind) {
  if (kind == "as_nested_tensors") return "as_tensors";
  if (kind.ends_with("_lists")) return kind.substr(0, kind.size() - 6) + "s";
  return kind.ends_with('s') && !kind.ends_with("ss") ? kind.substr(0, kind.size() - 1) : "";
}

}  // namespace

Operands Translator::translate(const Operands& inputs) && {
  if (inputs.size() != body_.at("inputs").size())
    fail("the program is damaged: a graph gets the wrong number of inputs");
  for (size_t place = 0; place < inputs.size(); ++place) bind(Choice(body_.at("inputs").at(place)), inputs[place]);
  while (next_ < body_.at("nodes").size()) {
    const Json& node = body_.at("nodes").at(next_++);
    const Json& metadata = optional_field(node, "metadata");
    if (const Json& trace = optional_field(metadata, "stack_trace"); trace.is_string())
      source_ = source_in(text_of(trace));
    if (const Json& stack = optional_field(metadata, "nn_module_stack"); stack.is_string())
      module_ = module_in(text_of(stack));
    const std::string name = op_named(text_of(node.at("target")));
    name.starts_with("torch._functorch.predispatch.") ? add_transform() : add_op(name, node);
  }
  Operands outputs;
  for (const Json& output : body_.at("outputs")) outputs.push_back(operand_of(Choice(output)));
  return outputs;
}

Operand Translator::operand_of(const Choice& argument) const {
  if (const std::string* name = name_in(argument)) {
    const auto found = values_.find(*name);
    if (found == values_.end()) fail("the program is damaged: it reads {} before making it", *name);
    return found->second;
  }
  const std::string kind = item_kind(argument.kind);
  if (kind.empty()) return {literal_of(argument)};
  Operands items;
  for (const Json& item : argument.value.get_ref<const Json::array_t&>()) items.push_back(operand_of({kind, item}));
  return {std::move(items)};
}

Operands Translator::items_of(const Json& input) const {
  Operand operand = operand_of(Choice(input.at("arg")));
  auto* items = std::get_if<Operands>(&operand.value);
  return items ? std::move(*items) : Operands{operand};
}

void Translator::bind(const Choice& output, const Operand& value) {
  // A tuple goes into a register, or each node could double the operands of the next.
  if (const std::string* name = name_in(output))
    values_[*name] = std::holds_alternative<Operands>(value.value) ? emit(kAssign, {value}) : value;
  const std::string kind = item_kind(output.kind);
  if (kind.empty()) return;
  const Operands items = unpacked(value, output.value.size());
  for (size_t place = 0; place < items.size(); ++place) bind({kind, output.value.at(place)}, items[place]);
}

Operand Translator::emit(std::string_view op, Operands args, int result) {
  return {tiercel::add_op(
      graph_,
      {.name = std::string(op), .args = std::move(args), .result = result, .source = source_, .module = module_})};
}

Operands Translator::unpacked(const Operand& tuple, size_t count) {
  if (const auto* items = std::get_if<Operands>(&tuple.value); items && items->size() == count) return *items;
  Operands items;
  while (items.size() < count) items.push_back(emit("operator.getitem", {tuple, {Literal(std::ssize(items))}}));
  return items;
}

void Translator::add_op(const std::string& name, const Json& node) {
  constexpr std::string_view kHigherOrder = "higher_order.";
  const Json &inputs = node.at("inputs"), &outputs = node.at("outputs");
  if (name == "higher_order.with_effects") {
    // A graph runs in order, so the token that is the first input and the first output is not needed.
    if (inputs.size() < 2 || outputs.empty()) fail("the program is damaged: an effect has no token");
    const std::string& target = text_of(inputs.at(1).at("arg").at("as_operator"));
    if (op_named(target) == name) fail("the program is damaged: an effect is wrapped twice");
    bind(Choice(outputs.at(0)), {});
    return add_op(op_named(target), {{"target", target},
                                     {"inputs", Json(inputs.begin() + 2, inputs.end())},
                                     {"outputs", Json(outputs.begin() + 1, outputs.end())}});
  }
  if (name.starts_with(kHigherOrder)) {
    const std::optional<Operands> results =
        add_higher_order(std::string_view(name).substr(kHigherOrder.size()), inputs);
    if (!results) return hand_over(name, Json::array({node}));
    const bool is_one = results->size() == 1 && outputs.size() == 1 && item_kind(Choice(outputs.at(0)).kind).empty();
    return bind_all(outputs, is_one ? results->front() : Operand{*results});
  }
  if (add_gpu_attention(name, node)) return;
  for (const Json& input : inputs) {
    if (const std::string_view lack = lack_in_argument(Choice(input.at("arg"))); !lack.empty())
      return hand_over(fmt::format("{} with {}", name, lack), Json::array({node}));
  }
  std::optional<Operands> operands = autocast_operands(name, node);
  if (!operands) return hand_over(find_op(name) ? name + " under autocast" : name, Json::array({node}));
  Node op{.name = name, .source = source_, .module = module_};
  for (size_t place = 0; place < inputs.size(); ++place) {
    if (optional_field(inputs.at(place), "kind") == kByKeyword) {
      op.kwargs.emplace_back(text_of(inputs.at(place).at("name")), std::move(operands->at(place)));
    } else {
      op.args.push_back(std::move(operands->at(place)));
    }
  }
  const Operand result{tiercel::add_op(graph_, std::move(op))};
  if (!is_exportable(name)) graph_.nodes.back().op = nullptr;
  bind_all(outputs, result);
}

void Translator::bind_all(const Json& outputs, const Operand& result) {
  const Operands each = outputs.size() == 1 ? Operands{result} : unpacked(result, outputs.size());
  for (size_t place = 0; place < each.size(); ++place) bind(Choice(outputs.at(place)), each[place]);
}

}  // namespace tiercel::exported
