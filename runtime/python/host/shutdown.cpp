#include "runtime/python/host/shutdown.h"

#include <cstdlib>
#include <exception>
#include <thread>

namespace tiercel::python {
namespace {

bool is_python_finalizing() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

}  // namespace

void sleep_instead_of_aborting() {
  static const std::thread::id kExiting = std::this_thread::get_id();
  static const std::terminate_handler kBefore = std::get_terminate();
  std::set_terminate([] {
    const bool was_ended =
        is_python_finalizing() && std::this_thread::get_id() != kExiting && !std::current_exception();
    if (was_ended) sleep_until_exit();
    kBefore();
    std::abort();
  });
}

}  // namespace tiercel::python
