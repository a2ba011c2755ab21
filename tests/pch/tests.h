// Precompiled for the tests.
#pragma once

#include <gmock/gmock.h>

#include <random>

#include "tools/pch/common.h"
