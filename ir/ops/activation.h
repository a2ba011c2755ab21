// What activation functions share with their gradients.
#pragma once

#include "ir/scalar/expr.h"

namespace tiercel {

// The normal distribution's share below x. Far out it is exactly 0, as in eager.
Expr normal_share(const Expr& x);

}  // namespace tiercel
