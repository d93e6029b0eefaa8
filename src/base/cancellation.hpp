#pragma once

#include <pthread.h>

#include <utility>

// No call into the library is a cancellation point. pthread_cancel() unwinds the thread, which aborts the
// process at a noexcept function, and would leave a request half made. So on an application's thread,
// whatever POSIX makes a cancellation point (I/O on a descriptor, a sleep, a condition variable, a join) and
// whatever callback we run is covered by one of these. The cancellation stays pending until the call has
// returned.

namespace verbena::base {

/// Disables this thread's cancellation until the end of the scope. It keeps `errno`, and may be nested.
class CancellationGuard {
 public:
  CancellationGuard() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  CancellationGuard(const CancellationGuard&) = delete;
  CancellationGuard& operator=(const CancellationGuard&) = delete;
  ~CancellationGuard() { ::pthread_setcancelstate(previous_, &previous_); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

template <typename Function, typename... Args>
auto uncancelled(Function&& function, Args&&... args) {
  const CancellationGuard guard;
  return std::forward<Function>(function)(std::forward<Args>(args)...);
}

}  // namespace verbena::base
