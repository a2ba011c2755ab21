// Composite ops that only select and rearrange elements.
#include <algorithm>

#include "ir/builder/refusals.h"
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

Arg narrowed(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int dim = axis_of(a);
  const Sym start = a["start"].sym() < 0 ? a["start"].sym() + x.sizes[dim] : a["start"].sym();
  const Sym length = a["length"].sym();
  if (start < 0 || length < 0 || start + length > x.sizes[dim])
    fail("a start of {} and a length of {} exceed size {}", a["start"].sym().hint(), length.hint(),
         x.sizes[dim].hint());
  return narrow(b, x, dim, start, length);
}

Arg unflattened(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int dim = axis_of(a);
  // A view of that dimension alone fills in a -1, and checks the product.
  const Sizes parts = aten(b, "view", {b.view(x, {{x.sizes[dim]}, {1}}, 0), a["sizes"]}).tensor().sizes;
  const Sizes sizes =
      concatenated(concatenated(subrange(x.sizes, 0, dim), parts), subrange(x.sizes, dim + 1, x.rank()));
  return aten(b, "view", {x, wholes(sizes)});
}

Arg moved(Builder& b, const Args& a) {
  const int rank = a.self().rank();
  const std::vector<int64_t> sources = a["source"].integers();
  const std::vector<int64_t> destinations = a["destination"].integers();
  if (sources.size() != destinations.size()) fail("the source and the destination differ in length");
  const std::vector<bool> is_moved = dim_flags(a["source"], rank);
  dim_flags(a["destination"], rank);
  std::vector<int> order(rank, -1);
  for (size_t i = 0; i < sources.size() && rank > 0; ++i)
    order[wrap_dim(destinations[i], rank)] = wrap_dim(sources[i], rank);
  for (int dim = 0; dim < rank; ++dim) {
    if (!is_moved[dim]) *std::ranges::find(order, -1) = dim;
  }
  return permute(b, a.self(), order);
}

Arg split_at(Builder& b, const Args& a) {
  const Sym size = a.self().sizes[axis_of(a)];
  Sizes edges = {0};
  if (a["sections"].is_none()) {
    edges = concatenated(edges, a["indices"].syms());
  } else {
    const int64_t count = checked_pieces(a["sections"].integer());
    if (count <= 0) fail("the number of sections must be positive, but is {}", count);
    for (int64_t i = 1; i < count; ++i) edges.push_back(size / count * i + (size % count < i ? size % count : i));
  }
  edges.push_back(size);
  Arg::List pieces;
  for (size_t i = 1; i < edges.size(); ++i)
    pieces.push_back(aten(b, "slice.Tensor", {a.at(0), a["dim"], whole(edges[i - 1]), whole(edges[i])}));
  return pieces;
}

Arg broadcast_all(Builder& b, const std::vector<TensorRef>& tensors) {
  Sizes sizes;
  for (const TensorRef& x : tensors) sizes = broadcast_sizes(sizes, x.sizes);
  Arg::List results;
  for (const TensorRef& x : tensors) results.emplace_back(equal(x.sizes, sizes) ? x : expand(b, x, sizes));
  return results;
}

Arg meshgrid(Builder& b, const Args& a) {
  const std::string indexing = a["indexing"].is_none() ? "ij" : a["indexing"].text();
  if (indexing != "ij" && indexing != "xy") fail("the indexing must be \"ij\" or \"xy\", but is \"{}\"", indexing);
  std::vector<TensorRef> lines = a["tensors"].tensors();
  require_rank(lines.size());
  for (int i = 0; i < std::ssize(lines); ++i) {
    if (lines[i].rank() > 1) fail("expected tensors of at most one dimension");
    const int dim = indexing == "xy" && i < 2 && lines.size() > 1 ? 1 - i : i;
    lines[i] = reshape(b, lines[i], with(Sizes(lines.size(), 1), dim, lines[i].numel()));
  }
  return broadcast_all(b, lines);
}

TensorRef with_rank(Builder& b, TensorRef x, int least) {
  while (x.rank() < least) x = unsqueeze(b, x, 0);
  return x;
}

OpBody stacked(int least_rank) {
  return [least_rank](Builder& b, const Args& a) {
    Arg::List parts;
    for (const TensorRef& x : a["tensors"].tensors()) parts.emplace_back(with_rank(b, x, least_rank));
    const bool is_across = least_rank == 1 && !parts.empty() && parts.front().tensor().rank() > 1;
    return aten(b, "cat", {parts, whole(is_across ? 1 : 0)});
  };
}

