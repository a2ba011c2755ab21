// A graph that can be called. This is the C++ interface to Tiercel.
//
//   Function f(parse("def f(x, k):\n    return relu(x * k)"));
//   Value result = f({{x}, {Literal(2.0)}});
#pragma once

#include <atomic>
#include <optional>
#include <set>
#include <vector>

#include "ir/graph/flow.h"
#include "runtime/recorder/lessons.h"
#include "runtime/values/host.h"
#include "runtime/values/options.h"
#include "runtime/variant_table.h"

namespace tiercel {

struct Bindings;

class Function {
 public:
  // Raises if the graph does not verify.
  explicit Function(Graph graph, Options options = {});
  ~Function();
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  const Graph& graph() const { return graph_; }
  // Grows whenever a call runs a variant on a tier for the first time.
  int64_t first_runs() const;
  // Grows whenever a call has to record a variant that cannot be kept, which is slower than eager.
  int64_t unkept_variants() const;

  // Safe to call from many threads.
  Value operator()(Value::List arguments, Host& host = default_host());

  // The variants that start at one node.
  struct SegmentView {
    const Function* function;
    int start;
    std::vector<VariantTable::Lease> variants;
    std::string last_failure;  // of a guard
  };

  // Those that have run, of this function and then of its regions. They must not outlive it.
  std::vector<SegmentView> segments() const;

 private:
  struct Segment;
  struct Call;

  // By graph, and by which of its parameters are frozen.
  using Regions = std::map<std::pair<const Graph*, std::set<int>>, std::unique_ptr<Function>>;

  // Gets the arguments and the result, before the frame does.
  using Onlooker = std::function<void(const Value::List& args, const Host::Keywords& kwargs, const Value& result)>;

  Function(Graph graph, Options options, Regions* of_outermost);
  Function& region_for(const Node& node, Regions& regions) const;
  void emit(Event event) const;
  Value run(Call& call);
  int run_segment(int start, Call& call);
  int run_eagerly(int start, Variant& variant, bool is_new, Call& call);
  void run_region(int index, Call& call);
  void release_operands(int index, Call& call) const;
  VariantTable::Lease find_variant(Segment& segment, Call& call, Bindings& bindings) const;
  VariantTable::Lease record_variant(Segment& segment, int start, Call& call, int64_t additions);
  Value::List arguments_of(const Node& node, const Call& call, Host::Keywords& kwargs) const;
  void run_by_name(int index, Call& call);
  void keep_result(int index, Value result, Call& call) const;
  void run_refused(int index, const Error& refusal, bool is_op, Call& call, const Onlooker& look = {});
  void run_and_learn(Variant& variant, const Bindings& bindings, Call& call);
  void run_in_host(int index, Call& call, const Onlooker& look = {});
  // Null if no op of the host's can be a step of a plan.
  Lessons* lessons_for(const Host& host);

  Graph graph_;
  Flow flow_;
  Options options_;
  std::vector<Segment> segments_;         // by first node
  std::set<std::string> symbolic_paths_;  // that a segment has left so
  std::set<int> mispredicted_;            // see History
  Lessons lessons_;
  std::atomic<int64_t> first_runs_ = 0, unkept_variants_ = 0;
  Regions regions_;                   // only the outermost function has any
  std::map<int, Function*> callees_;  // by node
};

}  // namespace tiercel
