// A shell's variables and functions.
#pragma once

#include "runtime/model.h"
#include "runtime/shell/random_tensors.h"
#include "runtime/values/object.h"

namespace tiercel {

// Functions find each other by name on every call, as in Python, and so each keeps variants of its own.
class Session {
 public:
  using Print = std::function<void(const std::string& text)>;

  // One that the host calls and describes, such as a model that `tiercel.jit` has marked.
  struct HostFunction {
    std::function<Value(const Value::List& args, const Host::Keywords& kwargs)> call;
    std::function<std::string(const std::string& topic)> report;
  };

  // `variables` is a dict of the host's.
  Session(Host& host, Options options, std::shared_ptr<Object> variables, Print print);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  Host& host() const { return host_; }
  Device device() const { return options_.device; }
  Object& variables() const { return *variables_; }
  const std::map<std::string, std::shared_ptr<Model>>& functions() const { return functions_; }
  const std::map<std::string, HostFunction>& host_functions() const { return host_functions_; }
  const std::string& last_called() const { return last_called_; }
  RandomTensors& random() { return random_; }
  void print(const std::string& text) const { print_(text); }

  void define(const std::string& name, std::shared_ptr<Model> model);
  void define(const std::string& name, Program program);
  void define(const std::string& name, HostFunction function);
  // Defines all of the text's functions or none, and returns their names. `label` goes before its lines in messages.
  std::vector<std::string> define_text(std::string_view source, int first_line, const std::string& label = {});
  // A .pt2 or a .tir file. An exported program takes the name, if one is given.
  std::vector<std::string> load(const std::string& path, const std::string& name = {});
  // Each function starts again with no variants.
  void set_tier(std::optional<Tier> tier);

  // The ops of a measured statement are compiled and counted as a function's are, unless it only calls functions.
  std::unique_ptr<Function> prepare(std::string_view statements, int first_line, bool is_measured = false);
  Value run(Function& statements);

 private:
  Value call(const Node& node, const Value::List& args, const Host::Keywords& kwargs);
  Value call_model(const std::string& name, const Value::List& args, const Host::Keywords& kwargs);
  std::set<std::string> function_names() const;

  Host& host_;
  Options options_;
  std::shared_ptr<Object> variables_;
  Print print_;
  RandomTensors random_;
  std::map<std::string, std::shared_ptr<Model>> functions_;
  std::map<std::string, HostFunction> host_functions_;
  std::map<std::string, Value::List> random_inputs_;  // by function
  std::string last_called_;
  int depth_ = 0;
};

}  // namespace tiercel
