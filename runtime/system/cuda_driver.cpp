#include "runtime/system/cuda_driver.h"

#include <algorithm>
#include <atomic>

#include "jit/cuda/library.h"

namespace tiercel::cuda {
namespace {

// From cuda.h, which the build does not need. The tests' stand-in driver is compiled against it.
constexpr int kOutOfMemory = 2;
constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76;
constexpr int kPinned = 1, kOnDevice = 1, kReleaseThreshold = 4;
constexpr int kNonBlocking = 1, kCaptureInThisThread = 1;

struct PoolProperties {
  int allocation = kPinned, handles = 0, location = kOnDevice, ordinal;
  std::array<void*, 9> unused{};
};

struct KernelNode {
  void* function;
  std::array<int, 3> grid, block;
  unsigned shared_bytes;
  void** parameters;
  std::array<void*, 3> unused{};
};

// A CUdeviceptr is passed as a pointer is.
struct Api {
  Library library{places_of({{"driver", "libcuda.so.1"}}), "The CUDA driver"};
  int (*error_text)(int status, const char** text) = library["cuGetErrorString"];
  int (*initialize)(unsigned flags) = library["cuInit"];
  int (*device)(int* device, int ordinal) = library["cuDeviceGet"];
  int (*attribute)(int* value, int attribute, int device) = library["cuDeviceGetAttribute"];
  int (*retain_context)(void** context, int device) = library["cuDevicePrimaryCtxRetain"];
  int (*push_context)(void* context) = library["cuCtxPushCurrent_v2"];
  int (*pop_context)(void** context) = library["cuCtxPopCurrent_v2"];
  int (*synchronize_context)() = library["cuCtxSynchronize"];

  int (*create_pool)(void** pool, const PoolProperties*) = library["cuMemPoolCreate"];
  int (*set_pool)(void* pool, int attribute, void* value) = library["cuMemPoolSetAttribute"];
  int (*trim_pool)(void* pool, size_t kept_bytes) = library["cuMemPoolTrimTo"];
  int (*allocate)(void** memory, size_t bytes, void* pool, Stream) = library["cuMemAllocFromPoolAsync"];
  int (*free)(void* memory, Stream) = library["cuMemFreeAsync"];
  int (*copy)(std::byte* to, const std::byte* from, size_t bytes, Stream) = library["cuMemcpyDtoDAsync_v2"];
  int (*upload)(std::byte* to, const std::byte* from, size_t bytes, Stream) = library["cuMemcpyHtoDAsync_v2"];
  int (*download)(std::byte* to, const std::byte* from, size_t bytes, Stream) = library["cuMemcpyDtoHAsync_v2"];

  int (*load_module)(void** module, const void* image) = library["cuModuleLoadData"];
  int (*unload_module)(void* module) = library["cuModuleUnload"];
  int (*function)(void** function, void* module, const char* name) = library["cuModuleGetFunction"];
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                unsigned block_z, unsigned shared_bytes, Stream, void** parameters,
                void** extra) = library["cuLaunchKernel"];

  int (*create_stream)(Stream*, unsigned flags) = library["cuStreamCreate"];
  int (*destroy_stream)(Stream) = library["cuStreamDestroy_v2"];
  int (*synchronize)(Stream) = library["cuStreamSynchronize"];
  int (*is_capturing)(Stream, int* status) = library["cuStreamIsCapturing"];
  int (*begin_capture)(Stream, int mode) = library["cuStreamBeginCapture_v2"];
  int (*end_capture)(Stream, void** graph) = library["cuStreamEndCapture"];

  int (*create_graph)(void** graph, unsigned flags) = library["cuGraphCreate"];
  int (*add_kernel)(void** node, void* graph, void* const* after, size_t count,
                    const KernelNode*) = library["cuGraphAddKernelNode_v2"];
  int (*instantiate)(void** ready, void* graph, uint64_t flags) = library["cuGraphInstantiateWithFlags"];
  int (*launch_graph)(void* ready, Stream) = library["cuGraphLaunch"];
  int (*destroy_graph)(void* graph) = library["cuGraphDestroy"];
  int (*destroy_ready)(void* ready) = library["cuGraphExecDestroy"];
};

// Null until the first Gpu has been made, which is the only step that can fail to find the driver.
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

// For a destructor, which has nobody to tell of a failure.
template <typename Work>
void quietly_in(void* context, const Work& work) noexcept {
  if (api().push_context(context) != 0) return;
  work();
  api().pop_context(&context);
}

// The driver copies what these point to, and writes to none of it.
std::vector<void*> parameters_of(const KernelCall& call) {
  std::vector<void*> parameters(call.arguments.size());
  std::ranges::transform(call.arguments, parameters.begin(),
                         [](const int64_t& argument) { return const_cast<int64_t*>(&argument); });
  return parameters;
}

}  // namespace

const Gpu& Gpu::at(Device device) {
  return one_for<Gpu>(device, [&] { return new Gpu(device); });
}

Gpu::Gpu(Device device) : device_(device) {
  open_driver();
  check(api().initialize(0), "start");
  int handle = 0;
  check(api().device(&handle, device.ordinal), "find " + name_of(device));
  const auto attribute = [&](int which) {
    int value = 0;
    check(api().attribute(&value, which, handle), "describe its device");
    return value;
  };
  architecture_ = 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor);
  multiprocessors_ = attribute(kMultiprocessorCount);
  check(api().retain_context(&context_, handle), "make a context");
}

