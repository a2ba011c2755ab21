// The functions that a shell has and a file does not: they make, show, read and write values.
#pragma once

#include "runtime/shell/session.h"

namespace tiercel {

struct Builtin {
  std::string_view usage, purpose;
  Value (*run)(Session& session, const Value::List& args, const Host::Keywords& kwargs);
};

const std::map<std::string, Builtin>& builtins();

}  // namespace tiercel
