// A file has no conversions for autocast, which PyTorch would make as each op is called.
#include "ir/exported/translator.h"
#include "ir/ops/autocast_rules.h"
#include "ir/ops/op.h"

namespace tiercel::exported {
namespace {

using Rule = AutocastRule;

// Autocast leaves float64 alone.
std::optional<DType> eligible_dtype(const Json& meta) {
  if (meta.is_null() || !lack_in_tensor(meta).empty()) return std::nullopt;
  const DType dtype = dtype_of(meta.at("dtype"));
  return dtype == DType::Float32 || is_half(dtype) ? std::optional(dtype) : std::nullopt;
}

// Of a node's inputs or outputs.
void for_each_tensor(const Json& arguments, const std::function<void(const Choice&)>& visit) {
  static const std::string kTensor = "as_tensor";
  for (const Json& each : arguments) {
    const Choice argument(each.contains("arg") ? each.at("arg") : each);
    if (argument.kind != "as_tensors") {
      visit(argument);
      continue;
    }
    for (const Json& item : argument.value) visit({kTensor, item});
  }
}

bool is_plain_padding(const std::string& name, const Json& inputs) {
  return name == "aten.pad.default" && std::ranges::none_of(inputs, [](const Json& input) {
           const Json& mode = optional_field(input.at("arg"), "as_string");
           return mode == "reflect" || mode == "replicate";
         });
}

}  // namespace

Autocasts Autocasts::of_caller(std::optional<DType> dtype) {
  if (!dtype) return {.gpu = {.dtype = DType::Float16}};
  return {{true, *dtype}, {true, *dtype}, true};
}

Autocasts Translator::autocasts_in(const Json& block_inputs) const {
  const auto argument = [&](int place) -> const Json& { return block_inputs.at(place).at("arg"); };
  Autocasts inner = autocasts_;
  const bool is_gpus = argument(0).at("as_string") != "cpu";
  Autocast& own = is_gpus ? inner.gpu : inner.cpu;
  if (argument(1).contains("as_scalar_type")) own.dtype = dtype_of(argument(1).at("as_scalar_type"));
  own.is_on = argument(2).at("as_bool").get<bool>() && is_half(own.dtype);
  own.has_gpu_rules = is_gpus;
  return inner;
}

// Null, unless it is a tensor.
const Json& Translator::meta_of(const Choice& argument) const {
  const std::string* name = name_in(argument);
  return optional_field(optional_field(body_, "tensor_values"), name ? name->c_str() : "");
}

bool Translator::is_on_gpu(const Json& node) const {
  bool found = false;
  for_each_tensor(node.at("inputs"), [&](const Choice& argument) {
    const Json& type = optional_field(optional_field(meta_of(argument), "device"), "type");
    found = found || (type.is_string() && type != "cpu" && type != "meta");
  });
  return found;
}

// The one dtype that the file gives its results, if the run is as the export was.
std::optional<DType> Translator::recorded_dtype(const Json& node) const {
  std::set<std::optional<DType>> dtypes;
  for_each_tensor(node.at("outputs"), [&](const Choice& output) { dtypes.insert(eligible_dtype(meta_of(output))); });
  dtypes.erase(std::nullopt);
  return dtypes.size() == 1 && !autocasts_.is_callers_on ? *dtypes.begin() : std::nullopt;
}

Operand Translator::converted(const Choice& argument, const std::function<Operand(const Operand&)>& convert) {
  if (argument.kind != "as_tensors")
    return eligible_dtype(meta_of(argument)) ? convert(operand_of(argument)) : operand_of(argument);
  Operands items;
  for (const Json& item : argument.value) items.push_back(converted({"as_tensor", item}, convert));
  return {std::move(items)};
}

std::optional<Operands> Translator::autocast_operands(const std::string& name, const Json& node) {
  const Json& inputs = node.at("inputs");
  const auto each = [&](const std::function<Operand(const Operand&)>& convert) {
    Operands operands;
    for (const Json& input : inputs) {
      const Choice argument(input.at("arg"));
      operands.push_back(convert ? converted(argument, convert) : operand_of(argument));
    }
    return operands;
  };
  const auto each_as = [&](DType dtype) {
    return each([&](const Operand& x) { return emit("aten.to.dtype", {x, {Literal(dtype)}}); });
  };
  if (!autocasts_.cpu.is_on && !autocasts_.gpu.is_on) return each({});
  const Autocast& autocast = autocast_of(node);
  if (!autocast.is_on || std::ranges::count(name, '.') != 2) return each({});
  if (!find_op(name)) return std::nullopt;
  Operands eligible;
  for_each_tensor(inputs, [&](const Choice& argument) {
    if (eligible_dtype(meta_of(argument))) eligible.push_back(operand_of(argument));
  });
  if (eligible.empty() || is_plain_padding(name, inputs)) return each({});

  switch (autocast_rule_for(name, autocast.has_gpu_rules)) {
    case Rule::Lower: return each_as(autocast.dtype);
    case Rule::Float32: return each_as(DType::Float32);
    case Rule::Widest: {
      // The dtypes of the run decide, so the sum of an empty tensor of each stands for the widest.
      const auto empty_like = [&](const Operand& x) {
        return emit("aten.new_zeros.default", {x, {Operands{{Literal(int64_t{0})}}}});
      };
      Operand widest = empty_like(eligible.front());
      for (const Operand& x : eligible) widest = emit("aten.add.Tensor", {widest, empty_like(x)});
      return each([&](const Operand& x) { return emit("aten.type_as.default", {x, widest}); });
    }
    case Rule::Inside: return recorded_dtype(node) ? std::optional(each_as(*recorded_dtype(node))) : std::nullopt;
    case Rule::Hidden: return std::nullopt;
    case Rule::Untouched: break;
  }
  // Many more ops call one that a GPU keeps in float32, and the file shows which did.
  return autocast.has_gpu_rules && recorded_dtype(node) == DType::Float32 ? each_as(DType::Float32) : each({});
}

}  // namespace tiercel::exported
