// The short-time Fourier transform and its inverse.
#include "ir/ops/complex/parts.h"
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// Below this, the squares of the windows that cover a sample count as nothing.
constexpr double kLeastCoverage = 1e-11;

struct Framing {
  Sym length, hop, window_length;
};

Framing framing_of(const Args& a) {
  const Sym length = a["n_fft"].sym();
  const Framing framing{length, a["hop_length"].is_none() ? length / 4 : a["hop_length"].sym(),
                        a["win_length"].is_none() ? length : a["win_length"].sym()};
  if (length < 1 || framing.hop < 1 || framing.window_length < 1 || framing.window_length > length) {
    fail("frames of {} cannot have a hop of {} and a window of {}", length.hint(), framing.hop.hint(),
         framing.window_length.hint());
  }
  if (!a["window"].is_none()) require_sizes("the window", a["window"].tensor(), {framing.window_length});
  return framing;
}

// As long as a frame, with zeros on each side.
Arg centred_window(Builder& b, const Args& a, const Framing& framing, DType dtype) {
  const Arg window =
      a["window"].is_none() ? filled(b, dtype, {{framing.window_length}}, constant(DType::Int64, 1)) : a["window"];
  const Sym spare = framing.length - framing.window_length;
  return spare == 0 ? window : aten(b, "constant_pad_nd", {window, wholes({spare / 2, spare - spare / 2})});
}

Arg stft(Builder& b, const Args& a) {
  const TensorRef& given = a.self();
  const Framing framing = framing_of(a);
  if (!a["align_to_window"].is_none()) throw Unsupported("aligning frames to the window");
  if (!is_float(real_type(given.dtype)) || given.rank() < 1 || given.rank() > 2)
    fail("expected a signal or a batch of signals, but got {}", a.at(0).describe());
  const bool has_complex_operand = is_complex(a.at(0)) || is_complex(a["window"]);
  if (a["return_complex"].is_none() && !has_complex_operand) fail("return_complex must be given for a real signal");
  TensorRef x = given.rank() == 1 ? unsqueeze(b, given, 0) : given;
  if (a["center"].flag()) {
    const Arg widths = wholes({framing.length / 2, framing.length / 2});
    x = select(b, aten(b, "pad", {unsqueeze(b, x, 0), widths, a["pad_mode"]}).tensor(), 0, 0);
  }
  Arg frames = aten(b, "unfold", {x, whole(1), whole(framing.length), whole(framing.hop)});
  if (!a["window"].is_none() || framing.window_length < framing.length)
    frames = times(b, frames, centred_window(b, a, framing, x.dtype));
  const bool is_onesided = a["onesided"].is_none() ? !has_complex_operand : a["onesided"].flag();
  if (has_complex_operand && is_onesided) fail("the spectrum of a complex signal cannot be one-sided");
  const Arg norm = whole(a["normalized"].flag() ? 1 : 0);
  const Arg spectra = has_complex_operand ? aten(b, "_fft_c2c", {frames, wholes({2}), norm, flag(true)})
                                          : aten(b, "_fft_r2c", {frames, wholes({2}), norm, flag(is_onesided)});
  TensorRef result = transpose(b, spectra.tensor(), 1, 2);
  if (given.rank() == 1) result = select(b, result, 0, 0);
  return a["return_complex"].is_none() || a["return_complex"].flag() ? result : b.pairs_of(result);
}

// Frames are [signals, count, length].
TensorRef overlapped(Builder& b, const TensorRef& frames, const Sym& hop) {
  if (is_complex(frames.dtype)) {
    const TensorRef real = overlapped(b, part_of(b, frames, Part::Real), hop);
    return from_parts(b, frames.dtype, real, overlapped(b, part_of(b, frames, Part::Imaginary), hop));
  }
  TensorRef sums = zeros(b, frames.dtype, {{frames.sizes[0], frames.sizes[2] + hop * (frames.sizes[1] - 1)}});
  b.scatter(sums, frames.sizes, Combine::Sum,
            [&](const Index& i) { return Builder::Update{{i[0], i[1] * hop + i[2]}, b.load(frames, i)}; });
  return sums;
}

