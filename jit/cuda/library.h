// A library that is opened at run time, so that one build runs with CUDA and without.
#pragma once

#include <dlfcn.h>

#include <span>
#include <vector>

#include "ir/support/error.h"

namespace tiercel::cuda {

// A library's file, and the folder that pip gives it under `nvidia`.
struct Release {
  const char *package, *file;
};

// Where to look, in order: in TIERCEL_CUDA_LIBRARIES, on the system's own paths, beside PyTorch in the environment that
// Tiercel is installed in, and in the CUDA toolkit.
std::vector<std::string> places_of(const std::vector<Release>& releases);

// CUDA 13 dropped older GPUs.
constexpr int kLeastArchitectureOf13 = 75;

// The same for a library of CUDA 13 or 12. One that is loaded already comes first, and 13 needs a driver of its own
// age.
std::vector<std::string> places_of(Release of_13, Release of_12, int architecture);

// It is never closed.
class Library {
 public:
  // The first of `files` that opens. `what` names it if none does.
  Library(std::span<const std::string> files, std::string_view what) {
    for (size_t i = 0; i < files.size() && !handle_; ++i) handle_ = dlopen(files[i].c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle_) fail("{} was not found: {} cannot be opened", what, files.front());
  }

  // Converts to a pointer to a function of any type.
  struct Symbol {
    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }

    void* address;
  };

  Symbol operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) fail("this version of CUDA is too old: it lacks {}", name);
    return {address};
  }

  // Opens a file in its own folder, if there is one, so that it can find that file by name.
  void open_sibling(const std::string& file) const;

 private:
  void* handle_ = nullptr;
};

}  // namespace tiercel::cuda
