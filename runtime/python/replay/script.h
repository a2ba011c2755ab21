// What one watched call did, in a form that can do it again: guards, a graph, and then stores.
#pragma once

#include <memory>
#include <optional>

#include "runtime/function.h"
#include "runtime/python/replay/footprint.h"
#include "runtime/python/replay/growth.h"
#include "runtime/python/replay/reads.h"

namespace tiercel::python {

// As vectorcall has it, with the function or the module before the arguments.
struct Invocation {
  std::span<PyObject* const> values;
  PyObject* keywords;  // a tuple, or null
};

struct ScriptOptions {
  std::string tier_name;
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
    bool is_weight = false, may_be_written = false;
  };

  // A condition. If it fails, the graph returns kLeft, its number, and any numbers that it compared.
  struct Exit {
    static constexpr std::string_view kLeft = "left";

    std::string place, op;
    bool expected;
    int work_before = 0;  // ops that have to run before it is known
  };

  enum class Outcome : uint8_t { Done, GuardFailed, Left, Raised };

  struct Attempt {
    Outcome outcome;
    nb::object result;
    Slot progress = 0;              // how many guards held
    std::string why;                // it left or raised
    double wasted = 0;              // of the graph's work
    bool may_need_strides = false;  // what stopped it could have been a tensor's layout
  };

  // It does all of the call, or leaves everything as it was.
  Attempt replay(const Invocation& call);
  std::string describe_failure(const Invocation& call) const;
  std::string describe() const;
  // By the name of one of the shell's commands. A "summary" has nothing of the engine's.
  std::string report(std::string_view topic) const;

  size_t argument_count = 0;
  nb::object keywords;
  Reads reads;
  Footprint footprint;  // of its first replay
  Slot first_step = 0, result = kNoSlot;
  std::vector<Slot> distinct;       // no two may be one object
  std::vector<std::string> stores;  // their paths

  Graph graph;
  std::vector<Input> inputs;
  std::vector<Exit> exits;
  Growth growth;
  int work = 0;
  ScriptOptions options;
  nb::object modes;       // makes the context that the graph needs, if it needs one
  nb::object generators;  // those that its hosted ops could draw from

  nb::object checked_function;         // runs in its place, with the option `check`
  std::shared_ptr<Function> function;  // made by the first replay, which shows what sizes change
};

}  // namespace tiercel::python
