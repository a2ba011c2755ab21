#include "runtime/profile/causes.h"

#include <algorithm>

#include "runtime/profile/wording.h"
#include "runtime/recorder/host_rules.h"

namespace tiercel {
namespace {

constexpr std::string_view kHostOp = "op in PyTorch", kStop = "recording stopped";
// These leave code slow for good, though they take no time that a profile sees.
constexpr auto kLasting =
    std::to_array<std::string_view>({"recompile limit", "not captured", "compile failure", kStop});

struct Remedy {
  std::string_view kind;
  std::vector<std::string_view> signs;  // it applies if the cause has one of these, or if there are none
  std::string_view text;
};

// The first that applies is given.
const std::vector<Remedy>& remedies() {
  constexpr std::string_view kEmptyCache =
      "Nothing: a prompt finds Transformers' cache empty and later tokens do not, so each is compiled once.";
  static const std::vector<Remedy> kRemedies = {
      {"recompile", {"].is_initialized"}, kEmptyCache},
      {"guard failure", {"].is_initialized"}, kEmptyCache},
      {"recompile",
       {"size mismatch"},
       "Pass dynamic=True to torch.compile, so that one graph serves every size but 0 and 1. Under tiercel.jit, new "
       "sizes need nothing from you."},
      {"recompile",
       {".size()["},
       "Sizes 0 and 1, and each side of a branch on a size, get a graph of their own. Call each once before the work "
       "that matters, or pad to avoid them."},
      {"recompile", {"stride mismatch", ".stride()["}, "Give it one layout in every call, as .contiguous() does."},
      {"recompile",
       {"requires_grad mismatch", "GLOBAL_STATE", "dispatch key set mismatch"},
       "Make every call, warm-up included, with the same device, autocast and gradient mode, on tensors made that "
       "way."},
      {"recompile", {"dtype mismatch", "rank mismatch"}, "Convert it to one dtype and rank before the call."},
      {"recompile",
       {"___check_obj_id", "___check_type_id"},
       "Dynamo compiles for this very object or class. Make it once, and use the same one in every call."},
      {"recompile",
       {},
       "Dynamo takes this for a constant. Keep it the same in every call, use it outside the compiled function, or "
       "if it is a number, pass it as a tensor."},
      {"recompile limit",
       {},
       "Calls that fit no graph now run in eager. Remove the cause of the recompiles, or raise that limit in "
       "torch._dynamo.config."},
      {"graph break",
       {"Data-dependent branching", "generic_jump"},
       "Write the branch with torch.where or torch.cond. For inference, tiercel.jit follows it as it is."},
      {"graph break",
       {"Tensor.item", "Dynamic shape operator"},
       "Pass fullgraph=True to torch.compile, under which Dynamo captures item and nonzero."},
      {"graph break", {}, "Nothing fuses across a break. Move this line out of the compiled function."},
      {"not captured", {}, "The function runs in eager. Move what Dynamo cannot follow out of it."},
      {"guard failure",
       {"that was frozen"},
       "The weights are prepared again after each change. Turn freeze off if they change often."},
      {"guard failure",
       {"memory of its own", "an object of its own", "one object"},
       "Each way in which the arguments overlap is recorded apart. If there are many, pass copies."},
      {"guard failure",
       {" to be True", " to be False", "a test to give", "the two sides are"},
       "Each way through a branch is recorded once, and eight are kept. If this keeps failing, use torch.where, or "
       "branch outside the function."},
      {"guard failure",
       {".shape[", ".stride("},
       "Nothing, unless it keeps failing: once a size or a stride has changed, one variant serves its other values. "
       "Sizes 0 and 1 get their own."},
      {"guard failure",
       {},
       "Each value is recorded once, and eight are kept; a number that changes becomes an argument. If this keeps "
       "failing, keep it the same in every call."},
      {kStop,
       {"it needs gradients", "that needs gradients"},
       "tiercel.jit is for inference. Call it under torch.no_grad(), or train with torch.compile."},
      {kStop,
       {"fills an lru_cache", "it imports"},
       "Nothing, if only the first call does this: a later one is recorded."},
      {kStop,
       {},
       "The call stays in Python, and the modules in it are recorded on their own. Move this line out, or mark the "
       "parts around it with tiercel.jit."},
      {"compile failure", {}, "It stays on a slower tier. Unless memory ran out, please report this as a bug."},
      {"remark",
       {"is retired"},
       "Its replays are too often undone. Test the condition before the call, and mark each side with tiercel.jit."},
      {"remark", {"regions are inlined"}, "Keep writes to inputs, such as batch norm's, outside the regions."},
      {"remark", {}, "Nothing, unless it repeats. tiercel.explain shows each variant."},
      {"graph in PyTorch", {}, "Move what it names out of the compiled function, and the rest can be compiled."},
      {kHostOp, {}, "Nothing fuses with it. If its time matters, write it with other ops; see docs/limits.md."},
  };
  return kRemedies;
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string_view remedy_for(std::string_view kind, std::string_view what) {
  const auto found = std::ranges::find_if(remedies(), [&](const Remedy& remedy) {
    return remedy.kind == kind &&
           (remedy.signs.empty() || std::ranges::any_of(remedy.signs, [&](auto sign) { return has(what, sign); }));
  });
  return found == remedies().end() ? "" : found->text;
}

// The recorder's messages start with "file.py:12: ", or with "file.py:12, in PyTorch's name: ".
void take_place_from_text(Cause& cause) {
  const size_t end = cause.what.find(": "), colon = cause.what.find(':');
  if (end == std::string::npos || colon == end) return;
  const size_t after = cause.what.find_first_not_of("0123456789", colon + 1);
  if (after == colon + 1 || (after != end && cause.what[after] != ',')) return;
  cause.place = cause.what.substr(0, end);
  cause.what.erase(0, end + 2);
}

Cause cause_of(std::string_view category, const ProfileData::Tally& tally) {
  constexpr std::string_view kStopped = "recording stopped: ";
  Cause cause{category, tally.reason, tally.place, {}, tally.count, tally.time};
  if (const size_t at = cause.what.find(kStopped); category == "remark" && at != std::string::npos) {
    cause.kind = kStop;
    cause.what.erase(0, at + kStopped.size());
  }
  if (cause.kind == kStop || cause.kind == "guard failure") take_place_from_text(cause);
  cause.remedy = remedy_for(cause.kind, cause.what);
  return cause;
}

// What failed, without the values that it had.
std::string subject_of(std::string_view what) {
  return without_numbers(what.substr(0, std::min(what.find(" == "), what.find(": expected "))));
}

std::vector<Cause> each_cause(const ProfileData& profile) {
  std::vector<Cause> causes;
  std::set<std::string_view> of_whole_graphs;
  for (const auto& [key, tally] : profile.incidents) {
    if (key.first != "capture") causes.push_back(cause_of(key.first, tally));
    if (key.first == "graph in PyTorch") of_whole_graphs.insert(tally.reason);
  }
  for (const auto& [key, tally] : profile.host_ops) {
    if (of_whole_graphs.contains(tally.reason)) continue;
    Cause& cause = causes.emplace_back(cause_of(kHostOp, tally));
    cause.what = fmt::format("{}: {}", key.first, tally.reason);
    if (is_reason_to_prefer_host(tally.reason)) cause.remedy = "Nothing: PyTorch's kernel is the faster one here.";
  }
  return causes;
}

bool is_worse(const Cause& a, const Cause& b) {
  const auto weight = [](const Cause& x) { return std::tuple(std::ranges::count(kLasting, x.kind), x.time, x.count); };
  return weight(a) > weight(b);
}

}  // namespace

std::vector<Cause> causes_of(const ProfileData& profile) {
  std::vector<Cause> all = each_cause(profile), groups;
  std::ranges::stable_sort(all, is_worse);
  std::map<std::tuple<std::string_view, std::string_view, std::string, std::string>, size_t> places;
  for (const Cause& cause : all) {
    const auto [place, is_new] =
        places.try_emplace({cause.kind, cause.remedy, cause.place, subject_of(cause.what)}, groups.size());
    if (is_new) {
      groups.push_back(cause);
    } else {
      groups[place->second].count += cause.count;
      groups[place->second].time += cause.time;
    }
  }
  std::ranges::stable_sort(groups, is_worse);
  std::vector<Cause> firsts, others;
  std::set<std::string_view> kinds;
  for (Cause& group : groups) (kinds.insert(group.kind).second ? firsts : others).push_back(std::move(group));
  std::ranges::move(others, std::back_inserter(firsts));
  return firsts;
}

}  // namespace tiercel
