// What every target's plan has: kernels of its own, and between them, routines and checks.
#pragma once

#include <memory>
#include <variant>

#include "jit/loops/memory_plan.h"
#include "jit/loops/step_summary.h"

namespace tiercel {

using Summaries = std::vector<std::shared_ptr<const StepSummary>>;

struct RoutineStep {
  int node;
  std::vector<StridedWindow> windows;
};

struct CheckStep {
  int node;
};

template <typename Kernel>
struct PlanSteps {
  Trace trace;  // after the passes
  MemoryPlan memory;
  std::vector<std::variant<Kernel, RoutineStep, CheckStep>> steps;
  Summaries summaries;  // by step

  // `lower` makes a kernel of a step and its name.
  template <typename Lower>
  void add_steps(const std::vector<Step>& fused, const Lower& lower) {
    for (const Step& step : fused) {
      const std::string& name = summaries.emplace_back(summarize(trace, step))->name;
      const auto* lone = std::get_if<LoneNode>(&step);
      if (!lone) {
        steps.emplace_back(lower(step, name));
      } else if (trace.nodes[lone->id].kind == TraceNode::Kind::Call) {
        steps.emplace_back(RoutineStep{lone->id, strided_windows(trace, lone->id)});
      } else {
        steps.emplace_back(CheckStep{lone->id});
      }
    }
  }
};

}  // namespace tiercel
