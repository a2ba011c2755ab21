// The functions of torch.fft.
#include "ir/ops/complex/parts.h"
#include "ir/ops/composite/terms.h"
#include "ir/ops/elementwise.h"

namespace tiercel {
namespace {

// What is transformed to what. Of a half spectrum, only the bins up to the middle are there.
enum class Form : uint8_t { Whole, RealToHalf, HalfToReal };

struct Axes {
  Sizes dims, lengths;
};

// With no `s` or `n` for it, a dimension keeps its length.
Axes axes_of(const Args& a, bool is_one, Form form) {
  const TensorRef& x = a.self();
  const Arg& given = a[is_one ? "n" : "s"];
  const Sizes asked = given.is_none() ? Sizes() : given.syms();
  Axes axes;
  if (a["dim"].is_none()) {
    const int64_t count = given.is_none() ? x.rank() : std::ssize(asked);
    if (count > x.rank()) fail("there are {} lengths, but only {} dimensions", count, x.rank());
    for (int64_t dim = x.rank() - count; dim < x.rank(); ++dim) axes.dims.emplace_back(dim);
  } else {
    for (const int64_t dim : a["dim"].integers()) axes.dims.emplace_back(wrap_dim(dim, x.rank()));
    if (x.rank() == 0 && !axes.dims.empty()) fail(ErrorKind::Index, "a 0-d tensor has no dimensions");
    dim_flags(a["dim"], x.rank());
  }
  if (!given.is_none() && asked.size() != axes.dims.size()) fail("the lengths and the dimensions differ in number");
  if (axes.dims.empty() && form != Form::Whole) fail("it must transform at least one dimension");
  for (size_t place = 0; place < axes.dims.size(); ++place) {
    const Sym& size = x.sizes[axes.dims[place].pin()];
    const bool is_half_spectrum = form == Form::HalfToReal && place + 1 == axes.dims.size();
    const bool is_implied = given.is_none() || (!is_one && asked[place] == -1);
    const Sym& length = axes.lengths.emplace_back(!is_implied        ? asked[place]
                                                  : is_half_spectrum ? (size - 1) * 2
                                                                     : size);
    if (length < 1) fail("a transform cannot have {} points", length.hint());
  }
  return axes;
}

// Cropped, or padded with zeros.
TensorRef resized(Builder& b, TensorRef x, const Sizes& dims, const Sizes& lengths) {
  Sizes pads(2L * x.rank());
  bool is_padded = false;
  for (size_t place = 0; place < dims.size(); ++place) {
    const auto dim = static_cast<int>(dims[place].pin());
    if (x.sizes[dim] > lengths[place]) x = narrow(b, x, dim, 0, lengths[place]);
    if (x.sizes[dim] == lengths[place]) continue;
    pads[2L * (x.rank() - dim) - 1] = lengths[place] - x.sizes[dim];
    is_padded = true;
  }
  return is_padded ? aten(b, "constant_pad_nd", {x, wholes(pads)}).tensor() : x;
}

// The power of the square root of the length that the result is divided by.
Arg normalization_of(const Arg& norm, bool is_forward) {
  const std::string name = norm.is_none() ? "backward" : norm.text();
  if (name == "ortho") return whole(1);
  if (name != "backward" && name != "forward") fail("there is no normalization \"{}\"", name);
  return whole((name == "forward") == is_forward ? 2 : 0);
}

OpBody fourier(Form form, bool is_forward, bool is_one) {
  return [=](Builder& b, const Args& a) -> Arg {
    DType dtype = float_type(b, a.self().dtype);
    if (is_half(dtype)) throw Unsupported("complex numbers of 16-bit floats");
    if (form == Form::RealToHalf && is_complex(dtype)) fail("expected a real tensor, but got {}", a.at(0).describe());
    if (form == Form::HalfToReal || (form == Form::Whole && !is_one)) dtype = complex_type(dtype);
    const auto [dims, lengths] = axes_of(a, is_one, form);
    const int last = static_cast<int>(dims.size()) - 1;
    TensorRef x = resized(b, convert(b, a.self(), dtype), dims,
                          form == Form::HalfToReal ? with(lengths, last, lengths[last] / 2 + 1) : lengths);
    const Arg norm = normalization_of(a["norm"], is_forward);
    const auto whole_spectrum = [&](const TensorRef& z, const Sizes& along) {
      return aten(b, "_fft_c2c", {z, wholes(along), norm, flag(is_forward)}).tensor();
    };
    // The real transforms go one way. The other is the conjugate of that.
    if (form == Form::HalfToReal) {
      if (!is_forward) return aten(b, "_fft_c2r", {x, wholes(dims), norm, whole(lengths[last])});
      if (last > 0) x = whole_spectrum(x, without(dims, last));
      return aten(b, "_fft_c2r", {conjugate(b, x), wholes({dims[last]}), norm, whole(lengths[last])});
    }
    if (is_complex(dtype)) return whole_spectrum(x, dims);
    const Arg is_onesided = flag(form == Form::RealToHalf);
    if (is_forward) return aten(b, "_fft_r2c", {x, wholes(dims), norm, is_onesided});
    x = conjugate(b, aten(b, "_fft_r2c", {x, wholes({dims[last]}), norm, is_onesided}).tensor());
    return last > 0 ? whole_spectrum(x, without(dims, last)) : x;
  };
}

OpBody shift(bool is_inverse) {
  return [is_inverse](Builder& b, const Args& a) {
    const TensorRef& x = a.self();
    const std::vector<int> all = row_major_order(x.rank());
    const Sizes dims = a["dim"].is_none() ? Sizes(all.begin(), all.end()) : a["dim"].syms();
    Sizes shifts;
    for (const Sym& dim : dims) {
      if (x.rank() == 0) fail(ErrorKind::Index, "a 0-d tensor has no dimensions");
      shifts.push_back((x.sizes[wrap_dim(dim.pin(), x.rank())] + (is_inverse ? 1 : 0)) / 2);
    }
    return aten(b, "roll", {a.at(0), wholes(shifts), wholes(dims)});
  };
}

}  // namespace

void define_composite_fft_ops(OpTable& table) {
  const auto define = [&](const std::string& name, std::string_view arguments, const OpBody& body) {
    table.define(fmt::format("fft_{}(Tensor self, {})", name, arguments), body);
    table.admit_complex({"fft_" + name});
  };
  const auto define_family = [&](const std::string& name, Form form, bool is_forward) {
    define(name, "SymInt? n=None, int dim=-1, str? norm=None", fourier(form, is_forward, true));
    define(name + "2", "SymInt[1]? s=None, int[1] dim=[-2,-1], str? norm=None", fourier(form, is_forward, false));
    define(name + "n", "SymInt[1]? s=None, int[1]? dim=None, str? norm=None", fourier(form, is_forward, false));
  };
  define_family("fft", Form::Whole, true);
  define_family("ifft", Form::Whole, false);
  define_family("rfft", Form::RealToHalf, true);
  define_family("irfft", Form::HalfToReal, false);
  define_family("hfft", Form::HalfToReal, true);
  define_family("ihfft", Form::RealToHalf, false);
  define("fftshift", "int[1]? dim=None", shift(false));
  define("ifftshift", "int[1]? dim=None", shift(true));
}

}  // namespace tiercel
