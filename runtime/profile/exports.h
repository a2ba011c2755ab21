// A profile as a file.
#pragma once

#include "runtime/profile/profile.h"
#include "runtime/profile/roofline.h"

namespace tiercel {

// In Chrome's trace event format, which Perfetto opens.
std::string chrome_trace(const ProfileData& profile);

// One page that needs no other file.
std::string html_page(const ProfileData& profile, const Roofline& limits);

// As one or the other, by the path's ending.
void save_profile(const ProfileData& profile, int threads, const std::string& path);

}  // namespace tiercel
