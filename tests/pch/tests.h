// Precompiled for the tests.
#include <gmock/gmock.h>

#include <random>

#include "tools/pch/common.h"
