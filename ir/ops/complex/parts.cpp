#include "ir/ops/complex/parts.h"

#include "ir/ops/elementwise.h"
#include "ir/ops/shapes.h"

namespace tiercel {

TensorRef part_of(Builder& b, const TensorRef& z, Part part) {
  if (part == Part::Imaginary && z.conjugated)
    return b.map(real_type(z.dtype), {z.sizes, preserved_strides(z)},
                 [&](const Index& i) { return b.load_complex(z, i).imag; });
  return select(b, b.pairs_of(z), z.rank(), part == Part::Real ? 0 : 1);
}

TensorRef from_parts(Builder& b, DType dtype, const TensorRef& real, const TensorRef& imag) {
  return b.map_complex(dtype, {real.sizes, preserved_strides(real)},
                       [&](const Index& i) { return Complex{b.load(real, i), b.load(imag, i)}; });
}

TensorRef conjugate(Builder& b, const TensorRef& z) {
  if (!is_complex(z.dtype)) return z;
  TensorRef result = b.view(z, z, z.offset);
  result.conjugated = !z.conjugated;
  return result;
}

Complex complex_at(const Builder& b, const Arg& operand, const Index& index, DType dtype) {
  const DType type = real_type(dtype);
  if (const ComplexNumber* z = operand.complex_number()) return {constant(type, z->real), constant(type, z->imag)};
  if (!is_complex(operand)) return {cast(value_at(b, operand, index), type), constant(type, 0)};
  const Complex z = b.load_complex(operand.tensor(), broadcast_index(operand.tensor(), index));
  return {cast(z.real, type), cast(z.imag, type)};
}

Complex checked_complex(Builder& b, const Arg& number, DType dtype) {
  const DType type = real_type(dtype);
  const ComplexNumber* z = number.complex_number();
  if (!z) return {checked_scalar(b, number, type), constant(type, 0)};
  return {checked_scalar(b, Literal(z->real), type), checked_scalar(b, Literal(z->imag), type)};
}

DType complex_or_unsupported(DType dtype) {
  if (!is_complex(dtype)) throw Unsupported(fmt::format("a complex argument for a {} result", name_of(dtype)));
  return dtype;
}

}  // namespace tiercel
