// The arguments and results of an op while it is recorded: metadata and symbolic scalars, never data.
#pragma once

#include <variant>
#include <vector>

#include "ir/builder/builder.h"
#include "ir/graph/literal.h"

namespace tiercel {

struct Schema;

// A list, a dict or an instance of the running call, or with no kind, something Opaque that is only passed along.
struct ObjectRef {
  int id;
  std::optional<ObjectKind> kind;
};

class Arg {
 public:
  using List = std::vector<Arg>;

  // NOLINTBEGIN(google-explicit-constructor)
  Arg();
  Arg(const Literal& literal);
  Arg(Sym integer);
  Arg(Expr real);  // float64, in symbols and constants
  Arg(TensorRef tensor);
  Arg(List items);  // a tuple
  Arg(ObjectRef object);
  // NOLINTEND(google-explicit-constructor)
  Arg(const Arg& other);
  Arg(Arg&& other) noexcept;
  Arg& operator=(const Arg& other);
  Arg& operator=(Arg&& other) noexcept;
  ~Arg();

  bool is_none() const;
  bool is_bool() const;
  bool is_int() const { return std::holds_alternative<Sym>(value_); }
  bool is_real() const { return std::holds_alternative<Expr>(value_); }
  bool is_tensor() const { return std::holds_alternative<TensorRef>(value_); }
  bool is_list() const { return std::holds_alternative<List>(value_); }
  const ComplexNumber* complex_number() const { return std::get_if<ComplexNumber>(literal()); }
  const ObjectRef* object() const { return std::get_if<ObjectRef>(&value_); }
  // Anything but an int, a float, a tensor, a list or an object.
  const Literal* literal() const { return std::get_if<Literal>(&value_); }

  // Each raises a type error if the argument is something else.
  const TensorRef& tensor() const;
  const List& list() const;
  Sym sym() const;
  int64_t integer() const { return sym().pin(); }
  bool flag() const;
  DType dtype() const;
  const std::string& text() const;  // a string or a keyword
  // A list of ints. A lone int, or a list of one, is repeated `count` times.
  Sizes syms(size_t count = 1) const;
  std::vector<int64_t> integers(size_t count = 1) const;
  std::vector<TensorRef> tensors() const;
  // A bool, an int or a float, as a bool, an int64 or a float64.
  Expr number() const;

  DType dtype_or(DType otherwise) const { return is_none() ? otherwise : dtype(); }
  std::string describe() const;

 private:
  [[noreturn]] void reject(std::string_view expected) const;

  std::variant<Literal, Sym, Expr, TensorRef, List, ObjectRef> value_;
};

class Args {
 public:
  Args(const Schema& schema, std::vector<Arg> values) : schema_(schema), values_(std::move(values)) {}

  // None if the overload has no such argument, so that one body can serve several.
  const Arg& operator[](std::string_view name) const;
  const Arg& at(size_t position) const { return values_.at(position); }
  const std::vector<Arg>& all() const { return values_; }
  // The first argument, which most ops call `self`.
  const TensorRef& self() const { return at(0).tensor(); }

 private:
  const Schema& schema_;
  std::vector<Arg> values_;
};

}  // namespace tiercel
