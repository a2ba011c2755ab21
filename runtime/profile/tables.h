// A profile's totals, as tables of text. The page shows them all, and the terminal the start of a few.
#pragma once

#include "runtime/profile/profile.h"
#include "runtime/profile/roofline.h"

namespace tiercel {

struct Table {
  std::string title;
  std::vector<std::string> headings;
  size_t numbers;  // the first columns, which are aligned to the right
  std::vector<std::vector<std::string>> rows;
};

// Which of the machine's limits a step is nearest to, and how near.
struct Bound {
  std::string_view by = "-";
  double share = -1;  // if no limit that was measured applies

  std::string share_text() const;
};

constexpr std::string_view kCausesTitle = "Why code was compiled again, or ran outside Tiercel";

Bound bound_of(const ProfileData::Step& step, const Roofline& limits);
// The kernels, or else the interpreter's ops, from the costliest down.
std::vector<const ProfileData::Step*> steps_by_time(const ProfileData& profile, bool interpreted);
std::string ops_of(const StepSummary& step);

Table wall_table(const ProfileData& profile);
// Sentences on what that leaves out, and on how it counts threads.
std::vector<std::string> wall_notes(const ProfileData& profile);
Table division_table(const ProfileData& profile);
// All of them, starting with the wall time. Empty ones are left out.
std::vector<Table> tables_of(const ProfileData& profile, const Roofline& limits);

// The title, the headings, and a line for each row.
std::vector<std::string> lines_of(const Table& table);
std::string to_string(const Roofline& limits);

// Only the ops run in PyTorch, and the events.
std::string incidents_of(const ProfileData& profile);

// Control characters, which a model's names could drive a terminal with, become spaces. Lines and tabs stay.
std::string printable(std::string text);

}  // namespace tiercel
