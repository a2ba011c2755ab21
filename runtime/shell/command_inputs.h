// A model's inputs, from the command's `-i` arguments.
#pragma once

#include "runtime/model.h"

namespace tiercel {

// Each is NAME=FILE, NAME=NUMBER or FILE. With none, the inputs are random, and it says so. Adds what it reads to
// `files`.
Value::List inputs_from(const std::vector<std::string>& arguments, const Model& model, std::vector<std::string>& files);

}  // namespace tiercel
