// Any bytes as a .pt2 file. Few changes get past the archive; pt2.cpp starts behind it.
#include "tests/fuzz/exercise.h"
#include "tests/zip_writer.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tiercel;
  fuzz::attempt([&] { read_program({"fuzz.pt2", bytes_holding({data, size})}); });
  return 0;
}
