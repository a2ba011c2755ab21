// Ops that make tensors from nothing but sizes and numbers. `empty` gives zeros.
#include <cmath>

#include "ir/ops/complex/parts.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

TensorRef full(Builder& b, DType dtype, Geometry geometry, const Arg& number) {
  if (!is_complex(dtype)) return filled(b, dtype, std::move(geometry), checked_scalar(b, number, dtype));
  Complex value = checked_complex(b, number, dtype);
  return b.map_complex(dtype, geometry, [&](const Index&) { return value; });
}

// With no value, the op's `fill_value` is used.
OpBody full_of(std::optional<int> value) {
  return [value](Builder& b, const Args& a) -> Arg {
    require_plain_tensor_options(a);
    const Arg fill = value ? Arg(Sym(*value)) : a["fill_value"];
    const Arg& like = a["self"];
    const DType implied = value ? b.default_float() : result_type(b, {fill});
    const DType dtype = a["dtype"].dtype_or(like.is_tensor() ? like.tensor().dtype : implied);
    Geometry geometry = a["size"].is_none() ? Geometry(like.tensor()) : Geometry{a["size"].syms()};
    if (geometry.strides.empty()) geometry.strides = contiguous_strides(geometry.sizes);
    geometry.strides = format_strides(a["memory_format"], geometry);
    return full(b, dtype, std::move(geometry), fill);
  };
}

Arg arange(Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  // A range of integers may be given in floats that are whole.
  const auto bound = [&](std::string_view name, int64_t otherwise) -> Arg {
    const Arg& given = a[name];
    if (!given.is_real() || !is_integer(a["dtype"].dtype_or(DType::Float32)))
      return given.is_none() ? Sym(otherwise) : given;
    const double value = b.pin(cast(given.number(), DType::Float64));
    return value == std::trunc(value) && std::abs(value) < 0x1p53 ? Sym(static_cast<int64_t>(value)) : given;
  };
  const Arg start = bound("start", 0), end = bound("end", 0), step = bound("step", 1);
  const bool whole = !start.is_real() && !end.is_real() && !step.is_real();
  const DType dtype = a["dtype"].dtype_or(whole ? DType::Int64 : b.default_float());
  if (dtype == DType::Bool || (!whole && !is_float(dtype)))
    throw Unsupported("arange of bools, or of fractions as integers");
  if (whole) {
    const Sym stride = step.sym();
    const Sym distance = end.sym() - start.sym();
    if (stride == 0) fail("the step cannot be zero");
    if (stride > 0 ? distance < 0 : distance > 0) fail("the bounds are inconsistent with the step's sign");
    const Sym count = stride > 0 ? ceil_div(distance, stride) : ceil_div(-distance, -stride);
    return b.map(dtype, {{count}}, [&](const Index& i) { return position(start.sym() + i[0] * stride); });
  }
  const auto pinned = [&](const Arg& number) { return b.pin(cast(number.number(), DType::Float64)); };
  const double first = pinned(start);
  const double stride = pinned(step);
  const double count = std::ceil((pinned(end) - first) / stride);
  if (!(count >= 0 && count < 0x1p62)) fail("the bounds and the step give no finite, nonnegative length");
  return b.map(dtype, {{static_cast<int64_t>(count)}},
               [&](const Index& i) { return first + stride * cast(position(i[0]), DType::Float64); });
}

