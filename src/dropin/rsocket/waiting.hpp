#pragma once

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>

#include "dropin/rsocket/rsocket.hpp"
#include "dropin/signals.hpp"
#include "verbena/sockets/selector.hpp"

// The calls that wait are cancellation points. A cancellation unwinds through them, so they are not
// `noexcept`, and do not catch everything.

namespace verbena::dropin {

/// The waiting of one call: it looks, and sleeps, until it finds something. It is made before any lock is
/// taken, since the program's signal handlers may run when it ends.
class Wait {
 public:
  /// Which signals end it: any that has a handler, as in poll(), or those that would end a read().
  enum class Like : std::uint8_t { poll, read };

  explicit Wait(Deadline deadline, Like like = Like::poll) noexcept : deadline_(deadline), like_(like) {}

  /// Returns the first result of `look()` that is not 0; or else 0 at the deadline, or -1 with `errno` set.
  /// In between it sleeps on `descriptors`.
  template <typename Look>
  int until_found(std::span<pollfd> descriptors, Look look) {
    while (true) {
      if (const int found = look(); found != 0 || is_over()) {
        return found;
      }
      if (sleep(descriptors) < 0) {
        return -1;
      }
    }
  }

  /// For `look`: Selector::select_now(), in whose spinning no signal gets lost.
  std::span<const SelectionKey> select(Selector& selector);
  /// Returns as poll() does.
  int sleep(std::span<pollfd> descriptors);

 private:
  [[nodiscard]] bool is_over() const noexcept {
    return deadline_ != Deadline::max() && Clock::now() >= deadline_;
  }

  Deadline deadline_;
  Like like_;
  HeldSignals signals_;
};

/// The Timeout that a count of `milliseconds` means to poll().
inline Timeout poll_timeout(int milliseconds) noexcept {
  return milliseconds < 0 ? forever : Timeout(std::chrono::milliseconds(milliseconds));
}

/// A time too long to count in microseconds is cut to one that is as good as for ever.
inline std::chrono::microseconds duration_of(const timeval& time) noexcept {
  constexpr std::int64_t longest = std::int64_t{1} << 40U;
  return std::chrono::seconds(std::min<std::int64_t>(time.tv_sec, longest)) +
         std::chrono::microseconds(std::min<std::int64_t>(time.tv_usec, longest));
}

/// What the kernel can wait on for a file that is no rsocket: its `number`, unless it is a repoll set.
int kernel_descriptor(File* file, int number);

/// Runs `body`, which may sleep. Returns what that does, or -1.
template <typename Body>
int waiting_call(const char* call, Body body) {
  ::pthread_testcancel();
  base::start_hiding_from_sanitizer();
  const base::HiddenFromSanitizer hidden;
  try {
    return body();
  } catch (const std::exception&) {
    start_logging();
    report_exception(call);
    return -1;
  }
}

/// The waits of one blocking call.
class BlockingWait {
 public:
  BlockingWait(const char* call, int number, Rsocket::Direction direction) noexcept
      : call_(call), number_(number), direction_(direction) {}

  /// Returns false, with `errno` set, if the call is to give up: for a signal that would end the same call on
  /// a kernel's socket, or for the socket's timeout.
  bool until_ready(const std::shared_ptr<Rsocket>& socket);

 private:
  const char* call_;
  int number_;
  Rsocket::Direction direction_;
  std::optional<Wait> wait_;
};

/// What one try at a call comes to.
struct Attempt {
  static Attempt failed(int number) noexcept { return {.value = -1, .failure = number}; }
  static Attempt would_block() noexcept { return failed(EAGAIN); }

  ssize_t value = 0;
  int failure = 0;
};

/// Repeats `attempt(socket)` for as long as that would block, and the socket and the `flags` allow a wait.
/// Returns its value, with `errno` set if it has failed.
template <typename Try>
ssize_t blocking_call(const char* call, int number, Rsocket::Direction direction, int flags, Try attempt) {
  ::pthread_testcancel();
  std::shared_ptr<Rsocket> socket;
  for (BlockingWait wait(call, number, direction);;) {
    Attempt outcome;
    const int refusal = status_call(call, [&] {
      if (!socket) {
        socket = file_as<Rsocket>(number);
      }
      outcome = socket->is_closed ? Attempt::failed(EBADF) : attempt(*socket);
      describe_result("{}", outcome.value);
    });
    if (refusal != 0) {
      return -1;
    }
    if (outcome.failure != EAGAIN || !socket->blocks() || (flags & MSG_DONTWAIT) != 0) {
      errno = outcome.failure != 0 ? outcome.failure : errno;
      return outcome.value;
    }
    if (!wait.until_ready(socket)) {
      return -1;
    }
  }
}

}  // namespace verbena::dropin
