#include "runtime/allocator.h"

#include <dlfcn.h>
#include <mimalloc.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <array>
#include <string>
#include <utility>

#include "ir/error.h"

namespace tiercel {
namespace {

// A larger block goes back to the allocator after each call.
constexpr size_t kMostKeptBytes = size_t{1} << 30;
constexpr size_t kHugePage = 2 << 20;

// Debian's mimalloc also defines malloc and operator new. Opened privately, it cannot capture the host's.
struct Mimalloc {
  Mimalloc() {
    // A wheel has its own copy, whose names tools/build_wheel.py has changed.
    void* library = dlopen("libmimalloc-tiercel.so", RTLD_NOW | RTLD_LOCAL);
    const std::string prefix = library ? "tiercel_bundled_" : "";
    if (!library) library = dlopen("libmimalloc.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library) fail("Tiercel needs mimalloc 2 (Debian's libmimalloc2.0): {}", dlerror());
    const auto find = [&](const char* name) { return dlsym(library, (prefix + name).c_str()); };
    malloc_aligned = reinterpret_cast<decltype(malloc_aligned)>(find("mi_malloc_aligned"));
    free = reinterpret_cast<decltype(free)>(find("mi_free"));
    collect = reinterpret_cast<decltype(collect)>(find("mi_collect"));
  }

  decltype(&mi_malloc_aligned) malloc_aligned;
  decltype(&mi_free) free;
  decltype(&mi_collect) collect;
};

const Mimalloc& mimalloc() {
  static const Mimalloc instance;
  return instance;
}

// mimalloc reserves no swap, so the system would grant it any size, and kill the process when that was used.
size_t all_memory() {
  static const size_t bytes = [] {
    struct sysinfo info{};
    return sysinfo(&info) == 0 ? (info.totalram + info.totalswap) * info.mem_unit : SIZE_MAX;
  }();
  return bytes;
}

thread_local std::array<Workspace::Block, 2> kept_blocks;

}  // namespace

void FreeBuffer::operator()(std::byte* memory) const { mimalloc().free(memory); }

Buffer allocate(size_t bytes) {
  void* memory = bytes <= all_memory() ? mimalloc().malloc_aligned(bytes, kAlignment) : nullptr;
  if (!memory) fail(ErrorKind::Memory, "out of memory: could not allocate {} bytes", bytes);
  return Buffer(static_cast<std::byte*>(memory));
}

void release_unused_memory() {
  kept_blocks[static_cast<size_t>(Workspace::Purpose::Routine)] = {};
  mimalloc().collect(true);
}

Workspace::Workspace(Purpose purpose, size_t bytes)
    : kept_(kept_blocks[static_cast<size_t>(purpose)]), block_(std::exchange(kept_, {})) {
  if (block_.bytes >= bytes) return;
  block_ = {};
  if (bytes > kHugePage) mimalloc().collect(true);
  block_ = {allocate(bytes), bytes};
  // Kernels stride through the arena, and a miss in the TLB is slow, above all in a virtual machine.
  void* start = data();
  if (std::align(kHugePage, kHugePage, start, bytes)) madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

Workspace::~Workspace() {
  if (block_.bytes <= kMostKeptBytes) kept_ = std::move(block_);
}

}  // namespace tiercel
