#include "runtime/api/boundary.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "ir/support/limits.h"
#include "runtime/shell/standalone.h"
#include "runtime/system/compiler_thread.h"
#include "runtime/values/dlpack.h"

namespace tiercel::api {
namespace {

constexpr int kMostThreads = 1024;

thread_local std::string last_message;
thread_local const char* last_error = "";

tiercel_status failed(tiercel_status status, const char* message) noexcept {
  try {
    last_error = (last_message = message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

bool has_countable_bytes(const TensorData& tensor) {
  long double last = 0;
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim)
    last += std::max(tensor.sizes[dim] - 1.0L, 0.0L) * tensor.strides[dim];
  return (last + 1) * size_of(tensor.dtype) <= INT64_MAX;
}

}  // namespace

tiercel_status status_of_exception(tiercel_status otherwise) noexcept {
  try {
    throw;
  } catch (const Misuse& error) {
    return failed(TIERCEL_ERROR_USAGE, error.what());
  } catch (const InputError& error) {
    return failed(TIERCEL_ERROR_INPUT, error.what());
  } catch (const Error& error) {
    return failed(error.kind() == ErrorKind::Memory     ? TIERCEL_ERROR_MEMORY
                  : error.kind() == ErrorKind::Internal ? TIERCEL_ERROR_INTERNAL
                                                        : otherwise,
                  error.what());
  } catch (const std::bad_alloc&) {
    return failed(TIERCEL_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(TIERCEL_ERROR_INTERNAL, error.what());
  } catch (...) {
    return failed(TIERCEL_ERROR_INTERNAL, "an unknown exception");
  }
}

Settings::Settings(const char* text) {
  std::string all = text ? text : "";
  std::erase(all, ' ');
  std::string device = "cpu";
  for (const auto part : std::views::split(all, ',')) {
    const std::string option(part.begin(), part.end());
    const std::string value = option.substr(option.find('=') + 1);
    if (option.starts_with("tier=") && (value == "auto" || std::ranges::count(kTierNames, value) > 0) &&
        value != name_of(Tier::Cuda)) {
      options.tier = tier_named(value);
    } else if (option == "freeze=true" || option == "freeze=false") {
      options.freezes_weights = value == "true";
    } else if (option == "tf32=true" || option == "tf32=false") {
      options.allows_tf32 = value == "true";
    } else if (option.starts_with("device=")) {
      device = value;
    } else if (const char* end = value.data() + value.size();
               !option.empty() &&
               (!option.starts_with("threads=") || std::from_chars(value.data(), end, threads).ptr != end ||
                threads < 1 || threads > kMostThreads)) {
      throw Misuse(
          fmt::format("'{}' is not an option; they are tier=auto|interpreter|baseline|optimized, threads=1..{}, "
                      "freeze=true|false, device=cpu|cuda|cuda:N and tf32=true|false",
                      option, kMostThreads));
    }
  }
  choose_device<Misuse>(options, device);
}

Tensor borrowed(const DLTensor& tensor, std::string_view name, std::optional<Device> device) {
  const auto require = [&](bool holds, std::string_view fault) {
    if (!holds) throw InputError(ErrorKind::Value, fmt::format("{} {}", name, fault));
  };
  const auto is_negative = [](int64_t value) { return value < 0; };
  const std::optional<DType> dtype = from_dlpack(tensor.dtype);
  const std::optional<Device> found = device_of(tensor);
  if (!found || found != device.value_or(*found))
    require(false, "is not on " + (device && device->is_gpu() ? name_of(*device) : "the CPU"));
  if (!dtype)
    require(false, fmt::format("has a dtype that Tiercel lacks: code {}, {} bits, {} lanes", tensor.dtype.code,
                               tensor.dtype.bits, tensor.dtype.lanes));
  if (tensor.ndim > limits::kMostDimensions)
    require(false, fmt::format("has no valid shape: it has more than {} dimensions", limits::kMostDimensions));
  require(tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape), "has no valid shape");
  auto result = std::make_shared<TensorData>(TensorData{
      static_cast<std::byte*>(tensor.data) + tensor.byte_offset, *dtype, {tensor.shape, tensor.shape + tensor.ndim}});
  require(std::ranges::none_of(result->sizes, is_negative), "has a negative size");
  result->device = *found;
  result->strides = row_major_strides(result->sizes);
  if (tensor.strides) result->strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  require(std::ranges::none_of(result->strides, is_negative), "has a negative stride; make it contiguous first");
  require(has_countable_bytes(*result), "has strides that overflow 64 bits");
  require(tensor.data || result->numel() == 0, "has no data");
  require(reinterpret_cast<uintptr_t>(result->data) % size_of(real_type(*dtype)) == 0, "is not aligned to its dtype");
  return result;
}

}  // namespace tiercel::api

using namespace tiercel;
using namespace tiercel::api;

const char* tiercel_version() { return TIERCEL_VERSION; }

const char* tiercel_last_error() { return last_error; }

tiercel_status tiercel_counter(const char* name, int64_t* value) {
  return guarded(TIERCEL_ERROR_INTERNAL, [&] {
    const std::string_view wanted = &required(name, "name");
    for (const auto& [known, number] : stats().flat()) {
      if (known == wanted) return void(required(value, "value") = number);
    }
    throw Misuse(fmt::format("there is no counter named '{}'", wanted));
  });
}

tiercel_status tiercel_wait() { return guarded(TIERCEL_ERROR_INTERNAL, wait_for_compilations); }
