// Products with quantised weights: Tiercel's own, and those that PyTorch packs.
#include "ir/trace/quantized.h"

#include <cstdlib>

#include "ir/ops/families.h"
#include "ir/ops/indices.h"
#include "ir/ops/matmul.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using quantized::kGroup;
using quantized::kPanel;

constexpr int64_t kMostStreamedRows = 3;

void require_cpu(const Builder& b) {
  if (b.device().is_gpu()) throw Unsupported("Tiercel multiplies quantised weights only on a CPU");
}

void require_dtype(std::string_view name, const TensorRef& x, DType dtype) {
  if (x.dtype != dtype) fail("{} must be {}, but is {}", name, name_of(dtype), name_of(x.dtype));
}

void require_rank(std::string_view name, const TensorRef& x, int rank) {
  if (x.rank() != rank) fail("{} must have {} dimensions, but has sizes {}", name, rank, describe(x.sizes));
}

// With constant sizes, and no gaps.
TensorRef dense(Builder& b, const TensorRef& x) {
  Sizes sizes;
  for (const Sym& size : x.sizes) sizes.emplace_back(size.pin());
  const Sizes strides = contiguous_strides(sizes);
  bool fits = true;
  for (int dim = 0; dim < x.rank(); ++dim) fits = fits && (sizes[dim].is(1) || x.strides[dim] == strides[dim]);
  const TensorRef source = fits ? x : copy_of(b, x, x.dtype);
  return b.view(source, {sizes, strides}, source.offset);
}

struct Rounded {
  TensorRef levels, steps, totals;
};

// A group that is not finite gets a step that is not, and so spoils its row.
Rounded round_in_groups(Builder& b, const TensorRef& x, const Sym& groups, int64_t bits) {
  const Sizes sizes = with(x.sizes, 2, groups);
  const auto element = [&](const Index& group, const Sym& place) {
    const Sym level = group[2] * kGroup + place;
    const Expr inside = same(groups * kGroup, x.sizes[2]) ? Expr() : in_range(level, x.sizes[2]);
    return cast(b.load(x, with(group, 2, level), inside), DType::Float32);
  };
  const TensorRef peaks = b.reduce(Combine::Max, DType::Float32, {sizes}, {kGroup},
                                   [&](const Index& i, const Index& place) { return abs(element(i, place[0])); });
  // The floor keeps the reciprocal finite.
  const TensorRef steps = b.map(DType::Float32, {sizes}, [&](const Index& i) {
    return maximum(b.load(peaks, i) * (1.0 / quantized::highest_level(bits)), FLT_MIN);
  });
  const TensorRef levels =
      b.map(bits == 4 ? DType::Int8 : DType::Int16, {concatenated(sizes, {kGroup})}, [&](const Index& i) {
        const Index group = without(i, 3);
        return apply(ScalarOp::Round, {element(group, i[3]) * (1 / b.load(steps, group))});
      });
  const TensorRef totals =
      b.reduce(Combine::Sum, DType::Int32, {sizes}, {kGroup},
               [&](const Index& i, const Index& place) { return b.load(levels, concatenated(i, place)); });
  return {levels, steps, convert(b, totals, DType::Float32)};
}

void require_format(const TensorRef& codes, const TensorRef& scales, const Sym& depth, const Sym& width) {
  require_dtype("codes", codes, DType::Int32);
  require_dtype("scales", scales, DType::Int16);
  require_rank("codes", codes, 5);
  if (codes.empty() || (codes.sizes[3] != 4 && codes.sizes[3] != 8) || codes.sizes[4] != kPanel)
    fail("codes of sizes {} are not those of a quantised weight", describe(codes.sizes));
  require_sizes("scales", scales, without(codes.sizes, 3));
  if (ceil_div(depth, kGroup) != codes.sizes[2] || ceil_div(width, kPanel) != codes.sizes[1])
    fail("codes of sizes {} cannot turn {} features into {}", describe(codes.sizes), depth.hint(), width.hint());
}

