// How the norm layers and their gradients divide a tensor.
#pragma once

#include "ir/scalar/strides.h"

namespace tiercel {

// The first of the trailing dimensions that `shape` names.
int first_normalized_dim(const Geometry& x, const Sizes& shape);
// With the channels split in two dimensions, of which the first counts the groups.
Geometry in_groups(const Geometry& x, int64_t groups);

}  // namespace tiercel
