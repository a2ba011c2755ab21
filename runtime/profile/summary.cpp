#include "runtime/profile/summary.h"

#include <algorithm>

#include "ir/support/join.h"
#include "runtime/profile/causes.h"
#include "runtime/profile/tables.h"
#include "runtime/profile/wording.h"

namespace tiercel {
namespace {

using Lines = std::vector<std::string>;
using Timed = ProfileData::Step;

// The other parts have at most 36 lines and the ending, and the causes get the rest.
constexpr size_t kMostLines = 60, kWidth = 100, kMostKernels = 5, kEndingLines = 4;

void append(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

// On one line or two.
Lines wrapped(const std::string& text, size_t indent, size_t second_indent) {
  const std::string line = std::string(indent, ' ') + text;
  if (width_of(line) <= kWidth) return {line};
  size_t cut = line.rfind(' ', kWidth);
  if (cut == std::string::npos || cut <= indent) return {line};
  return {line.substr(0, cut), std::string(second_indent, ' ') + line.substr(cut + 1)};
}

// The kernels that one line of the program made, in all its layers and graphs.
struct Group {
  Timed total;  // with the summary and the tier of the costliest
  int64_t members = 0;
  std::string module;  // with a star for each number in which theirs differ
};

// The two differ only in their numbers.
std::string common_path(std::string_view a, std::string_view b) {
  const size_t a_dot = a.find('.'), b_dot = b.find('.');
  const std::string_view first = a.substr(0, a_dot);
  std::string path = first == b.substr(0, b_dot) ? std::string(first) : without_numbers(first);
  if (a_dot == std::string_view::npos || b_dot == std::string_view::npos) return path;
  return path + "." + common_path(a.substr(a_dot + 1), b.substr(b_dot + 1));
}

std::vector<Group> groups_of(const std::vector<const Timed*>& steps) {
  std::vector<Group> groups;
  std::map<std::tuple<std::string, std::string, std::string, DType>, size_t> places;
  for (const Timed* step : steps) {
    const Site site = step->summary->chief ? *step->summary->chief : Site{};
    // The interpreter's steps are by op already, and have the place of only their first run.
    const bool has_place = step->tier != Tier::Interpreter;
    const auto [place, is_new] =
        places.try_emplace({ops_of(*step->summary), has_place ? site.source : "",
                            has_place ? without_numbers(site.module) : "", step->summary->factors},
                           groups.size());
    if (is_new) groups.push_back({{step->function, step->summary, step->tier}});
    Group& group = groups[place->second];
    group.module = is_new ? site.module : common_path(group.module, site.module);
    ++group.members;
    group.total.runs += step->runs, group.total.time += step->time;
    group.total.bytes += step->bytes, group.total.flops += step->flops;
  }
  std::ranges::stable_sort(groups, std::greater<>(), [](const Group& group) { return group.total.time; });
  return groups;
}

std::string place_of(const Group& group) {
  const auto& site = group.total.summary->chief;
  if (!site || group.total.tier == Tier::Interpreter) return {};
  return place_text(group.module, site->source);
}

std::string_view advice_on_kernels(const ProfileData& profile, const Roofline& limits) {
  double baseline = 0, streaming = 0, total = 0;
  for (const Timed* step : steps_by_time(profile, false)) {
    const Bound bound = bound_of(*step, limits);
    total += step->time;
    baseline += step->tier == Tier::Baseline ? step->time : 0;
    const bool reads_floats =
        is_float(step->summary->factors) && step->summary->name.find("linear") != std::string::npos;
    streaming += reads_floats && bound.by == "memory" && bound.share > 0.5 ? step->time : 0;
  }
  if (streaming > total / 2)
    return "The kernels wait for weights from memory. Larger batches read them less often, and tiercel.quantize "
           "makes them smaller.";
  if (baseline > total / 2)
    return "Most kernels were still on the baseline tier. LLVM takes over those that run long enough to repay it, or "
           "all of them if the tier is set to optimized.";
  return "The time is in compiled code. A kernel near its limit gets faster only with less work or more cores.";
}

std::string_view advice_on(Phase phase, const ProfileData& profile, const Roofline& limits) {
  switch (phase) {
    case Phase::Dynamo:
    case Phase::Translating:
      return "Capturing is paid once for each graph, so warm up first to see the settled speed. For inference, "
             "tiercel.jit(model) needs no capture.";
    case Phase::Recording:
    case Phase::Compiling:
      return "Recording and compiling are paid once for each variant, so profile more calls to see the settled speed.";
    case Phase::Interpreter:
      return "The interpreter runs each variant's first call, and any that the tier option or a failure keeps there. "
             "Profile more calls to see the settled speed.";
    case Phase::Kernels: return advice_on_kernels(profile, limits);
    case Phase::Host: return "Tiercel cannot speed up what runs in PyTorch. The causes below say why it ran there.";
    case Phase::Calls:
      return "The calls are too brief to repay their fixed cost. Give each more work, with a larger batch or a larger "
             "function.";
    case Phase::Outside:
      return profile.caller == Caller::Python
                 ? "The largest part is outside Tiercel. Compile or mark more of the program, mend any cause below, or "
                   "look at the rest with cProfile."
                 : "The calls are so brief that the loop which makes them takes longer.";
  }
  return {};
}

Lines wall_lines(const ProfileData& profile, const Roofline& limits) {
  const Table table = wall_table(profile);
  Lines lines = lines_of(table);
  lines.erase(lines.begin() + 1);  // each row explains itself
  for (const std::string& note : wall_notes(profile)) lines.push_back("  " + note);
  const auto& times = profile.phases.times;
  const auto longest = static_cast<Phase>(std::ranges::max_element(times) - times.begin());
  append(lines, wrapped(std::string(advice_on(longest, profile, limits)), 2, 2));
  return lines;
}

Lines kernel_lines(std::span<const Group> groups, const ProfileData& profile, const Roofline& limits) {
  const bool is_interpreted = groups.front().total.tier == Tier::Interpreter;
  double total = 0;
  for (const Timed* step : steps_by_time(profile, is_interpreted)) total += step->time;
  const std::string extent =
      profile.calling_threads > 1 ? fmt::format("summed over {} calling threads", profile.calling_threads) : "in all";
  Table table{
      fmt::format("Top {}, of {} {}", is_interpreted ? "ops on the interpreter" : "kernels", time_text(total), extent),
      {"share", "ms", is_interpreted ? "passes" : "calls", "GB/s", "GFLOP/s", "of limit", "bound by", "tier", "ops"},
      6};
  for (const Group& group : groups) {
    const Timed& step = group.total;
    const Bound bound = bound_of(step, limits);
    table.rows.push_back({percentage(step.time, total), figure(step.time), std::to_string(step.runs),
                          rate(step.bytes, step.time), rate(step.flops, step.time), bound.share_text(),
                          std::string(bound.by), std::string(name_of(step.tier)), ops_of(*step.summary)});
  }
  const Lines rows = lines_of(table);
  Lines lines(rows.begin(), rows.begin() + 2);
  for (size_t row = 2; const Group& group : groups) {
    lines.push_back(rows[row++]);
    const std::string repeats = group.members > 1 ? counted(group.members, "kernel") + " " : "";
    if (const std::string place = place_of(group); !place.empty())
      lines.push_back(fmt::format("      {}at {}", repeats, place));
  }
  return lines;
}

Lines cause_lines(const Cause& cause) {
  const std::string time = cause.time > 0 ? ", " + time_text(cause.time) : "";
  Lines lines = wrapped(fmt::format("{}, {}{}: {}", cause.kind, counted(cause.count, "time"), time, cause.what), 2, 6);
  if (!cause.place.empty()) lines.push_back("      at " + without_folders(cause.place));
  append(lines, wrapped(fmt::format("-> {}", cause.remedy), 6, 9));
  return lines;
}

std::string_view way_to_the_rest(Caller caller) {
  switch (caller) {
    case Caller::Python:
      return R"(.save("report.html") writes a page with everything, and .save("trace.json") a trace.)";
    case Caller::Command: return "--html report.html writes a page with everything, and --trace trace.json a trace.";
    case Caller::Shell: return ":save report.html writes a page with everything, and :save trace.json a trace.";
  }
  return {};
}

std::string left_out(const std::vector<std::pair<size_t, std::string>>& counts) {
  Lines parts;
  for (const auto& [count, noun] : counts) {
    if (count > 0) parts.push_back(counted(static_cast<int64_t>(count), noun));
  }
  return fmt::format("Left out: {}{}the calls by tier.", join(parts, std::identity()), parts.empty() ? "" : " and ");
}

}  // namespace

std::string summary_of(const ProfileData& profile, const Roofline& limits) {
  if (profile.is_empty()) {
    return profile.caller != Caller::Python
               ? "Nothing ran in Tiercel.\n"
               : "Nothing ran in Tiercel.\nCall compiled code inside the profile. Under tiercel.jit, the first call is "
                 "plain Python.\n";
  }
  Lines lines = wall_lines(profile, limits);
  const auto add_part = [&](const Lines& part) { lines.emplace_back(), append(lines, part); };

  const std::vector<const Timed*> kernels = steps_by_time(profile, false), interpreted = steps_by_time(profile, true);
  size_t other_kernels = kernels.size(), other_interpreted = interpreted.size();
  std::vector<Group> groups = groups_of(kernels.empty() ? interpreted : kernels);
  groups.resize(std::min(groups.size(), kMostKernels));
  for (const Group& group : groups) (kernels.empty() ? other_interpreted : other_kernels) -= group.members;
  if (!groups.empty()) add_part(kernel_lines(groups, profile, limits));
  if (const Table division = division_table(profile); !division.rows.empty()) add_part(lines_of(division));

  const std::vector<Cause> causes = causes_of(profile);
  size_t other_causes = causes.size();
  if (!causes.empty()) add_part({std::string(kCausesTitle)});
  for (const Cause& cause : causes) {
    const Lines entry = cause_lines(cause);
    if (lines.size() + entry.size() + kEndingLines > kMostLines) break;
    append(lines, entry);
    --other_causes;
  }

  add_part({to_string(limits),
            left_out({{other_kernels, "kernel"}, {other_interpreted, "interpreted op"}, {other_causes, "cause"}}),
            std::string(way_to_the_rest(profile.caller))});
  return printable(join(lines, [](const std::string& line) { return clipped(line, kWidth) + "\n"; }, ""));
}

}  // namespace tiercel
