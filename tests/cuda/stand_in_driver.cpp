// The CUDA driver's stand-in. What the real driver would refuse is refused.
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "tests/cuda/blocks.h"
#include "tests/cuda/device.h"

#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

using stand_in::Work;

// NOLINTBEGIN(performance-no-int-to-ptr): a CUdeviceptr is an integer
struct CUctx_st {
  bool is_retained = false;
};

struct CUmemPoolHandle_st {};

struct CUfunc_st {
  const stand_in::Entry* entry;
  bool cooperates;
};

struct CUmod_st {
  void* object;
  CUfunc_st function;
};

struct CUgraph_st {
  std::vector<Work> steps;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::vector<Work> waiting;
  std::optional<CUgraph_st> captured;
  bool is_capture_spoilt = false;
  std::multimap<size_t, void*> freed;  // by size; later work on this stream may have it again
};

namespace {

constexpr unsigned kMostSharedBytes = 48 << 10, kStaticSharedBytes = 2 << 10, kMostParameterBytes = 4 << 10;

// Never destroyed, since a program may free its tensors as it exits.
struct State {
  bool is_started = false;
  CUctx_st primary;
  CUmemPoolHandle_st pool;
  CUstream_st default_stream;
  std::set<CUstream> streams = {&default_stream};
  std::map<const char*, size_t> allocations;
  size_t held_bytes = 0;
  std::set<CUfunction> functions;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

thread_local int entered = 0;

bool shares_memory() { return std::getenv("STAND_IN_SHARES_MEMORY") != nullptr; }
void* on_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

template <typename Call>
CUresult in_context(const Call& call) {
  const std::lock_guard lock(stand_in::mutex());
  return stand_in::has_context() ? call() : CUDA_ERROR_INVALID_CONTEXT;
}

template <typename Call>
CUresult on_stream(CUstream stream, const Call& call) {
  return in_context([&] {
    if (!stream) stream = &state().default_stream;
    if (!state().streams.contains(stream)) return stand_in::note("dead stream"), CUDA_ERROR_INVALID_HANDLE;
    return call(*stream);
  });
}

CUresult drain(CUstream_st& stream) {
  if (stream.captured) return stream.is_capture_spoilt = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  for (const Work& work : std::exchange(stream.waiting, {})) work();
  return CUDA_SUCCESS;
}

CUresult enqueue_copy(CUstream stream, bool is_valid, void* to, const void* from, size_t bytes) {
  return is_valid ? stand_in::enqueue(stream, [=] { std::memcpy(to, from, bytes); }) : CUDA_ERROR_INVALID_VALUE;
}

CUresult kernel_work(const CUDA_KERNEL_NODE_PARAMS& launch, Work& work) {
  if (!state().functions.contains(launch.func)) return CUDA_ERROR_INVALID_HANDLE;
  const stand_in::Entry* entry = launch.func->entry;
  const unsigned blocks = launch.gridDimX, threads = launch.blockDimX;
  if (launch.gridDimY * launch.gridDimZ * launch.blockDimY * launch.blockDimZ != 1) return CUDA_ERROR_NOT_SUPPORTED;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || std::cmp_greater(threads, entry->most_threads) ||
      launch.extra || launch.kern || launch.ctx || launch.sharedMemBytes > kMostSharedBytes - kStaticSharedBytes ||
      entry->parameters * 8U > kMostParameterBytes)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<long long> arguments(entry->parameters);
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::memcpy(&arguments[i], launch.kernelParams[i], sizeof(long long));
    if (entry->is_pointer[i] && arguments[i] != 0 && !stand_in::is_allocated(on_host(arguments[i]), 0))
      return CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  work = [=, held = *launch.func, bytes = launch.sharedMemBytes] {
    stand_in::run_grid(*held.entry, arguments.data(), blocks, threads, bytes, held.cooperates);
  };
  return CUDA_SUCCESS;
}

}  // namespace

