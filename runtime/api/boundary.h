// What the C API's functions share: errors, options, tensors and models, as they cross from C.
#pragma once

#include "runtime/api/tiercel.h"
#include "runtime/model.h"

namespace tiercel::api {

class Misuse : public Error {
 public:
  explicit Misuse(const std::string& message) : Error(ErrorKind::Value, message) {}
};

// Keeps the message of the exception being handled. `otherwise` is for an Error with no status of its own.
tiercel_status status_of_exception(tiercel_status otherwise) noexcept;

template <typename Work>
tiercel_status guarded(tiercel_status otherwise, const Work& work) noexcept {
  try {
    work();
    return TIERCEL_OK;
  } catch (...) {
    return status_of_exception(otherwise);
  }
}

template <typename T>
T& required(T* pointer, std::string_view name) {
  if (!pointer) throw Misuse(fmt::format("`{}` is NULL", name));
  return *pointer;
}

struct Settings {
  explicit Settings(const char* text);

  Options options;
  int threads = 0;
};

// Over the same memory. Raises an InputError that has the name.
// It must be on the device, if one is given.
Tensor borrowed(const DLTensor& tensor, std::string_view name, std::optional<Device> device);

// It keeps its host alive.
std::shared_ptr<Model> model_of(const tiercel_model& model);

}  // namespace tiercel::api
