#include "runtime/interpreter/decoded_product.h"

#include <cstring>

#include "ir/ops/shapes.h"
#include "jit/passes/contractions.h"
#include "runtime/interpreter/contractions.h"
#include "runtime/interpreter/node_evaluator.h"
#include "runtime/system/allocator.h"

namespace tiercel {
namespace {

// A trace of the nodes that one product reads, and then of a block of its weights and a block of its sums.
class Blocks {
 public:
  Blocks(const Trace& whole, int id, std::span<std::byte* const> memory) {
    const TraceNode& node = whole.nodes[id];
    const std::vector<int> reads = node.reads();
    for (const int read : reads) {
      const TraceNode& source = whole.nodes[read];
      trace_.add({.kind = TraceNode::Kind::Input, .dtype = source.dtype, .sizes = source.sizes, .order = source.order});
      memory_.push_back(memory[read]);
    }
    Rewriter renumber;
    renumber.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
      return load(static_cast<int>(std::ranges::find(reads, old.id) - reads.begin()), old.storage, coords, mask);
    };
    product_ = node;
    rewrite_node(product_, renumber);
    goes_by_columns_ = steps_by(principal_load(addressing(trace_)(product_.body)), {0, depth()}, 1);
  }

  const Sym& depth() const { return product_.windows.front().sizes.back(); }

  void multiply(int64_t first, int64_t count, std::byte* weights, std::byte* sums, const Launch& launch) const {
    Trace trace = trace_;
    std::vector<std::byte*> memory = memory_;
    memory.insert(memory.end(), {weights, sums});
    TraceNode block = dense_node(TraceNode::Kind::Map, product_.dtype, {depth(), count}, product_.origin);
    if (goes_by_columns_) block.order = {1, 0};
    const Index place = loop_vars(block.sizes);
    block.body = at_index({place[0], place[1] + first})(product_.body);
    const int decoded = trace.add(std::move(block));
    evaluate_node(trace, decoded, memory, launch);

    const int row = static_cast<int>(product_.sizes.size()) - 2;
    TraceNode part = dense_node(TraceNode::Kind::Call, product_.dtype, with(product_.sizes, row + 1, count), {});
    const Sizes right = with(part.sizes, row, depth());
    part.windows = {product_.windows.front(),
                    {right, load(decoded, product_.dtype, subrange(loop_vars(right), row, row + 2))}};
    const int result = trace.add(std::move(part));
    run_product(strided_windows(trace, result), memory, launch);
  }

 private:
  Trace trace_;
  std::vector<std::byte*> memory_;
  TraceNode product_;
  bool goes_by_columns_;
};

}  // namespace

void run_decoded_product(const Trace& trace, int id, std::span<std::byte* const> memory, const Launch& launch) {
  const TraceNode& node = trace.nodes[id];
  const Blocks blocks(trace, id, memory);
  const int64_t depth = blocks.depth().evaluate(launch.symbols), width = node.sizes.back().evaluate(launch.symbols);
  const int64_t rows = node.numel().evaluate(launch.symbols) / width, size = size_of(node.dtype);
  const int64_t grains = std::max<int64_t>(policy::kUnfoldedFloats / depth / policy::kDecodedColumnGrain, 1);
  const int64_t most = std::min(grains * policy::kDecodedColumnGrain, width);
  const Buffer weights = allocate(depth * most * size), sums = allocate(rows * most * size);
  for (int64_t first = 0; first < width; first += most) {
    const int64_t count = std::min(most, width - first);
    blocks.multiply(first, count, weights.get(), sums.get(), launch);
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(memory[id] + (row * width + first) * size, sums.get() + row * count * size, count * size);
    launch.stop.check();
  }
}

}  // namespace tiercel
