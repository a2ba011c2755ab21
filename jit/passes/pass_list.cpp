#include "jit/passes/pass_list.h"

#include <array>

#include "ir/trace/verify.h"
#include "jit/passes/contractions.h"
#include "jit/passes/freezing.h"

namespace tiercel {
namespace {

struct Work {
  Trace& trace;
  const PassSettings& settings;
  Trace preparation;
};

struct Pass {
  std::string_view name;
  void (*run)(Work& work);
  bool (*applies)(const PassSettings& settings) = [](const PassSettings&) { return true; };
};

bool generates_contractions(const PassSettings& settings) { return settings.contractions == Contractions::Generated; }
bool has_frozen_weights(const PassSettings& settings) { return !settings.frozen.empty(); }

constexpr std::array kPasses = {
    Pass{"cse", [](Work& w) { eliminate_common_subexpressions(w.trace); }},
    Pass{"fold", [](Work& w) { fold_constants(w.trace, w.settings.evaluate_constant); }},
    Pass{"dce", [](Work& w) { eliminate_dead_code(w.trace); }},
    Pass{"regroup", [](Work& w) { regroup_updates(w.trace); }},
    Pass{"contractions", [](Work& w) { prepare_contractions(w.trace, w.settings.multiplies_pairs); },
         generates_contractions},
    Pass{"inline", [](Work& w) { inline_maps(w.trace); }},
    Pass{"layouts", [](Work& w) { choose_layouts(w.trace); }, generates_contractions},
    Pass{"freeze", [](Work& w) { w.preparation = freeze(w.trace, w.settings.frozen); }, has_frozen_weights},
    Pass{"split", [](Work& w) { split_long_reductions(w.trace, w.settings.reduction_parts); }},
};

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  names.reserve(kPasses.size());
  for (const Pass& pass : kPasses) names.push_back(pass.name);
  return names;
}

Trace run_passes(Trace& trace, const PassSettings& settings, const StageDump& dump) {
  Work work{trace, settings};
  for (const Pass& pass : kPasses) {
    if (!pass.applies(settings)) continue;
    pass.run(work);
    // Before the verifier, which would raise with nothing shown.
    for (const std::string_view stage : {kEveryPass, pass.name})
      dump(stage, [&] { return fmt::format("# after {}\n{}", pass.name, to_string(trace)); });
    if (!is_verifying()) continue;
    verify(trace, pass.name);
    verify(work.preparation, pass.name);
  }
  return std::move(work.preparation);
}

}  // namespace tiercel
