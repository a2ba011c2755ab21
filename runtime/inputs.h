// Matches a call's arguments with the inputs that a program declares.
#pragma once

#include "ir/exported/program.h"
#include "runtime/values/host.h"

namespace tiercel {

// Nothing has run when this is raised.
class InputError : public Error {
 public:
  using Error::Error;
};

// One value for each input, from arguments that nest as the program's did. A constant may be left out.
Value::List bind_inputs(const Program& program, const Value::List& args, const Host::Keywords& kwargs);

void check_input_count(const Program& program, size_t count);

// Raises unless there is one for each input, and an exported program's have its dtypes and are within its ranges.
void check_inputs(const Program& program, const Value::List& inputs);

// For front ends that have only tensors: a tensor of one element gives a number, where the input is one.
Value input_from(const Port& port, const Tensor& tensor);

}  // namespace tiercel