namespace stand_in {

std::recursive_mutex& mutex() {
  static auto* const instance = new std::recursive_mutex;
  return *instance;
}

bool has_context() { return entered > 0; }

bool is_allocated(const void* start, size_t bytes) {
  const std::lock_guard lock(mutex());
  const auto* first = static_cast<const char*>(start);
  const auto after = state().allocations.upper_bound(first);
  return shares_memory() ||
         (after != state().allocations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second);
}

CUresult enqueue(CUstream stream, Work work) {
  return on_stream(stream, [&](CUstream_st& queue) {
    (queue.captured ? queue.captured->steps : queue.waiting).push_back(std::move(work));
    return shares_memory() && !queue.captured ? drain(queue) : CUDA_SUCCESS;
  });
}

void note(const std::string& line) {
  if (const char* folder = std::getenv("STAND_IN_FOLDER"))
    std::ofstream(std::string(folder) + "/log", std::ios::app) << line << '\n';
}

}  // namespace stand_in

using stand_in::is_allocated;
using stand_in::note;

#pragma GCC visibility push(default)

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  const char* given = std::getenv("STAND_IN_DRIVER_VERSION");
  return *version = given ? std::stoi(given) : CUDA_VERSION, CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return (state().is_started = flags == 0) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 0;
  return !state().is_started ? CUDA_ERROR_NOT_INITIALIZED : ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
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
  return (*context = &state().primary)->is_retained = true, CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != &state().primary || !context->is_retained) return CUDA_ERROR_INVALID_CONTEXT;
  return ++entered, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return in_context([&] { return *context = &state().primary, --entered, CUDA_SUCCESS; });
}

CUresult cuCtxSynchronize() {
  return in_context([] {
    note("wait for the device");
    CUresult status = CUDA_SUCCESS;
    for (CUstream stream : state().streams) status = std::max(status, drain(*stream));
    return status;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_NOT_SUPPORTED;
  return in_context([&] { return state().streams.insert(*stream = new CUstream_st), CUDA_SUCCESS; });
}

CUresult cuStreamDestroy(CUstream stream) {
  if (!stream) return CUDA_ERROR_INVALID_HANDLE;
  return on_stream(stream, [](CUstream_st& queue) {
    const CUresult status = drain(queue);
    state().default_stream.freed.merge(queue.freed);
    state().streams.erase(&queue);
    return delete &queue, status;
  });
}

CUresult cuStreamSynchronize(CUstream stream) { return note("wait"), on_stream(stream, drain); }

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* given) {
  const bool is_plain = given->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                        given->handleTypes == CU_MEM_HANDLE_TYPE_NONE &&
                        given->location.type == CU_MEM_LOCATION_TYPE_DEVICE && given->location.id == 0 &&
                        !given->win32SecurityAttributes && given->maxSize == 0 && given->usage == 0 &&
                        std::ranges::all_of(given->reserved, std::logical_not());
  return *pool = &state().pool, is_plain ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void*) {
  return pool == &state().pool && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS
                                                                                 : CUDA_ERROR_INVALID_VALUE;
}

// As the real one does, it keeps what a stream has yet to finish with.
CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) {
  return in_context([] {
    for (CUstream stream : state().streams) {
      if (!stream->waiting.empty()) continue;
      for (const auto& [bytes, memory] : std::exchange(stream->freed, {}))
        state().held_bytes -= bytes, std::free(memory);
    }
    return CUDA_SUCCESS;
  });
}

