#include "runtime/values/value.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "ir/builder/arg.h"
#include "ir/support/error.h"
#include "ir/support/join.h"
#include "runtime/values/elements.h"
#include "runtime/values/object.h"

namespace tiercel {
namespace {

template <typename Computed>
Computed read_one(const TensorData& tensor, int64_t offset) {
  Computed value{};
  read_elements(tensor.dtype, tensor.data, {.first = offset}, nullptr, &value, 1);
  return value;
}

TensorData parts_of(const TensorData& tensor) { return {tensor.data, real_type(tensor.dtype)}; }
double imaginary_sign(const TensorData& tensor) { return tensor.is_conjugated ? -1 : 1; }

[[noreturn]] void reject_size() { fail(ErrorKind::Memory, "out of memory: a tensor's size overflows"); }

}  // namespace

int64_t TensorData::numel() const {
  int64_t count = 1, bytes = 0;
  bool overflows = false;
  for (const int64_t size : sizes) {
    if (size == 0) return 0;
    overflows |= __builtin_mul_overflow(count, size, &count);
  }
  if (overflows || __builtin_mul_overflow(count, size_of(dtype), &bytes)) reject_size();
  return count;
}

const std::byte* TensorData::end() const {
  if (std::ranges::count(sizes, 0) > 0) return data;
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  return data + (last + 1) * size_of(dtype);
}

Dims row_major_strides(const Dims& sizes) {
  Dims strides(sizes.size());
  int64_t step = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = step;
    if (__builtin_mul_overflow(step, std::max<int64_t>(sizes[dim], 1), &step) || step > INT64_MAX / 8) reject_size();
  }
  return strides;
}

void for_each_offset(const TensorData& tensor, const std::function<void(int64_t)>& visit) {
  Dims index(tensor.sizes.size());
  int64_t offset = 0;
  for (int64_t left = tensor.numel(); left > 0; --left) {
    visit(offset);
    for (size_t dim = index.size(); dim-- > 0;) {
      if (index[dim] + 1 < tensor.sizes[dim]) {
        ++index[dim];
        offset += tensor.strides[dim];
        break;
      }
      offset -= tensor.strides[dim] * std::exchange(index[dim], 0);
    }
  }
}

void set_element(const TensorData& tensor, int64_t offset, const Literal& number) {
  if (is_complex(tensor.dtype)) {
    const auto* z = std::get_if<ComplexNumber>(&number);
    set_element(parts_of(tensor), 2 * offset, z ? Literal(z->real) : number);
    return set_element(parts_of(tensor), 2 * offset + 1, z ? imaginary_sign(tensor) * z->imag : 0.0);
  }
  const Bits bits = cast(Arg(number).number(), tensor.dtype)->bits;
  write_elements(tensor.dtype, tensor.data, {.first = offset}, &bits, 1);
}

Literal element_at(const TensorData& tensor, int64_t offset) {
  if (tensor.device.is_gpu()) bug("the CPU was to read a GPU's memory");
  if (is_complex(tensor.dtype)) {
    const auto part = [&](int64_t place) { return std::get<double>(element_at(parts_of(tensor), 2 * offset + place)); };
    return ComplexNumber{part(0), imaginary_sign(tensor) * part(1)};
  }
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
  return fmt::format("{} {}[{}] tensor", name_of(tensor.dtype).starts_with('i') ? "an" : "a", name_of(tensor.dtype),
                     join(tensor.sizes, [](int64_t n) { return std::to_string(n); }));
}

}  // namespace tiercel
