// Window functions and the frequencies of bins, each rounded in the steps that eager takes.
#include <numbers>

#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using std::numbers::pi;

constexpr std::string_view kOptions =
    "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";

DType float_dtype_of(const Builder& b, const Args& a) {
  require_plain_tensor_options(a);
  const DType dtype = a["dtype"].dtype_or(b.default_float());
  if (!is_float(dtype) || is_half(dtype)) throw Unsupported("it is not float32 or float64");
  return dtype;
}

// `last` is the place, as a float64, at which the shape would be back at its start.
using Shape = Expr (*)(const Args& a, const Expr& place, const Expr& last);

Expr cosine(const Expr& x) { return apply(ScalarOp::Cos, {x}); }

Expr raised_cosine(const Expr& place, const Expr& last, const Expr& alpha, const Expr& beta) {
  return cosine(place * cast(2 * pi / last, place->type)) * cast(-beta, place->type) + cast(alpha, place->type);
}

Expr hann(const Args& /*a*/, const Expr& place, const Expr& last) {
  const Expr half = constant(DType::Float64, 0.5);
  return raised_cosine(place, last, half, half);
}

Expr hamming(const Args& a, const Expr& place, const Expr& last) {
  const auto given = [&](std::string_view name, double otherwise) {
    return a[name].is_none() ? constant(DType::Float64, otherwise) : cast(a[name].number(), DType::Float64);
  };
  return raised_cosine(place, last, given("alpha", 0.54), given("beta", 0.46));
}

Expr blackman(const Args& /*a*/, const Expr& place, const Expr& last) {
  const Expr angle = place * cast(pi / last, place->type);
  return cosine(angle * 4) * 0.08 - cosine(angle * 2) * 0.5 + 0.42;
}

Expr bartlett(const Args& /*a*/, const Expr& place, const Expr& last) {
  const Expr rise = place * cast(2 / last, place->type);
  return select(place * 2 <= cast(last, place->type), rise, 2 - rise);
}

OpBody window(Shape shape) {
  return [shape](Builder& b, const Args& a) -> Arg {
    const DType dtype = float_dtype_of(b, a);
    const Sym length = a["window_length"].sym();
    const Sym last = a["periodic"].is_none() || a["periodic"].flag() ? length : length - 1;
    return b.map(dtype, {{length}}, [&](const Index& i) {
      return length == 1 ? constant(dtype, 1)
                         : shape(a, cast(position(i[0]), dtype), cast(position(last), DType::Float64));
    });
  };
}

OpBody frequencies(bool is_onesided) {
  return [is_onesided](Builder& b, const Args& a) -> Arg {
    const DType dtype = float_dtype_of(b, a);
    const Sym count = a["n"].sym();
    if (count < 0) throw Unsupported("a negative count of bins");
    const Expr spacing = 1 / (cast(position(count), DType::Float64) * cast(a["d"].number(), DType::Float64));
    return b.map(dtype, {{is_onesided ? count / 2 + 1 : count}}, [&](const Index& i) {
      const Expr is_negative = is_onesided ? boolean(false) : nonnegative(i[0] * 2 - count);
      return cast(select(is_negative, position(i[0] - count), position(i[0])), dtype) * cast(spacing, dtype);
    });
  };
}

}  // namespace

void define_window_ops(OpTable& table) {
  const auto define = [&](std::string_view name, std::string_view overload, std::string_view arguments, Shape shape) {
    table.define(fmt::format("{}_window{}(int window_length, {}{})", name, overload, arguments, kOptions),
                 window(shape));
  };
  for (const auto& [name, shape] : std::initializer_list<std::pair<std::string_view, Shape>>{
           {"hann", hann}, {"hamming", hamming}, {"blackman", blackman}, {"bartlett", bartlett}}) {
    define(name, "", "", shape);
    define(name, ".periodic", "bool periodic, ", shape);
  }
  define("hamming", ".periodic_alpha", "bool periodic, float alpha, ", hamming);
  define("hamming", ".periodic_alpha_beta", "bool periodic, float alpha, float beta, ", hamming);
  table.define(fmt::format("fft_fftfreq(int n, float d=1.0, {})", kOptions), frequencies(false));
  table.define(fmt::format("fft_rfftfreq(int n, float d=1.0, {})", kOptions), frequencies(true));
}

}  // namespace tiercel
