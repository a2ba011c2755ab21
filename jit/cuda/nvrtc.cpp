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

  explicit Nvrtc(int architecture)
      : library(places_of({"cu13", "libnvrtc.so.13"}, {"cuda_nvrtc", "libnvrtc.so.12"}, architecture), "NVRTC") {
    check(version(&release.first, &release.second));
    // pip's 13.0 has no path to its own second library.
    library.open_sibling(fmt::format("libnvrtc-builtins.so.{}.{}", release.first, release.second));
  }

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

  Library library;
  const char* (*error_text)(int) = library["nvrtcGetErrorString"];
  int (*version)(int* major, int* minor) = library["nvrtcVersion"];
  int (*create)(void** program, const char* source, const char* name, int headers, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(void** program) = library["nvrtcDestroyProgram"];
  int (*compile)(void* program, int count, const char* const* options) = library["nvrtcCompileProgram"];
  Size log_size = library["nvrtcGetProgramLogSize"], ptx_size = library["nvrtcGetPTXSize"],
       cubin_size = library["nvrtcGetCUBINSize"];
  Contents log = library["nvrtcGetProgramLog"], ptx = library["nvrtcGetPTX"], cubin = library["nvrtcGetCUBIN"];
  std::pair<int, int> release;
};

const Nvrtc& nvrtc_for(int architecture) {
  if (architecture < kLeastArchitectureOf13) {
    static const Nvrtc kForOldGpus(architecture);
    return kForOldGpus;
  }
  static const Nvrtc kInstance(architecture);
  return kInstance;
}

// A product and a sum must round on their own. Division and square roots are exact, and subnormals kept, by default.
std::vector<std::string> options_for(int architecture) {
  std::vector<std::string> options{fmt::format("--gpu-architecture=sm_{}", architecture),
                                   "--std=c++17",
                                   "--fmad=false",
                                   "--disable-warnings",
                                   "--ptxas-options=--verbose",
                                   "--modify-stack-limit=false"};
  // A hit in its own cache would leave no log.
  if (nvrtc_for(architecture).release >= std::pair(12, 9)) options.emplace_back("--no-cache");
  return options;
}

class Compilation {
 public:
  Compilation(const std::string& source, int architecture) : nvrtc_(nvrtc_for(architecture)) {
    void* made = nullptr;
    nvrtc_.check(nvrtc_.create(&made, (std::string(prelude()) + source).c_str(), "kernel.cu", 0, nullptr, nullptr));
    program_ = {made, [destroy = nvrtc_.destroy](void* held) { destroy(&held); }};
    const std::vector<std::string> options = options_for(architecture);
    std::vector<const char*> pointers;
    std::ranges::transform(options, std::back_inserter(pointers), &std::string::c_str);
    if (const int status = nvrtc_.compile(made, static_cast<int>(pointers.size()), pointers.data()))
      fail("NVRTC: {}: {}", nvrtc_.error_text(status), log());
  }

  std::string log() const { return text(nvrtc_.log_size, nvrtc_.log); }
  std::string ptx() const { return text(nvrtc_.ptx_size, nvrtc_.ptx); }
  std::string cubin() const { return nvrtc_.read(program_.get(), nvrtc_.cubin_size, nvrtc_.cubin); }

 private:
  std::string text(Nvrtc::Size size, Nvrtc::Contents contents) const {
    const std::string ended = nvrtc_.read(program_.get(), size, contents);
    return ended.substr(0, ended.find('\0'));
  }

  const Nvrtc& nvrtc_;
  std::shared_ptr<void> program_;
};

}  // namespace

Cubin cubin_of(const std::string& source, int architecture) {
  const auto [major, minor] = nvrtc_for(architecture).release;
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
