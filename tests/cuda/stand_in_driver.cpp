// The CUDA driver's stand-in, for one thread. Work waits in its stream until something waits for it, and what the real
// driver would refuse is refused.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/cuda/blocks.h"

// NOLINTBEGIN(performance-no-int-to-ptr): a CUdeviceptr is an integer
struct CUctx_st {
  int references = 0;
};

struct CUfunc_st {
  const stand_in::Entry* entry;
  bool cooperates;
};

struct CUmod_st {
  void* object;
  CUfunc_st function;
};

namespace {

constexpr unsigned kMostSharedBytes = 48 << 10, kStaticSharedBytes = 2 << 10, kMostParameterBytes = 4 << 10;

bool is_started = false;
CUctx_st primary;
std::vector<CUcontext> contexts;
std::map<CUdeviceptr, size_t> allocations;
std::set<CUfunction> functions;
std::map<CUstream, std::vector<std::function<void()>>> streams;

bool has_context() { return !contexts.empty() && primary.references > 0; }

bool is_allocated(CUdeviceptr start, size_t bytes) {
  auto after = allocations.upper_bound(start);
  return after != allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

size_t free_bytes() {
  const char* setting = std::getenv("STAND_IN_BYTES");
  size_t left = setting ? std::stoull(setting) : size_t{4} << 30;
  for (const auto& [start, bytes] : allocations) left -= bytes;
  return left;
}

CUresult enqueue_copy(CUstream stream, bool is_valid, void* to, const void* from, size_t bytes) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (!is_valid) return CUDA_ERROR_INVALID_VALUE;
  streams[stream].emplace_back([=] { std::memcpy(to, from, bytes); });
  return CUDA_SUCCESS;
}

void* on_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

}  // namespace

#pragma GCC visibility push(default)

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return (is_started = flags == 0) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 0;
  return !is_started ? CUDA_ERROR_NOT_INITIALIZED : ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// With one multiprocessor, a grid is small, and its threads stride.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 1, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return ++(*context = &primary)->references, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return --primary.references >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != &primary || primary.references == 0) return CUDA_ERROR_INVALID_CONTEXT;
  return contexts.push_back(context), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = contexts.back();
  return contexts.pop_back(), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  for (const auto& work : std::exchange(streams[stream], {})) work();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  for (const auto& [stream, work] : streams) cuStreamSynchronize(stream);
  return has_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

// Fresh memory holds NaNs.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  void* memory = nullptr;
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > free_bytes() || posix_memalign(&memory, 256, bytes) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  allocations[*address = reinterpret_cast<CUdeviceptr>(std::memset(memory, 0xff, bytes))] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (allocations.erase(address) == 0) return CUDA_ERROR_INVALID_VALUE;
  return std::free(on_host(address)), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueue_copy(stream, is_allocated(to, bytes) && is_allocated(from, bytes), on_host(to), on_host(from), bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return enqueue_copy(stream, is_allocated(to, bytes), on_host(to), from, bytes);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueue_copy(stream, is_allocated(from, bytes), to, on_host(from), bytes);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  void* object = dlopen(static_cast<const char*>(image), RTLD_NOW | RTLD_LOCAL);
  if (!object) return CUDA_ERROR_INVALID_IMAGE;
  return *module = new CUmod_st{object}, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  functions.erase(&module->function);
  dlclose(module->object);
  return delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto* entry =
      static_cast<const stand_in::Entry*>(dlsym(module->object, (std::string("entry_") + name).c_str()));
  if (!entry) return CUDA_ERROR_NOT_FOUND;
  module->function = {entry, *static_cast<const bool*>(dlsym(module->object, "cooperates"))};
  return functions.insert(*function = &module->function), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (!functions.contains(function)) return CUDA_ERROR_INVALID_HANDLE;
  const auto [entry, cooperates] = *function;
  if (grid_y * grid_z * block_y * block_z != 1) return CUDA_ERROR_NOT_SUPPORTED;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || std::cmp_greater(threads, entry->most_threads) || extra ||
      shared_bytes > kMostSharedBytes - kStaticSharedBytes || entry->parameters * 8U > kMostParameterBytes)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<long long> arguments(entry->parameters);
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::memcpy(&arguments[i], parameters[i], sizeof(long long));
    if (entry->is_pointer[i] && arguments[i] != 0 && !is_allocated(arguments[i], 0)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  streams[stream].emplace_back([=, held = *function] {
    stand_in::run_grid(*held.entry, arguments.data(), blocks, threads, shared_bytes, held.cooperates);
  });
  return CUDA_SUCCESS;
}

#pragma GCC visibility pop
// NOLINTEND(performance-no-int-to-ptr)
