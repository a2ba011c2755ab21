// Tensors that see the same memory as complex numbers, as their conjugates, or as pairs of reals.
#pragma once

#include "runtime/values/host.h"

namespace tiercel {

// `Host::view`, where the view may differ from its base in those ways. The offset counts the view's own elements.
Tensor view_as(Tensor base, const TensorData& view, int64_t offset, bool detached, Host& host);

// The tensor itself, or a copy whose memory holds its elements.
Tensor without_conjugation(const Tensor& tensor, Host& host);

}  // namespace tiercel
