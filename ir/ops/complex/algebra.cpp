// Matrix products, means and norms of complex tensors.
#include "ir/ops/complex/numbers.h"
#include "ir/ops/complex/parts.h"
#include "ir/ops/families.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Four real products, each by `op`.
TensorRef multiply(Builder& b, std::string_view op, const TensorRef& x, const TensorRef& y) {
  require_same_dtype(x, y);
  const auto planes = [&](const TensorRef& z) {
    const TensorRef copy = copy_of(b, z, z.dtype, preserved_strides(z));
    return std::array{part_of(b, copy, Part::Real), part_of(b, copy, Part::Imaginary)};
  };
  const std::array left = planes(x), right = planes(y);
  const auto product = [&](int first, int second) { return invoke(b, op, {left[first], right[second]}).tensor(); };
  const std::array products = {product(0, 0), product(1, 1), product(0, 1), product(1, 0)};
  return b.map_complex(x.dtype, products[0], [&](const Index& i) {
    return Complex{b.load(products[0], i) - b.load(products[1], i), b.load(products[2], i) + b.load(products[3], i)};
  });
}

// As in BLAS, a factor of 1 is not applied, and with beta 0 the addend is not read.
TensorRef add_to_product(Builder& b, const TensorRef& product, const TensorRef& addend, const Arg& beta,
                         const Arg& alpha) {
  require_same_dtype(product, addend);
  const TensorRef term = expand(b, addend, product.sizes);
  const auto is = [&](const Complex& z, int value) { return b.holds(eq(z.real, value) & eq(z.imag, 0)); };
  const auto scaled = [&](const Complex& z, const Complex& factor) { return is(factor, 1) ? z : z * factor; };
  const Complex of_term = checked_complex(b, beta, product.dtype);
  const Complex of_product = checked_complex(b, alpha, product.dtype);
  return b.map_complex(product.dtype, {product.sizes}, [&](const Index& i) {
    const Complex z = scaled(b.load_complex(product, i), of_product);
    return is(of_term, 0) ? z : z + scaled(b.load_complex(term, i), of_term);
  });
}

OpBody added_product(std::string_view op) {
  return [op](Builder& b, const Args& a) -> Arg {
    complex_or_unsupported(a.at(1).tensor().dtype);
    return add_to_product(b, multiply(b, op, a.at(1).tensor(), a.at(2).tensor()), a.self(), a["beta"], a["alpha"]);
  };
}

Arg linear(Builder& b, const Args& a) {
  complex_or_unsupported(a.self().dtype);
  const TensorRef product = multiply(b, "aten.linear.default", a.self(), a["weight"].tensor());
  return a["bias"].is_none() ? product : add_to_product(b, product, a["bias"].tensor(), Sym(1), Sym(1));
}

Arg mean(Builder& b, const Args& a) {
  const Arg sum = invoke(b, "aten.sum.dim_IntList", {a.at(0), a["dim"], Literal(a["keepdim"].flag()), a["dtype"]});
  return invoke(b, "aten.div.Scalar", {sum, Reducer(b, a.self().sizes, a["dim"]).count()});
}

Arg vector_norm(Builder& b, const Args& a) {
  if (!a["dtype"].is_none() || !is_complex(a.self().dtype)) throw Unsupported("a complex norm with other options");
  const TensorRef& z = a.self();
  const TensorRef sizes = b.map(real_type(z.dtype), {z.sizes, preserved_strides(z)},
                                [&](const Index& i) { return abs(b.load_complex(z, i)); });
  return invoke(b, "aten.linalg_vector_norm.default", {sizes, a["ord"], a["dim"], a["keepdim"]});
}

}  // namespace

void define_complex_algebra_ops(OpTable& table) {
  table.define_complex({"matmul", "mm", "bmm", "mv", "dot"}, [](const Op& op) {
    return [&op](Builder& b, const Args& a) -> Arg { return multiply(b, op.name, a.self(), a.at(1).tensor()); };
  });
  table.define_complex_with_inplace("vdot", [](Builder& b, const Args& a) -> Arg {
    return multiply(b, "aten.dot.default", conjugate(b, a.self()), a.at(1).tensor());
  });
  table.define_complex_with_inplace("addmm", added_product("aten.mm.default"));
  table.define_complex_with_inplace("baddbmm", added_product("aten.bmm.default"));
  table.define_complex_with_inplace("addmv", added_product("aten.mv.default"));
  table.define_complex_with_inplace("linear", linear);
  table.define_complex_with_inplace("mean", mean);
  table.define_complex_with_inplace("linalg_vector_norm", vector_norm);
  table.admit_complex({"norm"});
}

}  // namespace tiercel