Arg interleaved(Builder& b, const Args& a) {
  const TensorRef x = a["dim"].is_none() ? reshape(b, a.self(), {a.self().numel()}) : a.self();
  if (x.rank() == 0) fail(ErrorKind::Index, "a 0-d tensor has no dimensions");
  const int dim = a["dim"].is_none() ? 0 : wrap_dim(a["dim"], x.rank());
  if (a["repeats"].is_tensor()) {
    const TensorRef counts = expand(b, at_least_1d(b, a["repeats"].tensor()), {x.sizes[dim]});
    return aten(b, "index_select", {x, whole(dim), aten(b, "repeat_interleave.Tensor", {counts, a["output_size"]})});
  }
  const Sym repeats = a["repeats"].sym();
  if (repeats < 0) fail("the repeats cannot be negative");
  const TensorRef copies =
      copy_of(b, expand(b, unsqueeze(b, x, dim + 1), inserted(x.sizes, dim + 1, repeats)), x.dtype);
  return reshape(b, copies, with(x.sizes, dim, x.sizes[dim] * repeats));
}

Arg taken_along(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const TensorRef& index = a["indices"].tensor();
  if (a["dim"].is_none())
    return aten(b, "gather", {reshape(b, x, {x.numel()}), whole(0), reshape(b, index, {index.numel()})});
  if (x.rank() != index.rank() || x.rank() == 0) fail("the tensor and the indices must have the same, nonzero rank");
  const int dim = wrap_dim(a["dim"], x.rank());
  const Sizes sizes = broadcast_sizes(with(x.sizes, dim, 1), index.sizes);
  const Arg wrapped = aten(b, "remainder.Tensor", {expand(b, index, sizes), whole(max(x.sizes[dim], 1))});
  return aten(b, "gather", {expand(b, x, with(sizes, dim, x.sizes[dim])), whole(dim), wrapped});
}

Arg one_hot(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (x.dtype != DType::Int64) fail("expected int64 classes, but got {}", a.at(0).describe());
  if (a["num_classes"].sym() == -1) throw Unsupported("a number of classes that the data decides");
  const TensorRef result = zeros(b, DType::Int64, {concatenated(x.sizes, {a["num_classes"].sym()})});
  return aten(b, "scatter_.value", {result, whole(-1), unsqueeze(b, x, x.rank()), whole(1)});
}

// Its two ends are laid around each padded dimension in turn.
Arg pad_circularly(Builder& b, TensorRef x, const Sizes& pads) {
  if (std::ssize(pads) > 2L * x.rank()) fail("there is more padding than dimensions");
  for (int i = 0; 2L * i < std::ssize(pads); ++i) {
    const int dim = x.rank() - 1 - i;
    const Sym &before = pads[2L * i], &after = pads[2L * i + 1], size = x.sizes[dim];
    if (before < 0 || after < 0) throw Unsupported("circular padding that is negative");
    if (before > size || after > size) fail("the padding would wrap around more than once");
    const Arg::List parts = {narrow(b, x, dim, size - before, before), x, narrow(b, x, dim, 0, after)};
    x = aten(b, "cat", {parts, whole(dim)}).tensor();
  }
  return copy_of(b, x, x.dtype);
}

Arg pad(Builder& b, const Args& a) {
  const std::string& mode = a["mode"].text();
  const size_t count = a["pad"].list().size();
  if (mode == "constant")
    return aten(b, "constant_pad_nd", {a.at(0), a["pad"], a["value"].is_none() ? real(0) : a["value"]});
  if (count % 2 != 0 || count < 2 || count > 6) fail("{} padding takes 2, 4 or 6 sizes, but got {}", mode, count);
  if (mode == "circular") return pad_circularly(b, a.self(), a["pad"].syms());
  if (mode != "reflect" && mode != "replicate") fail("there is no padding mode \"{}\"", mode);
  return aten(b, fmt::format("{}_pad{}d", mode == "reflect" ? "reflection" : "replication", count / 2),
              {a.at(0), a["pad"]});
}

Arg transposed(Builder& b, const Args& a) {
  const int rank = a.self().rank();
  if (rank == 1) fail("expected a matrix or a batch of matrices");
  return rank == 0 ? a.self() : transpose(b, a.self(), rank - 2, rank - 1);
}

}  // namespace

