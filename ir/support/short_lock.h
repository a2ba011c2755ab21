#pragma once

#include <pthread.h>

#include <mutex>

namespace tiercel {

// One lock for all of Tiercel's short critical sections. fork() takes it too, so a child never inherits it held by a
// thread that the child does not have.
class ShortLock {
 public:
  ShortLock() { lock(); }
  ~ShortLock() { unlock(); }
  ShortLock(const ShortLock&) = delete;
  ShortLock& operator=(const ShortLock&) = delete;

 private:
  static void lock() { shared().lock(); }
  static void unlock() { shared().unlock(); }
  static std::mutex& shared() {
    static std::mutex mutex;
    [[maybe_unused]] static const int kHandlers = pthread_atfork(lock, unlock, unlock);
    return mutex;
  }
};

}  // namespace tiercel
