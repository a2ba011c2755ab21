#include "runtime/model.h"

#include <algorithm>

#include "ir/exported/handover.h"
#include "ir/ops/op.h"
#include "ir/support/join.h"
#include "ir/support/limits.h"
#include "runtime/values/complex.h"
#include "runtime/values/object.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

using limits::kDeepestResult;

void find_missing_ops(const Graph& graph, const Options& options, const Host& host, std::set<const Graph*>& seen,
                      std::set<std::string>& missing) {
  for (const Node& node : graph.nodes) {
    if (node.callee && seen.insert(node.callee.get()).second)
      find_missing_ops(*node.callee, options, host, seen, missing);
    if (node.kind != Node::Kind::Op || node.op || node.callee || (is_call(node) && options.call_by_name)) continue;
    const std::string& name = exported::label_of(node);
    // What is handed over is labelled with an op's name only if it is that op alone.
    const bool is_one_op =
        node.name != exported::kHandover || (std::ranges::count(name, '.') == 2 && name.find(' ') == std::string::npos);
    if (!missing.contains(name) && !(options.fallback && (is_one_op ? host.has_op(name) : host.has_ops())))
      missing.insert(name);
  }
}

// A write through a view is not found here. The weight's version then tells of it.
std::set<int> unwritten_weights(const Program& program) {
  std::set<int> weights;
  for (size_t id = program.inputs.size(); id < program.graph.parameters.size(); ++id)
    weights.insert(static_cast<int>(id));
  for (const Node& node : program.graph.nodes) {
    if (!node.op) continue;
    const std::vector<Formal>& formals = node.op->schema.formals;
    const std::vector<const Operand*> operands = node.op->schema.bind(node);
    // The schemas of the norms do not own up to their statistics.
    bool trains = false;
    for (size_t i = 0; i < formals.size(); ++i) {
      const auto* flag = std::get_if<bool>(std::get_if<Literal>(&operands[i]->value));
      if (formals[i].name == "training" || formals[i].name == "use_input_stats") trains = !flag || *flag;
    }
    for (size_t i = 0; i < formals.size(); ++i) {
      if (formals[i].written || (trains && formals[i].name.starts_with("running_")))
        for_each_register(*operands[i], [&](int id) { weights.erase(id); });
    }
  }
  return weights;
}

Options settled(Options options, const Program& program, const Host& host) {
  std::set<const Graph*> seen;
  std::set<std::string> missing;
  find_missing_ops(program.graph, options, host, seen, missing);
  if (!missing.empty()) {
    fail("{} needs {} that Tiercel lacks: {}", program.graph.name,
         missing.size() == 1 ? "an op" : fmt::format("{} ops", missing.size()), join(missing, std::identity()));
  }
  if (options.freezes_weights) options.frozen = unwritten_weights(program);
  return options;
}

Options on_tier(Options options, std::optional<Tier> tier) {
  options.tier = tier;
  return options;
}

Program under_autocast(Program program, DType dtype) {
  program.graph = program.graph_under_autocast(dtype);
  return program;
}

Value build(const Tree& tree, Value::List::const_iterator& output, Host& host) {
  if (tree.kind == Tree::Kind::Leaf) return *output++;
  if (tree.kind == Tree::Kind::Constant) return {tree.constant};
  Value::List items;
  for (const Tree& child : tree.children) items.push_back(build(child, output, host));
  if (tree.kind == Tree::Kind::Tuple) return {std::move(items)};
  const std::shared_ptr<Object> object = host.make(tree.kind == Tree::Kind::List ? ObjectKind::List : ObjectKind::Dict);
  for (int64_t place = 0; place < std::ssize(items); ++place)
    tree.kind == Tree::Kind::List ? object->insert(place, items[place])
                                  : object->store(Access::Item, tree.keys[place], items[place]);
  return {object};
}

void gather(const Value& value, const std::string& path, Host& host, int depth, NamedTensors& found) {
  if (depth > kDeepestResult) fail("the result holds itself, or nests more than {} deep", kDeepestResult);
  const auto descend = [&](const Literal& key, const Value& item) {
    gather(item, path + (path.empty() ? "" : ".") + plain_text(key), host, depth + 1, found);
  };
  if (const Tensor tensor = value.tensor()    ? *value.tensor()
                            : value.literal() ? tensor_of(*value.literal(), host)
                                              : nullptr) {
    found.emplace_back(path.empty() ? "0" : path, tensor);
  } else if (value.list()) {
    for (int64_t place = 0; const Value& item : *value.list()) descend(place++, item);
  } else if (const Object* object = value.object()) {
    for (const auto& [key, item] : items_of(*object)) descend(key, item);
  }
}

}  // namespace

Model::Model(Program program, Options options, Host& host)
    : program_(std::move(program)),
      host_(host),
      options_(settled(std::move(options), program_, host)),
      function_(std::move(program_.graph), options_) {
  std::vector<Tensor> storages;
  storages.reserve(program_.storages.size());
  for (const auto& [bytes, dtype] : program_.storages) {
    const TensorData flat{bytes.span.data(), dtype, {std::ssize(bytes.span) / size_of(dtype)}, {1}};
    storages.push_back(device().is_gpu() ? copied(flat, device(), host) : host.adopt(flat, bytes.owner));
  }
  for (const auto& [storage, sizes, strides, offset] : program_.weights)
    weights_.push_back(
        {host.view(storages[storage], {sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}, offset, false)});
  program_.storages.clear();  // a GPU has its own copy
  for (const std::string& warning : program_.warnings) host.warn(warning);
}

Model::Model(const Model& other, std::optional<Tier> tier)
    : program_(other.program_),
      host_(other.host_),
      options_(on_tier(other.options_, tier)),
      weights_(other.weights_),
      function_(other.function_.graph(), options_) {}

Model::Model(const Model& other, DType autocast)
    : program_(under_autocast(other.program_, autocast)),
      host_(other.host_),
      options_(settled(other.options_, program_, host_)),
      weights_(other.weights_),
      function_(std::move(program_.graph), options_) {}

Value Model::run(Value::List inputs, Host& host) {
  check_inputs(program_, inputs);
  inputs.reserve(function_.graph().register_count() + 1);  // it becomes the call's frame
  inputs.insert(inputs.end(), weights_.begin(), weights_.end());
  return function_(std::move(inputs), host);
}

NamedTensors Model::outputs_of(const Value& result) const {
  NamedTensors outputs;
  gather(result, "", host_, 0, outputs);
  for (auto& [name, tensor] : outputs) tensor = without_conjugation(tensor, host_);
  if (!program_.is_exported) return outputs;
  if (outputs.size() != program_.outputs.size()) fail("{} gave outputs other than those that it declares", name());
  for (size_t place = 0; place < outputs.size(); ++place) outputs[place].first = program_.outputs[place].name;
  return outputs;
}

Value Model::nested(const Value& result) const {
  if (!program_.is_exported) return result;
  auto output = result.list()->cbegin();
  return build(program_.result, output, host_);
}

}  // namespace tiercel
