#include "runtime/interpreter/node_evaluator.h"

#include <atomic>
#include <cstring>

#include "ir/trace/loops.h"
#include "jit/policy.h"
#include "runtime/interpreter/block_program.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;
constexpr int kBlock = BlockProgram::kBlock;

// Counts through some axes, of which one may go a block at a time.
class Counter {
 public:
  Counter(const std::vector<Axis>& axes, int blocked) {
    for (const Axis& axis : axes) {
      const int64_t step = axis.id == blocked ? kBlock : 1;
      digits_.push_back({axis.id, step, (trips_of(axis) + step - 1) / step});
      total_ *= digits_.back().count;
    }
  }

  int64_t total() const { return total_; }

  void set(int64_t iteration, int64_t* vars) const {
    for (auto digit = digits_.rbegin(); digit != digits_.rend(); ++digit) {
      vars[digit->id] = iteration % digit->count * digit->step;
      iteration /= digit->count;
    }
  }

 private:
  struct Digit {
    int id;
    int64_t step, count;
  };

  std::vector<Digit> digits_;
  int64_t total_ = 1;
};

// A node's loops for one call. Iterations of `kept` are independent, unless the node is an unordered Scatter.
struct Loops {
  std::vector<Axis> kept, reduced;
  Axis along{kMaxVars, 1};  // the axis that blocks run along
  Expr body, destination;

  bool along_reduced() const { return std::ranges::count(reduced, along.id, &Axis::id) > 0; }
};

Loops make_loops(const Trace& trace, int id, std::span<const int64_t> symbols) {
  const TraceNode& node = trace.nodes[id];
  Rewriter address = addressing(trace);
  Rewriter bind;
  bind.symbols = symbols;
  std::vector<Expr> roots = {bind(address(node.body)), bind(address(destination_of(trace, id)))};
  const Sizes extents = bind(node.extents);
  const size_t kept_count = node.kind == Kind::Reduce ? node.sizes.size() : extents.size();
  Loops loops{axes_of(extents, 0, kept_count), axes_of(extents, kept_count, extents.size())};
  if (node.kind == Kind::Scan) {
    std::erase_if(loops.kept, [&](const Axis& axis) { return axis.id == node.axis; });
    loops.reduced = {{node.axis, extents[node.axis]}};
  }
  const bool ordered = node.kind == Kind::Scatter && !node.distinct;
  for (std::vector<Axis>* axes : {&loops.kept, &loops.reduced}) {
    if (!ordered) order_axes(*axes, roots);
    merge_axes(*axes, roots);
  }
  const auto consider = [&](const Axis& axis) {
    if (std::min(trips_of(axis), policy::kShortestBlockAxis) > trips_of(loops.along)) loops.along = axis;
  };
  if (!loops.reduced.empty()) consider(loops.reduced.back());
  if (!loops.kept.empty() && node.kind != Kind::Scan) consider(loops.kept.back());
  if (!ordered && node.kind != Kind::Scan) std::for_each(loops.kept.rbegin(), loops.kept.rend(), consider);
  // Sums are carried in float64, so that long ones do not drift.
  const bool widen = node.kind == Kind::Reduce && node.combine == Combine::Sum && is_float(node.dtype);
  loops.body = widen ? cast(roots[0], DType::Float64) : roots[0];
  if (node.kind == Kind::Scan) loops.body = cast(roots[0], carried_type(node.combine, node.dtype));
  loops.destination = roots[1];
  return loops;
}

class Evaluator {
 public:
  Evaluator(const TraceNode& node, const Loops& loops, std::span<std::byte* const> memory,
            BlockProgram::BytesOf bytes_of)
      : node_(node),
        loops_(loops),
        out_(memory[loops.destination->id]),
        program_(loops.along.id, memory, std::move(bytes_of)),
        body_(program_.add(loops.body)),
        destination_(program_.add_place(loops.destination)),
        kept_(loops.kept, loops.along.id),
        reduced_(loops.reduced, loops.along.id),
        length_(trips_of(loops.along)),
        width_(size_of(loops.body->type)) {
    if (node.combine == Combine::Replace) return;
    const DType type = loops.body->type;
    combine_ = block_function(op_of(node.combine, type), type, type);
    finish_ = block_function(ScalarOp::Cast, type, compute_type(node.dtype));
    identity_ = identity_of(node.combine, type)->bits;
  }

  bool has_strayed() const { return has_strayed_; }
  int64_t tasks() const { return kept_.total(); }
  size_t bytes_per_thread() const { return program_.bytes() + 2 * BlockProgram::kRegisterBytes; }

  void run(int64_t begin, int64_t end, std::byte* scratch) const {
    Thread thread{BlockProgram::Run(program_, scratch + 2 * BlockProgram::kRegisterBytes), scratch,
                  scratch + BlockProgram::kRegisterBytes};
    for (int64_t task = begin; task < end; ++task) {
      kept_.set(task, thread.vars.data());
      if (node_.kind == Kind::Reduce) {
        reduce(thread);
      } else if (node_.kind == Kind::Scan) {
        scan(thread);
      } else {
        store(thread);
      }
    }
  }

