// Max, average and adaptive pooling in one to three dimensions, and their backward ops. A window is a loop under a
// mask, so it can be of any size.
#include <algorithm>
#include <cmath>

#include "ir/ops/families.h"
#include "ir/ops/indices.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// How the windows lie along one dimension.
struct Sweep {
  Sym input, output;
  bool adaptive = false;
  Sym kernel, stride, padding, dilation = 1;

  Sym start(const Sym& o) const { return adaptive ? o * input / output : o * stride - padding; }
  Sym end(const Sym& o) const {
    return adaptive ? ceil_div((o + 1) * input, output) : start(o) + (kernel - 1) * dilation + 1;
  }
  // The most elements in a window, and the most windows that hold one element.
  Sym taps() const { return adaptive ? ceil_div(input, output) + 1 : kernel; }
  Sym overlaps() const { return adaptive ? ceil_div(output, input) + 1 : ceil_div(kernel, stride); }
  Sym last_window_of(const Sym& i) const {
    return adaptive ? ceil_div((i + 1) * output, input) - 1 : (i + padding) / stride;
  }
  Sym count(const Sym& o, bool with_padding) const {
    return with_padding ? min(end(o), input + padding) - start(o) : min(end(o), input) - max(start(o), 0);
  }
};

Sweep adaptive_sweep(const Sym& input, const Sym& output) {
  if (output < 0) fail("an output size cannot be negative");
  if (output > 0 && input % output == 0) return {input, output, false, input / output, input / output, 0};
  return {input, output, true};
}

Sweep strided_sweep(const Sym& input, const Args& a, size_t d, size_t dims) {
  const auto setting = [&](std::string_view name, int64_t least) {
    const Sizes values = a[name].syms(dims);
    if (values.size() != dims || values[d] < least) {
      fail("{} must be {} values of at least {}, but is {}", name, dims, least, describe(values));
    }
    return values[d];
  };
  Sweep sweep{.input = input, .kernel = setting("kernel_size", 1), .padding = setting("padding", 0)};
  sweep.stride = a["stride"].syms().empty() ? sweep.kernel : setting("stride", 1);
  if (!a["dilation"].is_none()) sweep.dilation = setting("dilation", 1);
  if (sweep.padding * 2 > sweep.kernel) fail("the padding can be at most half of the kernel size");
  const Sym room = input + sweep.padding - sweep.end(0);
  const bool ceil_mode = a["ceil_mode"].flag();
  sweep.output = (ceil_mode ? ceil_div(room, sweep.stride) : room / sweep.stride) + 1;
  if (ceil_mode && sweep.start(sweep.output - 1) >= input) sweep.output = sweep.output - 1;
  if (sweep.output < 1) fail("a window of {} does not fit an input of {}", sweep.kernel.hint(), input.hint());
  return sweep;
}

// Each index is a place in the plane of the dimensions after the `lead`ing ones.
void scatter_into_planes(Builder& b, const TensorRef& result, int lead, const TensorRef& indices,
                         const TensorRef& values, Combine combine) {
  const Sizes flat =
      concatenated(subrange(result.sizes, 0, lead), {product(subrange(result.sizes, lead, result.rank()))});
  const TensorRef planes = reshape(b, result, flat);
  const CheckedIndices places(b, indices, planes, lead, CheckedIndices::Negative::Fails, ErrorKind::Runtime);
  b.scatter(planes, values.sizes, combine, [&](const Index& o) {
    return Builder::Update{concatenated(subrange(o, 0, lead), {places.at(o)}), b.load(values, o)};
  });
}

// Eager picks the last NaN, or else the first maximum. Keys are ordered so that the greatest is that one.
Expr winning_key(const Expr& value, const Expr& peak, const Sym& place) {
  return select(is_nan(value), position(place), select(eq(value, peak), position(-1 - place), INT64_MIN));
}

TensorRef places_of_keys(Builder& b, const TensorRef& keys) {
  return b.map(DType::Int64, keys, [&](const Index& o) { return maximum(b.load(keys, o), ~b.load(keys, o)); });
}

