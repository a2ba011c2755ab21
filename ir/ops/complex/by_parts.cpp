// Ops that only move or add elements, and so can be done to the real parts and then to the imaginary ones.
#include <algorithm>

#include "ir/ops/complex/parts.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/mutation.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

enum class Mixing : uint8_t { OneDType, Promotes };

// As opposed to indices, masks and sizes.
bool holds_elements(const Formal& formal) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"self", "other", "tensors", "value", "values", "src", "source", "grad_output"});
  return std::ranges::find(kNames, formal.name) != kNames.end();
}

DType dtype_of_result(const Builder& b, const Op& op, const Args& a, Mixing mixing) {
  if (mixing == Mixing::OneDType) return a.self().dtype;
  if (!a["dtype"].is_none()) return a["dtype"].dtype();
  Arg::List operands;
  for (size_t place = 0; place < a.all().size(); ++place) {
    if (!holds_elements(op.schema.formals[place])) continue;
    const Arg& arg = a.at(place);
    std::ranges::copy(arg.is_list() ? arg.list() : Arg::List{arg}, std::back_inserter(operands));
  }
  return result_type(b, operands);
}

Arg part_of_operand(Builder& b, const Arg& operand, DType dtype, bool converts, Part part) {
  if (operand.is_list()) {
    Arg::List items;
    for (const Arg& item : operand.list()) items.push_back(part_of_operand(b, item, dtype, converts, part));
    return items;
  }
  if (const ComplexNumber* z = operand.complex_number()) return Literal(part == Part::Real ? z->real : z->imag);
  if (!operand.is_tensor()) return part == Part::Real ? operand : Arg(Sym(0));
  if (operand.tensor().dtype != dtype && !converts) throw Unsupported("complex operands of different dtypes");
  return part_of(b, convert(b, operand.tensor(), dtype), part);
}

Arg record_part(Builder& b, const Op& op, const Args& a, DType dtype, Mixing mixing, Part part) {
  Arg::List args = a.all();
  for (size_t place = 0; place < args.size(); ++place) {
    const Formal& formal = op.schema.formals[place];
    if (holds_elements(formal)) {
      args[place] = part_of_operand(b, args[place], dtype, mixing == Mixing::Promotes || formal.name == "value", part);
    } else if (formal.name == "dtype") {
      args[place] = Literal(real_type(dtype));
    } else if (is_complex(args[place])) {
      throw Unsupported(fmt::format("'{}' is complex", formal.name));
    }
  }
  return op.body(b, Args(op.schema, std::move(args)));
}

std::function<OpBody(const Op&)> by_parts(Mixing mixing) {
  return [mixing](const Op& op) {
    return [&op, mixing](Builder& b, const Args& a) -> Arg {
      const DType dtype = complex_or_unsupported(dtype_of_result(b, op, a, mixing));
      const bool writes = op.schema.formals.front().written;
      if (writes && a.self().conjugated) throw Unsupported("writing to a tensor that is conjugated lazily");
      const Arg real = record_part(b, op, a, dtype, mixing, Part::Real);
      const Arg imag = record_part(b, op, a, dtype, mixing, Part::Imaginary);
      return writes ? a.self() : from_parts(b, dtype, real.tensor(), imag.tensor());
    };
  };
}

Arg copy_into(Builder& b, const Args& a) {
  const TensorRef& destination = a.self();
  if (!a["src"].is_tensor()) return invoke(b, "aten.fill_.Scalar", {a.at(0), a["src"]});
  const TensorRef& source = a["src"].tensor();
  if (source.identity == destination.identity) return destination;
  const TensorRef expanded = expand(b, source, destination.sizes);
  reject_partial_overlap(b, destination, source);
  write_copy(b, destination, expanded);
  return destination;
}

}  // namespace

void define_complex_ops_by_parts(OpTable& table) {
  table.define_complex({"cat", "cumsum", "stack", "sum", "where"}, by_parts(Mixing::Promotes));
  table.define_complex({"_unsafe_index",
                        "channel_shuffle",
                        "col2im",
                        "constant_pad_nd",
                        "diag_embed",
                        "fill",
                        "fill_",
                        "flip",
                        "gather",
                        "im2col",
                        "index",
                        "index_add",
                        "index_add_",
                        "index_copy",
                        "index_copy_",
                        "index_fill",
                        "index_fill_",
                        "index_put",
                        "index_put_",
                        "index_select",
                        "masked_fill",
                        "masked_fill_",
                        "masked_scatter",
                        "masked_select",
                        "pixel_shuffle",
                        "pixel_unshuffle",
                        "put",
                        "put_",
                        "reflection_pad1d",
                        "reflection_pad1d_backward",
                        "reflection_pad2d",
                        "reflection_pad2d_backward",
                        "reflection_pad3d",
                        "reflection_pad3d_backward",
                        "repeat",
                        "replication_pad1d",
                        "replication_pad1d_backward",
                        "replication_pad2d",
                        "replication_pad2d_backward",
                        "replication_pad3d",
                        "replication_pad3d_backward",
                        "roll",
                        "rot90",
                        "scatter.src",
                        "scatter.value",
                        "scatter_.src",
                        "scatter_.value",
                        "scatter_add",
                        "scatter_add_",
                        "take",
                        "trace",
                        "tril",
                        "tril_",
                        "triu",
                        "triu_",
                        "zero_"},
                       by_parts(Mixing::OneDType));
  table.define_complex({"copy_"}, [](const Op&) { return copy_into; });

  // These make all their elements with `copy_of`, `write_copy`, `filled` or `checked_complex`.
  table.admit_complex(
      {"_to_copy", "clone", "contiguous", "copy", "lift_fresh_copy", "prims::convert_element_type", "to", "type_as"});
  table.admit_complex(
      {"alias_copy",      "as_strided_copy",       "as_strided_scatter", "detach_copy",      "diagonal_backward",
       "diagonal_copy",   "diagonal_scatter",      "expand_copy",        "narrow_copy",      "permute_copy",
       "select_backward", "select_copy",           "select_scatter",     "slice_backward",   "slice_copy",
       "slice_scatter",   "split_with_sizes_copy", "squeeze_copy",       "t_copy",           "transpose_copy",
       "unbind_copy",     "unfold_copy",           "unsqueeze_copy",     "view_copy.default"});
  table.admit_complex({"empty", "empty_like", "empty_strided", "eye", "full", "full_like", "new_empty",
                       "new_empty_strided", "new_full", "new_ones", "new_zeros", "ones", "ones_like", "scalar_tensor",
                       "zeros", "zeros_like"});
}

}  // namespace tiercel
