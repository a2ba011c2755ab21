#include "ir/exported/schema.h"

namespace tiercel::exported {
namespace {

constexpr std::string_view kSparse = "a sparse layout";

const Json::object_t::value_type& only_entry(const Json& json) {
  const auto& entries = json.get_ref<const Json::object_t&>();
  if (entries.size() != 1) fail("the program is damaged: a union has {} alternatives", entries.size());
  return *entries.begin();
}

double real_of(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  return text_of(json) == "NaN" ? std::nan("") : text_of(json).starts_with('-') ? -HUGE_VAL : HUGE_VAL;
}

std::string_view lack_in_dtype(const Json& code) {
  const std::string_view name = file_dtype_of(code).name;
  return dtype_named(name) ? "" : name;
}

}  // namespace

Choice::Choice(const Json& json) : kind(only_entry(json).first), value(only_entry(json).second) {}

const Json& optional_field(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

FileDType file_dtype_of(const Json& code) {
  static const std::map<int64_t, FileDType> kByCode = {{1, {"uint8", 1}},
                                                       {2, {"int8", 1}},
                                                       {3, {"int16", 2}},
                                                       {4, {"int32", 4}},
                                                       {5, {"int64", 8}},
                                                       {6, {"float16", 2}},
                                                       {7, {"float32", 4}},
                                                       {8, {"float64", 8}},
                                                       {9, {"complex32", 4}},
                                                       {10, {"complex64", 8}},
                                                       {11, {"complex128", 16}},
                                                       {12, {"bool", 1}},
                                                       {13, {"bfloat16", 2}},
                                                       {28, {"uint16", 2}},
                                                       {29, {"float8_e4m3fn", 1}},
                                                       {30, {"float8_e5m2", 1}},
                                                       {31, {"float8_e4m3fnuz", 1}},
                                                       {32, {"float8_e5m2fnuz", 1}},
                                                       {33, {"float8_e8m0fnu", 1}},
                                                       {34, {"uint32", 4}},
                                                       {35, {"uint64", 8}}};
  const auto found = kByCode.find(integer_in(code));
  if (found == kByCode.end())
    fail("it uses a dtype that Tiercel lacks: number {} in the export schema", integer_in(code));
  return found->second;
}

DType dtype_of(const Json& code) {
  const std::optional<DType> dtype = dtype_named(file_dtype_of(code).name);
  if (!dtype) fail("it uses {}, a dtype that Tiercel lacks", file_dtype_of(code).name);
  return *dtype;
}

std::string_view lack_in_tensor(const Json& meta) {
  if (meta.contains("layout") && integer_in(meta.at("layout")) != kStrided) return kSparse;
  return lack_in_dtype(meta.at("dtype"));
}

std::string_view lack_in_argument(const Choice& argument) {
  const auto& [kind, value] = argument;
  if (kind == "as_scalar_type") return lack_in_dtype(value);
  if (kind == "as_layout" && value != kStrided) return kSparse;
  return kind == "as_string_to_argument" ? "a dict" : "";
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
  if (kind == "as_complex") return ComplexNumber{real_of(value.at("real")), real_of(value.at("imag"))};
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_string" || kind == "as_operator") return text_of(value);
  if (kind == "as_sym_int") return integer_in(value.at("as_int"));
  if (kind == "as_sym_float") return real_of(value.at("as_float"));
  if (kind == "as_sym_bool") return value.at("as_bool").get<bool>();
  if (kind == "as_scalar_type") return dtype_of(value);
  if (kind == "as_device") return Keyword{"cpu"};
  if (kind == "as_layout") {
    if (value != kStrided) fail("it uses sparse or other tensors that are not strided");
    return Keyword{"strided"};
  }
  constexpr std::array kFormats = {"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"};
  if (kind == "as_memory_format" && integer_in(value) > 0 && integer_in(value) <= std::ssize(kFormats))
    return Keyword{kFormats[integer_in(value) - 1]};
  fail("it has an argument of a kind that Tiercel lacks: {}", kind);
}

}  // namespace tiercel::exported