Arg quantized_linear(Builder& b, const Args& a) {
  require_cpu(b);
  const TensorRef& x = a["input"].tensor();
  require_float(x);
  const bool has_experts = !a["experts"].is_none();
  if (has_experts || x.rank() == 0) require_rank("the input", x, 2);
  const Sym depth = a["in_features"].integer(), width = a["out_features"].integer();
  if (x.sizes.back() != depth) fail("expected {} features, but got sizes {}", depth.hint(), describe(x.sizes));
  require_format(a["codes"].tensor(), a["scales"].tensor(), depth, width);
  const TensorRef codes = dense(b, a["codes"].tensor());
  if (!a["bias"].is_none()) require_sizes("the bias", a["bias"].tensor(), {width});
  const Sizes sizes = with(x.sizes, x.rank() - 1, width);
  if (x.empty()) return b.map(x.dtype, {sizes}, {});

  const Sizes rows = has_experts ? Sizes{x.sizes[0], 1} : Sizes{1, product(without(x.sizes, x.rank() - 1))};
  const Rounded rounded =
      round_in_groups(b, reshape(b, x, concatenated(rows, {depth})), codes.sizes[2], codes.sizes[3].hint());
  std::vector operands = {rounded.levels, codes, rounded.steps, rounded.totals, dense(b, a["scales"].tensor())};
  if (has_experts) {
    require_sizes("experts", a["experts"].tensor(), {rows[0]});
    require_dtype("experts", a["experts"].tensor(), DType::Int64);
    operands.push_back(CheckedIndices(b, a["experts"].tensor(), codes, 0, CheckedIndices::Negative::Fails).tensor());
  }
  const TensorRef sums =
      b.view(b.call(routine::QuantizedMatMul{}, DType::Float32, {concatenated(rows, {width})}, operands),
             {sizes, contiguous_strides(sizes)}, 0);
  if (a["bias"].is_none()) return convert(b, sums, x.dtype);
  return b.map(x.dtype, {sizes}, [&](const Index& i) {
    return b.load(sums, i) + cast(b.load(a["bias"].tensor(), {i.back()}), DType::Float32);
  });
}

Arg decoded_weight(Builder& b, const Args& a) {
  const Sym depth = a["in_features"].integer(), width = a["out_features"].integer();
  require_format(a["codes"].tensor(), a["scales"].tensor(), depth, width);
  const TensorRef codes = dense(b, a["codes"].tensor()), scales = dense(b, a["scales"].tensor());
  const int64_t bits = codes.sizes[3].hint(), per_word = kGroup / bits;
  const bool is_turned = a["is_turned"].flag();
  Sizes sizes = is_turned ? Sizes{depth, width} : Sizes{width, depth};
  if (a["is_stacked"].flag()) sizes = inserted(sizes, 0, codes.sizes[0]);
  return b.map(a["dtype"].dtype(), {sizes}, [&](const Index& i) {
    const Sym &channel = i.end()[is_turned ? -1 : -2], &level = i.end()[is_turned ? -2 : -1];
    const Index group = {i.size() == 3 ? i[0] : 0, channel / kPanel, level / kGroup, channel % kPanel};
    const Expr word = b.load(codes, inserted(group, 3, level % kGroup / per_word)), field = b.load(scales, group);
    const Expr shift = cast(position(quantized::shift_of(level % per_word, bits)), DType::Int32);
    const Expr code = cast(apply(ScalarOp::ShiftRight, word, shift) & ((1 << bits) - 1), DType::Float32);
    const Expr scale = apply(ScalarOp::ShiftLeft, field & quantized::scale_mask(bits), quantized::kScaleShift);
    const Expr zero = bits == 8 ? constant(DType::Float32, quantized::kZeroOfBytes)
                                : cast(field & quantized::zero_mask(bits), DType::Float32) * quantized::kZeroStep;
    return (code - zero) * apply(ScalarOp::Reinterpret, {scale});
  });
}

void require_activations(const TensorRef& x) {
  require_rank("the input", x, 2);
  if (compute_type(x.dtype) != DType::Float32) fail("the input must be a float of at most 32 bits");
}

Arg int8_product(Builder& b, const Args& a) {
  require_cpu(b);
  const TensorRef &x = a.self(), &weight = a["mat2"].tensor(), &scales = a["scales"].tensor();
  require_activations(x);
  require_rank("the weight", weight, 2);
  require_dtype("the weight", weight, DType::Int8);
  require_sizes("scales", scales, {weight.sizes[0]});
  require_same_dtype(x, scales);
  const TensorRef sums =
      matmul_unrounded(b, convert(b, x, DType::Float32), convert(b, transpose(b, weight, 0, 1), DType::Float32));
  return b.map(x.dtype, {sums.sizes}, [&](const Index& i) { return b.load(sums, i) * b.load(scales, {i[1]}); });
}

