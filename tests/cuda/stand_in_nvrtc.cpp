// NVRTC's stand-in. Its "cubin" is the path of a shared object, which g++ makes of the same source, under the
// sanitizers that the process has.
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <tuple>

#include "tests/cuda/device.h"

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): nvrtc.h names it
  std::string source, object;
};

namespace {

std::string between(const std::string& text, const std::string& before, char after, size_t from) {
  const size_t start = text.find(before, from) + before.size();
  return text.substr(start, text.find(after, start) - start);
}

// STAND_IN_NVRTC_VERSION has it play one release, with that release's demands and side effects.
std::pair<int, int> release() {
  std::pair played(0, 0);
  if (const char* given = std::getenv("STAND_IN_NVRTC_VERSION"))
    played = {std::stoi(given), std::stoi(std::strchr(given, '.') + 1)};
  return played;
}

nvrtcResult play_release(std::span<const char* const> options) {
  const auto has = [&](std::string_view option) { return std::ranges::count(options, option) > 0; };
  const bool has_cache = release() >= std::pair(12, 9);
  if (has("--no-cache") && !has_cache) return NVRTC_ERROR_INVALID_OPTION;
  // As pip's 13.0 does, it opens this by name alone.
  const std::string builtins = std::string("libnvrtc-builtins.so.") + std::getenv("STAND_IN_NVRTC_VERSION");
  if (!dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL)) return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
  stand_in::note("compile");
  if (!has("--modify-stack-limit=false")) stand_in::note("lift the stack's limit");
  if (has_cache && !has("--no-cache")) stand_in::note("use NVRTC's cache");
  return NVRTC_SUCCESS;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* nvrtcGetErrorString(nvrtcResult) { return "the stand-in failed"; }
nvrtcResult nvrtcVersion(int* major, int* minor) { return std::tie(*major, *minor) = release(), NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t* size) { return *size = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char* log) { return *log = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return *size = program->object.size(), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return program->object.copy(cubin, std::string::npos), NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int, const char* const*,
                               const char* const*) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

// It leaves the source in STAND_IN_FOLDER, for the real NVRTC to compile too.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  const char* folder = std::getenv("STAND_IN_FOLDER");
  if (!folder || std::getenv("STAND_IN_NVRTC_FAILS")) return NVRTC_ERROR_INVALID_OPTION;
  if (release().first > 0) {
    if (const nvrtcResult status = play_release(std::span(options, count))) return status;
  }
  const std::string& source = program->source;
  const std::string stem = std::string(folder) + "/" + std::to_string(std::hash<std::string>()(source));
  const size_t kernel = source.rfind("__global__");
  const std::string name = between(source, ") ", '(', kernel);
  bool cooperates = false;
  for (const char* sign : {"__sync", "reduce_team<", "scan_team<32"})
    cooperates = cooperates || source.find(sign, kernel) != std::string::npos;
  std::ofstream(stem + ".cu") << source;
  std::ofstream(stem + ".cpp") << "#include \"" STAND_IN_SOURCES "/device_builtins.inc\"\n"
                               << source << "extern \"C\" {\nstand_in::Entry entry_" << name << " = entry_of<" << name
                               << ">(" << name << ", " << between(source, "__launch_bounds__(", ')', kernel)
                               << ");\nbool cooperates = " << cooperates << ";\n}\n";
  // A fiber's stack is not one that AddressSanitizer knows.
  const std::string checks =
      dlsym(RTLD_DEFAULT, "__asan_init") ? "address,alignment --param asan-stack=0" : "alignment";
  const std::string command =
      "LD_PRELOAD= g++ -std=c++20 -w -shared -fPIC -fuse-ld=mold -ffp-contract=off -fsanitize-undefined-trap-on-error "
      "-fsanitize=" +
      checks + " '" + stem + ".cpp' -o '" + stem + ".so'";
  program->object = stem + ".so";
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}
}
#pragma GCC visibility pop
