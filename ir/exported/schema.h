// The leaves of PyTorch's export schema, version 8: unions, enumerations and literals.
#pragma once

#include "ir/json.h"
#include "ir/literal.h"

namespace tiercel::exported {

// An object with one key, which says what its value is.
struct Choice {
  explicit Choice(const Json& json);
  Choice(const std::string& chosen, const Json& held) : kind(chosen), value(held) {}

  const std::string& kind;
  const Json& value;
};

inline const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }
// Null, where an older writer left the key out.
const Json& optional_field(const Json& object, const char* key);

DType dtype_of(const Json& code);
// The name of the value that a single argument refers to. Null if it is a literal.
const std::string* name_in(const Choice& argument);
// A single argument that refers to no value. Every device is the CPU.
Literal literal_of(const Choice& argument);

}  // namespace tiercel::exported
