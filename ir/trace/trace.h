// A trace: what one run of straight-line graph code computed, with views and mutation resolved away.
//
// Every node is a pure value. A node's body is written over loop variables 0, 1, ... that range over its `extents`.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/scalar/device.h"
#include "ir/scalar/expr.h"
#include "ir/support/error.h"
#include "ir/trace/routine.h"

namespace tiercel {

enum class Combine : uint8_t { Replace, Sum, Product, Max, Min };

std::string_view name_of(Combine combine);
ScalarOp op_of(Combine combine, DType type);
Expr identity_of(Combine combine, DType type);

// A strided tensor that a routine reads: `element` is a load, over one variable per dimension.
struct Window {
  Sizes sizes;
  Expr element;
};

// A Check's body is this when nothing is wrong, and otherwise the offending value.
constexpr int64_t kNoOffender = INT64_MIN;

// An op of the graph, as messages and profiles name it.
struct Site {
  int step;  // of the recording
  std::string op, source, module;
};

// In program order.
using Sites = std::vector<std::shared_ptr<const Site>>;

// Adds the sites that it lacks.
void absorb(Sites& sites, const Sites& others);

struct TraceNode {
  enum class Kind : uint8_t {
    Input,     // the memory that an input spans, as one dimension
    Constant,  // folded
    Blank,     // memory for Scatters to fill
    Map,       // node[i...] = body(i...)
    Reduce,    // node[i...] = combine over r... of body(i..., r...)
    Scan,      // a Map, combined cumulatively along `axis`
    Scatter,   // the node that `target` loads from, with body combined into each place that `target` names
    Call,      // routine(windows...)
    Check,     // raises if body finds an offender
  };

  Kind kind;
  DType dtype = DType::Bool;
  Sizes sizes;
  std::vector<int> order;  // the dimensions as they lie in memory, outermost first
  Sites origin;            // the op that made it, and before that, those whose work it has taken over

  Sizes extents;
  Expr body;
  Combine combine = Combine::Replace;
  int axis = 0;

  // A Scatter consumes its base: neither its body nor any later node reads that, so it can work in place.
  Expr target;
  bool distinct = false;  // no two iterations name the same place
  int home = 0;           // the base of the first in its chain

  Routine routine;
  std::vector<Window> windows;

  int slot = 0;                                      // Input: which
  std::shared_ptr<std::vector<std::byte>> contents;  // Constant: never written once folded

  ErrorKind error = ErrorKind::Runtime;
  std::string message;  // {0} is the offender and {1} is `limit`
  Sym limit;

  // Null unless it is a Call of that routine.
  template <typename Wanted>
  const Wanted* calls() const {
    return kind == Kind::Call ? std::get_if<Wanted>(&routine) : nullptr;
  }

  Sizes strides() const;
  Sym numel() const { return product(sizes); }
  Sym bytes() const { return numel() * size_of(dtype); }
  bool has_no_work() const;
  // Every expression of the node.
  std::vector<Expr> roots() const;
  // The nodes it reads, each once.
  std::vector<int> reads() const;
};

// Variable i ranges over extents[i].
Index loop_vars(std::span<const Sym> extents);

// The final contents of an input that the trace wrote to.
struct Commit {
  int input, value;
};

struct Trace {
  std::vector<TraceNode> nodes;  // by id
  std::vector<int> sequence;     // the live nodes, in running order. Every Check precedes every write to an input
  std::vector<int> outputs;      // nodes whose memory goes to the caller
  std::vector<Commit> commits;
  bool inputs_overlap = false;  // a written input may share memory with another
  Device device;                // of every node but the Inputs that nothing reads

  int add(TraceNode node);
  // For each node, whether it needs memory of its own in its recorded layout: an output, a commit or a Scatter's base.
  std::vector<bool> pinned() const;
  // The node whose memory a chain of Scatters works in.
  int home_of(int id) const { return nodes[id].kind == TraceNode::Kind::Scatter ? nodes[id].home : id; }
};

class Rewriter;
void rewrite_node(TraceNode& node, Rewriter& rewriter);

std::string to_string(const Trace& trace);

}  // namespace tiercel
