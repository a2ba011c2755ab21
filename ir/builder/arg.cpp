#include "ir/builder/arg.h"

#include <bit>

#include "ir/graph/schema.h"
#include "ir/support/limits.h"

namespace tiercel {
namespace {

// A loop can nest a tuple in itself, or double it, and every walk of one is recursive.
void require_modest(const Arg::List& items, int depth, int64_t& count) {
  if (depth > limits::kDeepestTuple) fail(ErrorKind::Value, "tuples nest more than {} deep", limits::kDeepestTuple);
  count += std::ssize(items);
  if (count > limits::kMostNestedItems)
    fail(ErrorKind::Value, "a tuple holds more than {} items", limits::kMostNestedItems);
  for (const Arg& item : items) {
    if (item.is_list()) require_modest(item.list(), depth + 1, count);
  }
}

}  // namespace

Arg::Arg() = default;
Arg::Arg(Sym integer) : value_(std::move(integer)) {}
Arg::Arg(Expr real) : value_(std::move(real)) {}
Arg::Arg(TensorRef tensor) : value_(std::move(tensor)) {}
Arg::Arg(ObjectRef object) : value_(object) {}
Arg::Arg(const Arg& other) = default;
Arg::Arg(Arg&& other) noexcept = default;
Arg& Arg::operator=(const Arg& other) = default;
Arg& Arg::operator=(Arg&& other) noexcept = default;
Arg::~Arg() = default;

Arg::Arg(List items) : value_(std::move(items)) {
  int64_t count = 0;
  require_modest(list(), 1, count);
}

Arg::Arg(const Literal& literal) {
  if (const auto* integer = std::get_if<int64_t>(&literal)) {
    value_.emplace<Sym>(*integer);
  } else if (const auto* real = std::get_if<double>(&literal)) {
    value_.emplace<Expr>(from_bits(DType::Float64, std::bit_cast<Bits>(*real)));
  } else {
    value_.emplace<Literal>(literal);
  }
}

bool Arg::is_none() const { return std::get_if<None>(literal()) != nullptr; }
bool Arg::is_bool() const { return std::get_if<bool>(literal()) != nullptr; }

const TensorRef& Arg::tensor() const {
  if (!is_tensor()) reject("a tensor");
  return std::get<TensorRef>(value_);
}

const Arg::List& Arg::list() const {
  if (!is_list()) reject("a list");
  return std::get<List>(value_);
}

Sym Arg::sym() const {
  if (is_bool()) return static_cast<int64_t>(flag());
  if (!is_int()) reject("an int");
  return std::get<Sym>(value_);
}

bool Arg::flag() const {
  if (is_none()) return false;
  if (is_int()) return static_cast<bool>(sym() != 0);
  if (!is_bool()) reject("a bool");
  return std::get<bool>(*literal());
}

DType Arg::dtype() const {
  const auto* dtype = std::get_if<DType>(literal());
  if (!dtype) reject("a dtype");
  return *dtype;
}

const std::string& Arg::text() const {
  if (const auto* keyword = std::get_if<Keyword>(literal())) return keyword->name;
  const auto* text = std::get_if<std::string>(literal());
  if (!text) reject("a string");
  return *text;
}

Sizes Arg::syms(size_t count) const {
  Sizes values;
  if (!is_list()) values.push_back(sym());
  if (is_list()) {
    for (const Arg& item : list()) values.push_back(item.sym());
  }
  if (values.size() == 1) values.resize(count, Sym(values.front()));
  return values;
}

std::vector<int64_t> Arg::integers(size_t count) const {
  std::vector<int64_t> values;
  for (const Sym& value : syms(count)) values.push_back(value.pin());
  return values;
}

std::vector<TensorRef> Arg::tensors() const {
  std::vector<TensorRef> values;
  for (const Arg& item : list()) values.push_back(item.tensor());
  return values;
}

Expr Arg::number() const {
  if (is_bool()) return boolean(flag());
  if (is_int()) return position(sym());
  if (!is_real()) reject("a number");
  return std::get<Expr>(value_);
}

std::string Arg::describe() const {
  if (literal()) return to_string(*literal());
  if (is_tensor()) return fmt::format("a {}{} tensor", name_of(tensor().dtype), tiercel::describe(tensor().sizes));
  if (is_list()) return fmt::format("a tuple of {}", list().size());
  if (object()) return std::string(object()->kind ? name_of(*object()->kind) : "a host object");
  return is_int() ? "an int" : "a float";
}

void Arg::reject(std::string_view expected) const {
  // The host may know what to do with its own.
  if (object() || complex_number() || std::get_if<Opaque>(literal()))
    throw Unsupported(fmt::format("expected {}, but got {}", expected, describe()));
  fail(ErrorKind::Type, "expected {}, but got {}", expected, describe());
}

const Arg& Args::operator[](std::string_view name) const {
  for (size_t i = 0; i < values_.size(); ++i) {
    if (schema_.formals[i].name == name) return values_[i];
  }
  static const Arg kNone;
  return kNone;
}

}  // namespace tiercel