class Pool {
 public:
  // The windows come from `kernel_size` if the op has one, and otherwise adapt to `output_size` or to the gradient.
  Pool(Builder& b, const Args& a, int dims) : b_(b), a_(a), x_(a["self"].tensor()), lead_(x_.rank() - dims) {
    if (lead_ != 1 && lead_ != 2)
      fail("expected {} or {} dimensions, but got sizes {}", dims + 1, dims + 2, describe(x_.sizes));
    if (!a["kernel_size"].is_none() && x_.sizes[lead_ - 1] == 0)
      fail("there must be a channel, but got sizes {}", describe(x_.sizes));
    sizes_ = subrange(x_.sizes, 0, lead_);
    const Arg& gradient = a["grad_output"];
    const Sizes asked = a["output_size"].is_none() ? (gradient.is_none() ? Sizes{} : gradient.tensor().sizes)
                                                   : a["output_size"].syms(dims);
    if (a["kernel_size"].is_none() && std::ssize(asked) != (gradient.is_none() ? dims : x_.rank())) {
      fail("expected an output size for each of {} dimensions", dims);
    }
    for (int d = 0; d < dims; ++d) {
      const Sym& input = x_.sizes[lead_ + d];
      if (input == 0) fail("a pooled dimension cannot be empty, but got sizes {}", describe(x_.sizes));
      sweeps_.push_back(a["kernel_size"].is_none() ? adaptive_sweep(input, asked[asked.size() - dims + d])
                                                   : strided_sweep(input, a, d, dims));
      sizes_.push_back(sweeps_.back().output);
      if (!gradient.is_none() && sizes_.back() == 0) fail("a pooled dimension of the gradient cannot be empty");
    }
    if (!gradient.is_none() && !equal(gradient.tensor().sizes, sizes_)) {
      fail("the gradient must have sizes {}, but has {}", describe(sizes_), describe(gradient.tensor().sizes));
    }
  }

  TensorRef maxima() const {
    if (is_adaptive()) require_float(x_);
    if (x_.dtype == DType::Bool) fail("it is not defined for bool");
    return over_windows(Combine::Max, x_.dtype, [&](const Index&, const Index& source, const Expr& inside) {
      return select(inside, b_.load(x_, source, inside), identity_of(Combine::Max, x_.dtype));
    });
  }

  TensorRef winners(const TensorRef& maxima) const {
    const Sizes plane = contiguous_strides(subrange(x_.sizes, lead_, x_.rank()));
    const TensorRef keys =
        over_windows(Combine::Max, DType::Int64, [&](const Index& o, const Index& source, const Expr& inside) {
          const Sym place = dot(subrange(source, lead_, x_.rank()), plane);
          return select(inside, winning_key(b_.load(x_, source, inside), b_.load(maxima, o), place), INT64_MIN);
        });
    return places_of_keys(b_, keys);
  }

  TensorRef maxima_backward() const {
    require_float(x_);
    require_sizes("the indices", a_["indices"].tensor(), sizes_);
    TensorRef result = zeros(b_, x_.dtype, geometry(Combine::Max, x_.sizes));
    scatter_into_planes(b_, result, lead_, a_["indices"].tensor(), a_["grad_output"].tensor(), Combine::Sum);
    return result;
  }

  TensorRef averages() const {
    if (is_adaptive() || x_.dtype != DType::Int64) require_float(x_);
    if (!is_adaptive() && sweeps_.size() == 3) reject_half_on_cpu(b_, x_);
    const TensorRef sums = over_windows(
        Combine::Sum, compute_type(x_.dtype),
        [&](const Index&, const Index& source, const Expr& inside) { return b_.load(x_, source, inside); });
    return b_.map(x_.dtype, sums, [&](const Index& o) { return averaged(b_.load(sums, o), o); });
  }

