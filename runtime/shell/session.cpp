#include "runtime/shell/session.h"

#include <algorithm>

#include "ir/support/limits.h"
#include "ir/text/parser.h"
#include "runtime/shell/builtins.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

using limits::kDeepestCalls;

}  // namespace

Session::Session(Host& host, Options options, std::shared_ptr<Object> variables, Print print)
    : host_(host),
      options_(std::move(options)),
      variables_(std::move(variables)),
      print_(std::move(print)),
      random_(host) {
  options_.call_by_name = std::bind_front(&Session::call, this);
}

std::set<std::string> Session::function_names() const {
  std::set<std::string> names;
  for (const auto& [name, builtin] : builtins()) names.insert(name);
  for (const auto& [name, model] : functions_) names.insert(name);
  for (const auto& [name, function] : host_functions_) names.insert(name);
  return names;
}

void Session::define(const std::string& name, std::shared_ptr<Model> model) {
  functions_[name] = std::move(model);
  host_functions_.erase(name);
  random_inputs_.erase(name);
  last_called_ = name;
}

void Session::define(const std::string& name, HostFunction function) {
  host_functions_[name] = std::move(function);
  last_called_ = name;
}

void Session::define(const std::string& name, Program program) {
  Options options = options_;
  if (program.is_exported) options.call_by_name = nullptr, options.default_float = DType::Float32;
  program.graph.name = name;
  define(name, std::make_shared<Model>(std::move(program), std::move(options), host_));
}

std::vector<std::string> Session::define_text(std::string_view source, int first_line, const std::string& label) {
  std::vector<std::shared_ptr<Model>> models;
  for (Graph& graph :
       parse_functions(source, {.functions = function_names(), .label = label, .first_line = first_line}))
    models.push_back(std::make_shared<Model>(program_of(std::move(graph)), options_, host_));
  std::vector<std::string> names;
  for (const std::shared_ptr<Model>& model : models) define(names.emplace_back(model->name()), model);
  return names;
}

std::vector<std::string> Session::load(const std::string& path, const std::string& name) {
  const InputFile file(path);
  if (is_archive(file)) {
    Program program = read_program(file);
    const std::string chosen = name.empty() ? program.graph.name : name;
    define(chosen, std::move(program));
    return {chosen};
  }
  if (!name.empty()) fail(ErrorKind::Value, "the functions of a .tir file keep their own names");
  try {
    return define_text(decode_text(file), 1, path + ", ");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Syntax) throw;
    fail(ErrorKind::Syntax, "{}, {}", path, error.what());
  }
}

void Session::set_tier(std::optional<Tier> tier) {
  options_.tier = tier;
  for (auto& [name, model] : functions_) model = std::make_shared<Model>(*model, tier);
}

std::unique_ptr<Function> Session::prepare(std::string_view statements, int first_line, bool is_measured) {
  Scope scope{function_names(), std::set<std::string>(), "", first_line};
  for (const Value& key : variables_->keys()) {
    if (key.literal()) scope.variables->insert(plain_text(*key.literal()));
  }
  Graph graph = parse_statements(statements, scope);
  graph.name = "expression";
  Options options = options_;
  const auto calls_function = [&](const Node& node) { return functions_.contains(node.name); };
  options.is_silent = !is_measured || std::ranges::any_of(graph.nodes, calls_function);
  if (options.is_silent) options.tier = Tier::Interpreter;
  return std::make_unique<Function>(std::move(graph), std::move(options));
}

Value Session::run(Function& statements) {
  Value result = statements({{variables_}}, host_);
  wait_for(device(), host_);
  return result;
}

Value Session::call(const Node& node, const Value::List& args, const Host::Keywords& kwargs) {
  struct Nested {
    ~Nested() { --depth; }
    int& depth;
  } const nested{++depth_};
  try {
    if (depth_ > kDeepestCalls) fail("calls nest more than {} deep", kDeepestCalls);
    if (host_functions_.contains(node.name)) return host_functions_.at(last_called_ = node.name).call(args, kwargs);
    return functions_.contains(node.name) ? call_model(node.name, args, kwargs)
                                          : moved(builtins().at(node.name).run(*this, args, kwargs), device(), host_);
  } catch (const Error& error) {
    // The innermost place in the text is the one to show.
    if (error.kind() == ErrorKind::Interrupt ||
        std::string_view(error.what()).find(", column ") != std::string_view::npos)
      throw;
    fail(error.kind(), "{}: {}: {}", node.source, node.name, error.what());
  }
}

Value Session::call_model(const std::string& name, const Value::List& args, const Host::Keywords& kwargs) {
  const std::shared_ptr<Model> model = functions_.at(name);
  if (depth_ == 1) last_called_ = name;
  const Program& program = model->program();
  const bool is_declared = std::ranges::count(program.inputs, Port::Kind::Any, &Port::kind) == 0;
  if (!args.empty() || !kwargs.empty() || program.inputs.empty() || !is_declared) return (*model)(args, kwargs);
  if (!random_inputs_.contains(name)) {
    random_inputs_[name] = *moved({RandomTensors(host_).inputs_for(program)}, model->device(), host_).list();
    print_(fmt::format("{} gets seeded random inputs, since it was given none.\n", name));
  }
  return model->nested(model->run(random_inputs_.at(name)));
}

}  // namespace tiercel
