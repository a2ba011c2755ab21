// The only door to the CUDA Driver API. Every failure is raised, and running out of memory is ErrorKind::Memory.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "ir/scalar/device.h"

namespace tiercel::cuda {

// A CUstream. Null is the default one.
using Stream = void*;
// A CUfunction, which keeps its module loaded.
using Function = std::shared_ptr<void>;
// A CUgraphExec.
using Graph = std::shared_ptr<void>;

struct KernelCall {
  void* function;
  int blocks, threads;
  size_t shared_bytes;
  std::vector<int64_t> arguments;  // each a pointer, or the bits of a scalar
};

// A GPU, through its primary context, which PyTorch uses too. The calling thread's own context is left as it was.
class Gpu {
 public:
  // It lasts as long as the process.
  static const Gpu& at(Device device);

  // Makes the context this thread's, for a library that expects it to be.
  class Entered {
   public:
    explicit Entered(const Gpu& gpu);
    ~Entered();
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
  };

  Device device() const { return device_; }
  // As in 90, for sm_90.
  int architecture() const { return architecture_; }
  int multiprocessors() const { return multiprocessors_; }

  // From Tiercel's own pool, to which it returns once the stream has done the work given so far.
  std::shared_ptr<std::byte> allocate(size_t bytes, Stream stream) const;
  // Whoever launches it must see the device idle before letting go of it.
  Function load(const std::string& cubin, const std::string& name) const;

  void launch(const KernelCall& call, Stream stream) const;
  void copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) const;

  // These three wait for the stream.
  void upload(std::byte* to, std::span<const std::byte> from, Stream stream) const;
  void download(std::span<std::byte> to, const std::byte* from, Stream stream) const;
  void wait(Stream stream) const;
  // It reports no failure: a broken context fails the next call too.
  void wait_until_idle() const noexcept;

  // Of kernels that run one after another.
  Graph chain(std::span<const KernelCall> calls) const;
  // Of what `work` gives to a stream. Meanwhile, CUDA lets no other thread wait for the whole device.
  Graph capture(const std::function<void(Stream)>& work) const;
  void launch(const Graph& graph, Stream stream) const;
  // Whether its owner is making a graph of it, so that nothing may wait for it.
  bool is_capturing(Stream stream) const;

 private:
  explicit Gpu(Device device);

  void* pool() const;
  // What it makes is released inside the context.
  std::shared_ptr<void> owned(void* handle, std::function<void(void*)> release) const;
  Graph instantiate(void* graph) const;

  Device device_;
  void* context_ = nullptr;
  int architecture_ = 0, multiprocessors_ = 0;
  mutable std::once_flag has_pool_;
  mutable void* pool_ = nullptr;
  mutable std::mutex capturing_;
};

// One for each GPU, made at its first use and never destroyed.
template <typename T, typename Make>
T& one_for(Device device, const Make& make) {
  static auto* const mutex = new std::mutex;
  static auto* const made = new std::map<int, T*>;
  const std::lock_guard lock(*mutex);
  T*& found = (*made)[device.ordinal];
  return *(found ? found : found = make());
}

}  // namespace tiercel::cuda
