#include "runtime/python/recording/graph_writer.h"

#include <bit>

#include "ir/graph/substitution.h"
#include "ir/ops/op.h"
#include "runtime/python/recording/library.h"
#include "runtime/python/watcher/watcher.h"

namespace tiercel::python {
namespace {

void add_to(Hasher& hasher, const Operand& operand) {
  hasher.add(operand.value.index());
  if (const auto* reg = std::get_if<Register>(&operand.value)) hasher.add(reg->id);
  if (const auto* literal = std::get_if<Literal>(&operand.value)) {
    const auto* integer = std::get_if<int64_t>(literal);
    integer ? hasher.add(*integer) : hasher.add(fingerprint_of(to_string(*literal)));
  }
  if (const auto* items = std::get_if<Operands>(&operand.value)) {
    for (const Operand& item : *items) add_to(hasher, item);
  }
}

std::string as_identifier(std::string_view path) {
  std::string name;
  for (const char c : path) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

}  // namespace

bool fits_a_register(PyObject* number) {
  int overflow = 0;
  if (PyLong_CheckExact(number)) PyLong_AsLongLongAndOverflow(number, &overflow);
  return is_number(number) && overflow == 0;
}

Register GraphWriter::add_input(Script::Input input) {
  script_.inputs.push_back(std::move(input));
  return {-static_cast<int>(script_.inputs.size())};
}

Register GraphWriter::add(Node node) {
  ++script_.work;
  node.result = static_cast<int>(nodes_.size());
  return {nodes_.emplace_back(Written{std::move(node)}).node.result};
}

Register GraphWriter::compute(std::string_view op, Operands operands) {
  const Op* const known = find_op(op);
  if (!known) bug(fmt::format("there is no op {}", op));
  Hasher hasher;
  hasher.add(reinterpret_cast<uintptr_t>(known));
  for (const Operand& operand : operands) add_to(hasher, operand);
  const auto [entry, is_new] = computed_.try_emplace(hasher.finish(), Register{static_cast<int>(nodes_.size())});
  if (!is_new) return entry->second;
  const bool may_raise = op.ends_with("div") || op.ends_with("mod") || op.ends_with("pow") || op.starts_with("math.") ||
                         op == "builtins.int";
  nodes_.push_back(
      {Node{.name = known->name, .args = std::move(operands), .op = known, .result = entry->second.id}, !may_raise});
  return entry->second;
}

std::string GraphWriter::describe(const Operand& number) const {
  const auto* value = std::get_if<Register>(&number.value);
  if (!value) return {};
  if (value->id < 0) return script_.reads.path_of(script_.inputs[-1 - value->id].slot);
  const Node& node = nodes_[value->id].node;
  if (node.name != "aten.sym_size.int") return {};
  const std::string tensor = describe(node.args[0]);
  return fmt::format("{}.shape[{}]", tensor.empty() ? "a tensor's " : tensor,
                     to_string(std::get<Literal>(node.args[1].value)));
}

void GraphWriter::require(Register truth, bool expected) {
  if (!required_.insert(truth.id).second) return;
  const std::string op = nodes_[truth.id].node.name;
  Operands report = {{Literal(std::string(Script::Exit::kLeft))},
                     {Literal(static_cast<int64_t>(script_.exits.size()))}};
  if (op != kTruth && op != "operator.is_") std::ranges::copy(nodes_[truth.id].node.args, std::back_inserter(report));
  const auto control = [&](Node::Kind kind, Operands operands = {}) {
    nodes_.push_back({Node{.args = std::move(operands), .kind = kind}});
  };
  control(Node::Kind::If, {Operand{truth}});
  if (expected) control(Node::Kind::Else);
  control(Node::Kind::Return, {Operand{std::move(report)}});
  control(Node::Kind::End);
  const std::string subject = op == kTruth || op == "operator.is_" ? "" : describe(nodes_[truth.id].node.args.front());
  script_.exits.push_back(
      {subject.empty() ? place_() : fmt::format("{}: {}", place_(), subject), op, expected, work_before_data_});
}

void GraphWriter::require_equal(Register value, const Literal& expected) {
  require(compute("operator.ne", {Operand{value}, Operand{expected}}), false);
}

nb::object GraphWriter::vary(PyObject* number, Register value) {
  nb::object copy = copy_of_number(number);
  numbers_.set(copy.ptr(), value);
  originals_[copy.ptr()] = nb::borrow(original_of(number));
  return copy;
}

PyObject* GraphWriter::original_of(PyObject* object) const {
  const auto found = originals_.find(object);
  return found == originals_.end() ? object : found->second.ptr();
}

const Register* GraphWriter::varying(PyObject* object) const {
  const auto* note = is_number(object) ? numbers_.find(object) : nullptr;
  if (note && !*note) throw Stop{"it uses an object's id as a number"};
  return note && !pinned_.contains(object) ? &**note : nullptr;
}

bool GraphWriter::is_address(PyObject* object) const {
  const auto* note = PyLong_CheckExact(object) ? numbers_.find(object) : nullptr;
  return note && !*note;
}

Operand GraphWriter::number(PyObject* number) const {
  if (const Register* value = varying(number)) return {*value};
  if (PyBool_Check(number)) return {Literal(number == Py_True)};
  return {PyFloat_Check(number) ? Literal(PyFloat_AS_DOUBLE(number)) : Literal(nb::cast<int64_t>(nb::handle(number)))};
}

void GraphWriter::pin(PyObject* value) {
  if (!is_varying_text(value)) return pin_number(value);
  const auto text = texts_.extract(value);
  for (const nb::object& source : text.mapped()) pin(source.ptr());
}

void GraphWriter::pin_number(PyObject* number) {
  const Register* const value = varying(number);
  if (!value) return;
  if (PyFloat_Check(number) && PyFloat_AS_DOUBLE(number) == 0) throw Stop{"it may rely on the sign of a computed zero"};
  pinned_.insert(number);
  require_equal(*value, std::get<Literal>(this->number(number).value));
}

int GraphWriter::add_output(Register value) {
  outputs_.push_back({value});
  return static_cast<int>(outputs_.size()) - 1;
}

void GraphWriter::drop_unneeded() {
  const auto need = [&](int id) {
    if (id >= 0) nodes_[id].is_optional = false;
  };
  for (const Operand& output : outputs_) for_each_register(output, need);
  for (auto written = nodes_.rbegin(); written != nodes_.rend(); ++written) {
    if (!written->is_optional) for_each_register(written->node, need);
  }
}

void GraphWriter::finish(std::string name) {
  drop_unneeded();
  Graph& graph = script_.graph = {.name = std::move(name)};
  std::unordered_set<std::string> names;
  for (const Script::Input& input : script_.inputs) {
    std::string own = as_identifier(script_.reads.path_of(input.slot));
    while (!names.insert(own).second) own += '_';
    // The engine takes either annotation to mean that it varies.
    const bool is_number = input.kind == Script::Input::Kind::Number;
    const auto kind = input.dtype == DType::Int64 ? Annotation::Kind::Int : Annotation::Kind::Float;
    graph.parameters.push_back({own, Annotation{is_number ? kind : Annotation::Kind::Absent}});
  }
  if (!script_.growth.inputs.empty()) graph.parameters.push_back({"_cache_length", Annotation{Annotation::Kind::Int}});
  std::vector<int> ids(nodes_.size());
  const Substitution renumbered = [&](Register x) { return Operand{Register{x.id < 0 ? -1 - x.id : ids[x.id]}}; };
  for (auto& [node, is_optional] : nodes_) {
    if (is_optional) continue;
    substitute(node, renumbered);
    if (node.kind == Node::Kind::Op) node.result = ids[node.result] = graph.add_local().id;
    graph.nodes.push_back(std::move(node));
  }
  graph.require_node_count(graph.nodes.size());
  graph.result = {std::move(outputs_)};
  substitute(graph.result, renumbered);
}

}  // namespace tiercel::python
