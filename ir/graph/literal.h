// Values that are neither tensors nor containers.
#pragma once

#include <memory>
#include <string>
#include <variant>

#include "ir/scalar/dtype.h"

namespace tiercel {

using None = std::monostate;

// A memory format, a layout or a device, by PyTorch's name for it.
struct Keyword {
  std::string name;
  bool operator==(const Keyword&) const = default;
};

bool is_keyword(std::string_view name);

// Something of the host's that Tiercel only carries from one of the host's ops to another.
struct Opaque {
  std::shared_ptr<void> handle;
  bool operator==(const Opaque&) const = default;
};

// A slice is the tuple (Keyword{kSlice}, start, stop, step).
constexpr const char* kSlice = "slice";
constexpr const char* kEllipsis = "Ellipsis";

// The mutable things that a value can refer to. An Instance has attributes.
enum class ObjectKind : uint8_t { List, Dict, Instance };
// With its article.
std::string_view name_of(ObjectKind kind);

// `object.key` or `object[key]`.
enum class Access : uint8_t { Attribute, Item };

struct ComplexNumber {
  double real, imag;
  bool operator==(const ComplexNumber&) const = default;
};

using Literal = std::variant<None, bool, int64_t, double, DType, Keyword, std::string, Opaque, ComplexNumber>;

// Bit for bit: NaN is itself, and 0.0 is not -0.0.
bool identical(const Literal& a, const Literal& b);

// As the text form writes it.
std::string to_string(const Literal& literal);
// The same, but a string is just its contents.
inline std::string plain_text(const Literal& literal) {
  const auto* text = std::get_if<std::string>(&literal);
  return text ? *text : to_string(literal);
}

}  // namespace tiercel
