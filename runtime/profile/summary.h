// The printed profile: why the program took as long as it did, on one screen.
#pragma once

#include "runtime/profile/profile.h"
#include "runtime/profile/roofline.h"

namespace tiercel {

// At most 60 lines of 100 characters, whatever ran. Its end says what it leaves to the page and the trace.
std::string summary_of(const ProfileData& profile, const Roofline& limits);

}  // namespace tiercel
