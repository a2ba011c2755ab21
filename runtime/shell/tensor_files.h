// Tensors in NumPy's .npy files and in safetensors files. Reading copies them, and raises a FileError.
#pragma once

#include "runtime/model.h"

namespace tiercel {

// By the file's contents. The one tensor of a .npy file has no name.
NamedTensors read_tensors(const InputFile& file, Host& host);

// NumPy has no bfloat16, so that is written as float32, which holds it exactly.
void write_npy(const std::string& path, const TensorData& tensor);
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace tiercel
