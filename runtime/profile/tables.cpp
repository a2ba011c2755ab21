#include "runtime/profile/tables.h"

#include <algorithm>
#include <cmath>

#include "ir/support/join.h"

namespace tiercel {
namespace {

using Row = std::vector<std::string>;

// Three digits or more, and never an exponent.
std::string figure(double value) {
  const int decimals = value > 0 ? std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 5) : 0;
  return fmt::format("{:.{}f}", value, decimals);
}

// "path/file.py:12 (code)" without its folders.
std::string short_place(const StepSummary& step) {
  std::string place = place_of(step);
  if (!step.chief || step.chief->source.starts_with("line ")) return place;
  const std::string& source = step.chief->source;
  return place.erase(place.size() - source.size(), source.substr(0, source.find(':')).rfind('/') + 1);
}

Table steps_table(const ProfileData& profile, const Roofline& limits, bool interpreted) {
  constexpr size_t kOfLimit = 6;
  Table table{interpreted ? "Ops on the interpreter" : "Kernels",
              // An op may take the interpreter several passes over its data.
              {"share", "ms", interpreted ? "passes" : "calls", "us each", "GB/s", "GFLOP/s", "of limit", "bound by",
               "tier", "function", "ops"},
              7};
  if (!interpreted) table.headings.emplace_back("where");
  std::vector<const ProfileData::Step*> steps;
  double total = 0;
  for (const ProfileData::Step& step : profile.steps) {
    if ((step.tier == Tier::Interpreter) != interpreted) continue;
    steps.push_back(&step);
    total += step.time;
  }
  std::ranges::stable_sort(steps, std::greater<>(), &ProfileData::Step::time);
  for (const ProfileData::Step* step : steps) {
    const double gigabytes = step->bytes / step->time / 1e6, gigaflops = step->flops / step->time / 1e6;
    const double of_memory = gigabytes / limits.gigabytes, of_compute = gigaflops / limits.gigaflops;
    table.rows.push_back({fmt::format("{:.1f}%", 100 * step->time / total), figure(step->time),
                          std::to_string(step->runs), figure(1e3 * step->time / static_cast<double>(step->runs)),
                          fmt::format("{:.1f}", gigabytes), fmt::format("{:.1f}", gigaflops),
                          fmt::format("{:.0f}%", 100 * std::max(of_memory, of_compute)),
                          of_compute > of_memory ? "compute"
                          : of_memory > 1        ? "cache"
                                                 : "memory",
                          std::string(name_of(step->tier)), step->function,
                          join(op_names(step->summary->origin), std::identity(), "+")});
    // The limits are the CPU's.
    if (step->tier == Tier::Cuda) table.rows.back()[kOfLimit] = table.rows.back()[kOfLimit + 1] = "-";
    if (!interpreted) table.rows.back().push_back(short_place(*step->summary));
  }
  return table;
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
    add_row(step, join(op_names(step.summary->origin), std::identity(), "+"), short_place(*step.summary));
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
  for (const auto& [name, tally] : profile.host_ops)
    table.rows.push_back({std::to_string(tally.count), tally.time > 0 ? figure(tally.time) : "", name, tally.remark});
  return table;
}

Table incidents_table(const ProfileData& profile) {
  Table table{"Events", {"times", "ms", "kind", "what"}, 2};
  for (const auto& [key, tally] : profile.incidents)
    table.rows.push_back(
        {std::to_string(tally.count), tally.time > 0 ? figure(tally.time) : "", std::string(key.first), key.second});
  return table;
}

size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

std::string to_string(const Table& table) {
  std::vector<Row> rows = {table.headings};
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  // One long list of ops should not push every other row's last column out of sight.
  constexpr size_t kWidest = 40;
  std::vector<size_t> widths(table.headings.size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], std::min(width_of(row[column]), kWidest));
  }
  std::string text = table.title + "\n";
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - std::min(width_of(row[column]), widths[column]), ' ');
      line += "  " + (column < table.numbers ? gap + row[column] : row[column] + gap);
    }
    std::ranges::replace(line, '\n', ' ');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace

std::vector<Table> tables_of(const ProfileData& profile, const Roofline& limits) {
  std::vector tables = {steps_table(profile, limits, false),
                        division_table(profile),
                        steps_table(profile, limits, true),
                        host_ops_table(profile),
                        incidents_table(profile),
                        functions_table(profile)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

std::string to_string(const Roofline& limits) {
  return fmt::format("This machine, with {}: {:.0f} GFLOP/s in float32, and {:.0f} GB/s from main memory.",
                     counted(limits.threads, "thread"), limits.gigaflops, limits.gigabytes);
}

std::string to_string(const ProfileData& profile, const Roofline& limits) {
  const std::vector<Table> tables = tables_of(profile, limits);
  if (tables.empty()) return "Nothing ran in Tiercel.\n";
  return printable(
      join(tables, [](const Table& table) { return to_string(table); }, "\n") + "\n" + to_string(limits) + "\n");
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
