// Random draws and dropout. Each takes from the generator what eager's kernel for a CPU takes, in the same order.
#include <cmath>

#include "ir/builder/state.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/mutation.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using Distribution = routine::Draw::Distribution;
// Gives a new tensor of the same dtype and sizes as `like`, with the numbers that eager would write to that.
using Drawer = std::function<TensorRef(Builder& b, const Args& a, const TensorRef& like)>;

constexpr int64_t kLeastBlockedNormals = 16, kLongestPermutation = 1 << 27;

Expr real_or(const Arg& number, double otherwise) {
  return number.is_none() ? constant(DType::Float64, otherwise) : cast(number.number(), DType::Float64);
}

void require_real_float(const TensorRef& x) {
  if (category_of(x.dtype) > category_of(DType::Float64)) throw Unsupported("random complex numbers");
  require_float(x);
}

void require_of_each(Builder& b, const TensorRef& x, Expr (*holds)(const Expr&), std::string message) {
  b.check(
      x.sizes, [&](const Index& i) { return ~holds(b.load(x, i)); },
      [](const Index&) { return constant(DType::Int64, 0); }, {ErrorKind::Runtime, std::move(message)});
}

// Eager walks through a tensor in the order of its memory.
Geometry in_memory_order(const Geometry& like) { return {like.sizes, preserved_strides(like)}; }

TensorRef uniform(Builder& b, const Args& a, const TensorRef& like) {
  require_real_float(like);
  const Expr low = real_or(a["from"], 0), high = real_or(a["to"], 1);
  const long double most = highest_of(like.dtype);
  if (!b.holds((low >= -most) & (high <= most) & (low <= high) & (high - low <= most)))
    fail("the bounds must be in order, and they and their distance must fit {}", name_of(like.dtype));
  return b.state().draw({Distribution::Uniform, low, high}, like.dtype, in_memory_order(like));
}

TensorRef normal_with(Builder& b, const TensorRef& like, const Expr& mean, const Expr& deviation) {
  require_real_float(like);
  if (!b.holds(deviation >= 0)) fail("the standard deviation cannot be negative");
  const bool is_blocked = like.numel() >= kLeastBlockedNormals && is_contiguous(like);
  return b.state().draw({is_blocked ? Distribution::BlockedNormal : Distribution::Normal, mean, deviation}, like.dtype,
                        in_memory_order(like));
}

TensorRef normal(Builder& b, const Args& a, const TensorRef& like) {
  return normal_with(b, like, real_or(a["mean"], 0), real_or(a["std"], 1));
}

TensorRef integers(Builder& b, const Args& a, const TensorRef& like) {
  const Arg& least = a["low"].is_none() ? a["from"] : a["low"];
  const Arg& end = a["high"].is_none() ? a["to"] : a["high"];
  if (end.is_none()) throw Unsupported("random integers with no upper bound");
  const Sym low = least.is_none() ? Sym(0) : least.sym(), high = end.sym();
  if (!b.holds(position(low) < position(high))) fail("there are no integers from {} up to {}", low.hint(), high.hint());
  // Past this, a float has gaps between its integers, and eager moves the bounds or warns.
  const long double whole = like.dtype == DType::Float64 ? 0x1p53L : like.dtype == DType::Float32 ? 0x1p24L : 0x1p8L;
  const long double lowest = is_float(like.dtype) ? -whole : lowest_of(like.dtype);
  const long double highest = is_float(like.dtype) ? whole : highest_of(like.dtype);
  if (!b.holds((position(low) >= lowest) & (position(high - 1) <= highest))) {
    if (is_float(like.dtype)) throw Unsupported("random integers that a float may not hold exactly");
    fail("{} up to {} is out of bounds for {}", low.hint(), high.hint(), name_of(like.dtype));
  }
  return convert(
      b, b.state().draw({Distribution::Integers, position(low), position(high)}, DType::Int64, in_memory_order(like)),
      like.dtype);
}

TensorRef exponential(Builder& b, const Args& a, const TensorRef& like) {
  require_real_float(like);
  const Expr rate = real_or(a["lambd"], 1);
  if (!b.holds(rate > 0)) fail("the rate must be positive");
  return b.state().draw({Distribution::Exponential, rate, rate}, like.dtype, in_memory_order(like));
}