  // Windows are boxes, so the gradient spreads along one dimension at a time.
  TensorRef averages_backward() const {
    require_float(x_);
    const TensorRef& gradient = a_["grad_output"].tensor();
    const DType type = compute_type(x_.dtype);
    TensorRef spread =
        b_.map(type, geometry(Combine::Sum, sizes_), [&](const Index& o) { return averaged(b_.load(gradient, o), o); });
    for (int dim = x_.rank() - 1; dim >= lead_; --dim) {
      const Sweep& sweep = sweeps_[dim - lead_];
      spread = b_.reduce(Combine::Sum, type, geometry(Combine::Sum, with(spread.sizes, dim, sweep.input)),
                         {sweep.overlaps()}, [&](const Index& i, const Index& k) {
                           const Sym o = sweep.last_window_of(i[dim]) - k[0];
                           return b_.load(spread, with(i, dim, o),
                                          in_range(o, sweep.output) & nonnegative(sweep.end(o) - 1 - i[dim]));
                         });
    }
    return convert(b_, spread, x_.dtype);
  }

 private:
  bool is_adaptive() const { return a_["kernel_size"].is_none(); }

  Geometry geometry(Combine combine, const Sizes& sizes) const {
    // In three dimensions, only eager's plain max pooling follows the memory format.
    const bool follows_format = lead_ == 2 && (sweeps_.size() < 3 || (combine == Combine::Max && !is_adaptive()));
    return {sizes, follows_format ? suggested_strides(x_, sizes) : contiguous_strides(sizes)};
  }

  TensorRef over_windows(
      Combine combine, DType dtype,
      const std::function<Expr(const Index& o, const Index& source, const Expr& inside)>& element) const {
    if (Geometry{sizes_}.empty()) return b_.map(dtype, geometry(combine, sizes_), {});
    Sizes window;
    for (const Sweep& sweep : sweeps_) window.push_back(sweep.taps());
    return b_.reduce(combine, dtype, geometry(combine, sizes_), window, [&](const Index& o, const Index& k) {
      Index source = o;
      Expr inside = boolean(true);
      for (size_t d = 0; d < sweeps_.size(); ++d) {
        const Sweep& sweep = sweeps_[d];
        const Sym place = sweep.start(o[lead_ + d]) + k[d] * sweep.dilation;
        inside =
            inside & (sweep.adaptive ? nonnegative(sweep.end(o[lead_ + d]) - 1 - place) : in_range(place, sweep.input));
        source[lead_ + d] = place;
      }
      return element(o, source, inside);
    });
  }

  Expr averaged(const Expr& sum, const Index& o) const {
    if (const Arg& divisor = a_["divisor_override"]; !divisor.is_none()) {
      if (divisor.sym() == 0) fail("the divisor cannot be zero");
      return sum / cast(divisor.number(), sum->type);
    }
    Expr count = constant(sum->type, 1);
    for (size_t d = 0; d < sweeps_.size(); ++d) {
      count = count * cast(position(sweeps_[d].count(o[lead_ + d], a_["count_include_pad"].flag())), sum->type);
    }
    return sum / count;
  }

  Builder& b_;
  const Args& a_;
  const TensorRef& x_;
  int lead_;  // the batch and channel dimensions
  std::vector<Sweep> sweeps_;
  Sizes sizes_;
};

OpBody pool(int dims, TensorRef (Pool::*result)() const) {
  return [=](Builder& b, const Args& a) -> Arg { return (Pool(b, a, dims).*result)(); };
}

OpBody pool_with_indices(int dims) {
  return [=](Builder& b, const Args& a) -> Arg {
    const Pool windows(b, a, dims);
    const TensorRef maxima = windows.maxima();
    return Arg::List{maxima, windows.winners(maxima)};
  };
}

