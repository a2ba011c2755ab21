#include "ir/graph/literal.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>

namespace tiercel {
namespace {

struct Spelling {
  std::string operator()(None /*none*/) const { return "None"; }
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(DType dtype) const {
    return fmt::format("{}{}", is_complex(dtype) ? "torch." : "", name_of(dtype));
  }
  std::string operator()(ComplexNumber z) const {
    return fmt::format("complex({}, {})", (*this)(z.real), (*this)(z.imag));
  }
  // A GPU is written as a string.
  std::string operator()(const Keyword& keyword) const {
    return keyword.name.starts_with("cuda") ? (*this)(keyword.name) : keyword.name;
  }
  std::string operator()(const Opaque& /*opaque*/) const { return "<host object>"; }

  std::string operator()(double value) const {
    if (std::isnan(value)) return "nan";
    const std::string text = fmt::format("{}", value);
    return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
  }

  std::string operator()(const std::string& value) const {
    std::string text = "\"";
    for (const char c : value) {
      if (c == '"' || c == '\\') text += '\\';
      text += c == '\n' ? "\\n" : c == '\r' ? "\\r" : std::string(1, c);
    }
    return text + "\"";
  }
};

}  // namespace

std::string_view name_of(ObjectKind kind) {
  constexpr std::array<std::string_view, 3> kNames = {"a list", "a dict", "an object"};
  return kNames[static_cast<size_t>(kind)];
}

bool is_keyword(std::string_view name) {
  return name == "contiguous_format" || name == "preserve_format" || name == "channels_last" ||
         name == "channels_last_3d" || name == "strided" || name == "cpu" || name == kEllipsis;
}

bool identical(const Literal& a, const Literal& b) {
  const auto* z = std::get_if<ComplexNumber>(&a);
  const auto* w = std::get_if<ComplexNumber>(&b);
  if (z && w) return identical(z->real, w->real) && identical(z->imag, w->imag);
  const auto* x = std::get_if<double>(&a);
  const auto* y = std::get_if<double>(&b);
  return x && y ? std::bit_cast<uint64_t>(*x) == std::bit_cast<uint64_t>(*y) : a == b;
}

std::string to_string(const Literal& literal) { return std::visit(Spelling{}, literal); }

}  // namespace tiercel
