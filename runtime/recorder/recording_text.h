// A recording's guards and effects in words, one to a line.
#pragma once

#include "runtime/recorder/recording.h"

namespace tiercel {

std::vector<std::string> guard_lines(const Guards& guards);
std::vector<std::string> effect_lines(const Recording& recording);

}  // namespace tiercel
