// What one watched call did, in a form that can do it again: guards, a graph, and then stores.
#pragma once

#include <memory>
#include <optional>

#include "runtime/function.h"
#include "runtime/python/replay/reads.h"

namespace tiercel::python {

// As vectorcall has it, with the function or the module before the arguments.
struct Invocation {
  std::span<PyObject* const> values;
  PyObject* keywords;  // a tuple, or null
};

struct ScriptOptions {
  Options engine;
  bool freezes = false, checks = false;
};

struct Script {
  // A parameter of the graph. The engine guards its sizes and strides.
  struct Input {
    enum class Kind : uint8_t { Tensor, Number, Opaque };

    Slot slot;
    Kind kind;
    DType dtype = DType::Float32;
    Device device;
    Dims watched_sizes;
    bool is_weight = false;
  };

  // A condition of the graph, which returns its number if it fails.
  struct Exit {
    std::string place;
    int work_before = 0;  // ops that have to run before it is known
  };

  enum class Outcome : uint8_t { Done, GuardFailed, Left, Raised };

  struct Attempt {
    Outcome outcome;
    nb::object result;
    Slot progress = 0;  // how many guards held
    std::string why;    // it left or raised
    double wasted = 0;  // of the graph's work
  };

  // It does all of the call, or leaves everything as it was.
  Attempt replay(const Invocation& call);
  std::string describe_failure(const Invocation& call) const;
  std::string describe() const;

  size_t argument_count = 0;
  nb::object keywords;
  Reads reads;
  Slot first_step = 0, result = kNoSlot;
  std::vector<Slot> distinct;  // no two may be one object
  int store_count = 0;

  Graph graph;
  std::vector<Input> inputs;
  std::vector<Exit> exits;
  int work = 0;
  ScriptOptions options;
  nb::object modes;       // makes the context that the graph needs, if it needs one
  nb::object generators;  // those that its hosted ops could draw from

  std::unique_ptr<Function> function;  // made by the first replay, which shows what sizes change
};

}  // namespace tiercel::python
