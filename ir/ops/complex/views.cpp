// The views between complex tensors and real ones, and the lazy conjugate.
#include "ir/ops/complex/parts.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

Arg view_as_real(Builder& b, const Args& a) {
  if (!is_complex(a.self().dtype)) fail("expected a complex tensor, but got {}", a.at(0).describe());
  if (a.self().conjugated) fail("the tensor is lazily conjugated; call resolve_conj first");
  return b.pairs_of(a.self());
}

Arg view_as_complex(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (is_half(x.dtype)) throw Unsupported("complex numbers of 16-bit floats");
  require_float(x);
  const int last = x.rank() - 1;
  if (last < 0 || x.sizes[last] != 2 || x.strides[last] != 1)
    fail("the last dimension must have size 2 and stride 1, but the sizes are {} and the strides {}", describe(x.sizes),
         describe(x.strides));
  Geometry geometry{without(x.sizes, last), without(x.strides, last)};
  for (int dim = 0; dim < last; ++dim) {
    if (x.sizes[dim] != 1 && x.strides[dim] % 2 != 0)
      fail("all strides but the last must be even, but they are {}", describe(x.strides));
    geometry.strides[dim] = x.strides[dim] / 2;
  }
  if (x.offset % 2 != 0) {
    if (b.is_input(x)) throw Unsupported("pairs that depend on where an input lies in its storage");
    fail("the storage offset must be even, but is {}", x.offset.hint());
  }
  TensorRef result = b.view(x, std::move(geometry), x.offset / 2);
  result.dtype = complex_type(x.dtype);
  return result;
}

Arg conjugated_copy(Builder& b, const Args& a) {
  return copy_of(b, conjugate(b, a.self()), a.self().dtype, preserved_strides(a.self()));
}

Arg imaginary_part(Builder& b, const Args& a) {
  if (!is_complex(a.self().dtype)) fail("expected a complex tensor, but got {}", a.at(0).describe());
  if (a.self().conjugated) throw Unsupported("a view that is negated lazily");
  return part_of(b, a.self(), Part::Imaginary);
}

}  // namespace

void define_complex_view_ops(OpTable& table) {
  table.define("view_as_real(Tensor(a) self)", view_as_real);
  table.define("view_as_complex(Tensor(a) self)", view_as_complex);
  table.define("_conj(Tensor(a) self)", [](Builder& b, const Args& a) -> Arg {
    complex_or_unsupported(a.self().dtype);
    return conjugate(b, a.self());
  });
  table.define("_conj_physical(Tensor self)", conjugated_copy);
  table.admit_complex({"view_as_real", "_conj", "_conj_physical"});

  // These never look at an element.
  table.admit_complex({"_unsafe_view",
                       "alias",
                       "as_strided",
                       "as_strided_",
                       "chunk",
                       "detach",
                       "detach_",
                       "diagonal",
                       "expand",
                       "flatten",
                       "method::dim",
                       "method::is_contiguous",
                       "permute",
                       "reshape",
                       "reshape_as",
                       "select",
                       "slice",
                       "split",
                       "split_with_sizes",
                       "squeeze",
                       "squeeze_",
                       "sym_numel",
                       "sym_size",
                       "sym_stride",
                       "t",
                       "t_",
                       "transpose",
                       "transpose_",
                       "unbind",
                       "unfold",
                       "unsafe_split",
                       "unsqueeze",
                       "unsqueeze_",
                       "view.default"});
}

void define_composite_complex_ops(OpTable& table) {
  table.define("real(Tensor(a) self)", [](Builder& b, const Args& a) -> Arg {
    return is_complex(a.self().dtype) ? part_of(b, a.self(), Part::Real) : a.self();
  });
  table.define("imag(Tensor(a) self)", imaginary_part);
  table.define("conj(Tensor(a) self)", [](Builder& b, const Args& a) -> Arg { return conjugate(b, a.self()); });
  table.define("conj_physical(Tensor self)",
               [](Builder& b, const Args& a) { return is_complex(a.self().dtype) ? conjugated_copy(b, a) : a.at(0); });
  table.define("resolve_conj(Tensor(a) self)", [](Builder& b, const Args& a) {
    return a.self().conjugated ? invoke(b, "aten.clone.default", a.all()) : a.at(0);
  });
  table.define_complex({"mH", "adjoint"}, [](const Op& op) {
    return [&op](Builder& b, const Args& a) -> Arg { return conjugate(b, op.body(b, a).tensor()); };
  });
  table.admit_complex({"conj", "conj_physical", "imag", "real", "resolve_conj"});

  // These make views and copies, and leave the rest to other ops.
  table.admit_complex({"atleast_1d",
                       "atleast_2d",
                       "broadcast_tensors",
                       "diag",
                       "diff",
                       "einsum",
                       "expand_as",
                       "fliplr",
                       "flipud",
                       "hstack",
                       "mT",
                       "meshgrid",
                       "moveaxis",
                       "movedim",
                       "narrow",
                       "numpy_T",
                       "outer",
                       "pad",
                       "ravel",
                       "repeat_interleave.self_Tensor",
                       "repeat_interleave.self_int",
                       "square",
                       "take_along_dim",
                       "tensor_split",
                       "tensordot",
                       "tile",
                       "unflatten",
                       "view_as",
                       "vstack"});
}

}  // namespace tiercel