TensorRef truths(Builder& b, const Geometry& like, const Expr& probability) {
  if (!b.holds((probability >= 0) & (probability <= 1))) fail("the probability must be between 0 and 1");
  return b.state().draw({Distribution::Bernoulli, probability, probability}, DType::Bool, in_memory_order(like));
}

TensorRef bernoulli(Builder& b, const Args& a, const TensorRef& like) {
  const Arg& given = a["p"].is_none() ? a.at(0) : a["p"];
  if (!given.is_tensor()) return convert(b, truths(b, like, real_or(given, 0)), like.dtype);
  if (like.empty()) return zeros(b, like.dtype, in_memory_order(like));
  require_float(given.tensor());
  if (a["p"].is_tensor() && given.tensor().storage == a.self().storage)
    throw Unsupported("probabilities that share memory with the destination");
  const TensorRef p = expand(b, given.tensor(), like.sizes);
  require_of_each(
      b, p, [](const Expr& each) { return (each >= 0) & (each <= 1); }, "each probability must be between 0 and 1");
  const TensorRef fractions =
      b.state().draw({Distribution::Uniform, constant(DType::Float64, 0), constant(DType::Float64, 1)},
                     compute_type(p.dtype), in_memory_order(like));
  return b.map(like.dtype, in_memory_order(like), [&](const Index& i) { return b.load(fractions, i) < b.load(p, i); });
}

TensorRef permutation(Builder& b, const Args& /*a*/, const TensorRef& like) {
  if (like.dtype != DType::Int64 && like.dtype != DType::Int32) throw Unsupported("a permutation in this dtype");
  if (like.numel() > kLongestPermutation) throw Unsupported("a permutation this long");
  const Expr none = constant(DType::Int64, 0);
  return convert(b, b.state().draw({Distribution::Permutation, none, none}, DType::Int64, like), like.dtype);
}

void require_default_generator(const Args& a) {
  if (!a["generator"].is_none()) fail(ErrorKind::Type, "the generator must be None");
}

TensorRef contiguous_like(DType dtype, const Sizes& sizes) {
  return {Geometry{sizes, contiguous_strides(sizes)}, dtype};
}

OpBody in_place(const Drawer& drawer) {
  return [drawer](Builder& b, const Args& a) -> Arg {
    require_default_generator(a);
    decline_expanded(a.self());
    b.overwrite(a.self(), drawer(b, a, a.self()));
    return a.at(0);
  };
}

enum class Layout { Preserved, Contiguous };

OpBody to_copy(const Drawer& drawer, Layout layout = Layout::Preserved) {
  return [=](Builder& b, const Args& a) -> Arg {
    require_default_generator(a);
    const TensorRef& x = a.self();
    return drawer(
        b, a, layout == Layout::Preserved ? TensorRef{in_memory_order(x), x.dtype} : contiguous_like(x.dtype, x.sizes));
  };
}

// The tensor that `empty` or `empty_like` would give is filled.
OpBody factory(const Drawer& drawer) {
  return [drawer](Builder& b, const Args& a) -> Arg {
    require_plain_tensor_options(a);
    require_default_generator(a);
    if (a["self"].is_tensor()) {
      const TensorRef& x = a.self();
      return drawer(b, a, {Geometry{x.sizes, format_strides(a["memory_format"], x)}, a["dtype"].dtype_or(x.dtype)});
    }
    const bool is_whole = !a["high"].is_none() || !a["n"].is_none();
    const TensorRef empty = b.uninitialized(a["dtype"].dtype_or(is_whole ? DType::Int64 : b.default_float()),
                                            {a["n"].is_none() ? a["size"].syms() : Sizes{a["n"].sym()}});
    return drawer(b, a, empty);
  };
}

// With a tensor for the mean or the deviation, eager draws and then scales and shifts in place.
Arg normal_around(Builder& b, const Args& a) {
  require_default_generator(a);
  const Arg &mean = a["mean"], &deviation = a["std"];
  const TensorRef& first = (mean.is_tensor() ? mean : deviation).tensor();
  const Sizes sizes = deviation.is_tensor() ? broadcast_sizes(first.sizes, deviation.tensor().sizes) : first.sizes;
  if (deviation.is_tensor())
    require_of_each(
        b, deviation.tensor(), [](const Expr& each) { return each >= 0; }, "no standard deviation can be negative");
  const TensorRef result = normal_with(b, contiguous_like(first.dtype, sizes), constant(DType::Float64, 0),
                                       real_or(deviation.is_tensor() ? Arg() : deviation, 1));
  if (deviation.is_tensor()) invoke(b, "aten.mul_.Tensor", {result, deviation});
  return invoke(b, "aten.add_.Tensor",
                {result, mean.is_tensor() ? mean : Arg(filled(b, first.dtype, {}, mean.number()))});
}

