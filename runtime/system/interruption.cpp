#include "runtime/system/interruption.h"

#include <utility>

#include "ir/support/error.h"

namespace tiercel {
namespace {

std::atomic<bool> interrupted = false;
thread_local bool is_interruptible = false;

}  // namespace

Interruptible::Interruptible() : is_outermost_(!std::exchange(is_interruptible, true)) {
  if (!is_outermost_) return;
  interrupted = false;
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &action, &before_);
}

Interruptible::~Interruptible() {
  if (!is_outermost_) return;
  sigaction(SIGINT, &before_, nullptr);
  is_interruptible = false;
}

StopSignal StopSignal::of_this_thread() {
  StopSignal signal;
  if (is_interruptible) signal.flag_ = &interrupted;
  return signal;
}

void StopSignal::stop() { fail(ErrorKind::Interrupt, "interrupted"); }

}  // namespace tiercel
