#include "runtime/value.h"

#include <functional>
#include <numeric>

#include "ir/error.h"
#include "ir/join.h"
#include "runtime/elements.h"
#include "runtime/object.h"

namespace tiercel {
namespace {

template <typename Computed>
Computed read_one(const TensorData& tensor, int64_t offset) {
  Computed value{};
  read_elements(tensor.dtype, tensor.data, {.first = offset}, nullptr, &value, 1);
  return value;
}

}  // namespace

int64_t TensorData::numel() const {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

const std::byte* TensorData::end() const {
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0) return data;
    last += (sizes[dim] - 1) * strides[dim];
  }
  return data + (last + 1) * size_of(dtype);
}

Literal element_at(const TensorData& tensor, int64_t offset) {
  switch (compute_type(tensor.dtype)) {
    case DType::Bool: return read_one<uint8_t>(tensor, offset) != 0;
    case DType::Int32: return int64_t{read_one<int32_t>(tensor, offset)};
    case DType::Int64: return read_one<int64_t>(tensor, offset);
    case DType::Float32: return double{read_one<float>(tensor, offset)};
    default: return read_one<double>(tensor, offset);
  }
}

std::string describe(const Value& value) {
  if (const Literal* literal = value.literal()) return to_string(*literal);
  if (const Value::List* list = value.list()) return fmt::format("a tuple of {}", list->size());
  if (value.object()) return std::string(name_of(value.object()->kind()));
  if (!value.is_bound()) return "nothing";
  const TensorData& tensor = **value.tensor();
  return fmt::format("a {}[{}] tensor", name_of(tensor.dtype),
                     join(tensor.sizes, [](int64_t n) { return std::to_string(n); }));
}

}  // namespace tiercel
