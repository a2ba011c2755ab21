#include "jit/cuda/nvrtc.h"

#include <algorithm>

#include "ir/support/join.h"
#include "jit/code/disk_cache.h"
#include "jit/cuda/emitter.h"
#include "jit/cuda/library.h"

namespace tiercel::cuda {
namespace {

struct Nvrtc {
  using Size = int (*)(void* program, size_t* bytes);
  using Contents = int (*)(void* program, char* bytes);

  void check(int status) const {
    if (status != 0) fail("NVRTC: {}", error_text(status));
  }

  std::string read(void* program, Size size, Contents contents) const {
    size_t bytes = 0;
    check(size(program, &bytes));
    std::string text(bytes, '\0');
    check(contents(program, text.data()));
    return text;
  }

  Library library{places_of({{"cu13", "libnvrtc.so.13"}, {"cuda_nvrtc", "libnvrtc.so.12"}}), "NVRTC"};
  const char* (*error_text)(int) = library["nvrtcGetErrorString"];
  int (*version)(int* major, int* minor) = library["nvrtcVersion"];
  int (*create)(void** program, const char* source, const char* name, int headers, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(void** program) = library["nvrtcDestroyProgram"];
  int (*compile)(void* program, int count, const char* const* options) = library["nvrtcCompileProgram"];
  Size log_size = library["nvrtcGetProgramLogSize"], ptx_size = library["nvrtcGetPTXSize"],
       cubin_size = library["nvrtcGetCUBINSize"];
  Contents log = library["nvrtcGetProgramLog"], ptx = library["nvrtcGetPTX"], cubin = library["nvrtcGetCUBIN"];
};

const Nvrtc& nvrtc() {
  static const Nvrtc kInstance;
  return kInstance;
}

// A product and a sum must round on their own. Division and square roots are exact, and subnormals kept, by default.
std::vector<std::string> options_for(int architecture) {
  return {fmt::format("--gpu-architecture=sm_{}", architecture), "--std=c++17", "--fmad=false", "--disable-warnings",
          "--ptxas-options=--verbose"};
}

class Compilation {
 public:
  Compilation(const std::string& source, int architecture) {
    void* made = nullptr;
    nvrtc().check(nvrtc().create(&made, (std::string(prelude()) + source).c_str(), "kernel.cu", 0, nullptr, nullptr));
    program_ = {made, [](void* held) { nvrtc().destroy(&held); }};
    const std::vector<std::string> options = options_for(architecture);
    std::vector<const char*> pointers;
    std::ranges::transform(options, std::back_inserter(pointers), &std::string::c_str);
    if (const int status = nvrtc().compile(made, static_cast<int>(pointers.size()), pointers.data()))
      fail("NVRTC: {}: {}", nvrtc().error_text(status), log());
  }

  std::string log() const { return text(nvrtc().log_size, nvrtc().log); }
  std::string ptx() const { return text(nvrtc().ptx_size, nvrtc().ptx); }
  std::string cubin() const { return nvrtc().read(program_.get(), nvrtc().cubin_size, nvrtc().cubin); }

 private:
  std::string text(Nvrtc::Size size, Nvrtc::Contents contents) const {
    const std::string ended = nvrtc().read(program_.get(), size, contents);
    return ended.substr(0, ended.find('\0'));
  }

  std::shared_ptr<void> program_;
};

}  // namespace

Cubin cubin_of(const std::string& source, int architecture) {
  int major = 0, minor = 0;
  nvrtc().check(nvrtc().version(&major, &minor));
  const std::string key = fmt::format("NVRTC {}.{} {}\n{}{}", major, minor,
                                      join(options_for(architecture), std::identity()), prelude(), source);
  const DiskCache cache = DiskCache::from_environment();
  if (std::optional<std::string> found = cache.find(key)) return {std::move(*found), false};
  std::string cubin = Compilation(source, architecture).cubin();
  cache.add(key, cubin);
  return {std::move(cubin), true};
}

std::string ptx_of(const std::string& source, int architecture) {
  const Compilation compilation(source, architecture);
  return fmt::format("/*\n{}*/\n{}", compilation.log(), compilation.ptx());
}

}  // namespace tiercel::cuda
