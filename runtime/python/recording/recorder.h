// Runs a call under the watcher, and makes a script of it.
#pragma once

#include "runtime/python/recording/provenance.h"

namespace tiercel::python {

struct Recorded {
  nb::object result;  // null if the call raised, and then the error is set
  std::unique_ptr<Script> script;
  std::string why_not;  // with the file and line
};

struct RecordingRequest {
  const std::string& name;
  const ScriptOptions& options;
  const std::vector<std::string>& parameter_names;  // for messages
  NumberHistory& history;
  bool is_module;
  std::function<void()> on_stop;
  std::function<void(PyObject*)>
      on_module;  // if given: for each module that a call which stops has called or soon calls
};

// Runs the call itself. Any marks on the way must pass it on.
PyObject* call_plainly(const Invocation& call, bool is_module);

// The hooks must be free.
Recorded record(const Invocation& call, const RecordingRequest& request);

}  // namespace tiercel::python
