// The functional forms of views: a copy of a view, and a copy of a tensor, or zeros, with one view of it replaced.
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

Arg copied(Builder& b, const Arg& view) {
  if (view.is_tensor()) return copy_of(b, view.tensor(), view.tensor().dtype);
  Arg::List copies;
  for (const Arg& piece : view.list()) copies.push_back(copied(b, piece));
  return copies;
}

void define_copy(OpTable& table, const std::string& view, std::string_view overload, std::string_view arguments) {
  const std::string op = fmt::format("aten.{}{}", view, overload.empty() ? ".default" : overload);
  table.define(fmt::format("{}_copy{}(Tensor self{})", view == "reshape" ? "view" : view, overload, arguments),
               [op](Builder& b, const Args& a) { return copied(b, invoke(b, op, a.all())); });
}

// The view's own arguments are the op's from the third on.
TensorRef with_view_replaced(Builder& b, const Args& a, std::string_view view, const TensorRef& result,
                             const TensorRef& source) {
  Arg::List args = a.all();
  args.erase(args.begin());
  args.front() = result;
  const TensorRef part = invoke(b, view, args).tensor();
  require_sizes("the source", source, part.sizes);
  write_copy(b, part, source);
  return result;
}

OpBody view_backward(std::string_view view) {
  return [view](Builder& b, const Args& a) -> Arg {
    return with_view_replaced(b, a, view, zeros(b, a.self().dtype, {a["input_sizes"].syms()}), a.self());
  };
}

OpBody replace_view(std::string_view view) {
  return [view](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    // Eager copies the whole storage, gaps and all, unless elements overlap.
    bool is_expanded = false;
    for (int dim = 0; dim < x.rank(); ++dim) is_expanded = is_expanded || (x.sizes[dim] > 1 && x.strides[dim] == 0);
    if (!is_expanded && !x.empty() && !is_dense(x))
      throw Unsupported("a copy that keeps the gaps between a tensor's elements");
    if (view.starts_with("aten.as_strided") && (is_expanded || b.is_input(x) || !b.covers_storage(x)))
      throw Unsupported("a view of a storage that may hold more than the tensor");
    return with_view_replaced(b, a, view, copy_of(b, x, x.dtype, preserved_strides(x)), a["src"].tensor());
  };
}

Arg narrow_copy(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (x.rank() == 0) fail("it cannot be applied to a 0-d tensor");
  const int dim = wrap_dim(a["dim"], x.rank());
  const Sym start = a["start"].sym() < 0 ? a["start"].sym() + x.sizes[dim] : a["start"].sym();
  const Sym length = a["length"].sym();
  if (start < 0 || length < 0 || start + length > x.sizes[dim])
    fail("{} elements from {} do not fit size {}", length.hint(), start.hint(), x.sizes[dim].hint());
  return copied(b, narrow(b, x, dim, start, length));
}

Arg copy_of_bits(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const DType dtype = a["dtype"].dtype();
  if (size_of(dtype) != size_of(x.dtype) || size_of(dtype) < 4 || is_float(dtype) == is_float(x.dtype))
    throw Unsupported("Tiercel has it only between a float32 or a float64 and the integers of its size");
  return b.map(dtype, {x.sizes}, [&](const Index& i) { return apply(ScalarOp::Reinterpret, {b.load(x, i)}); });
}

}  // namespace

void define_view_copy_ops(OpTable& table) {
  const std::string slice = ", int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1";
  const std::string diagonal = ", int offset=0, int dim1=0, int dim2=1";
  const std::string select = ", int dim, SymInt index";
  for (const char* view : {"alias", "detach", "squeeze", "t"}) define_copy(table, view, "", "");
  define_copy(table, "as_strided", "", ", SymInt[] size, SymInt[] stride, SymInt? storage_offset=None");
  define_copy(table, "diagonal", "", diagonal);
  define_copy(table, "expand", "", ", SymInt[] size, *, bool implicit=False");
  define_copy(table, "permute", "", ", int[] dims");
  define_copy(table, "reshape", "", ", SymInt[] size");
  define_copy(table, "select", ".int", select);
  define_copy(table, "slice", ".Tensor", slice);
  define_copy(table, "split_with_sizes", "", ", SymInt[] split_sizes, int dim=0");
  define_copy(table, "squeeze", ".dim", ", int dim");
  define_copy(table, "squeeze", ".dims", ", int[] dim");
  define_copy(table, "transpose", ".int", ", int dim0, int dim1");
  define_copy(table, "unbind", ".int", ", int dim=0");
  define_copy(table, "unfold", "", ", int dimension, int size, int step");
  define_copy(table, "unsqueeze", "", ", int dim");
  table.define("view_copy.dtype(Tensor self, ScalarType dtype)", copy_of_bits);
  table.define("narrow_copy(Tensor self, int dim, SymInt start, SymInt length)", narrow_copy);
  table.define("slice_scatter(Tensor self, Tensor src" + slice + ")", replace_view("aten.slice.Tensor"));
  table.define("select_scatter(Tensor self, Tensor src" + select + ")", replace_view("aten.select.int"));
  table.define("diagonal_scatter(Tensor self, Tensor src" + diagonal + ")", replace_view("aten.diagonal.default"));
  table.define(
      "as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)",
      replace_view("aten.as_strided.default"));
  const std::string backward = "_backward(Tensor grad_output, SymInt[] input_sizes";
  table.define("slice" + backward + ", int dim, SymInt start, SymInt end, SymInt step)",
               view_backward("aten.slice.Tensor"));
  table.define("select" + backward + select + ")", view_backward("aten.select.int"));
  table.define("diagonal" + backward + ", int offset, int dim1, int dim2)", view_backward("aten.diagonal.default"));
}

}  // namespace tiercel
