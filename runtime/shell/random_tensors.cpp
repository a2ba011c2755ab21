#include "runtime/shell/random_tensors.h"

#include "ir/scalar/sym.h"
#include "runtime/inputs.h"
#include "runtime/system/interruption.h"
#include "runtime/values/elements.h"

namespace tiercel {
namespace {

void require_float(DType dtype) {
  if (!is_float(real_type(dtype))) fail(ErrorKind::Type, "expected a float dtype, but got {}", name_of(dtype));
}

}  // namespace

template <typename Draw>
Tensor RandomTensors::filled(const Dims& sizes, DType dtype, Draw draw) {
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
    fail(ErrorKind::Value, "a size cannot be negative");
  const Tensor tensor = host_.allocate(dtype, sizes, row_major_strides(sizes), kCpu);
  const auto fill = [&]<typename Computed>(std::array<Computed, 256> block) {
    for (int64_t first = 0, numel = tensor->numel() * (is_complex(dtype) ? 2 : 1); first < numel;
         first += std::ssize(block)) {
      const int count = static_cast<int>(std::min(numel - first, std::ssize(block)));
      std::generate_n(block.begin(), count, [&] { return static_cast<Computed>(draw(generator_)); });
      write_elements(real_type(dtype), tensor->data, {first, 1}, block.data(), count);
      StopSignal::of_this_thread().check();
    }
  };
  switch (compute_type(real_type(dtype))) {
    case DType::Bool: fill(std::array<bool, 256>{}); break;
    case DType::Int32: fill(std::array<int32_t, 256>{}); break;
    case DType::Int64: fill(std::array<int64_t, 256>{}); break;
    case DType::Float32: fill(std::array<float, 256>{}); break;
    default: fill(std::array<double, 256>{});
  }
  return tensor;
}

Tensor RandomTensors::normal(const Dims& sizes, DType dtype) {
  require_float(dtype);
  return filled(sizes, dtype, std::normal_distribution<double>(0, is_complex(dtype) ? std::sqrt(0.5) : 1));
}

Tensor RandomTensors::uniform(const Dims& sizes, DType dtype) {
  require_float(dtype);
  // With no more bits than the dtype has, none rounds up to 1.
  const int bits = dtype == DType::BFloat16             ? 8
                   : dtype == DType::Float16            ? 11
                   : real_type(dtype) == DType::Float32 ? 24
                                                        : 53;
  return filled(sizes, dtype, [bits](std::mt19937_64& source) {
    return std::ldexp(static_cast<double>(source() >> (64 - bits)), -bits);
  });
}

Tensor RandomTensors::integers(int64_t low, int64_t high, const Dims& sizes, DType dtype) {
  if (low >= high || low < lowest_of(dtype) || high - 1 > highest_of(dtype))
    fail(ErrorKind::Value, "{} up to {} is not a range of {} values", low, high, name_of(dtype));
  return filled(sizes, dtype, std::uniform_int_distribution<int64_t>(low, high - 1));
}

Value::List RandomTensors::inputs_for(const Program& program) {
  Value::List inputs;
  for (const Port& port : program.inputs) {
    if (port.kind == Port::Kind::Any)
      throw InputError(ErrorKind::Type,
                       fmt::format("the input {} is missing, and has no annotation to make one from", port.name));
    Dims sizes;
    for (const auto [offset, scale, free] : port.extents)
      sizes.push_back((Sym(scale) * (free < 0 ? 0 : program.free_sizes[free].example) + offset).constant_term());
    if (port.kind == Port::Kind::Number && !sizes.empty()) {
      inputs.push_back({Literal(sizes.front())});
    } else {
      inputs.push_back(input_from(
          port, is_float(real_type(port.dtype)) ? normal(sizes, port.dtype) : integers(0, 2, sizes, port.dtype)));
    }
  }
  return inputs;
}

}  // namespace tiercel