 private:
  struct Thread {
    BlockProgram::Run registers;
    std::byte *carried, *finished;
    std::array<int64_t, kMaxVars + 1> vars{};
  };

  // A thread of the team cannot throw.
  void require_inside(bool is_inside) const {
    if (!is_inside) has_strayed_ = true;
  }

  int evaluate_block(Thread& t) const {
    const int count = static_cast<int>(std::min<int64_t>(kBlock, length_ - t.vars[loops_.along.id]));
    require_inside(t.registers.evaluate(t.vars.data(), count));
    return count;
  }

  void write(const Thread& t, const std::byte* block, int count) const {
    require_inside(write_elements(node_.dtype, out_, t.registers.places(destination_, t.vars.data()), block, count));
  }

  void store(Thread& t) const {
    const int count = evaluate_block(t);
    if (node_.combine == Combine::Replace) return write(t, t.registers[body_], count);
    // One at a time, since a place may come up twice.
    const Places all = t.registers.places(destination_, t.vars.data());
    for (int i = 0; i < count; ++i) {
      const Places one{.first = all[i], .length = all.length};
      require_inside(read_elements(node_.dtype, out_, one, nullptr, t.carried, 1));
      combine_(t.carried, t.carried, t.registers[body_] + i * width_, nullptr, 1);
      write_elements(node_.dtype, out_, one, t.carried, 1);
    }
  }

  void reduce(Thread& t) const {
    int lanes = static_cast<int>(std::min<int64_t>(kBlock, length_));
    for (int i = 0; i < lanes; ++i) std::memcpy(t.carried + i * width_, &identity_, width_);
    int count = 0;
    for (int64_t step = 0; step < reduced_.total(); ++step) {
      reduced_.set(step, t.vars.data());
      count = evaluate_block(t);
      combine_(t.carried, t.carried, t.registers[body_], nullptr, count);
    }
    if (loops_.along_reduced()) {
      for (; lanes > 1; lanes -= lanes / 2) {
        combine_(t.carried, t.carried, t.carried + (lanes - lanes / 2) * width_, nullptr, lanes / 2);
      }
      count = 1;
    }
    finish_(t.finished, t.carried, nullptr, nullptr, count);
    write(t, t.finished, count);
  }

  void scan(Thread& t) const {
    Bits so_far = identity_;
    for (int64_t step = 0; step < reduced_.total(); ++step) {
      reduced_.set(step, t.vars.data());
      const int count = evaluate_block(t);
      for (int i = 0; i < count; ++i) {
        std::byte* const next = t.finished + i * width_;
        combine_(next, i == 0 ? reinterpret_cast<std::byte*>(&so_far) : next - width_, t.registers[body_] + i * width_,
                 nullptr, 1);
      }
      std::memcpy(&so_far, t.finished + (count - 1) * width_, width_);
      finish_(t.carried, t.finished, nullptr, nullptr, count);
      write(t, t.carried, count);
    }
  }

  const TraceNode& node_;
  const Loops& loops_;
  std::byte* out_;
  BlockProgram program_;
  int body_;
  BlockProgram::Address destination_;
  Counter kept_, reduced_;
  int64_t length_;
  size_t width_;
  BlockFunction combine_ = nullptr, finish_ = nullptr;
  Bits identity_ = 0;
  mutable std::atomic<bool> has_strayed_ = false;
};

}  // namespace

void evaluate_node(const Trace& trace, int id, std::span<std::byte* const> memory, const Launch& launch) {
  const TraceNode& node = trace.nodes[id];
  const Loops loops = make_loops(trace, id, launch.symbols);
  const Evaluator evaluator(node, loops, memory,
                            [&](int read) { return trace.nodes[read].bytes().evaluate(launch.symbols); });
  const int64_t work = product(node.extents).evaluate(launch.symbols);
  const bool parallel = (node.kind != Kind::Scatter || node.distinct) && work >= policy::kLeastParallelIterations;
  const int threads = parallel ? launch.threads : 1;
  const Buffer scratch = allocate(evaluator.bytes_per_thread() * threads);
  parallel_for(threads, evaluator.tasks(), [&](int thread, int64_t begin, int64_t end) {
    launch.stop.run(begin, end, work >= policy::kLeastParallelIterations, [&](int64_t first, int64_t last) {
      evaluator.run(first, last, scratch.get() + thread * evaluator.bytes_per_thread());
    });
  });
  if (evaluator.has_strayed()) report_stray(node);
}

void report_stray(const TraceNode& node) {
  bug(fmt::format("{} reaches outside a tensor", node.origin.empty() ? "a copy" : node.origin.back()->op));
}

}  // namespace tiercel
