// What a running graph passes around.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "ir/graph/literal.h"
#include "ir/scalar/device.h"

namespace tiercel {

using Dims = boost::container::small_vector<int64_t, 5>;

// A strided tensor. The host that made it derives from this to keep the memory alive.
struct TensorData {
  std::byte* data = nullptr;  // the first element
  DType dtype = DType::Float32;
  Dims sizes, strides;
  // For a host with no counter of its own: the tensor that a view is of, which counts the writes to both.
  std::shared_ptr<TensorData> base;
  int64_t version = 0;
  Device device;
  bool is_conjugated = false;  // its memory holds the conjugates of its elements

  int64_t numel() const;
  // One past the last element.
  const std::byte* end() const;
};

using Tensor = std::shared_ptr<TensorData>;

class Object;

// What a variable holds until it is assigned.
struct Unbound {};

struct Value {
  using List = std::vector<Value>;  // a tuple

  std::variant<Literal, Tensor, List, std::shared_ptr<Object>, Unbound> held;

  const Literal* literal() const { return std::get_if<Literal>(&held); }
  const Tensor* tensor() const { return std::get_if<Tensor>(&held); }
  const List* list() const { return std::get_if<List>(&held); }
  Object* object() const { return held.index() == 3 ? std::get<3>(held).get() : nullptr; }
  bool is_bound() const { return !std::holds_alternative<Unbound>(held); }
};

Dims row_major_strides(const Dims& sizes);

// Calls `visit` with the offset of each element, in row-major order.
void for_each_offset(const TensorData& tensor, const std::function<void(int64_t)>& visit);

// The element at an offset from the first, as a number. The tensor is on the CPU.
Literal element_at(const TensorData& tensor, int64_t offset);

// The number is converted as a tensor's element would be.
void set_element(const TensorData& tensor, int64_t offset, const Literal& number);

// For messages: "a float32[2, 3] tensor", "a tuple of 2", "a dict", "0.5".
std::string describe(const Value& value);

}  // namespace tiercel
