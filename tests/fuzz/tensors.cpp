// Any bytes as a .npy file or a safetensors file.
#include "runtime/shell/tensor_files.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tiercel;
  // On the heap, where ASan sees a read past the end.
  std::vector<char> copy(data, data + size);
  fuzz::attempt([&] {
    for (const auto& named : read_tensors({"fuzz.npy", {std::as_writable_bytes(std::span(copy))}}, default_host()))
      for_each_offset(*named.second, [&](int64_t offset) { element_at(*named.second, offset); });
  });
  return 0;
}
