#include "ir/exported/schema.h"

namespace tiercel::exported {
namespace {

const Json::object_t::value_type& only_entry(const Json& json) {
  const auto& entries = json.get_ref<const Json::object_t&>();
  if (entries.size() != 1) fail("the program is damaged: a union has {} alternatives", entries.size());
  return *entries.begin();
}

double real_of(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  return text_of(json) == "NaN" ? std::nan("") : text_of(json).starts_with('-') ? -HUGE_VAL : HUGE_VAL;
}

}  // namespace

Choice::Choice(const Json& json) : kind(only_entry(json).first), value(only_entry(json).second) {}

const Json& optional_field(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

DType dtype_of(const Json& code) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64",
                                       "complex32", "complex64", "complex128", "bool", "bfloat16"});
  const size_t place = static_cast<size_t>(integer_in(code)) - 1;
  if (place >= kNames.size())
    fail("it uses a dtype that Tiercel lacks, such as float8 or uint16 (number {} in the export schema)", place + 1);
  const std::optional<DType> dtype = dtype_named(kNames[place]);
  if (!dtype) fail("it uses {}, a dtype that Tiercel lacks", kNames[place]);
  return *dtype;
}

const std::string* name_in(const Choice& argument) {
  const auto& [kind, value] = argument;
  if (kind == "as_tensor") return &text_of(value.at("name"));
  if (kind == "as_name") return &text_of(value);
  const bool wraps =
      kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool" || kind == "as_optional_tensor";
  if (!wraps) return nullptr;
  const Choice inner(value);
  return inner.kind == "as_tensor" || inner.kind == "as_name" ? name_in(inner) : nullptr;
}

Literal literal_of(const Choice& argument) {
  const auto& [kind, value] = argument;
  if (kind == "as_none" || kind == "as_optional_tensor") return None{};
  if (kind == "as_int") return integer_in(value);
  if (kind == "as_float") return real_of(value);
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_string" || kind == "as_operator") return text_of(value);
  if (kind == "as_sym_int") return integer_in(value.at("as_int"));
  if (kind == "as_sym_float") return real_of(value.at("as_float"));
  if (kind == "as_sym_bool") return value.at("as_bool").get<bool>();
  if (kind == "as_scalar_type") return dtype_of(value);
  if (kind == "as_device") return Keyword{"cpu"};
  if (kind == "as_layout") {
    if (value != 7) fail("it uses sparse or other tensors that are not strided");
    return Keyword{"strided"};
  }
  constexpr std::array kFormats = {"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"};
  if (kind == "as_memory_format" && integer_in(value) > 0 && integer_in(value) <= std::ssize(kFormats))
    return Keyword{kFormats[integer_in(value) - 1]};
  fail("it has an argument of a kind that Tiercel lacks: {}", kind);
}

}  // namespace tiercel::exported
