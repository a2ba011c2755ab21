#include "runtime/profile/report.h"

#include "ir/support/join.h"
#include "ir/text/printer.h"
#include "jit/cuda/nvrtc.h"
#include "jit/cuda/pipeline.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/recorder/recording_text.h"
#include "runtime/variant.h"

namespace tiercel {
namespace {

using Lines = std::vector<std::string>;
using Segment = Function::SegmentView;

std::string indented(const Lines& lines, size_t depth) {
  const auto show = [&](const std::string& line) { return std::string(2 * depth, ' ') + line + "\n"; };
  return lines.empty() ? show("none") : join(lines, show, "");
}

std::string name_of(const Segment& segment) {
  const Graph& graph = segment.function->graph();
  if (segment.start == 0) return graph.name;
  const std::string& source = graph.nodes[segment.start].source;
  return fmt::format("{} from op {}{}", graph.name, segment.start, source.empty() ? "" : " (" + source + ")");
}

std::string state_of(const Variant& variant) {
  if (const std::optional<Error>& refusal = variant.recording().refusal)
    return fmt::format("left to the host: {}", refusal->what());
  if (variant.is_retired() && !variant.recording().open_question)
    return "retired, because the host laid a result out otherwise";
  Lines runs;
  for (const Tier tier : {Tier::Interpreter, Tier::Baseline, Tier::Optimized, Tier::Cuda}) {
    if (variant.runs(tier) > 0) runs.push_back(fmt::format("{} on {}", variant.runs(tier), name_of(tier)));
  }
  const std::string kernels = variant.executor().kernel_count();
  return fmt::format("runs: {}{}", runs.empty() ? "none" : join(runs, std::identity()),
                     kernels.empty() ? "" : "; kernels: " + kernels);
}

Lines kernel_lines(const Variant& variant, Host& host) {
  Lines lines;
  for (const auto& step : variant.executor().summaries(host)) {
    const std::string place = place_of(*step);
    lines.push_back(fmt::format("{}: {}{}", step->name, join(op_names(step->origin), std::identity(), " + "),
                                place.empty() ? "" : ", at " + place));
  }
  return lines;
}

// Each distinct kernel once.
std::string cuda_text(const Variant& variant, bool is_ptx, int architecture) {
  std::set<std::string> seen;
  std::string text;
  for (const auto& step : cuda::compile(variant.recording().trace, evaluate_constant).steps) {
    const auto* kernel = std::get_if<cuda::Kernel>(&step);
    if (kernel && seen.insert(kernel->source).second)
      text += (is_ptx ? cuda::ptx_of(kernel->source, architecture) : kernel->source) + "\n";
  }
  return text;
}

// A heading for each variant, with what `body` says of it.
std::string each_variant(const Function& function, std::string_view mark, bool with_failures,
                         const std::function<std::string(const Variant&)>& body) {
  std::string text;
  for (const Segment& segment : function.segments()) {
    for (const VariantTable::Lease& variant : segment.variants)
      text += fmt::format("{}{}, variant {}: {}\n{}", mark, name_of(segment), variant.number(), state_of(*variant),
                          body(*variant));
    if (with_failures && !segment.last_failure.empty())
      text += fmt::format("{}, last failed guard: {}\n", name_of(segment), segment.last_failure);
  }
  return text.empty() ? fmt::format("{}{} has no variants yet: a call records one\n", mark, function.graph().name)
                      : text;
}

}  // namespace

std::string variants_of(const Function& function) {
  return each_variant(function, "", true, [](const Variant&) { return ""; });
}

std::string guards_of(const Function& function) {
  return each_variant(function, "", true,
                      [](const Variant& variant) { return indented(guard_lines(variant.recording().guards), 1); });
}

std::string effects_of(const Function& function) {
  return each_variant(function, "", false,
                      [](const Variant& variant) { return indented(effect_lines(variant.recording()), 1); });
}

std::string stage_of(const Function& function, std::string_view stage, Host& host, int architecture) {
  if (stage == "cuda" || stage == "ptx") {
    return each_variant(function, "// ", false,
                        [&](const Variant& variant) { return cuda_text(variant, stage == "ptx", architecture); });
  }
  if (stage == "graph") return to_string(function.graph());
  return each_variant(function, stage == "asm" || stage == "llvm" ? "; " : "# ", false, [&](const Variant& variant) {
    return stage == "trace" ? to_string(variant.recording().trace) : variant.executor().stage_text(stage, host);
  });
}

std::string explanation_of(const Function& function, Host& host) {
  return each_variant(function, "", true, [&](const Variant& variant) {
    return fmt::format("  guards:\n{}  effects:\n{}  kernels:\n{}",
                       indented(guard_lines(variant.recording().guards), 2),
                       indented(effect_lines(variant.recording()), 2), indented(kernel_lines(variant, host), 2));
  });
}

std::string report_on(const Function& function, std::string_view topic, Host& host) {
  return topic == "variants"  ? variants_of(function)
         : topic == "guards"  ? guards_of(function)
         : topic == "effects" ? effects_of(function)
         : topic == "explain" ? explanation_of(function, host)
                              : stage_of(function, topic, host);
}

}  // namespace tiercel
