#include "runtime/profile/tables.h"

#include <algorithm>

#include "ir/support/join.h"
#include "jit/kernel/target.h"
#include "runtime/profile/causes.h"
#include "runtime/profile/wording.h"

namespace tiercel {
namespace {

using Row = std::vector<std::string>;

// The probes of the limits are no more exact than this.
constexpr double kProbesError = 1.1;

std::string short_place(const StepSummary& step) {
  return step.chief ? place_text(step.chief->module, step.chief->source) : "";
}

// How many of these one instruction multiplies, for each float32.
double peak_multiple(DType factors) {
  if (factors == DType::BFloat16) return host_target(1).dot_products.bfloat16 ? 2 : 1;
  return factors == DType::Float16 ? 1 : 4.0 / static_cast<double>(size_of(factors));
}

std::pair<std::string_view, std::string_view> name_and_meaning(Phase phase, Caller caller) {
  switch (phase) {
    case Phase::Dynamo: return {"Dynamo", "torch.compile capturing Python as graphs"};
    case Phase::Translating: return {"translating", "the backend reading those graphs, and deriving their backward"};
    case Phase::Recording: return {"recording", "tracing each variant, and calls that tiercel.jit watches"};
    case Phase::Interpreter: return {"interpreter", "running graphs that have no machine code yet"};
    case Phase::Compiling: return {"compiling", "making machine code while a call waits"};
    case Phase::Kernels: return {"kernels", "running machine code"};
    case Phase::Host: return {"ops in PyTorch", "ops and graphs that Tiercel hands over"};
    case Phase::Calls: return {"call overhead", "Tiercel's guards, allocation and replays, and this profile"};
    case Phase::Outside: break;
  }
  if (caller == Caller::Python) return {"plain Python", "all else: your code, eager ops, Dynamo's guards and waiting"};
  return {"between calls", "the loop that makes them"};
}

Table steps_table(const ProfileData& profile, const Roofline& limits, bool interpreted) {
  Table table{interpreted ? "Ops on the interpreter" : "Kernels",
              // An op may take the interpreter several passes over its data.
              {"share", "ms", interpreted ? "passes" : "calls", "us each", "GB/s", "GFLOP/s", "of limit", "bound by",
               "tier", "function", "ops"},
              7};
  if (!interpreted) table.headings.emplace_back("where");
  const std::vector<const ProfileData::Step*> steps = steps_by_time(profile, interpreted);
  double total = 0;
  for (const ProfileData::Step* step : steps) total += step->time;
  for (const ProfileData::Step* step : steps) {
    const Bound bound = bound_of(*step, limits);
    table.rows.push_back({percentage(step->time, total), figure(step->time), std::to_string(step->runs),
                          figure(1e3 * step->time / static_cast<double>(step->runs)), rate(step->bytes, step->time),
                          rate(step->flops, step->time), bound.share_text(), std::string(bound.by),
                          std::string(name_of(step->tier)), step->function, ops_of(*step->summary)});
    if (!interpreted) table.rows.back().push_back(short_place(*step->summary));
  }
  return table;
}

Table causes_table(const ProfileData& profile) {
  Table table{std::string(kCausesTitle), {"times", "ms", "kind", "what", "where", "what to do"}, 2};
  for (const auto& [kind, what, place, remedy, count, time] : causes_of(profile))
    table.rows.push_back(
        {std::to_string(count), time > 0 ? figure(time) : "", std::string(kind), what, place, std::string(remedy)});
  return table;
}

Table functions_table(const ProfileData& profile) {
  Table table{"Calls by tier, and time in ms",
              {"interpreter", "baseline", "optimized", "cuda", "in calls", "guards", "recording", "compiling",
               "in background", "function"},
              9};
  for (const auto& [name, function] : profile.functions) {
    Row& row = table.rows.emplace_back();
    for (const int64_t calls : function.calls) row.push_back(std::to_string(calls));
    for (const double time :
         {function.time, function.guards, function.recording, function.compiling, function.optimizing})
      row.push_back(figure(time));
    row.push_back(name);
  }
  return table;
}

Table host_ops_table(const ProfileData& profile) {
  Table table{"Ops run in PyTorch", {"calls", "ms", "op", "why"}, 2};
  for (const auto& [key, tally] : profile.host_ops)
    table.rows.push_back(
        {std::to_string(tally.count), tally.time > 0 ? figure(tally.time) : "", key.first, tally.reason});
  return table;
}

Table incidents_table(const ProfileData& profile) {
  Table table{"Events", {"times", "ms", "kind", "what"}, 2};
  for (const auto& [key, tally] : profile.incidents)
    table.rows.push_back(
        {std::to_string(tally.count), tally.time > 0 ? figure(tally.time) : "", std::string(key.first), key.second});
  return table;
}

std::string to_string(const Table& table) {
  return join(lines_of(table), [](const std::string& line) { return line + "\n"; }, "");
}

}  // namespace

std::string Bound::share_text() const { return share < 0 ? "-" : fmt::format("{:.0f}%", 100 * share); }

Bound bound_of(const ProfileData::Step& step, const Roofline& limits) {
  if (step.tier == Tier::Cuda || step.time <= 0) return {};  // The limits are the CPU's.
  const double of_memory = step.bytes / step.time / 1e6 / limits.gigabytes;
  const double of_compute = step.flops / step.time / 1e6 / (limits.gigaflops * peak_multiple(step.summary->factors));
  // A limit that a step has passed is not its limit. Its data is in a cache, or it skips work that was counted.
  if (of_compute > kProbesError) return {"compute"};
  if (of_memory > kProbesError) return of_compute > 0.5 ? Bound{"compute", std::min(of_compute, 1.0)} : Bound{"cache"};
  return {of_compute > of_memory ? "compute" : "memory", std::min(std::max(of_memory, of_compute), 1.0)};
}

std::vector<const ProfileData::Step*> steps_by_time(const ProfileData& profile, bool interpreted) {
  std::vector<const ProfileData::Step*> steps;
  for (const ProfileData::Step& step : profile.steps) {
    if ((step.tier == Tier::Interpreter) == interpreted) steps.push_back(&step);
  }
  std::ranges::stable_sort(steps, std::greater<>(), &ProfileData::Step::time);
  return steps;
}

std::string ops_of(const StepSummary& step) { return join(op_names(step.origin), std::identity(), "+"); }

Table wall_table(const ProfileData& profile) {
  Table table{"Wall time: " + time_text(profile.elapsed), {"share", "ms", "went to", "which is"}, 2};
  std::vector<Phase> phases;
  for (size_t phase = 0; phase < profile.phases.times.size(); ++phase) {
    if (profile.phases.times[phase] > 0) phases.push_back(static_cast<Phase>(phase));
  }
  std::ranges::stable_sort(phases, std::greater<>(), [&](Phase phase) { return profile.phases[phase]; });
  for (const Phase phase : phases) {
    const auto [name, meaning] = name_and_meaning(phase, profile.caller);
    table.rows.push_back({percentage(profile.phases[phase], profile.elapsed), figure(profile.phases[phase]),
                          std::string(name), std::string(meaning)});
  }
  return table;
}

std::vector<std::string> wall_notes(const ProfileData& profile) {
  std::vector<std::string> notes;
  double background = 0;
  for (const auto& [name, function] : profile.functions) background += function.optimizing;
  if (background > 0)
    notes.push_back(
        fmt::format("Apart from that, the compiler worked for {} in the background.", time_text(background)));
  if (profile.calling_threads > 1)
    notes.push_back(
        fmt::format("Calls came from {} threads. They share the wall time, and all other times are summed over them.",
                    profile.calling_threads));
  return notes;
}

// All the kernels, and then the few that leave the most time idle.
Table division_table(const ProfileData& profile) {
  constexpr size_t kMostShown = 5;
  const int threads = profile.imagined_threads;
  Table table{fmt::format("On {}", counted(threads, "thread")), {"busy", "ms", "barriers", "ops", "where"}, 3};
  std::vector<ProfileData::Step> steps;
  std::ranges::copy_if(profile.steps, std::back_inserter(steps), [](const auto& step) { return step.work > 0; });
  if (steps.empty()) return table;
  std::ranges::stable_sort(steps, {}, [&](const auto& step) { return step.work / threads - step.imagined_time; });
  ProfileData::Step all;
  for (const ProfileData::Step& step : steps)
    all.work += step.work, all.imagined_time += step.imagined_time, all.barriers += step.barriers;
  const auto add_row = [&](const ProfileData::Step& step, const std::string& ops, const std::string& place) {
    table.rows.push_back({fmt::format("{:.0f}%", 100 * step.work / threads / step.imagined_time),
                          figure(step.imagined_time), std::to_string(step.barriers), ops, place});
  };
  add_row(all, "all kernels", "");
  for (const ProfileData::Step& step : std::span(steps).first(std::min(steps.size(), kMostShown)))
    add_row(step, ops_of(*step.summary), short_place(*step.summary));
  return table;
}

std::vector<Table> tables_of(const ProfileData& profile, const Roofline& limits) {
  std::vector tables = {wall_table(profile),
                        causes_table(profile),
                        steps_table(profile, limits, false),
                        division_table(profile),
                        steps_table(profile, limits, true),
                        host_ops_table(profile),
                        incidents_table(profile),
                        functions_table(profile)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

std::vector<std::string> lines_of(const Table& table) {
  std::vector<Row> rows = {table.headings};
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  // One long list of ops should not push every other row's last column out of sight.
  constexpr size_t kWidest = 40;
  std::vector<size_t> widths(table.headings.size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], std::min(width_of(row[column]), kWidest));
  }
  std::vector<std::string> lines = {table.title};
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - std::min(width_of(row[column]), widths[column]), ' ');
      line += "  " + (column < table.numbers ? gap + row[column] : row[column] + gap);
    }
    std::ranges::replace(line, '\n', ' ');
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

std::string to_string(const Roofline& limits) {
  return fmt::format("This machine, with {}: {:.0f} GFLOP/s in float32, and {:.0f} GB/s from main memory.",
                     counted(limits.threads, "thread"), limits.gigaflops, limits.gigabytes);
}

std::string incidents_of(const ProfileData& profile) {
  const Table host_ops = host_ops_table(profile), incidents = incidents_table(profile);
  return printable((host_ops.rows.empty() ? "No op ran in PyTorch.\n" : to_string(host_ops)) +
                   (incidents.rows.empty() ? "" : "\n" + to_string(incidents)));
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return (c < ' ' && c != '\n' && c != '\t') || c == 0x7f; }, ' ');
  return text;
}

}  // namespace tiercel