Gpu::Entered::Entered(const Gpu& gpu) { check(api().push_context(gpu.context_), "enter its context"); }

Gpu::Entered::~Entered() {
  void* popped = nullptr;
  api().pop_context(&popped);
}

std::shared_ptr<void> Gpu::owned(void* handle, std::function<void(void*)> release) const {
  return {handle, [context = context_, release = std::move(release)](void* held) {
            quietly_in(context, [&] { release(held); });
          }};
}

// It keeps what is freed, where the driver's own pool would give that back at each wait.
void* Gpu::pool() const {
  std::call_once(has_pool_, [&] {
    const PoolProperties properties{.ordinal = device_.ordinal};
    uint64_t everything = UINT64_MAX;
    check(api().create_pool(&pool_, &properties), "make a memory pool");
    check(api().set_pool(pool_, kReleaseThreshold, &everything), "make a memory pool");
  });
  return pool_;
}

std::shared_ptr<std::byte> Gpu::allocate(size_t bytes, Stream stream) const {
  const Entered entered(*this);
  // An atomic update of a narrow element takes the whole of its word.
  const size_t whole = std::max<size_t>((bytes + 3) / 4 * 4, 4);
  void* memory = nullptr;
  int status = api().allocate(&memory, whole, pool(), stream);
  if (status == kOutOfMemory) {
    wait_until_idle();
    check(api().trim_pool(pool(), 0), "empty its memory pool");
    status = api().allocate(&memory, whole, pool(), stream);
  }
  if (status != 0) check(status, fmt::format("allocate {} bytes", bytes));
  return std::static_pointer_cast<std::byte>(owned(memory, [stream](void* held) { api().free(held, stream); }));
}

Function Gpu::load(const std::string& cubin, const std::string& name) const {
  const Entered entered(*this);
  void *module = nullptr, *function = nullptr;
  check(api().load_module(&module, cubin.c_str()), "load a kernel");
  std::shared_ptr<void> owner = owned(module, api().unload_module);
  check(api().function(&function, module, name.c_str()), "find a kernel");
  return {std::move(owner), function};
}

void Gpu::launch(const KernelCall& call, Stream stream) const {
  const Entered entered(*this);
  check(api().launch(call.function, call.blocks, 1, 1, call.threads, 1, 1, call.shared_bytes, stream,
                     parameters_of(call).data(), nullptr),
        "launch a kernel");
}

void Gpu::copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) const {
  const Entered entered(*this);
  if (bytes > 0) check(api().copy(to, from, bytes, stream), "copy memory");
}

void Gpu::upload(std::byte* to, std::span<const std::byte> from, Stream stream) const {
  const Entered entered(*this);
  if (!from.empty()) check(api().upload(to, from.data(), from.size(), stream), "copy to the device");
  wait(stream);
}

void Gpu::download(std::span<std::byte> to, const std::byte* from, Stream stream) const {
  const Entered entered(*this);
  if (!to.empty()) check(api().download(to.data(), from, to.size(), stream), "copy from the device");
  wait(stream);
}

void Gpu::wait(Stream stream) const {
  const Entered entered(*this);
  check(api().synchronize(stream), "finish its work");
}

void Gpu::wait_until_idle() const noexcept {
  const std::lock_guard lock(capturing_);
  quietly_in(context_, api().synchronize_context);
}

Graph Gpu::instantiate(void* graph) const {
  void* ready = nullptr;
  check(api().instantiate(&ready, graph, 0), "prepare a graph");
  return owned(ready, api().destroy_ready);
}

Graph Gpu::chain(std::span<const KernelCall> calls) const {
  const Entered entered(*this);
  void *graph = nullptr, *last = nullptr;
  check(api().create_graph(&graph, 0), "make a graph");
  const std::shared_ptr<void> owner = owned(graph, api().destroy_graph);
  for (const KernelCall& call : calls) {
    std::vector<void*> parameters = parameters_of(call);
    const KernelNode node{call.function,
                          {call.blocks, 1, 1},
                          {call.threads, 1, 1},
                          static_cast<unsigned>(call.shared_bytes),
                          parameters.data()};
    void* const before = last;
    check(api().add_kernel(&last, graph, before ? &before : nullptr, before ? 1 : 0, &node), "add to a graph");
  }
  return instantiate(graph);
}

Graph Gpu::capture(const std::function<void(Stream)>& work) const {
  const Entered entered(*this);
  const std::lock_guard lock(capturing_);
  // The default stream cannot be captured.
  Stream stream = nullptr;
  check(api().create_stream(&stream, kNonBlocking), "make a stream");
  const std::shared_ptr<void> stream_owner = owned(stream, api().destroy_stream);
  check(api().begin_capture(stream, kCaptureInThisThread), "begin a graph");
  std::exception_ptr failure;
  try {
    work(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  void* graph = nullptr;
  const int status = api().end_capture(stream, &graph);
  const std::shared_ptr<void> owner = graph ? owned(graph, api().destroy_graph) : nullptr;
  if (failure) std::rethrow_exception(failure);
  check(status, "end a graph");
  return instantiate(graph);
}

void Gpu::launch(const Graph& graph, Stream stream) const {
  const Entered entered(*this);
  check(api().launch_graph(graph.get(), stream), "launch a graph");
}

bool Gpu::is_capturing(Stream stream) const {
  const Entered entered(*this);
  int status = 0;
  check(api().is_capturing(stream, &status), "describe a stream");
  return status != 0;
}

}  // namespace tiercel::cuda
