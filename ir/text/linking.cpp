#include "ir/text/linking.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/ops/op_nodes.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel {
namespace {

using limits::kDeepestCalls;

[[noreturn]] void reject(const Node& call, std::string_view message) {
  fail(ErrorKind::Syntax, "{}: {} {}", call.source, call.name, message);
}

void bind_arguments(Node& call) {
  const std::vector<Parameter>& parameters = call.callee->parameters;
  const size_t given = call.args.size() + call.kwargs.size();
  if (given != parameters.size()) reject(call, fmt::format("takes {} arguments, but got {}", parameters.size(), given));
  while (call.args.size() < given) {
    const std::string& name = parameters[call.args.size()].name;
    const auto found = std::ranges::find(call.kwargs, name, &std::pair<std::string, Operand>::first);
    if (found == call.kwargs.end()) reject(call, fmt::format("lacks its argument '{}'", name));
    call.args.push_back(found->second);
  }
  call.kwargs.clear();
}

class Linker {
 public:
  struct Function {
    std::shared_ptr<Graph> graph;
    int depth = 0;  // of its calls, once it is linked
    bool is_open = false;
  };

  void add(Graph graph) {
    Function& function = functions_[graph.name];
    function.graph = std::make_shared<Graph>(std::move(graph));
  }

  const Function& linked(const std::string& name, int callers = 0) {
    Function& function = functions_.at(name);
    if (function.depth > 0) return function;
    function.is_open = true;
    int depth = 1;
    for (Node& node : function.graph->nodes) {
      if (!is_call(node)) continue;
      if (functions_.at(node.name).is_open) reject(node, "calls itself, and recursion is not supported");
      const Function* callee = callers < kDeepestCalls ? &linked(node.name, callers + 1) : nullptr;
      if (!callee || callee->depth >= kDeepestCalls)
        reject(node, fmt::format("nests calls more than {} deep", kDeepestCalls));
      node.callee = callee->graph;
      bind_arguments(node);
      depth = std::max(depth, callee->depth + 1);
    }
    verify(*function.graph);
    return function = {function.graph, depth};
  }

 private:
  std::map<std::string, Function> functions_;
};

}  // namespace

Graph link(std::vector<Graph> functions) {
  Linker linker;
  std::vector<std::string> names;
  std::set<std::string> called;
  for (Graph& function : functions) {
    for (const Node& node : function.nodes) {
      if (is_call(node)) called.insert(node.name);
    }
    names.push_back(function.name);
    linker.add(std::move(function));
  }
  for (const std::string& name : names) linker.linked(name);
  std::erase_if(names, [&](const std::string& name) { return called.contains(name); });
  return *linker.linked(names.back()).graph;
}

}  // namespace tiercel