// A race: each class arrives after an exponential wait at its own rate, and the first to arrive are chosen.
Arg multinomial(Builder& b, const Args& a) {
  require_default_generator(a);
  require_float(a.self());
  if (is_half(a.self().dtype) && b.setting().leans_on_host)
    throw Unsupported("releases of PyTorch draw for 16-bit probabilities in different dtypes");
  const TensorRef weights = convert(b, a.self(), compute_type(a.self().dtype));
  const Sym count = a["num_samples"].sym();
  if (weights.rank() < 1 || weights.rank() > 2) fail("the probabilities must have 1 or 2 dimensions");
  if (count < 1) fail("it must draw at least one sample");
  if (a["replacement"].flag() && count > 1) throw Unsupported("several samples with replacement");
  if (weights.empty() || weights.sizes.back() > (1 << 24))
    throw Unsupported("no classes, or more than a float can count");
  if (count > weights.sizes.back()) fail("it cannot draw more samples than there are classes, without replacement");
  require_of_each(
      b, weights, [](const Expr& each) { return (each >= 0) & (each < HUGE_VAL); },
      "probability tensor contains either `inf`, `nan` or element < 0");
  const Sym last = weights.rank() - 1;
  require_of_each(
      b, invoke(b, "aten.amax.default", {weights, Arg::List{last}}).tensor(), [](const Expr& each) { return each > 0; },
      "invalid multinomial distribution (sum of probabilities <= 0)");
  const Arg speeds = invoke(b, "aten.div.Tensor", {weights, exponential(b, a, weights)});
  if (count == 1) return invoke(b, "aten.argmax.default", {speeds, last, Literal(true)});
  return invoke(b, "aten.topk.default", {speeds, count}).list().back();
}

// Each step rounds as eager's op for it does.
OpBody dropout(bool is_by_feature, bool is_alpha, bool is_in_place) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const Expr p = real_or(a["p"], 0);
    if (!b.holds((p >= 0) & (p <= 1))) fail("the probability must be between 0 and 1");
    if (!a["train"].flag() || b.holds(eq(p, 0)) || x.empty()) return x;
    if (b.device().is_gpu() || !is_float(x.dtype)) throw Unsupported("dropout on a GPU, or of integers");
    const auto times = [&](const Arg& noise) {
      return invoke(b, is_in_place ? "aten.mul_.Tensor" : "aten.mul.Tensor", {x, noise});
    };
    if (b.holds(eq(p, 1))) return times(zeros(b, x.dtype, {}));
    if (is_by_feature && x.rank() < 2) fail("feature dropout needs at least 2 dimensions");
    const Sizes sizes = is_by_feature ? concatenated(subrange(x.sizes, 0, 2), Sizes(x.rank() - 2, 1)) : x.sizes;
    const TensorRef kept = convert(b, truths(b, is_by_feature ? contiguous_like(x.dtype, sizes) : x, 1 - p), x.dtype);
    if (!is_alpha) return times(invoke(b, "aten.div.Scalar", {kept, 1 - p}));
    constexpr double kSaturation = 1.7580993408473766;  // of SELU
    const Expr scale = 1 / sqrt((kSaturation * kSaturation * p + 1) * (1 - p));
    const Arg dropped =
        invoke(b, "aten.mul.Scalar", {invoke(b, "aten.add.Scalar", {kept, Sym(-1)}), kSaturation * scale});
    const Arg shift = invoke(b, "aten.add.Scalar", {dropped, kSaturation * scale * p});
    return invoke(b, "aten.add_.Tensor", {times(invoke(b, "aten.mul.Scalar", {kept, scale})), shift});
  };
}

Arg scaled_where(Builder& b, const TensorRef& x, const Arg& mask, const Arg& scale) {
  if (!is_float(x.dtype) || b.device().is_gpu()) throw Unsupported("dropout on a GPU, or of integers");
  return invoke(b, "aten.mul.Scalar", {invoke(b, "aten.mul.Tensor", {x, mask}), scale});
}

