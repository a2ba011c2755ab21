// A profile's totals, as tables of text. The terminal and the HTML page show the same ones.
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

// Empty ones are left out.
std::vector<Table> tables_of(const ProfileData& profile, const Roofline& limits);

std::string to_string(const Roofline& limits);
// For a terminal.
std::string to_string(const ProfileData& profile, const Roofline& limits);

// Only the ops run in PyTorch, and the events.
std::string incidents_of(const ProfileData& profile);

// Control characters, which a model's names could drive a terminal with, become spaces. Lines and tabs stay.
std::string printable(std::string text);

}  // namespace tiercel
