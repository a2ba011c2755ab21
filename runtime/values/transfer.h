// Moving tensors between the CPU and a GPU. Each move waits for the GPU.
#pragma once

#include "runtime/values/host.h"

namespace tiercel {

// From the CPU or to it, on the host's stream. The copy has the same strides.
Tensor copied(const TensorData& tensor, Device device, Host& host);

// The tensor, or those in a tuple or a dict, each left alone if it is already there. A dict is changed in place.
Value moved(Value value, Device device, Host& host);

// Until a GPU has done what the host's stream was given.
void wait_for(Device device, Host& host);

// Something that the CPU can read, for showing or saving it. It waits for all of a GPU's streams.
Tensor readable(const TensorData& tensor);

}  // namespace tiercel