Arg native_dropout(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (x.empty()) throw Unsupported("dropout of an empty tensor");
  if (!a["train"].is_none() && !a["train"].flag())
    return Arg::List{copy_of(b, x, x.dtype, preserved_strides(x)),
                     filled(b, DType::Bool, in_memory_order(x), boolean(true))};
  const Expr kept = 1 - real_or(a["p"], 0);
  const TensorRef mask = truths(b, x, kept);
  return Arg::List{scaled_where(b, x, mask, select(eq(kept, 0), 0, 1 / kept)), mask};
}

void define_factories(OpTable& table) {
  const auto define = [&](const std::string& name, const std::string& arguments, const Drawer& drawer) {
    const bool is_like = name.find("_like") != std::string::npos;
    const bool is_whole = !is_like && (name.starts_with("randint") || name == "randperm");
    table.define(
        fmt::format(
            "{}({}, *, {}ScalarType? dtype={}, Layout? layout=None, Device? device=None, bool? pin_memory=None{})",
            name, arguments, name.starts_with("normal") ? "Generator? generator=None, " : "",
            is_whole ? "int64" : "None", is_like ? ", MemoryFormat? memory_format=None" : ""),
        factory(drawer));
  };
  define("rand", "SymInt[] size", uniform);
  define("rand_like", "Tensor self", uniform);
  define("randn", "SymInt[] size", normal);
  define("randn_like", "Tensor self", normal);
  define("normal.float_float", "float mean, float std, SymInt[] size", normal);
  // First, or the text form would take its last two arguments for the other's sizes.
  define("randint.low", "SymInt low, SymInt high, SymInt[] size", integers);
  define("randint", "SymInt high, SymInt[] size", integers);
  define("randint_like", "Tensor self, SymInt high", integers);
  define("randint_like.low_dtype", "Tensor self, SymInt low, SymInt high", integers);
  define("randperm", "SymInt n", permutation);
}

}  // namespace

void define_random_ops(OpTable& table) {
  define_factories(table);
  const auto define = [&](std::string_view start, const OpBody& body) {
    table.define(fmt::format("{}, *, Generator? generator=None)", start), body);
  };
  define("uniform_(Tensor(a!) self, float from=0., float to=1.", in_place(uniform));
  define("uniform(Tensor self, float from=0., float to=1.", to_copy(uniform));
  define("normal_(Tensor(a!) self, float mean=0., float std=1.", in_place(normal));
  define("normal_functional(Tensor self, float mean=0., float std=1.", to_copy(normal));
  define("normal.Tensor_Tensor(Tensor mean, Tensor std", normal_around);
  define("normal.Tensor_float(Tensor mean, float std=1.", normal_around);
  define("normal.float_Tensor(float mean, Tensor std", normal_around);
  define("exponential_(Tensor(a!) self, float lambd=1.", in_place(exponential));
  define("exponential(Tensor self, float lambd=1.", to_copy(exponential));
  define("multinomial(Tensor self, SymInt num_samples, bool replacement=False", multinomial);
  define("random_.from(Tensor(a!) self, int from, int? to", in_place(integers));
  define("random_.to(Tensor(a!) self, int to", in_place(integers));
  define("random.from(Tensor self, int from, int? to", to_copy(integers));
  define("random.to(Tensor self, int to", to_copy(integers));
  define("bernoulli_.Tensor(Tensor(a!) self, Tensor p", in_place(bernoulli));
  define("bernoulli_.float(Tensor(a!) self, float p=0.5", in_place(bernoulli));
  define("bernoulli(Tensor self", to_copy(bernoulli, Layout::Contiguous));
  define("bernoulli.Tensor(Tensor self, Tensor p", to_copy(bernoulli));
  define("bernoulli.p(Tensor self, float p", to_copy(bernoulli, Layout::Contiguous));

  for (const std::string_view name : {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}) {
    const bool is_by_feature = name.starts_with("feature"), is_alpha = name.ends_with("alpha_dropout");
    table.define(fmt::format("{}(Tensor input, float p, bool train)", name), dropout(is_by_feature, is_alpha, false));
    table.define(fmt::format("{}_(Tensor(a!) self, float p, bool train)", name),
                 dropout(is_by_feature, is_alpha, true));
  }
  table.define("native_dropout(Tensor input, float p, bool? train)", native_dropout);
  table.define("native_dropout_backward(Tensor grad_output, Tensor mask, float scale)",
               [](Builder& b, const Args& a) { return scaled_where(b, a.self(), a["mask"], a["scale"]); });
}

}  // namespace tiercel
