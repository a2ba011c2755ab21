// Tiercel's own memory, from mimalloc.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace tiercel {

constexpr size_t kAlignment = 64;
constexpr size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

struct FreeBuffer {
  void operator()(std::byte* memory) const;
};

using Buffer = std::unique_ptr<std::byte, FreeBuffer>;

// Raises an Error that gives the size if there is no memory.
Buffer allocate(size_t bytes);

// Gives the system what this thread's interpreted calls left behind, which a plan will not use.
void release_unused_memory();
// And the blocks that any thread keeps, which may have been sized for a function that has gone.
void release_all_unused_memory();

// Working memory for one running call. A thread keeps its block for the next call, so that no call pays for fresh
// pages, and one that lacks a large block takes another thread's idle one. `Purpose` lets a routine have a block while
// the plan that called it has another.
class Workspace {
 public:
  enum class Purpose { Arena, Routine };

  Workspace(Purpose purpose, size_t bytes);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  std::byte* data() const { return block_->memory.get(); }

  struct Block {
    Buffer memory;
    size_t bytes = 0;
  };

  bool holds(const std::byte* address) const { return address >= data() && address < data() + block_->bytes; }
  // For a block that something may go on pointing into. The workspace is of no more use.
  std::unique_ptr<Block> surrender() { return std::move(block_); }

 private:
  std::atomic<Block*>& kept_;
  std::unique_ptr<Block> block_;
};

}  // namespace tiercel
