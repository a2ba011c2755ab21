// Python ends a daemon thread that takes the GIL as the process exits, by unwinding it. That would run Tiercel's
// destructors without the GIL, and abort at the first `noexcept`. So such a thread sleeps where it is.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace tiercel::python {

namespace nb = nanobind;

[[noreturn]] inline void sleep_until_exit() {
  while (true) pause();
}

// PyTorch takes the GIL back in a destructor, even to make a view, and there the unwinding ends in `std::terminate`
// before it can be caught. The thread that runs Python's exit calls this.
void sleep_instead_of_aborting();

template <typename Work>
decltype(auto) sleeping_if_ended(const Work& work) {
  try {
    return work();
  } catch (abi::__forced_unwind&) {
    sleep_until_exit();
  }
}

// A function of Python's that the engine calls.
struct Helper {
  template <typename... Arguments>
  nb::object operator()(Arguments&&... arguments) const {
    return sleeping_if_ended([&] { return function(std::forward<Arguments>(arguments)...); });
  }

  nb::object function;
};

}  // namespace tiercel::python
