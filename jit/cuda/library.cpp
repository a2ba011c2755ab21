#include "jit/cuda/library.h"

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>

namespace tiercel::cuda {
namespace {

namespace fs = std::filesystem;

// Above Tiercel's own library lies either the folder of Python's packages, or a `lib` that holds it.
std::vector<fs::path> package_folders() {
  constexpr int kLevels = 3;
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&package_folders), &own);
  std::error_code error;
  fs::path folder = fs::weakly_canonical(own.dli_fname, error);
  std::vector<fs::path> folders;
  for (int level = 0; level < kLevels; ++level) {
    folders.push_back(folder = folder.parent_path());
    if (folder.filename() != "lib") continue;
    for (fs::directory_iterator each(folder, error), end; !error && each != end; each.increment(error)) {
      if (each->path().filename().string().starts_with("python")) folders.push_back(each->path() / "site-packages");
    }
  }
  return folders;
}

void* if_loaded(Release release) {
  for (const std::string& place : places_of({release})) {
    if (void* handle = dlopen(place.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return handle;
  }
  return nullptr;
}

// With no driver, kernels are only being compiled to be shown.
bool driver_runs_13() {
  void* driver = if_loaded({"driver", "libcuda.so.1"});
  auto* version_of = reinterpret_cast<int (*)(int*)>(driver ? dlsym(driver, "cuDriverGetVersion") : nullptr);
  int version = 0;
  return !version_of || version_of(&version) != 0 || version >= 13000;
}

}  // namespace

std::vector<std::string> places_of(const std::vector<Release>& releases) {
  std::vector<std::string> places;
  const char* chosen = std::getenv("TIERCEL_CUDA_LIBRARIES");
  for (const Release& release : releases) {
    if (chosen && *chosen) places.push_back(fs::path(chosen) / release.file);
  }
  for (const Release& release : releases) places.emplace_back(release.file);
  for (const fs::path& folder : package_folders()) {
    for (const auto& [package, file] : releases) places.push_back(folder / "nvidia" / package / "lib" / file);
  }
  for (const Release& release : releases) places.push_back(fs::path("/usr/local/cuda/lib64") / release.file);
  return places;
}

std::vector<std::string> places_of(Release of_13, Release of_12, int architecture) {
  if (architecture < kLeastArchitectureOf13 || !driver_runs_13()) return places_of({of_12});
  return if_loaded(of_12) && !if_loaded(of_13) ? places_of({of_12, of_13}) : places_of({of_13, of_12});
}

void Library::open_sibling(const std::string& file) const {
  std::array<char, PATH_MAX> folder{};
  if (dlinfo(handle_, RTLD_DI_ORIGIN, folder.data()) == 0)
    dlopen((fs::path(folder.data()) / file).c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace tiercel::cuda