// PyTorch packs 4-bit weights in blocks of channels, for the widest vectors that it uses on this CPU.
struct Int4Layout {
  int64_t block;
  bool pairs_halves;  // a byte of a whole block has a channel from each half. Any other has two neighbours
};

Int4Layout int4_layout() {
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view asked = setting ? setting : "";
  if (asked == "default" || !__builtin_cpu_supports("x86-64-v3")) return {32, false};
  return {asked != "avx2" && __builtin_cpu_supports("x86-64-v4") ? 64 : 32, true};
}

Arg int4_product(Builder& b, const Args& a) {
  require_cpu(b);
  const TensorRef &x = a.self(), &ranges = a["qScaleAndZeros"].tensor();
  require_activations(x);
  require_rank("the weight", a["mat2"].tensor(), 2);
  require_dtype("the weight", a["mat2"].tensor(), DType::UInt8);
  const TensorRef packed = dense(b, a["mat2"].tensor());
  const int64_t width = packed.sizes[0].hint(), depth = 2 * packed.sizes[1].hint(), group = a["qGroupSize"].integer();
  if (group != 32 && group != 64 && group != 128 && group != 256) fail("a group cannot have {} weights", group);
  if (x.sizes[1] != depth || depth % group != 0 || width % 16 != 0 || packed.empty())
    throw Unsupported("its sizes are not those that PyTorch packs");
  require_sizes("qScaleAndZeros", ranges, {depth / group, width, 2});
  require_same_dtype(x, ranges);
  const TensorRef bytes = reshape(b, packed, {width * depth / 2}), input = convert(b, x, DType::Float32);
  // Tiles read a group's range again for each level, so they get its scale and its zero as rows of floats.
  const bool is_tiled = x.sizes[0].hint() > kMostStreamedRows;
  const TensorRef read = is_tiled ? copy_of(b, ranges, DType::Float32, {width, 1, depth / group * width}) : ranges;
  const auto multiply = [&](int64_t first, int64_t count, int64_t block, bool pairs_halves) -> Arg {
    return matmul_unrounded(b, input, b.map(DType::Float32, {{depth, count}}, [&](const Index& i) {
      const Sym place = i[1] % block, half = block / 2;
      const Sym start = (first + i[1] / block * block) * (depth / 2) + i[0] * half;
      const Expr both = b.load(bytes, {start + (pairs_halves ? place % half : place / 2)});
      const Expr is_high = nonnegative(pairs_halves ? place - half : place % 2 - 1);
      const Expr code = select(is_high, apply(ScalarOp::ShiftRight, both, 4), both & 15);
      const auto range = [&](int64_t part) { return b.load(read, {i[0] / group, first + i[1], part}); };
      return fma(cast(code - 8, DType::Float32), range(0), range(1));
    }));
  };
  const auto [block, pairs_halves] = int4_layout();
  const int64_t rest = width % block;
  Arg::List parts;
  if (width > rest) parts.push_back(multiply(0, width - rest, block, pairs_halves));
  if (rest > 0) parts.push_back(multiply(width - rest, rest, rest, false));
  const Arg whole = parts.size() == 1 ? parts.front() : invoke(b, "aten.cat.default", {parts, Sym(1)});
  return convert(b, whole.tensor(), x.dtype);
}

}  // namespace

void define_quantized_ops(OpTable& table) {
  table.define(
      "tiercel::quantized_linear.default(Tensor input, Tensor codes, Tensor scales, int in_features, int out_features, "
      "Tensor? bias=None, Tensor? experts=None)",
      quantized_linear);
  table.define(
      "tiercel::decoded_weight.default(Tensor codes, Tensor scales, int in_features, int out_features, ScalarType "
      "dtype, "
      "bool is_stacked, bool is_turned)",
      decoded_weight);
  table.define("_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales)", int8_product);
  table.define("_weight_int4pack_mm_for_cpu(Tensor self, Tensor mat2, int qGroupSize, Tensor qScaleAndZeros)",
               int4_product);
}

}  // namespace tiercel
