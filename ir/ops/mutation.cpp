#include "ir/ops/mutation.h"

#include "ir/builder/state.h"

namespace tiercel {

void reject_partial_overlap(Builder& b, const TensorRef& written, const TensorRef& read) {
  const std::optional<Sym> distance = written.storage == read.storage ? Sym(0) : b.state().distance(written, read);
  if (!distance || written.empty() || read.empty() || !is_dense(written) || !is_dense(read)) return;
  const Sym written_begin = written.offset * size_of(written.dtype);
  const Sym written_end = written_begin + written.numel() * size_of(written.dtype);
  const Sym read_begin = *distance + read.offset * size_of(read.dtype);
  const Sym read_end = read_begin + read.numel() * size_of(read.dtype);
  if (written_end <= read_begin || read_end <= written_begin) return;
  if (written_begin == read_begin && written_end == read_end && equal(written.strides, read.strides)) return;
  fail("some elements of the input and of the written-to tensor refer to a single memory location; clone one first");
}

void decline_expanded(const TensorRef& written) {
  if (!written.empty() && !has_no_overlap(written)) throw Unsupported("writing to a tensor whose elements may overlap");
}

TensorRef write_result(Builder& b, const Args& args, const TensorRef& result) {
  const TensorRef& self = args.self();
  if (!equal(self.sizes, result.sizes)) {
    fail("a result of sizes {} cannot be written to sizes {}", describe(result.sizes), describe(self.sizes));
  }
  if (category_of(result.dtype) > category_of(self.dtype)) {
    fail("result type {} cannot be cast to the output type {}", name_of(result.dtype), name_of(self.dtype));
  }
  for (const Arg& arg : args.all()) {
    if (arg.is_tensor()) reject_partial_overlap(b, self, arg.tensor());
  }
  b.overwrite(self, result);
  return self;
}

}  // namespace tiercel
