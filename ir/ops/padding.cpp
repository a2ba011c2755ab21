// Padding with a constant, a reflection or the edge, and the gradients of the last two. A negative width crops.
#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

Arg pad_with_constant(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Sizes pad = a["pad"].syms();
  if (pad.size() % 2 != 0 || std::ssize(pad) > 2L * x.rank()) {
    fail("{} is not a pair of widths for each of up to {} dimensions", describe(pad), x.rank());
  }
  Sizes sizes = x.sizes;
  Sizes before(x.rank());
  Geometry cropped = x;
  for (size_t i = 0; i < pad.size(); i += 2) {
    const size_t dim = x.rank() - 1 - i / 2;
    before[dim] = pad[i];
    sizes[dim] = sizes[dim] + pad[i] + pad[i + 1];
    cropped.sizes[dim] = cropped.sizes[dim] + (pad[i] < 0 ? pad[i] : 0) + (pad[i + 1] < 0 ? pad[i + 1] : 0);
    if (cropped.sizes[dim] < 0) fail("padding {} removes more than size {}", describe(pad), x.sizes[dim].hint());
  }
  const Expr fill = checked_scalar(b, a["value"], x.dtype);
  const Sizes strides = equal(cropped.sizes, sizes) ? preserved_strides(cropped) : suggested_strides(x, sizes);
  return b.map(x.dtype, {sizes, strides}, [&](Index i) {
    Expr inside = boolean(true);
    for (int dim = 0; dim < x.rank(); ++dim) {
      i[dim] = i[dim] - before[dim];
      inside = inside & in_range(i[dim], x.sizes[dim]);
    }
    return select(inside, b.load(x, i, inside), fill);
  });
}

OpBody pad_with_own_elements(int dims, bool reflects) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a["self"].tensor();
    const Sizes pad = a["padding"].syms(2L * dims);
    const int lead = x.rank() - dims;
    if (std::ssize(pad) != 2L * dims || (lead != 1 && lead != 2) || x.dtype == DType::Bool ||
        Geometry{subrange(x.sizes, lead - 1, x.rank())}.empty()) {
      fail("{} cannot be padded by {} in {} dimensions", a["self"].describe(), describe(pad), dims);
    }
    const auto widths = [&](int dim) { return std::span(pad).subspan(2L * (x.rank() - 1 - dim), 2); };
    Sizes sizes = x.sizes;
    for (int dim = lead; dim < x.rank(); ++dim) {
      for (const Sym& width : widths(dim)) {
        if (reflects && width >= x.sizes[dim])
          fail("padding {} is too wide to reflect sizes {}", describe(pad), describe(x.sizes));
        sizes[dim] = sizes[dim] + width;
      }
      if (sizes[dim] < 1) throw Unsupported("padding that leaves nothing");
    }
    const auto laid_out = [&](const Sizes& all) {
      return Geometry{all, lead + dims > 3 && dims > 1 ? suggested_strides(x, all) : Sizes{}};
    };
    const auto source = [&](Index i) {
      for (int dim = lead; dim < x.rank(); ++dim) {
        const Sym place = i[dim] - widths(dim)[0];
        const Sym last = x.sizes[dim] - 1;
        i[dim] = reflects ? min(max(place, -place), 2 * last - place) : min(max(place, 0), last);
      }
      return i;
    };
    // Along the memory, the middle and each edge are a run of neighbours, which is quicker to load than a gather.
    const auto element = [&](const Index& i) {
      const int dim = x.rank() - 1;
      const Index from = source(i);
      if (!x.strides[dim].is(1) || std::ranges::all_of(widths(dim), [](const Sym& n) { return n.is(0); }))
        return b.load(x, from);
      const Sym place = i[dim] - widths(dim)[0], last = x.sizes[dim] - 1;
      const Expr is_before = nonnegative(-1 - place), is_after = nonnegative(place - 1 - last);
      const Expr before = reflects ? b.load(x, with(from, dim, -place), is_before) : b.load(x, with(from, dim, 0));
      const Expr after =
          reflects ? b.load(x, with(from, dim, 2 * last - place), is_after) : b.load(x, with(from, dim, last));
      return select(is_before, before,
                    select(is_after, after, b.load(x, with(from, dim, place), in_range(place, last + 1))));
    };
    if (a["grad_output"].is_none()) return b.map(x.dtype, laid_out(sizes), element);
    require_float(x);
    require_sizes("the gradient", a.self(), sizes);
    const TensorRef sums = zeros(b, compute_type(x.dtype), laid_out(x.sizes));
    b.scatter(sums, sizes, Combine::Sum,
              [&](const Index& i) { return Builder::Update{source(i), b.load(a.self(), i)}; });
    return convert(b, sums, x.dtype);
  };
}

}  // namespace

void define_padding_ops(OpTable& table) {
  table.define("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)", pad_with_constant);
  for (const int dims : {1, 2, 3}) {
    for (const std::string_view mode : {"reflection", "replication"}) {
      for (const std::string_view form : {"(", "_backward(Tensor grad_output, "}) {
        table.define(fmt::format("{}_pad{}d{}Tensor self, SymInt[{}] padding)", mode, dims, form, 2 * dims),
                     pad_with_own_elements(dims, mode == "reflection"));
      }
    }
  }
}

}  // namespace tiercel
