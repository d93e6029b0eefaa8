#pragma once

#include <poll.h>
#include <sys/resource.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/errors.hpp"
#include "base/fork.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::base {

/// Where a new descriptor goes.
enum class Numbering : std::uint8_t {
  lowest,
  /// For those that the program never sees, and that there may be thousands of. After set_descriptors_aside()
  /// they go above its soft limit, as far as the hard one allows.
  aside,
};

/// For the drop-in. An adapter takes no descriptor for a queue pair, so its programs keep their limit low,
/// and count on numbers that select() takes.
void set_descriptors_aside() noexcept;

/// Surrounds a call that may open descriptors. It holds fork() off, and fills whichever of the numbers 0, 1
/// and 2 are closed: a program that still logs to one would write into the library's memory or sockets.
class OpeningScope {
 public:
  explicit OpeningScope(Numbering numbering = Numbering::lowest) noexcept;
  OpeningScope(const OpeningScope&) = delete;
  OpeningScope& operator=(const OpeningScope&) = delete;
  /// Keeps `errno`.
  ~OpeningScope();

  /// Moves what the call has opened to where it belongs, if there is room. It passes -1 on.
  [[nodiscard]] int renumber(int number) const noexcept;

 private:
  ForkBlock no_forks_ = block_forks();
  std::array<bool, 3> filled_{};
  int least_number_ = 0;
  std::optional<rlimit> programs_limit_;  // While it is lifted.
};

/// Owns a file descriptor, whose number is above 2. A forked child closes its copy at once: a living child
/// that held a socket open would hide its parent's death from the peer.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)), stamp_(other.stamp_) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor() { reset(); }

  /// Runs `call`, which returns a close-on-exec descriptor or -1, in an OpeningScope.
  /// On failure the result is empty and `errno` is as the call left it.
  template <typename Call>
  static Descriptor try_open(Call&& call, Numbering numbering = Numbering::lowest) {
    const OpeningScope scope(numbering);
    return Descriptor(scope.renumber(std::forward<Call>(call)()));
  }

  /// try_open() that throws.
  template <typename Call>
  static Descriptor open(std::string_view operation, Call&& call, Numbering numbering = Numbering::lowest) {
    Descriptor opened = try_open(std::forward<Call>(call), numbering);
    check_call(opened.number_, operation);
    return opened;
  }

  /// Empty if `number` is negative, or no descriptor is left.
  static Descriptor duplicate(int number) noexcept;

  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }
  void reset() noexcept;

 private:
  explicit Descriptor(int number);

  int number_ = -1;
  ProcessStamp stamp_;
};

/// A flag that can be polled: an eventfd that is readable from raise() until clear(). Thread-safe.
class Signal {
 public:
  Signal();

  void raise() const noexcept;
  /// Returns whether it was raised.
  bool clear() const noexcept;  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

/// Zero once it has passed.
timespec time_until(Deadline deadline) noexcept;

/// poll() that carries on after signals. Returns false if the deadline came first.
bool poll_until(std::span<pollfd> descriptors, Deadline deadline) noexcept;

/// poll_until() for one descriptor's input.
bool wait_readable(int descriptor, Deadline deadline) noexcept;

}  // namespace verbena::base
