// Any bytes as a .tir file.
#include "tests/fuzz/exercise.h"
#include "tests/zip_writer.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tiercel;
  Program program;
  if (!fuzz::attempt([&] { program = read_program({"fuzz.tir", bytes_holding({data, size})}); })) return 0;
  fuzz::require_reparse(program.graph);
  fuzz::call_briefly(std::move(program));
  return 0;
}
