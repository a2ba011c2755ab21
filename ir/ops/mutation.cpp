#include "ir/ops/mutation.h"

namespace tiercel {

void reject_partial_overlap(const TensorRef& written, const TensorRef& read) {
  if (written.storage != read.storage || written.empty() || read.empty() || !is_dense(written) || !is_dense(read)) {
    return;
  }
  const Sym written_end = written.offset + written.numel();
  const Sym read_end = read.offset + read.numel();
  if (written_end <= read.offset || read_end <= written.offset) return;
  if (written.offset == read.offset && written_end == read_end && equal(written.strides, read.strides)) return;
  fail("some elements of the input and of the written-to tensor refer to a single memory location; clone one first");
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
    if (arg.is_tensor()) reject_partial_overlap(self, arg.tensor());
  }
  b.overwrite(self, result);
  return self;
}

}  // namespace tiercel
