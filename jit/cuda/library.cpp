#include "jit/cuda/library.h"

#include <cstdlib>
#include <filesystem>

namespace tiercel::cuda {
namespace {

namespace fs = std::filesystem;

// Above Tiercel's own library lies either the folder of Python's packages, or a `lib` that holds it.
std::vector<fs::path> package_folders() {
  constexpr int kLevels = 3;
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&places_of), &own);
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

}  // namespace

std::vector<std::string> places_of(std::initializer_list<Release> releases) {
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

}  // namespace tiercel::cuda
