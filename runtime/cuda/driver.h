// The only door to the CUDA Driver API. Every failure is raised, and running out of memory is ErrorKind::Memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace tiercel::cuda {

// A CUstream. Null is the default one.
using Stream = void*;
// Freeing it waits for the work that uses it.
using Memory = std::shared_ptr<std::byte>;
// A CUfunction, which keeps its module loaded.
using Function = std::shared_ptr<void>;

// A GPU, through its primary context, which PyTorch uses too. The calling thread's own context is left as it was. It
// must outlive what it makes.
class Device {
 public:
  explicit Device(int ordinal);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // As in 90, for sm_90.
  int architecture() const { return architecture_; }
  int multiprocessors() const { return multiprocessors_; }

  Memory allocate(size_t bytes) const;
  Function load(const std::string& cubin, const std::string& name) const;

  // Each argument is a pointer, or the bits of a scalar.
  void launch(const Function& function, int blocks, int threads, size_t shared_bytes, std::span<int64_t> arguments,
              Stream stream) const;
  void copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) const;
  // These two wait for the stream.
  void upload(std::byte* to, std::span<const std::byte> from, Stream stream) const;
  void download(std::span<std::byte> to, const std::byte* from, Stream stream) const;

 private:
  int device_ = 0;
  void* context_ = nullptr;
  int architecture_ = 0, multiprocessors_ = 0;
};

}  // namespace tiercel::cuda
