// A program from a file, with its weights, ready to call.
#pragma once

#include "runtime/function.h"
#include "runtime/inputs.h"

namespace tiercel {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

class Model {
 public:
  // Raises one error that lists the ops which neither Tiercel nor the host has. The host must outlive it.
  Model(Program program, Options options, Host& host);
  // The same weights, with no variants yet.
  Model(const Model& other, std::optional<Tier> tier);
  // The same weights, for calls under the CPU's autocast. It must be an exported program.
  Model(const Model& other, DType autocast);

  // Without its graph, which the function has.
  const Program& program() const { return program_; }
  const Function& function() const { return function_; }
  const std::string& name() const { return function_.graph().name; }
  Host& host() const { return host_; }
  Device device() const { return options_.device; }

  // One value for each input. An exported program gives a tuple of its outputs. Safe to call from many threads.
  Value run(Value::List inputs) { return run(std::move(inputs), host_); }
  // With another host of the same kind, which may have another stream.
  Value run(Value::List inputs, Host& host);
  // The tensors and the numbers in what `run` gave, in order.
  NamedTensors outputs_of(const Value& result) const;

  // What `run` gave, nested as the program's result was.
  Value nested(const Value& result) const;

  // With arguments and results that nest as the program's did.
  Value operator()(const Value::List& args, const Host::Keywords& kwargs) {
    return nested(run(bind_inputs(program_, args, kwargs)));
  }

 private:
  Program program_;
  Host& host_;
  Options options_;
  Value::List weights_;  // freed after the function, which waits for a GPU to finish with them
  Function function_;
};

}  // namespace tiercel
