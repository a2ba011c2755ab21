// The leaves of PyTorch's export schema, version 8: unions, enumerations and literals.
#pragma once

#include "ir/graph/literal.h"
#include "ir/support/json.h"

namespace tiercel::exported {

constexpr int kStrided = 7;    // among the layouts
constexpr int kByKeyword = 2;  // among the kinds of arguments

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

// A dtype of PyTorch's, which Tiercel may lack.
struct FileDType {
  std::string_view name;
  int64_t bytes;
};
FileDType file_dtype_of(const Json& code);
DType dtype_of(const Json& code);
// For a tensor's metadata, or a single argument: what Tiercel lacks to hold it, such as "complex32". Empty if nothing.
std::string_view lack_in_tensor(const Json& meta);
std::string_view lack_in_argument(const Choice& argument);

// An argument that refers to a value.
inline Json named(const std::string& name) { return {{"as_name", name}}; }
// The name of the value that a single argument refers to. Null if it is a literal.
const std::string* name_in(const Choice& argument);
// A single argument that refers to no value. Every device is the CPU.
Literal literal_of(const Choice& argument);

}  // namespace tiercel::exported