// Fresh memory holds NaNs, and freed memory is poisoned, each from its place in the stream.
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return on_stream(stream, [&](CUstream_st& queue) {
    if (pool != &state().pool || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    const char* setting = std::getenv("STAND_IN_BYTES");
    void* memory = nullptr;
    if (const auto found = queue.freed.lower_bound(bytes); found != queue.freed.end() && found->first == bytes) {
      memory = queue.freed.extract(found).mapped();
    } else if (state().held_bytes + bytes > (setting ? std::stoull(setting) : size_t{4} << 30) ||
               posix_memalign(&memory, 256, bytes) != 0) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    } else {
      state().held_bytes += bytes;
    }
    state().allocations[static_cast<char*>(memory)] = bytes;
    *address = reinterpret_cast<CUdeviceptr>(memory);
    return stand_in::enqueue(stream, [=] {
      if (&__asan_unpoison_memory_region) __asan_unpoison_memory_region(memory, bytes);
      std::memset(memory, 0xff, bytes);
    });
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return on_stream(stream, [&](CUstream_st& queue) {
    const auto freed = state().allocations.extract(static_cast<char*>(on_host(address)));
    if (!freed) return CUDA_ERROR_INVALID_VALUE;
    queue.freed.emplace(freed.mapped(), on_host(address));
    return stand_in::enqueue(stream, [=, bytes = freed.mapped()] {
      if (&__asan_poison_memory_region) __asan_poison_memory_region(on_host(address), bytes);
    });
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const bool is_valid = is_allocated(on_host(to), bytes) && is_allocated(on_host(from), bytes);
  return enqueue_copy(stream, is_valid, on_host(to), on_host(from), bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return enqueue_copy(stream, is_allocated(on_host(to), bytes), on_host(to), from, bytes);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueue_copy(stream, is_allocated(on_host(from), bytes), to, on_host(from), bytes);
}

// The real one may wait for the GPU's queue, and every Python thread would wait with it.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const auto holds_gil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  return in_context([&] {
    if (holds_gil) note(holds_gil() ? "load with the GIL" : "load");
    void* object = dlopen(static_cast<const char*>(image), RTLD_NOW | RTLD_LOCAL);
    return object ? (*module = new CUmod_st{object}, CUDA_SUCCESS) : CUDA_ERROR_INVALID_IMAGE;
  });
}

// A kernel that is still waiting in a stream then crashes.
CUresult cuModuleUnload(CUmodule module) {
  return in_context([&] {
    note("unload");
    state().functions.erase(&module->function);
    dlclose(module->object);
    return delete module, CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return in_context([&] {
    const auto* entry =
        static_cast<const stand_in::Entry*>(dlsym(module->object, (std::string("entry_") + name).c_str()));
    if (!entry) return CUDA_ERROR_NOT_FOUND;
    module->function = {entry, *static_cast<const bool*>(dlsym(module->object, "cooperates"))};
    return state().functions.insert(*function = &module->function), CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  return in_context([&] {
    Work work;
    const CUresult status = kernel_work(
        {function, blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, parameters, extra}, work);
    note(stream ? "launch on a stream" : "launch");
    return status == CUDA_SUCCESS ? stand_in::enqueue(stream, work) : status;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return on_stream(stream, [&](const CUstream_st& queue) {
    return *status = queue.captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return on_stream(stream, [&](CUstream_st& queue) {
    if (!stream || queue.captured) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    queue.captured.emplace();
    return mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return on_stream(stream, [&](CUstream_st& queue) {
    std::optional<CUgraph_st> captured = std::exchange(queue.captured, {});
    if (std::exchange(queue.is_capture_spoilt, false)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return captured ? (*graph = new CUgraph_st(std::move(*captured)), CUDA_SUCCESS) : CUDA_ERROR_ILLEGAL_STATE;
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return flags == 0 ? (*graph = new CUgraph_st, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

// A node's handle is its number. Only a chain is taken, since any other graph might run in any order.
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
  return in_context([&] {
    const auto last = reinterpret_cast<CUgraphNode>(graph->steps.size());
    if (last ? count != 1 || *after != last : count != 0) return CUDA_ERROR_NOT_SUPPORTED;
    const CUresult status = kernel_work(*launch, graph->steps.emplace_back());
    return *node = reinterpret_cast<CUgraphNode>(graph->steps.size()), status;
  });
}

CUresult cuGraphInstantiate(CUgraphExec* ready, CUgraph graph, unsigned long long flags) {
  return in_context(
      [&] { return flags == 0 ? (*ready = new CUgraphExec_st{*graph}, CUDA_SUCCESS) : CUDA_ERROR_NOT_SUPPORTED; });
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  note("graph");
  return stand_in::enqueue(stream, [steps = ready->steps] { std::ranges::for_each(steps, &Work::operator()); });
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return delete ready, CUDA_SUCCESS; }

#pragma GCC visibility pop
// NOLINTEND(performance-no-int-to-ptr)
