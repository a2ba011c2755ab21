#include "runtime/cuda/driver.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "jit/cuda/library.h"

namespace tiercel::cuda {
namespace {

// From cuda.h, which the build does not need. The tests' stand-in driver is compiled against it.
constexpr int kOutOfMemory = 2;
constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76;

// A CUdeviceptr is passed as a pointer is.
struct Api {
  Library library{std::array<std::string, 1>{"libcuda.so.1"}, "The CUDA driver"};
  int (*error_text)(int status, const char** text) = library["cuGetErrorString"];
  int (*initialize)(unsigned flags) = library["cuInit"];
  int (*device)(int* device, int ordinal) = library["cuDeviceGet"];
  int (*attribute)(int* value, int attribute, int device) = library["cuDeviceGetAttribute"];
  int (*retain_context)(void** context, int device) = library["cuDevicePrimaryCtxRetain"];
  int (*release_context)(int device) = library["cuDevicePrimaryCtxRelease_v2"];
  int (*push_context)(void* context) = library["cuCtxPushCurrent_v2"];
  int (*pop_context)(void** context) = library["cuCtxPopCurrent_v2"];
  int (*allocate)(std::byte** memory, size_t bytes) = library["cuMemAlloc_v2"];
  int (*free)(std::byte* memory) = library["cuMemFree_v2"];
  int (*copy)(std::byte* to, const std::byte* from, size_t bytes, Stream) = library["cuMemcpyDtoDAsync_v2"];
  int (*upload)(std::byte* to, const std::byte* from, size_t bytes, Stream) = library["cuMemcpyHtoDAsync_v2"];
  int (*download)(std::byte* to, const std::byte* from, size_t bytes, Stream) = library["cuMemcpyDtoHAsync_v2"];
  int (*synchronize)(Stream) = library["cuStreamSynchronize"];
  int (*synchronize_context)() = library["cuCtxSynchronize"];
  int (*load_module)(void** module, const void* image) = library["cuModuleLoadData"];
  int (*unload_module)(void* module) = library["cuModuleUnload"];
  int (*function)(void** function, void* module, const char* name) = library["cuModuleGetFunction"];
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                unsigned block_z, unsigned shared_bytes, Stream, void** parameters,
                void** extra) = library["cuLaunchKernel"];
};

// Null until the first Device has been made, which is the only step that can fail to find the driver.
std::atomic<const Api*> opened = nullptr;

void open_driver() {
  static const Api kInstance;
  opened = &kInstance;
}

const Api& api() noexcept { return *opened; }

void check(int status, std::string_view doing) {
  if (status == 0) return;
  const char* text = nullptr;
  api().error_text(status, &text);
  fail(status == kOutOfMemory ? ErrorKind::Memory : ErrorKind::Runtime, "CUDA could not {}: {} (error {})", doing,
       text ? text : "unknown error", status);
}

class Current {
 public:
  explicit Current(void* context) { check(api().push_context(context), "enter its context"); }
  ~Current() {
    void* popped = nullptr;
    api().pop_context(&popped);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
};

// A destructor has nobody to tell of a failure. A broken context fails the next call too.
template <typename Release>
void release_when_idle(void* context, const Release& release) noexcept {
  if (api().push_context(context) != 0) return;
  api().synchronize_context();
  release();
  api().pop_context(&context);
}

}  // namespace

Device::Device(int ordinal) {
  open_driver();
  check(api().initialize(0), "start");
  check(api().device(&device_, ordinal), fmt::format("find device {}", ordinal));
  const auto attribute = [&](int which) {
    int value = 0;
    check(api().attribute(&value, which, device_), "describe its device");
    return value;
  };
  architecture_ = 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor);
  multiprocessors_ = attribute(kMultiprocessorCount);
  check(api().retain_context(&context_, device_), "make a context");
}

Device::~Device() { api().release_context(device_); }

Memory Device::allocate(size_t bytes) const {
  const Current current(context_);
  std::byte* memory = nullptr;
  // The driver refuses 0, and an atomic update of a narrow element takes the whole of its word.
  check(api().allocate(&memory, std::max<size_t>((bytes + 3) / 4 * 4, 4)), fmt::format("allocate {} bytes", bytes));
  return {memory, [context = context_](std::byte* held) { release_when_idle(context, [&] { api().free(held); }); }};
}

Function Device::load(const std::string& cubin, const std::string& name) const {
  const Current current(context_);
  void *module = nullptr, *function = nullptr;
  check(api().load_module(&module, cubin.c_str()), "load a kernel");
  std::shared_ptr<void> owner(
      module, [context = context_](void* held) { release_when_idle(context, [&] { api().unload_module(held); }); });
  check(api().function(&function, module, name.c_str()), "find a kernel");
  return {std::move(owner), function};
}

void Device::launch(const Function& function, int blocks, int threads, size_t shared_bytes,
                    std::span<int64_t> arguments, Stream stream) const {
  const Current current(context_);
  std::vector<void*> parameters(arguments.size());
  std::ranges::transform(arguments, parameters.begin(), [](int64_t& argument) { return &argument; });
  check(api().launch(function.get(), blocks, 1, 1, threads, 1, 1, shared_bytes, stream, parameters.data(), nullptr),
        "launch a kernel");
}

void Device::copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) const {
  const Current current(context_);
  if (bytes > 0) check(api().copy(to, from, bytes, stream), "copy memory");
}

void Device::upload(std::byte* to, std::span<const std::byte> from, Stream stream) const {
  const Current current(context_);
  if (!from.empty()) check(api().upload(to, from.data(), from.size(), stream), "copy to the device");
  check(api().synchronize(stream), "finish its work");
}

void Device::download(std::span<std::byte> to, const std::byte* from, Stream stream) const {
  const Current current(context_);
  if (!to.empty()) check(api().download(to.data(), from, to.size(), stream), "copy from the device");
  check(api().synchronize(stream), "finish its work");
}

}  // namespace tiercel::cuda
