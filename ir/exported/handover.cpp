#include "ir/exported/handover.h"

#include "ir/exported/translator.h"
#include "ir/ops/op_nodes.h"

namespace tiercel::exported {
namespace {

// Those of a subgraph are its own.
void for_each_name(const Json& json, const std::function<void(const std::string&)>& visit) {
  if (!json.is_structured() || json.contains("as_graph")) return;
  if (const Json& name = optional_field(json, json.contains("as_name") ? "as_name" : "name");
      json.size() == 1 && name.is_string())
    return visit(text_of(name));
  for (const Json& item : json) for_each_name(item, visit);
}

// Stack traces are most of a graph's text.
void strip(Json& json) {
  if (json.is_object() && json.contains("target")) json.erase("metadata");
  if (json.is_object() && json.contains("nodes")) json.erase("tensor_values");
  if (json.is_structured()) std::ranges::for_each(json, strip);
}

}  // namespace

bool Translator::is_read_later(const std::string& name) {
  if (last_reads_.empty()) {
    for (size_t place = 0; place < body_.at("nodes").size(); ++place)
      for_each_name(body_.at("nodes").at(place).at("inputs"), [&](const auto& read) { last_reads_[read] = place; });
    for_each_name(body_.at("outputs"), [&](const auto& read) { last_reads_[read] = SIZE_MAX; });
  }
  return last_reads_.contains(name) && last_reads_[name] >= next_;
}

void Translator::hand_over(const std::string& label, const Json& nodes) {
  Json graph = {{"inputs", Json::array()}, {"nodes", nodes}, {"outputs", Json::array()}};
  strip(graph);
  const std::optional<DType> dtype = autocast_of(nodes.front()).dtype_if_on();
  Operands args = {{Literal(label)}, {}, {dtype ? Literal(*dtype) : Literal()}};
  std::set<std::string> known;
  std::vector<std::string> results;
  for (const Json& node : nodes) {
    for_each_name(node.at("inputs"), [&](const std::string& name) {
      if (known.insert(name).second) args.push_back(operand_of(Choice(graph["inputs"].emplace_back(named(name)))));
    });
    for_each_name(node.at("outputs"), [&](const std::string& name) {
      known.insert(name);
      if (is_read_later(name)) results.push_back(name);
    });
  }
  for (const std::string& name : results) graph["outputs"].push_back(named(name));
  args[1] = {Literal(graph.dump())};
  const Operands values = unpacked(emit(kHandover, std::move(args)), results.size());
  for (size_t place = 0; place < results.size(); ++place) values_[results[place]] = values[place];
}

// What lies between the two ends of a transform works on PyTorch's wrapped tensors, so it all goes together.
void Translator::add_transform() {
  const size_t first = --next_;
  int depth = 0;
  std::string name;
  do {
    if (next_ == body_.at("nodes").size()) fail("the program is damaged: a function transform never ends");
    const std::string& target = text_of(body_.at("nodes").at(next_++).at("target"));
    if (target.ends_with("_increment_nesting") || target.ends_with("_enter_dual_level")) ++depth;
    if (target.ends_with("_decrement_nesting") || target.ends_with("_exit_dual_level")) --depth;
    if (name.empty() && depth > 0) name = target.find("vmap") == std::string::npos ? "jvp" : "vmap";
  } while (name.empty() || depth > 0);
  const auto start = body_.at("nodes").begin();
  hand_over(name, Json(start + static_cast<ptrdiff_t>(first), start + static_cast<ptrdiff_t>(next_)));
}

Operand hand_over_op(Graph& graph, const std::string& label, std::string_view op, const Operand& tensor,
                     const Json& keywords) {
  Json inputs = Json::array({{{"arg", named("x")}}});
  for (const auto& [name, value] : keywords.items())
    inputs.push_back({{"name", name}, {"arg", value}, {"kind", kByKeyword}});
  const Json x = Json::array({named("x")});
  const Json node = {{"target", fmt::format("torch.ops.{}", op)}, {"inputs", inputs}, {"outputs", x}};
  const Json whole = {{"inputs", x}, {"nodes", Json::array({node})}, {"outputs", x}};
  const Operand results{
      add_op(graph, {std::string(kHandover), {{Literal(label)}, {Literal(whole.dump())}, {}, tensor}})};
  return {add_op(graph, {"operator.getitem", {results, {Literal(int64_t{0})}}})};
}

}  // namespace tiercel::exported
