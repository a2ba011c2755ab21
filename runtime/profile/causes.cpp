#include "runtime/profile/causes.h"

#include <algorithm>

#include "runtime/profile/wording.h"
#include "runtime/recorder/host_rules.h"

namespace tiercel {
namespace {

constexpr std::string_view kHostOp = "op in PyTorch", kStop = "recording stopped", kGuard = "guard failure";
// These leave code slow for good, though they take no time that a profile sees.
constexpr auto kLasting =
    std::to_array<std::string_view>({"recompile limit", "not captured", "compile failure", kStop});

constexpr std::string_view kOwnGraphs =
    "Sizes 0 and 1, and each side of a branch on a size, get a graph of their own. Call each once before the work "
    "that matters, or pad to avoid them.";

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
      {kGuard, {"].is_initialized"}, kEmptyCache},
      {"recompile",
       {"Guard failed on a parameter"},
       "Dynamo takes a parameter's sizes for constants, so each shape of weight gets a graph. Call each once before "
       "the work that matters."},
      {"recompile",
       {"size mismatch"},
       "Pass dynamic=True to torch.compile: one graph then serves every size but 0 and 1, unless Python loops over "
       "it. Under tiercel.jit, new sizes need nothing from you."},
      {"recompile", {".size()["}, kOwnGraphs},
      {"recompile", {"stride mismatch", ".stride()["}, "Give it one layout in every call, as .contiguous() does."},
      {"recompile",
       {"grad_mode", ".training"},
       "Nothing, if you both train and evaluate: each is captured once. Otherwise make every call, warm-up included, "
       "in the same mode."},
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
       "If Python branches on the result, use torch.where, or for inference tiercel.jit. If not, pass fullgraph=True "
       "to torch.compile, which then captures item and nonzero."},
      {"graph break", {}, "Nothing fuses across a break. Move this line out of the compiled function."},
      {"not captured", {}, "The function runs in eager. Move what Dynamo cannot follow out of it."},
      {kGuard,
       {"that was frozen"},
       "The weights are prepared again after each change. Turn freeze off if they change often."},
      {kGuard,
       {"is_grad_enabled(", "is_inference_mode_enabled(", ".requires_grad: "},
       "tiercel.jit is for inference. Make every call, warm-up included, in the same way: under torch.no_grad(), or "
       "under torch.inference_mode()."},
      {kGuard,
       {"autocast_enabled(", "get_autocast_", "get_default_dtype("},
       "Each of PyTorch's modes is recorded apart. Make every call, warm-up included, with the same autocast and "
       "default dtype."},
      {kGuard,
       {"memory of its own", "an object of its own", "one object"},
       "Each way in which the arguments overlap is recorded apart. If there are many, pass copies."},
      {kGuard,
       {" to be True", " to be False", "a test to give", "the two sides are", ": expected <", ": expected >"},
       "Each way through a branch is recorded once, and eight are kept. If this keeps failing, use torch.where, or "
       "branch outside the function."},
      {kGuard,
       {".shape[", ".stride("},
       "Nothing, unless it keeps failing: once a size or a stride has changed, one variant serves its other values. "
       "Sizes 0 and 1 get their own."},
      {kGuard,
       {},
       "Each value is recorded once, and eight are kept; a number that changes becomes an argument, unless it "
       "counts a loop. If this keeps failing, keep it the same in every call."},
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

// Dynamo's "size mismatch at index 1. expected 3, actual 1". No option makes such a size dynamic.
bool is_size_zero_or_one(std::string_view what) {
  const auto is_small = [&](std::string_view label) {
    const size_t at = what.rfind(label);
    const std::string_view rest = at == std::string_view::npos ? "" : what.substr(at + label.size());
    const std::string_view number = rest.substr(0, rest.find_first_not_of("0123456789"));
    return number == "0" || number == "1";
  };
  return has(what, "size mismatch") && (is_small("expected ") || is_small("actual "));
}

std::string_view remedy_for(std::string_view kind, std::string_view what) {
  if (kind == "recompile" && is_size_zero_or_one(what)) return kOwnGraphs;
  const auto found = std::ranges::find_if(remedies(), [&](const Remedy& remedy) {
    return remedy.kind == kind &&
           (remedy.signs.empty() || std::ranges::any_of(remedy.signs, [&](auto sign) { return has(what, sign); }));
  });
  return found == remedies().end() ? "" : found->text;
}

// A stop has such a line when the marked module is made only of PyTorch's layers.
bool is_pytorchs(std::string_view place) { return has(place, "-packages/torch/") || has(place, "/torch/nn/"); }

// The recorder's messages start with "file.py:12: ", or with "file.py:12, in PyTorch's name: ".
void take_place_from_text(Cause& cause) {
  const size_t end = cause.what.find(": "), colon = cause.what.find(':');
  if (end == std::string::npos || colon == end) return;
  const size_t after = cause.what.find_first_not_of("0123456789", colon + 1);
  if (after == colon + 1 || (after != end && cause.what[after] != ',')) return;
  if (const std::string place = cause.what.substr(0, end); cause.place.empty() || !is_pytorchs(place))
    cause.place = place;
  cause.what.erase(0, end + 2);
}

// "expected n < 8, but the two sides are 9 and 8" becomes "n: expected < 8, got 9", as other guards read.
std::string with_subject_first(const std::string& what) {
  constexpr std::string_view kStart = "expected ", kSides = ", but the two sides are ", kAnd = " and ";
  const size_t sides = what.rfind(kSides), second = what.rfind(kAnd);
  if (!what.starts_with(kStart) || sides == std::string::npos || second == std::string::npos || second < sides)
    return what;
  const std::string condition = what.substr(kStart.size(), sides - kStart.size());
  const std::string left = what.substr(0, second).substr(sides + kSides.size());
  const std::string right = what.substr(second + kAnd.size());
  struct Comparison {
    std::string_view sign, wording, mirrored;
  };
  constexpr auto kComparisons = std::to_array<Comparison>({{"==", "", ""},
                                                           {"!=", "anything but ", "anything but "},
                                                           {"<", "< ", "> "},
                                                           {"<=", "<= ", ">= "},
                                                           {">", "> ", "< "},
                                                           {">=", ">= ", "<= "}});
  for (const auto& [sign, wording, mirrored] : kComparisons) {
    const std::string ending = fmt::format(" {} {}", sign, right), start = fmt::format("{} {} ", left, sign);
    if (condition.ends_with(ending))
      return fmt::format("{}: expected {}{}, got {}", condition.substr(0, condition.size() - ending.size()), wording,
                         right, left);
    if (condition.starts_with(start))
      return fmt::format("{}: expected {}{}, got {}", condition.substr(start.size()), mirrored, left, right);
  }
  return what;
}

Cause cause_of(std::string_view category, const ProfileData::Tally& tally) {
  constexpr std::string_view kStopped = "recording stopped: ";
  Cause cause{category, tally.reason, tally.place, {}, tally.count, tally.time};
  if (const size_t at = cause.what.find(kStopped); category == "remark" && at != std::string::npos) {
    cause.kind = kStop;
    cause.what.erase(0, at + kStopped.size());
  }
  if (cause.kind == kStop || cause.kind == kGuard) take_place_from_text(cause);
  if (cause.kind == kGuard) cause.what = with_subject_first(cause.what);
  cause.remedy = remedy_for(cause.kind, cause.what);
  return cause;
}

// What failed, without the values that it had.
std::string subject_of(std::string_view what) {
  return without_numbers(what.substr(0, std::min(what.find(" == "), what.find(": expected "))));
}

// A guard failure or a stop, in the function that had it.
struct Miss {
  std::string_view function;
  std::string_view callers_line;
  Cause cause;
};

bool has_users_line(const Cause& cause) { return !cause.place.empty() && !is_pytorchs(cause.place); }

// One argument can fail a recording's guard at the call, a test in the middle, and a variant's guard, which has no
// line. They are one cause, and so are the stops of all of PyTorch's layers for one reason.
void share_places(std::vector<Miss>& misses) {
  // A line in the function says more than its call.
  std::ranges::stable_sort(misses, std::greater<>(), [](const Miss& miss) {
    const Cause& cause = miss.cause;
    return std::tuple(has_users_line(cause), cause.place != miss.callers_line, cause.time, cause.count);
  });
  std::map<std::string_view, std::string_view> calls;
  std::map<std::tuple<std::string_view, std::string_view, std::string>, std::string> of_values;
  for (auto& [function, callers_line, cause] : misses) {
    if (!callers_line.empty() && !is_pytorchs(callers_line)) calls.try_emplace(function, callers_line);
    if (cause.kind == kGuard && has(cause.what, ": expected "))
      cause.place = of_values.try_emplace({function, cause.remedy, subject_of(cause.what)}, cause.place).first->second;
  }
  std::map<std::string, std::string> of_stops;
  std::vector<Cause*> in_pytorch;
  for (auto& [function, callers_line, cause] : misses) {
    if (const auto call = calls.find(function); call != calls.end() && !has_users_line(cause))
      cause.place = call->second;
    if (cause.kind != kStop) continue;
    std::string& best = of_stops[cause.what];
    if (best.empty() || (is_pytorchs(best) && has_users_line(cause))) best = cause.place;
    if (is_pytorchs(cause.place)) in_pytorch.push_back(&cause);
  }
  for (Cause* stop : in_pytorch) stop->place = of_stops[stop->what];
}

std::vector<Cause> each_cause(const ProfileData& profile) {
  std::vector<Cause> causes;
  std::vector<Miss> misses;
  std::set<std::string_view> of_whole_graphs;
  for (const auto& [key, tally] : profile.incidents) {
    if (key.first == "capture") continue;
    if (key.first == "graph in PyTorch") of_whole_graphs.insert(tally.reason);
    Cause cause = cause_of(key.first, tally);
    if (cause.kind == kGuard || cause.kind == kStop) {
      const std::string_view text = key.second;
      misses.push_back({text.substr(0, text.find(": ")), tally.place, std::move(cause)});
    } else {
      causes.push_back(std::move(cause));
    }
  }
  share_places(misses);
  for (Miss& miss : misses) causes.push_back(std::move(miss.cause));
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