// Each half counts from its own end, so that both ends are exact. With a base, these are its exponents.
Arg evenly_spaced(Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  const DType dtype = a["dtype"].dtype_or(b.default_float());
  if (!is_float(dtype) || is_half(dtype)) throw Unsupported("evenly spaced integers or 16-bit floats");
  const Sym steps = a["steps"].sym();
  const auto bound = [&](const Arg& given) {
    if (given.is_tensor() && given.tensor().rank() != 0) fail("the ends must be 0-d, but got {}", given.describe());
    return cast(value_at(b, given, {}), dtype);
  };
  const Expr start = bound(a["start"]);
  const Expr end = bound(a["end"]);
  const DType type = a["base"].is_none() ? dtype : DType::Float64;
  return b.map(dtype, {{steps}}, [&](const Index& i) {
    const auto real = [&](const Sym& count) { return cast(position(count), type); };
    const Expr step = cast(end - start, type) / real(steps - 1);
    const Expr value = steps == 1
                           ? cast(start, type)
                           : select(nonnegative(i[0] - steps / 2), fma(step, real(i[0] + 1 - steps), cast(end, type)),
                                    fma(step, real(i[0]), cast(start, type)));
    return a["base"].is_none() ? value : pow(cast(a["base"].number(), type), value);
  });
}

Arg empty_strided(Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  const Geometry geometry{a["size"].syms(), a["stride"].syms()};
  if (geometry.sizes.size() != geometry.strides.size()) fail("sizes and strides differ in length");
  const DType dtype = a["dtype"].dtype_or(a["self"].is_tensor() ? a.self().dtype : b.default_float());
  return invoke(b, "aten.as_strided.default", {zeros(b, dtype, {{span_of(geometry)}}), a["size"], a["stride"]});
}

Arg eye(Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  const Sizes sizes = {a["n"].sym(), (a["m"].is_none() ? a["n"] : a["m"]).sym()};
  const DType dtype = a["dtype"].dtype_or(b.default_float());
  return convert(b, b.map(real_type(dtype), {sizes}, [](const Index& i) { return in_range(i[0] - i[1], 1); }), dtype);
}

}  // namespace

void define_factory_ops(OpTable& table) {
  const auto define = [&](const std::string& name, std::string_view arguments, const OpBody& body) {
    const bool has_format = name.ends_with("_like") || name.ends_with("memory_format");
    table.define(fmt::format("{}({}, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
                             "bool? pin_memory=None{})",
                             name, arguments, has_format ? ", MemoryFormat? memory_format=None" : ""),
                 body);
  };
  for (const std::string name : {"empty", "zeros", "ones"}) {
    const OpBody body = full_of(name == "ones" ? 1 : 0);
    define(name == "empty" ? "empty.memory_format" : name, "SymInt[] size", body);
    define(name + "_like", "Tensor self", body);
    define("new_" + name, "Tensor self, SymInt[] size", body);
  }
  define("full", "SymInt[] size, Scalar fill_value", full_of({}));
  define("full_like", "Tensor self, Scalar fill_value", full_of({}));
  define("new_full", "Tensor self, SymInt[] size, Scalar fill_value", full_of({}));
  define("scalar_tensor", "Scalar s", [](Builder& b, const Args& a) -> Arg {
    require_plain_tensor_options(a);
    return full(b, a["dtype"].dtype_or(b.default_float()), {}, a["s"]);
  });
  define("arange", "Scalar end", arange);
  define("arange.start", "Scalar start, Scalar end", arange);
  define("arange.start_step", "Scalar start, Scalar end, Scalar step=1", arange);
  for (const std::string start : {"Scalar", "Tensor"}) {
    for (const std::string end : {"Scalar", "Tensor"}) {
      const std::string overload = start == "Scalar" && end == "Scalar" ? "" : fmt::format(".{}_{}", start, end);
      const std::string arguments = fmt::format("{} start, {} end, int steps", start, end);
      define("linspace" + overload, arguments, evenly_spaced);
      define("logspace" + overload, arguments + ", float base=10.0", evenly_spaced);
    }
  }
  define("empty_strided", "SymInt[] size, SymInt[] stride", empty_strided);
  define("new_empty_strided", "Tensor self, SymInt[] size, SymInt[] stride", empty_strided);
  define("eye", "SymInt n", eye);
  define("eye.m", "SymInt n, SymInt m", eye);
}

}  // namespace tiercel
