#include "ir/trace/verify.h"

#include <algorithm>
#include <cstdlib>

#include "ir/scalar/rewrite.h"
#include "ir/scalar/strides.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

VarSet first_vars(size_t count) { return (VarSet{1} << count) - 1; }

class Verifier {
 public:
  Verifier(const Trace& trace, std::string_view stage) : trace_(trace), stage_(stage), states_(trace.nodes.size()) {}

  void run() {
    for (const int id : trace_.sequence) {
      id_ = id;
      require(id >= 0 && id < std::ssize(states_) && states_[id] == State::Unmade, "is in the sequence once");
      check_layout(trace_.nodes[id]);
      check_work(trace_.nodes[id]);
      states_[id] = State::Readable;
    }
    for (const int id : trace_.outputs) {
      id_ = id;
      require(is_readable(id), "is an output, so it is made and not overwritten");
      require(std::ranges::count(trace_.outputs, id) == 1, "is an output only once");
      require(trace_.nodes[trace_.home_of(id)].kind != Kind::Input, "is an output, so it has memory of its own");
    }
    for (const auto [input, value] : trace_.commits) {
      id_ = value;
      require(is_readable(value), "is committed, so it is made and not overwritten");
      require(trace_.nodes[input].kind == Kind::Input && trace_.nodes[input].dtype == trace_.nodes[value].dtype,
              "is committed to an input of its dtype");
    }
  }

 private:
  enum class State : uint8_t { Unmade, Readable, Consumed };

  void require(bool holds, std::string_view rule) const {
    if (!holds) bug(fmt::format("after {}, it does not hold that v{} {}", stage_, id_, rule));
  }

  bool is_readable(int id) const { return id >= 0 && id < std::ssize(states_) && states_[id] == State::Readable; }

  void check_layout(const TraceNode& node) const {
    require(std::ranges::is_permutation(node.order, row_major_order(static_cast<int>(node.sizes.size()))),
            "orders each of its dimensions once");
    require(std::ranges::none_of(node.sizes, &Sym::vars), "has sizes that vary with no loop");
    for (size_t var = 0; var < node.extents.size(); ++var)
      require(!(node.extents[var].vars() & ~first_vars(var)), "has extents that vary only with outer loops");
    if (node.kind == Kind::Map || node.kind == Kind::Scan || node.kind == Kind::Reduce) {
      const size_t rank = node.sizes.size();
      require(node.kind == Kind::Reduce ? node.extents.size() >= rank : node.extents.size() == rank,
              "has a loop for each dimension");
      require(same(std::span(node.extents).first(rank), node.sizes), "loops over its own sizes");
    }
  }

  void check_work(const TraceNode& node) {
    switch (node.kind) {
      case Kind::Input:
      case Kind::Blank: return;
      case Kind::Constant: return require(node.contents != nullptr, "has contents");
      case Kind::Call:
        require(!node.windows.empty() || needs_host(node.routine), "has operands");
        for (const Window& window : node.windows) check_expression(window.element, window.sizes.size());
        if (node.calls<routine::DecodedMatMul>()) check_expression(node.body, 2);
        return;
      case Kind::Check:
        require(!has_written_an_input_, "checks before any input is written");
        require(node.body && node.body->type == DType::Int64, "checks an int64");
        return check_expression(node.body, 0);
      case Kind::Scatter: consume_base(node); break;
      case Kind::Scan: require(node.axis >= 0 && node.axis < std::ssize(node.sizes), "runs along a dimension"); break;
      default: break;
    }
    require(node.kind == Kind::Scatter || (node.kind == Kind::Map) == (node.combine == Combine::Replace),
            "combines if, and only if, it reduces");
    require(node.body && node.body->type == compute_type(node.dtype), "has a body of its compute type");
    check_expression(node.body, node.extents.size());
  }

  void consume_base(const TraceNode& node) {
    require(node.target && node.target->op == ScalarOp::Load, "names its places by a load");
    check_expression(node.target, node.extents.size());
    const int id = node.target->id;
    const TraceNode& base = trace_.nodes[id];
    require(base.dtype == node.dtype && base.order == node.order && same(base.sizes, node.sizes),
            "is laid out like its base");
    require(node.home == trace_.home_of(id), "works in its base's memory");
    require(base.kind != Kind::Constant, "does not write to a constant");
    states_[id] = State::Consumed;
    has_written_an_input_ = has_written_an_input_ || trace_.nodes[node.home].kind == Kind::Input;
  }

  void check_expression(const Expr& root, size_t loops) const {
    require(root && !(root->vars & ~(first_vars(loops) | kReadsData)), "uses only its own loop variables");
    for_each_node({&root, 1}, [&](const Expr& x) {
      require(x->type == compute_type(x->type), "computes in compute types");
      x->op == ScalarOp::Load ? check_load(x) : check_operands(x);
    });
  }

  void check_load(const Expr& x) const {
    require(is_readable(x->id), "reads only what is made and not yet overwritten");
    const TraceNode& source = trace_.nodes[x->id];
    require(source.kind != Kind::Check && x->storage == source.dtype, "reads each node in that node's dtype");
    require(x->coords.size() == source.sizes.size(), "gives a load one coordinate for each dimension");
    require(x->operands.empty() || x->operands.front()->type == DType::Bool, "masks a load by a truth");
  }

  void check_operands(const Expr& x) const {
    if (x->op < ScalarOp::Select) return;
    std::span<const Expr> operands = x->operands;
    require(!operands.empty(), "gives each operation operands");
    if (x->op == ScalarOp::Select) {
      require(operands.size() == 3 && operands.front()->type == DType::Bool, "selects by a truth");
      operands = operands.subspan(1);
    }
    const DType type = operands.front()->type;
    require(std::ranges::all_of(operands, [&](const Expr& operand) { return operand->type == type; }) &&
                x->type == (is_comparison(x->op) ? DType::Bool : type),
            "mixes no types in an operation");
  }

  const Trace& trace_;
  std::string_view stage_;
  std::vector<State> states_;
  int id_ = 0;
  bool has_written_an_input_ = false;
};

}  // namespace

bool is_verifying() {
  const char* setting = std::getenv("TIERCEL_VERIFY");
  return setting && std::string_view(setting) == "1";
}

void verify(const Trace& trace, std::string_view stage) { Verifier(trace, stage).run(); }

}  // namespace tiercel
