// NVRTC's stand-in. Its "cubin" is the path of a shared object, which g++ makes of the same source, under the
// sanitizers that the process has.
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): nvrtc.h names it
  std::string source, object;
};

namespace {

std::string between(const std::string& text, const std::string& before, char after, size_t from) {
  const size_t start = text.find(before, from) + before.size();
  return text.substr(start, text.find(after, start) - start);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* nvrtcGetErrorString(nvrtcResult) { return "the stand-in failed"; }
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = *minor = 0, NVRTC_SUCCESS; }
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
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  const char* folder = std::getenv("STAND_IN_FOLDER");
  if (!folder || std::getenv("STAND_IN_NVRTC_FAILS")) return NVRTC_ERROR_INVALID_OPTION;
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
