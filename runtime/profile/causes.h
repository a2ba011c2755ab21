// Why code was compiled again or ran outside Tiercel, with repeats grouped, and what to do about each.
#pragma once

#include "runtime/profile/profile.h"

namespace tiercel {

struct Cause {
  std::string_view kind;
  std::string what, place;  // of the costliest of its repeats
  std::string_view remedy;
  int64_t count = 0;
  double time = 0;
};

// The worst of each kind comes first, so that a flood of one kind hides no other.
std::vector<Cause> causes_of(const ProfileData& profile);

}  // namespace tiercel
