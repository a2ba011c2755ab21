// torchao's ops for affine quantisation, which a file holds unless it was decomposed. Each step rounds as theirs does.
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// A tensor with each dimension split into its blocks, and the places in one.
struct Blocked {
  Blocked(Builder& b, const TensorRef& x, const Sizes& block) {
    if (std::ssize(block) != x.rank() || x.empty()) throw Unsupported("its blocks do not match its tensor");
    Sizes sizes;
    for (int dim = 0; dim < x.rank(); ++dim) {
      const bool is_whole = static_cast<bool>(block[dim] == x.sizes[dim]);
      if (block[dim] < 1 || (!is_whole && x.sizes[dim] % block[dim] != 0))
        fail("blocks of {} do not divide sizes {}", describe(block), describe(x.sizes));
      counts.push_back(is_whole ? 1 : x.sizes[dim] / block[dim]);
      sizes.insert(sizes.end(), {counts.back(), block[dim]});
      for_each_block.insert(for_each_block.end(), {counts.back(), 1});
      inner_dims.emplace_back(2 * dim + 1);
    }
    values = reshape(b, x, sizes);
  }

  Arg values;
  Sizes counts, for_each_block, inner_dims;
};

std::pair<int64_t, int64_t> range_of(const Args& a, DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 4) throw Unsupported("Tiercel has it only for integers of up to 32 bits");
  const auto end = [&](const char* name, long double otherwise) {
    return a[name].is_none() ? static_cast<int64_t>(otherwise) : a[name].integer();
  };
  return {end("quant_min", lowest_of(dtype)), end("quant_max", highest_of(dtype))};
}

Arg quantize(Builder& b, const Args& a) {
  const auto [least, most] = range_of(a, a["output_dtype"].dtype());
  if (a["zero_point"].is_none()) throw Unsupported("it has no zero point");
  const Blocked x(b, a.self(), a["block_size"].syms());
  const auto spread = [&](const char* name) { return reshape(b, a[name].tensor(), x.for_each_block); };
  const Arg steps = aten(b, "round", {times(b, x.values, aten(b, "reciprocal", {spread("scale")}))});
  const Arg codes = aten(b, "clamp", {plus(b, steps, spread("zero_point")), whole(least), whole(most)});
  return convert(b, reshape(b, codes.tensor(), a.self().sizes), a["output_dtype"].dtype());
}

Arg dequantize(Builder& b, const Args& a) {
  const DType dtype = a["output_dtype"].dtype_or(DType::Float32);
  const Blocked x(b, a.self(), a["block_size"].syms());
  const auto spread = [&](const char* name) { return reshape(b, a[name].tensor(), x.for_each_block); };
  Arg steps = convert(b, x.values.tensor(), dtype);
  if (!a["zero_point"].is_none()) steps = minus(b, steps, convert(b, spread("zero_point"), dtype));
  return convert(b, reshape(b, times(b, steps, spread("scale")).tensor(), a.self().sizes), dtype);
}

Arg choose_ranges(Builder& b, const Args& a) {
  const auto [least, most] = range_of(a, a["target_dtype"].dtype());
  const std::string& mapping = a["mapping_type"].text();
  if ((mapping != "SYMMETRIC" && mapping != "ASYMMETRIC") || a["zero_point_dtype"].is_none())
    throw Unsupported("Tiercel has it only for the plain mappings, with a dtype for the zero point");
  const Sizes block = a["block_size"].syms();
  const Blocked x(b, a.self(), block);
  const Arg low = aten(b, "clamp_max", {aten(b, "amin", {x.values, wholes(x.inner_dims)}), whole(0)});
  const Arg high = aten(b, "clamp_min", {aten(b, "amax", {x.values, wholes(x.inner_dims)}), whole(0)});
  const bool is_even = mapping == "SYMMETRIC";
  const Arg reach = is_even ? aten(b, "maximum", {aten(b, "neg", {low}), high}) : minus(b, high, low);
  const double steps = static_cast<double>(most - least) / (is_even ? 2 : 1);
  const DType dtype = a.self().dtype;
  const double least_normal = dtype == DType::Float16 ? 0x1p-14 : dtype == DType::Float64 ? DBL_MIN : FLT_MIN;
  const Arg scale =
      aten(b, "clamp_min", {over(b, reach, real(steps)), a["eps"].is_none() ? real(least_normal) : a["eps"]});
  const Arg lowest = plus(b, aten(b, "neg", {aten(b, "round", {over(b, low, scale)})}), whole(least));
  const Arg zero = is_even ? aten(b, "full_like", {scale, whole((most + least + 1) / 2)})
                           : aten(b, "clamp", {lowest, whole(least), whole(most)});
  Sizes sizes;
  for (size_t dim = 0; dim < block.size(); ++dim) {
    if (a["keepdim"].flag() || !x.counts[dim].is(1) || block[dim] == 1) sizes.push_back(x.counts[dim]);
  }
  const auto result = [&](const Arg& values, DType to) { return convert(b, reshape(b, values.tensor(), sizes), to); };
  return Arg::List{result(scale, a["scale_dtype"].dtype_or(dtype)), result(zero, a["zero_point_dtype"].dtype())};
}

}  // namespace

void define_affine_ops(OpTable& table) {
  const std::string operands = "(Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, ScalarType ";
  const std::string range = "Scalar? quant_min=None, Scalar? quant_max=None";
  table.define("torchao::quantize_affine.default" + operands + "output_dtype, " + range + ")", quantize);
  table.define(
      "torchao::dequantize_affine.default" + operands + "input_dtype, " + range + ", ScalarType? output_dtype=None)",
      dequantize);
  table.define(
      "torchao::choose_qparams_affine.default(Tensor input, str mapping_type, SymInt[] block_size, ScalarType "
      "target_dtype, " +
          range +
          ", float? eps=None, ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, bool keepdim=False)",
      choose_ranges);
}

}  // namespace tiercel