// The frames of each signal, before the window.
Arg inverted_frames(Builder& b, const Args& a, const Sym& length) {
  const TensorRef& given = a.self();
  if (!is_complex(given.dtype) || given.rank() < 2 || given.rank() > 3 || given.empty())
    fail("expected a complex spectrogram or a batch of them, but got {}", a.at(0).describe());
  const TensorRef spectra = transpose(b, given.rank() == 2 ? unsqueeze(b, given, 0) : given, 1, 2);
  const Sym& bins = spectra.sizes[2];
  const bool is_onesided = a["onesided"].is_none() ? static_cast<bool>(bins != length) : a["onesided"].flag();
  if (bins != (is_onesided ? length / 2 + 1 : length))
    fail("{} bins do not fit frames of {}", bins.hint(), length.hint());
  const Arg norm = whole(a["normalized"].flag() ? 1 : 2);
  if (a["return_complex"].flag()) {
    if (is_onesided) fail("a one-sided spectrum cannot give a complex signal");
    return aten(b, "_fft_c2c", {spectra, wholes({2}), norm, flag(false)});
  }
  if (is_complex(a["window"])) fail("a complex window needs return_complex");
  return aten(b, "_fft_c2r", {spectra, wholes({2}), norm, whole(length)});
}

Arg istft(Builder& b, const Args& a) {
  const Framing framing = framing_of(a);
  if (framing.hop > framing.window_length) fail("the hop cannot be longer than the window");
  const Arg window = centred_window(b, a, framing, real_type(a.self().dtype));
  const TensorRef frames = times(b, inverted_frames(b, a, framing.length), window).tensor();
  const TensorRef squares = expand(b, times(b, window, window).tensor(), with(frames.sizes, 0, 1));
  const Sym start = a["center"].flag() ? framing.length / 2 : 0;
  const TensorRef sums = overlapped(b, frames, framing.hop);
  const Sym wanted = a["length"].is_none() ? sums.sizes[1] - start * 2 : a["length"].sym();
  if (wanted < 1) throw Unsupported("a signal with no samples");
  const Sym count = wanted < sums.sizes[1] - start ? wanted : sums.sizes[1] - start;
  const TensorRef coverage = narrow(b, overlapped(b, squares, framing.hop), 1, start, count);
  const TensorRef sizes = aten(b, "abs", {coverage}).tensor();
  b.check(
      sizes.sizes, [&](const Index& i) { return b.load(sizes, i) < kLeastCoverage; },
      [](const Index& i) { return position(i[1]); },
      {ErrorKind::Runtime, "window overlap add min: the windows do not cover sample {0}"});
  Arg signal = over(b, narrow(b, sums, 1, start, count), coverage);
  if (count < wanted) signal = aten(b, "constant_pad_nd", {signal, wholes({0, wanted - count})});
  return a.self().rank() == 2 ? select(b, signal.tensor(), 0, 0) : signal;
}

constexpr std::string_view kFraming =
    "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None";

}  // namespace

// PyTorch's own expansion of it reads data, and so cannot be traced.
void define_istft_ops(OpTable& table) {
  table.define(fmt::format("istft({}, bool center=True, bool normalized=False, bool? onesided=None, int? length=None, "
                           "bool return_complex=False)",
                           kFraming),
               istft);
  table.admit_complex({"istft"});
}

void define_stft_ops(OpTable& table) {
  constexpr std::string_view kRest =
      "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None";
  table.define(fmt::format("stft({}, {})", kFraming, kRest), stft);
  table.define(fmt::format("stft.center({}, bool center=True, str pad_mode='reflect', {})", kFraming, kRest), stft);
  table.admit_complex({"stft"});
}

}  // namespace tiercel
