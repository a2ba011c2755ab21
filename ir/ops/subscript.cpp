// PyTorch's rules for `x[key]`: ints, slices, None and `...` make a view, which any tensors in the key then index.
#include <algorithm>
#include <utility>

#include "ir/ops/op.h"
#include "ir/ops/sequences.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

struct Selection {
  TensorRef view;
  Arg::List indices;  // by dimension of the view; empty if the key holds no tensor
};

bool is_mask(const Arg& item) { return item.is_tensor() && size_of(item.tensor().dtype) == 1; }

int dims_taken_by(const Arg& item) {
  if (item.is_none() || is_keyword(item, kEllipsis)) return 0;
  return is_mask(item) ? item.tensor().rank() : 1;
}

// A list of ints, as an index tensor.
TensorRef index_tensor(Builder& b, const Arg::List& places) {
  if (!std::ranges::all_of(places, &Arg::is_int)) throw Unsupported("indexing by a list of anything but ints");
  // Each element chooses among a run of them, so a long list is written a run at a time.
  constexpr int64_t kLongestRun = 32;
  const int64_t count = std::ssize(places);
  const auto run_from = [&](int64_t first) {
    return [&places, first, end = std::min(first + kLongestRun, count)](const Index& i) {
      Expr place = position(0);
      for (int64_t k = first; k < end; ++k) place = select(eq(position(i[0]), k - first), places[k].number(), place);
      return place;
    };
  };
  if (count <= kLongestRun) return b.map(DType::Int64, {{count}}, run_from(0));
  TensorRef all = b.uninitialized(DType::Int64, {{count}});
  for (int64_t first = 0; first < count; first += kLongestRun)
    b.assign(narrow(b, all, 0, first, std::min(kLongestRun, count - first)), run_from(first));
  return all;
}

Selection select_by(Builder& b, const TensorRef& x, const Arg& key) {
  const Arg::List items = key.is_list() && !is_slice(key) ? key.list() : Arg::List{key};
  int spare = x.rank();
  for (const Arg& item : items) spare -= dims_taken_by(item);
  if (spare < 0) fail(ErrorKind::Index, "too many indices for a tensor of {} dimensions", x.rank());
  Selection selection{b.view(x, x, x.offset)};
  TensorRef& view = selection.view;
  int dim = 0;
  int skipped = 0;  // dimensions since the last tensor
  const auto step_over = [&](int count) { dim += count, skipped += count; };
  for (const Arg& item : items) {
    if (item.is_bool() || (is_mask(item) && item.tensor().rank() == 0)) throw Unsupported("indexing by one bool");
    if (is_keyword(item, kEllipsis)) {
      step_over(std::exchange(spare, 0));
    } else if (item.is_none()) {
      view = unsqueeze(b, view, dim);
      step_over(1);
    } else if (is_slice(item)) {
      const Arg::List& parts = item.list();
      view =
          invoke(b, "aten.slice.Tensor", {view, Sym(dim), parts[1], parts[2], parts[3].is_none() ? Sym(1) : parts[3]})
              .tensor();
      step_over(1);
    } else if (is_sequence(item) || (item.is_tensor() && item.tensor().rank() > 0)) {
      selection.indices.resize(selection.indices.size() + std::exchange(skipped, 0));
      selection.indices.push_back(item.is_tensor() ? item : index_tensor(b, items_of(b, item)));
      dim += dims_taken_by(item);
    } else {
      view = invoke(b, "aten.select.int", {view, Sym(dim), item.is_tensor() ? b.state().read(item.tensor()) : item})
                 .tensor();
    }
  }
  return selection;
}

}  // namespace

TensorRef subscript(Builder& b, const TensorRef& x, const Arg& key) {
  const auto [view, indices] = select_by(b, x, key);
  return indices.empty() ? view : invoke(b, "aten.index.Tensor", {view, indices}).tensor();
}

void assign_subscript(Builder& b, const TensorRef& x, const Arg& key, const Arg& value) {
  const auto [view, indices] = select_by(b, x, key);
  if (indices.empty() && !value.is_tensor()) return void(invoke(b, "aten.fill_.Scalar", {view, value}));
  TensorRef source =
      value.is_tensor() ? value.tensor() : invoke(b, "aten.scalar_tensor.default", {value, Literal(x.dtype)}).tensor();
  if (indices.empty() && source.rank() == 0) return void(invoke(b, "aten.fill_.Tensor", {view, source}));
  if (indices.empty() && equal(view.sizes, source.sizes)) return void(invoke(b, "aten.copy_.default", {view, source}));
  while (source.rank() > 0 && source.sizes[0] == 1) source = select(b, source, 0, 0);
  if (indices.empty()) return void(invoke(b, "aten.copy_.default", {view, source}));
  invoke(b, "aten.index_put_.default", {view, indices, source});
}

}  // namespace tiercel
