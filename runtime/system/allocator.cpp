#include "runtime/system/allocator.h"

#include <mimalloc.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <array>
#include <cstdlib>
#include <set>
#include <utility>

#include "ir/support/error.h"
#include "ir/support/short_lock.h"
#include "jit/policy.h"

#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier): GCC 12 lacks it
#endif

namespace tiercel {
namespace {

constexpr size_t kHugePage = 2 << 20;

// A sanitizer sees only the system's allocator.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || __has_feature(address_sanitizer) || \
    __has_feature(thread_sanitizer)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

void* allocate_aligned(size_t bytes) {
  if (!kIsSanitized) return mi_malloc_aligned(bytes, kAlignment);
  void* memory = nullptr;
  return posix_memalign(&memory, kAlignment, bytes) == 0 ? memory : nullptr;
}

// mimalloc reserves no swap, so the system would grant it any size, and kill the process when that was used.
size_t all_memory() {
  static const size_t bytes = [] {
    struct sysinfo info{};
    return sysinfo(&info) == 0 ? (info.totalram + info.totalswap) * info.mem_unit : SIZE_MAX;
  }();
  return bytes;
}

// A thread's idle blocks, a small and a large one for each purpose. Any thread may take them away.
using KeptBlocks = std::array<std::atomic<Workspace::Block*>, 4>;

// Only large blocks are shared, so a brief call takes no lock.
bool is_large(size_t bytes) { return bytes > kHugePage; }
size_t place_of(Workspace::Purpose purpose, bool large) { return 2 * static_cast<size_t>(purpose) + large; }

std::set<KeptBlocks*>& of_all_threads() {
  static auto* const all = new std::set<KeptBlocks*>;
  return *all;
}

// They are on the heap, since a forked child reuses the storage of the threads that it does not have.
class OwnBlocks {
 public:
  OwnBlocks() {
    const ShortLock lock;
    of_all_threads().insert(blocks_.get());
  }
  ~OwnBlocks() {
    const ShortLock lock;
    of_all_threads().erase(blocks_.get());
    for (const Workspace::Block* block : *blocks_) delete block;
  }
  OwnBlocks(const OwnBlocks&) = delete;
  OwnBlocks& operator=(const OwnBlocks&) = delete;

  std::atomic<Workspace::Block*>& operator[](size_t place) { return (*blocks_)[place]; }

 private:
  std::unique_ptr<KeptBlocks> blocks_ = std::make_unique<KeptBlocks>();
};

OwnBlocks& own_blocks() {
  thread_local OwnBlocks blocks;
  return blocks;
}

std::unique_ptr<Workspace::Block> take_idle_block(size_t place) {
  const ShortLock lock;
  for (KeptBlocks* blocks : of_all_threads()) {
    if (Workspace::Block* block = (*blocks)[place].exchange(nullptr)) return std::unique_ptr<Workspace::Block>(block);
  }
  return nullptr;
}

}  // namespace

void FreeBuffer::operator()(std::byte* memory) const { kIsSanitized ? std::free(memory) : mi_free(memory); }

Buffer allocate(size_t bytes) {
  void* memory = bytes <= all_memory() ? allocate_aligned(bytes) : nullptr;
  if (!memory) fail(ErrorKind::Memory, "out of memory: could not allocate {} bytes", bytes);
  return Buffer(static_cast<std::byte*>(memory));
}

void release_unused_memory() {
  for (const bool large : {false, true})
    delete own_blocks()[place_of(Workspace::Purpose::Routine, large)].exchange(nullptr);
  mi_collect(true);
}

void release_all_unused_memory() {
  {
    const ShortLock lock;
    for (KeptBlocks* blocks : of_all_threads()) {
      for (std::atomic<Workspace::Block*>& kept : *blocks) delete kept.exchange(nullptr);
    }
  }
  mi_collect(true);
}

Workspace::Workspace(Purpose purpose, size_t bytes)
    : kept_(own_blocks()[place_of(purpose, is_large(bytes))]), block_(kept_.exchange(nullptr)) {
  if (block_ && block_->bytes >= bytes) return;
  block_ = nullptr;
  if (is_large(bytes)) {
    // One that is too small is freed, so there are never more blocks than calls have run at once.
    while ((block_ = take_idle_block(place_of(purpose, true)))) {
      if (block_->bytes >= bytes) return;
    }
    mi_collect(true);
  }
  block_ = std::make_unique<Block>(allocate(bytes), bytes);
  // Kernels stride through the arena, and a miss in the TLB is slow, above all in a virtual machine.
  void* start = data();
  if (std::align(kHugePage, kHugePage, start, bytes)) madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

Workspace::~Workspace() {
  if (block_ && block_->bytes <= policy::kMostKeptArenaBytes) delete kept_.exchange(block_.release());
}

}  // namespace tiercel
