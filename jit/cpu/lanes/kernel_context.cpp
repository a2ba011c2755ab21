#include "jit/cpu/lanes/kernel_context.h"

#include <algorithm>
#include <utility>

namespace tiercel {

Reg KernelContext::argument(const KernelArgument& wanted) {
  const auto found = std::ranges::find_if(arguments_, [&](const KernelArgument& known) {
    return known.node == wanted.node && (!wanted.scalar || same(known.scalar, wanted.scalar));
  });
  const int64_t number = found - arguments_.begin();
  if (found == arguments_.end()) arguments_.push_back(wanted);
  return k.pure({.code = Code::Argument, .a = parameter(kArgumentsParameter), .imm = number});
}

Reg KernelContext::pointer_to(int node) {
  return is_row_buffer(node) ? scratch_at(row_buffers_.at(node)) : argument({node});
}

Reg KernelContext::invariant(const Expr& x) {
  if (!is_constant(x)) return argument({.scalar = x->type == DType::Int32 ? cast(x, DType::Int64) : x});
  return k.scalar(x->type == DType::Int32 ? static_cast<int32_t>(x->bits) : static_cast<int64_t>(x->bits));
}

Sym KernelContext::add_scratch(const Sym& bytes) {
  scratch_pieces_.emplace_back(scratch_bytes_, bytes);
  return std::exchange(scratch_bytes_, scratch_bytes_ + ceil_div(bytes, kCacheLine) * kCacheLine);
}

Reg KernelContext::scratch_at(const Sym& offset) { return k.add(parameter(kScratchParameter), invariant(offset)); }

void KernelContext::add_row_buffer(int node, const Sym& bytes_per_row) {
  written_.insert(node);
  row_buffers_[node] = add_scratch(bytes_per_row * row_width_);
}

void KernelContext::share_row_buffer(int node, int owner) {
  written_.insert(node);
  row_buffers_[node] = row_buffers_.at(owner);
}

void KernelContext::for_each_task(const Sizes& bases, const std::function<void(const std::vector<Reg>&)>& body) {
  tasks_ = product(bases);
  std::vector<Reg> digits(bases.size(), k.scalar(0));
  if (tasks_.is(1)) return body(digits);
  k.loop(parameter(kFirstTaskParameter), parameter(kEndTaskParameter), 1, [&](Reg task) {
    for (size_t i = bases.size() - 1; i > 0; --i) {
      if (bases[i].is(1)) continue;
      const Reg whole = std::exchange(task, k.floor_divide(task, invariant(bases[i])));
      digits[i] = k.subtract(whole, k.multiply(task, invariant(bases[i])));
    }
    if (!bases.front().is(1)) digits.front() = task;
    body(digits);
  });
}

LoweredKernel KernelContext::finish(Sym cost, Sym largest_task) && {
  return {std::move(k).finish(),
          std::move(arguments_),
          tasks_,
          std::move(cost),
          std::move(largest_task),
          scratch_bytes_,
          std::move(scratch_pieces_),
          std::move(data_indices_)};
}

}  // namespace tiercel