Arg unpool(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Sizes plane = a["output_size"].syms();
  const int lead = x.rank() - static_cast<int>(plane.size());
  if (lead != 1 && lead != 2) fail("sizes {} cannot be unpooled to {}", describe(x.sizes), describe(plane));
  require_float(x);
  require_sizes("the indices", a["indices"].tensor(), x.sizes);
  if (a["indices"].tensor().dtype != DType::Int64) fail("the indices must be int64");
  if (Geometry{subrange(x.sizes, 1, x.rank())}.empty()) fail("only the batch of {} may be empty", describe(x.sizes));
  const Sizes strides = a["stride"].is_none() ? Sizes(2, 1) : a["stride"].syms(3);
  if (strides.size() != plane.size() ||
      std::ranges::any_of(strides, [](const Sym& step) { return static_cast<bool>(step < 1); }))
    fail("expected a size and a positive stride for each pooled dimension, but got sizes {}", describe(plane));
  const Sizes sizes = concatenated(subrange(x.sizes, 0, lead), plane);
  TensorRef result = zeros(b, x.dtype, {sizes, lead == 2 && x.rank() == 4 ? suggested_strides(x, sizes) : Sizes{}});
  scatter_into_planes(b, result, lead, a["indices"].tensor(), x, Combine::Replace);
  return result;
}

// Where each window begins along one dimension, for each plane. `samples` has a number from 0 to 1 for each.
TensorRef fractional_starts(Builder& b, const TensorRef& samples, const Sym& room, const Sym& output) {
  const auto real = [&](const Sym& count) { return cast(position(count), samples.dtype); };
  const int lead = samples.rank();
  const TensorRef starts = b.map(DType::Int64, {concatenated(samples.sizes, {output})}, [&](const Index& i) {
    const Expr sample = b.load(samples, subrange(i, 0, lead)), step = real(room) / real(output - 1);
    const Expr start = trunc((real(i[lead]) + sample) * step) - trunc(sample * step);
    return select(nonnegative(i[lead] + 1 - output), real(room), select(abs(start) < HUGE_VAL, start, -1));
  });
  const auto start = [&](const Index& i) { return b.load(starts, i); };
  b.check(starts.sizes, [&](const Index& i) { return (start(i) < 0) | (start(i) > position(room)); }, start,
          {ErrorKind::Runtime, "a sample puts a window at {0}, but the last place is {1}", room});
  return starts;
}

OpBody fractional_pool(int dims) {
  return [dims](Builder& b, const Args& a) -> Arg {
    const TensorRef &x = a.self(), &given = a["random_samples"].tensor();
    const Sizes window = a["kernel_size"].syms(dims), plane = a["output_size"].syms(dims);
    const int lead = x.rank() - dims;
    if ((lead != 1 && lead != 2) || std::ssize(window) != dims || std::ssize(plane) != dims || given.rank() != 3)
      fail("expected {} or {} dimensions, and sizes and samples for each pooled one", dims + 1, dims + 2);
    const Sizes planes = subrange(x.sizes, 0, lead);
    if (!is_float(x.dtype) || is_half(x.dtype) || x.empty() || given.dtype != x.dtype ||
        !equal(given.sizes, Sizes{lead == 2 ? planes[0] : 1, planes.back(), dims}))
      throw Unsupported("anything but float32 or float64, with exactly the samples that it needs");
    b.require_libraries();
    const TensorRef samples = lead == 2 ? given : select(b, given, 0, 0);
    std::vector<TensorRef> starts;
    for (int d = 0; d < dims; ++d) {
      const Sym room = x.sizes[lead + d] - window[d];
      // In three dimensions eager wants one element to spare, and has the depth's sample first.
      if (window[d] < 1 || plane[d] < 1 || plane[d] > room + (dims == 2 ? 1 : 0))
        throw Unsupported("windows that are empty, or that do not fit");
      starts.push_back(fractional_starts(b, select(b, samples, lead, dims == 2 ? 1 - d : d), room, plane[d]));
    }
    const auto source = [&](Index o, const Index& k) {
      for (int d = 0; d < dims; ++d) {
        const Expr start = b.load(starts[d], concatenated(subrange(o, 0, lead), {o[lead + d]}));
        o[lead + d] = as_index(start, x.sizes[lead + d] - window[d] + 1) + k[d];
      }
      return o;
    };
    const Geometry result{concatenated(planes, plane)};
    const TensorRef maxima = b.reduce(Combine::Max, x.dtype, result, window,
                                      [&](const Index& o, const Index& k) { return b.load(x, source(o, k)); });
    const Sizes strides = contiguous_strides(subrange(x.sizes, lead, x.rank()));
    const TensorRef keys = b.reduce(Combine::Max, DType::Int64, result, window, [&](const Index& o, const Index& k) {
      const Index where = source(o, k);
      return winning_key(b.load(x, where), b.load(maxima, o), dot(subrange(where, lead, x.rank()), strides));
    });
    return Arg::List{maxima, places_of_keys(b, keys)};
  };
}

