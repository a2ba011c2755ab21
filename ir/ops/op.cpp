#include "ir/ops/op.h"

#include <algorithm>
#include <unordered_map>

#include "ir/ops/families.h"
#include "ir/ops/mutation.h"

namespace tiercel {
namespace {

struct Registry {
  Registry() {
    define_all_ops(table);
    for (const Op& op : table.ops()) {
      if (!by_name.emplace(op.name, &op).second) bug(op.name + " is defined twice");
      overloads[std::string_view(op.name).substr(0, op.name.rfind('.'))].push_back(&op);
    }
  }

  OpTable table;
  std::unordered_map<std::string_view, const Op*> by_name;
  std::unordered_map<std::string_view, std::vector<const Op*>> overloads;
};

const Registry& registry() {
  // Never destroyed: other threads may still be in a call when the process exits.
  static const Registry* const instance = new Registry;
  return *instance;
}

Arg to_arg(const Operand& operand) {
  if (const auto* literal = std::get_if<Literal>(&operand.value)) return *literal;
  Arg::List items;
  for (const Operand& item : std::get<std::vector<Operand>>(operand.value)) items.push_back(to_arg(item));
  return items;
}

// That of the first tensor, but a 0-d one on the CPU gives way to any other.
void find_device(const Arg::List& args, std::optional<Device>& device, bool& is_settled) {
  for (size_t i = 0; i < args.size() && !is_settled; ++i) {
    if (args[i].is_list()) find_device(args[i].list(), device, is_settled);
    if (!args[i].is_tensor()) continue;
    device = args[i].tensor().device;
    is_settled = device->is_gpu() || args[i].tensor().rank() > 0;
  }
}

Device device_of(const Args& args, const Builder& builder) {
  if (builder.setting().device.is_gpu()) return builder.setting().device;
  if (const Arg& named = args["device"]; !named.is_none()) {
    if (const std::optional<Device> device = device_named(named.text())) return *device;
    throw Unsupported(fmt::format("the device '{}' is neither the CPU nor a numbered CUDA device", named.text()));
  }
  std::optional<Device> device;
  bool is_settled = false;
  find_device(args.all(), device, is_settled);
  return device.value_or(builder.device());
}

// Python's operators and containers compute nothing of a tensor themselves, and an Arg refuses to give them a complex
// number as a real one.
bool only_passes_values_on(const Op& op) {
  return !op.name.starts_with("aten.") && std::ranges::count(op.schema.formals, "Any", &Formal::type) > 0;
}

const OpBody& body_for_call(const Op& op, const Args& args) {
  if (std::ranges::none_of(args.all(), [](const Arg& arg) { return is_complex(arg); }) || only_passes_values_on(op))
    return op.body;
  if (!op.complex_body) throw Unsupported("Tiercel does not have it for complex numbers");
  return op.complex_body;
}

OpBody writing(const OpBody& body) {
  return [body](Builder& builder, const Args& args) -> Arg {
    return write_result(builder, args, body(builder, args).tensor());
  };
}

}  // namespace

bool is_complex(const Arg& arg) {
  if (arg.is_tensor()) return is_complex(arg.tensor().dtype);
  if (arg.is_list()) return std::ranges::any_of(arg.list(), [](const Arg& item) { return is_complex(item); });
  const auto* dtype = std::get_if<DType>(arg.literal());
  return arg.complex_number() || (dtype && is_complex(*dtype));
}

Arg Op::record(Builder& builder, std::vector<Arg> args) const {
  // Eager bumps no version for these, whatever their schemas say. A dropout is native only if it drops nothing.
  const bool bumps = name != "aten.detach_.default" && name != "aten._native_batch_norm_legit.default" &&
                     !name.ends_with("dropout_.default");
  for (size_t i = 0; i < args.size() && bumps; ++i) {
    if (!schema.formals[i].written || args[i].is_none()) continue;
    for (const Arg& item : args[i].is_list() ? args[i].list() : Arg::List{args[i]}) builder.bump_version(item.tensor());
  }
  const Args bound(schema, std::move(args));
  const Device outer = builder.device();
  builder.set_device(device_of(bound, builder));
  Arg result = body_for_call(*this, bound)(builder, bound);
  builder.set_device(outer);
  return result;
}

void OpTable::define(std::string_view signature, OpBody body) {
  Schema schema = Schema::parse(signature);
  std::string name = schema.name;
  if (const size_t colons = name.find("::"); colons != std::string::npos) {
    name.replace(colons, 2, ".");
  } else {
    name = "aten." + name + (name.find('.') == std::string::npos ? ".default" : "");
  }
  ops_.push_back({std::move(name), std::string(signature), std::move(schema), std::move(body), in_composites_});
  Op& op = ops_.back();
  by_family_.emplace(std::string_view(op.name).substr(0, op.name.find('.', op.name.find('.') + 1)), &op);
}

std::vector<Op*> OpTable::named(std::string_view name) {
  const size_t dot = name.find('.');
  const size_t colons = name.find("::");
  const std::string family = colons == std::string_view::npos
                                 ? fmt::format("aten.{}", name.substr(0, dot))
                                 : fmt::format("{}.{}", name.substr(0, colons), name.substr(colons + 2));
  std::vector<Op*> ops;
  for (auto [each, end] = by_family_.equal_range(family); each != end; ++each) {
    if (dot == std::string_view::npos || each->second->name.ends_with(name.substr(dot))) ops.push_back(each->second);
  }
  return ops;
}

void OpTable::define_complex(std::initializer_list<std::string_view> names,
                             const std::function<OpBody(const Op&)>& body_for) {
  for (const std::string_view name : names) {
    const std::vector<Op*> ops = named(name);
    if (ops.empty()) bug(fmt::format("there is no op {}", name));
    for (Op* op : ops) op->complex_body = body_for(*op);
  }
}

void OpTable::define_complex_with_inplace(std::string_view name, const OpBody& body) {
  define_complex({name}, [&](const Op&) { return body; });
  std::string inplace(name);
  inplace.insert(std::min(inplace.find('.'), inplace.size()), "_");
  for (Op* op : named(inplace)) op->complex_body = writing(body);
}

void OpTable::admit_complex(std::initializer_list<std::string_view> names) {
  define_complex(names, [](const Op& op) { return op.body; });
}

void OpTable::define_with_inplace(std::string_view signature, const OpBody& body) {
  define(signature, body);
  std::string inplace(signature);
  inplace.insert(inplace.find("(Tensor ") + std::string_view("(Tensor").size(), "(a!)");
  inplace.insert(inplace.find_first_of(".("), "_");
  define_inplace(inplace, body);
}

void OpTable::define_inplace(std::string_view signature, const OpBody& body) { define(signature, writing(body)); }

const std::deque<Op>& all_ops() { return registry().table.ops(); }

const Op* find_op(std::string_view name) {
  const auto found = registry().by_name.find(name);
  return found == registry().by_name.end() ? nullptr : found->second;
}

std::vector<const Op*> find_overloads(std::string_view name) {
  const auto found = registry().overloads.find(name);
  return found == registry().overloads.end() ? std::vector<const Op*>() : found->second;
}

Arg invoke(Builder& builder, std::string_view name, std::vector<Arg> args) {
  const Op* op = find_op(name);
  if (!op) bug(fmt::format("there is no op {}", name));
  for (size_t i = args.size(); i < op->schema.formals.size(); ++i) {
    const std::optional<Operand>& fallback = op->schema.formals[i].default_value;
    if (!fallback) bug(fmt::format("{} lacks an argument", name));
    args.push_back(to_arg(*fallback));
  }
  return op->record(builder, std::move(args));
}

}  // namespace tiercel
