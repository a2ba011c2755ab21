#include "runtime/threads.h"

#include <pthread.h>

namespace tiercel {
namespace {

bool is_forked_child = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

}  // namespace

int usable_threads(int wanted) { return is_forked_child ? 1 : std::max(wanted, 1); }

}  // namespace tiercel