OpBody fractional_pool_backward(int dims) {
  return [dims](Builder& b, const Args& a) -> Arg {
    const TensorRef &g = a.self(), &x = a["self"].tensor();
    const int lead = x.rank() - dims;
    if (lead != 1 && lead != 2) fail("expected {} or {} dimensions", dims + 1, dims + 2);
    require_float(x);
    require_same_dtype(x, g);
    require_sizes("the gradient", g, concatenated(subrange(x.sizes, 0, lead), a["output_size"].syms(dims)));
    require_sizes("the indices", a["indices"].tensor(), g.sizes);
    TensorRef result = zeros(b, x.dtype, {x.sizes});
    scatter_into_planes(b, result, lead, a["indices"].tensor(), g, Combine::Sum);
    return result;
  };
}

}  // namespace

void define_pooling_ops(OpTable& table) {
  table.define("max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size)", unpool);
  table.define("max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] padding)",
               unpool);
  for (const int dims : {1, 2, 3}) {
    const auto define = [&](const std::string& signature, const OpBody& body) {
      table.define(fmt::format(fmt::runtime(signature), dims), body);
    };
    const std::string window = "(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0, ";
    const std::string max = window + "int[{0}] dilation=1, bool ceil_mode=False)";
    const std::string average = window + "bool ceil_mode=False, bool count_include_pad=True";
    define("max_pool{0}d" + max, pool(dims, &Pool::maxima));
    define("max_pool{0}d_with_indices" + max, pool_with_indices(dims));
    define("avg_pool{0}d" + average + (dims == 1 ? ")" : ", int? divisor_override=None)"), pool(dims, &Pool::averages));
    define("adaptive_max_pool{0}d(Tensor self, int[{0}] output_size)", pool_with_indices(dims));
    define("adaptive_avg_pool{0}d(Tensor self, SymInt[{0}] output_size)", pool(dims, &Pool::averages));
    if (dims == 1) continue;
    const std::string backward = "_backward(Tensor grad_output, Tensor self";
    const std::string fraction = ", int[{0}] kernel_size, int[{0}] output_size, Tensor ";
    define("fractional_max_pool{0}d(Tensor self" + fraction + "random_samples)", fractional_pool(dims));
    define("fractional_max_pool{0}d" + backward + fraction + "indices)", fractional_pool_backward(dims));
    const std::string settings = ", int[{0}] kernel_size, int[{0}] stride, int[{0}] padding, ";
    define("_adaptive_avg_pool{0}d(Tensor self, SymInt[{0}] output_size)", pool(dims, &Pool::averages));
    define("_adaptive_avg_pool{0}d" + backward + ")", pool(dims, &Pool::averages_backward));
    define("avg_pool{0}d" + backward + settings + "bool ceil_mode, bool count_include_pad, int? divisor_override)",
           pool(dims, &Pool::averages_backward));
    define("adaptive_max_pool{0}d" + backward + ", Tensor indices)", pool(dims, &Pool::maxima_backward));
    define("max_pool{0}d_with_indices" + backward + settings + "int[{0}] dilation, bool ceil_mode, Tensor indices)",
           pool(dims, &Pool::maxima_backward));
  }
}

}  // namespace tiercel