void define_composite_shape_ops(OpTable& table) {
  table.define("expand_as(Tensor(a) self, Tensor other)",
               [](Builder& b, const Args& a) -> Arg { return expand(b, a.self(), a["other"].tensor().sizes); });
  table.define("view_as(Tensor(a) self, Tensor other)",
               [](Builder& b, const Args& a) { return aten(b, "view", {a.at(0), wholes(a["other"].tensor().sizes)}); });
  table.define("ravel(Tensor(a) self)", [](Builder& b, const Args& a) {
    return aten(b, "view", {aten(b, "contiguous", {a.at(0)}), wholes({-1})});
  });
  table.define("narrow(Tensor(a) self, int dim, SymInt start, SymInt length)", narrowed);
  table.define("unflatten.int(Tensor(a) self, int dim, SymInt[] sizes)", unflattened);
  for (const std::string_view name : {"movedim", "moveaxis"}) {
    table.define(fmt::format("{}.int(Tensor(a) self, int source, int destination)", name), moved);
    table.define(fmt::format("{}.intlist(Tensor(a) self, int[] source, int[] destination)", name), moved);
  }
  for (const std::string_view name : {"mT", "mH", "adjoint"})
    table.define(fmt::format("{}(Tensor(a) self)", name), transposed);
  table.define("numpy_T(Tensor(a) self)",
               [](Builder& b, const Args& a) { return invoke(b, "builtins.getattr", {a.at(0), Literal("T")}); });
  table.define("tensor_split.sections(Tensor(a) self, SymInt sections, int dim=0)", split_at);
  table.define("tensor_split.indices(Tensor(a) self, SymInt[] indices, int dim=0)", split_at);
  table.define("broadcast_tensors(Tensor[] tensors)",
               [](Builder& b, const Args& a) { return broadcast_all(b, a.at(0).tensors()); });
  table.define("meshgrid(Tensor[] tensors)", meshgrid);
  table.define("meshgrid.indexing(Tensor[] tensors, *, str indexing)", meshgrid);
  for (const int rank : {1, 2}) {
    table.define(fmt::format("atleast_{}d(Tensor self)", rank),
                 [rank](Builder& b, const Args& a) -> Arg { return with_rank(b, a.self(), rank); });
    table.define(fmt::format("{}stack(Tensor[] tensors)", rank == 1 ? "h" : "v"), stacked(rank));
    table.define(fmt::format("flip{}(Tensor self)", rank == 1 ? "ud" : "lr"), [rank](Builder& b, const Args& a) {
      if (a.self().rank() < rank) fail("expected at least {} dimensions, but got {}", rank, a.self().rank());
      return aten(b, "flip", {a.at(0), wholes({rank - 1})});
    });
  }
  table.define("diag(Tensor self, int diagonal=0)", [](Builder& b, const Args& a) {
    if (a.self().rank() != 1 && a.self().rank() != 2)
      fail("expected a vector or a matrix, but got {}", a.at(0).describe());
    return aten(b, a.self().rank() == 1 ? "diag_embed" : "diagonal_copy", a.all());
  });
  table.define("tile(Tensor self, SymInt[] dims)", [](Builder& b, const Args& a) {
    const Sizes dims = a["dims"].syms();
    return aten(
        b, "repeat",
        {a.at(0), wholes(concatenated(Sizes(std::max<int64_t>(a.self().rank() - std::ssize(dims), 0), 1), dims))});
  });
  table.define("repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? output_size=None)",
               interleaved);
  table.define("repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? output_size=None)",
               interleaved);
  table.define("take_along_dim(Tensor self, Tensor indices, int? dim=None)", taken_along);
  table.define("one_hot(Tensor self, int num_classes=-1)", one_hot);
  table.define("pad(Tensor self, SymInt[] pad, str mode='constant', float? value=None)", pad);
  for (const char* signature : {"where(Tensor condition)", "nonzero_numpy(Tensor self)"}) {
    table.define(signature, [](Builder& b, const Args& a) {
      return aten(b, "unbind.int", {aten(b, "nonzero", {at_least_1d(b, a.self())}), whole(1)});
    });
  }
  table.define("argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)",
               [](Builder& b, const Args& a) { return aten(b, "sort.stable", a.all()).list()[1]; });
}

}  // namespace tiercel
