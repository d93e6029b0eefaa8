#include "base/descriptor.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <thread>
#include <vector>

#include "base/cancellation.hpp"

namespace verbena::base {
namespace {

/// Which descriptor numbers are ours. Guarded by block_forks().
std::vector<bool>& owned_descriptors() {
  static std::vector<bool>* owned = nullptr;
  if (owned == nullptr) {
    constexpr std::size_t usual_limit = 1024;
    owned = new std::vector<bool>(usual_limit);
    on_fork_in_child([]() noexcept {
      for (std::size_t number = 0; number < owned->size(); ++number) {
        if ((*owned)[number]) {
          ::close(static_cast<int>(number));
        }
      }
      owned->clear();
    });
  }
  return *owned;
}

constinit std::atomic<bool> sets_descriptors_aside = false;

}  // namespace

void set_descriptors_aside() noexcept { sets_descriptors_aside = true; }

OpeningScope::OpeningScope(Numbering numbering) noexcept {
  constexpr rlim_t beyond_select = FD_SETSIZE;
  constexpr rlim_t highest_start = 1U << 16U;  // The kernel's table reaches to the highest number in use.
  if (rlimit limit{};
      numbering == Numbering::aside && sets_descriptors_aside && ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    const rlimit lifted{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
    if (limit.rlim_cur < limit.rlim_max && ::prlimit(0, RLIMIT_NOFILE, &lifted, &limit) == 0) {
      programs_limit_ = limit;
    }
    least_number_ = static_cast<int>(
        programs_limit_ ? std::clamp(limit.rlim_cur, beyond_select, highest_start) : beyond_select);
  }
  std::array<pollfd, 3> standard{{{STDIN_FILENO, 0, 0}, {STDOUT_FILENO, 0, 0}, {STDERR_FILENO, 0, 0}}};
  ::poll(standard.data(), standard.size(), 0);
  for (const pollfd& entry : standard) {
    // Reading or writing such a placeholder fails with EBADF, as if the number were still closed.
    const int placeholder = (entry.revents & POLLNVAL) != 0 ? ::open("/", O_PATH | O_CLOEXEC) : -1;
    if (placeholder > STDERR_FILENO) {
      ::close(placeholder);
    } else if (placeholder >= 0) {
      filled_.at(static_cast<std::size_t>(placeholder)) = true;
    }
  }
}

OpeningScope::~OpeningScope() {
  const int failure = errno;
  for (int number = 0; const bool filled : filled_) {
    if (filled && (::fcntl(number, F_GETFL) & O_PATH) != 0) {  // Unless dup2() has put a file there.
      ::close(number);
    }
    ++number;
  }
  // Should another thread have set the limit meanwhile, its choice stands.
  if (rlimit found{}; programs_limit_ && ::prlimit(0, RLIMIT_NOFILE, &*programs_limit_, &found) == 0 &&
                      found.rlim_cur != programs_limit_->rlim_max) {
    ::setrlimit(RLIMIT_NOFILE, &found);
  }
  errno = failure;
}

int OpeningScope::renumber(int number) const noexcept {
  const int moved =
      number >= 0 && number < least_number_ ? ::fcntl(number, F_DUPFD_CLOEXEC, least_number_) : -1;
  if (moved < 0) {
    return number;
  }
  ::close(number);
  return moved;
}

Descriptor::Descriptor(int number) {
  if (number >= 0 && number <= STDERR_FILENO) {  // It was opened outside a scope, as by recvmsg().
    ::close(std::exchange(number, ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }
  if (number < 0) {
    return;
  }
  try {
    std::vector<bool>& owned = owned_descriptors();
    const auto index = static_cast<std::size_t>(number);
    owned.resize(std::max(owned.size(), index + 1));
    owned[index] = true;
    number_ = number;
  } catch (const std::bad_alloc&) {
    ::close(number);
    errno = ENOMEM;
  }
}

Descriptor Descriptor::duplicate(int number) noexcept {
  return number < 0 ? Descriptor() : try_open([number] { return ::fcntl(number, F_DUPFD_CLOEXEC, 0); });
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  if (this != &other) {
    reset();
    number_ = std::exchange(other.number_, -1);
    stamp_ = other.stamp_;
  }
  return *this;
}

void Descriptor::reset() noexcept {
  const int number = std::exchange(number_, -1);
  if (number < 0 || stamp_.is_inherited()) {
    return;
  }
  const auto no_forks = block_forks();
  owned_descriptors()[static_cast<std::size_t>(number)] = false;
  ::close(number);
}

Signal::Signal()
    : descriptor_(
          Descriptor::open("create an eventfd", [] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {}

void Signal::raise() const noexcept { uncancelled(::eventfd_write, descriptor(), 1U); }

bool Signal::clear() const noexcept {
  eventfd_t count = 0;
  return uncancelled(::eventfd_read, descriptor(), &count) == 0;
}

timespec time_until(Deadline deadline) noexcept {
  const Deadline now = Clock::now();
  const std::chrono::nanoseconds left = std::max(deadline, now) - now;
  return {.tv_sec = left.count() / std::nano::den, .tv_nsec = left.count() % std::nano::den};
}

bool poll_until(std::span<pollfd> descriptors, Deadline deadline) noexcept {
  const CancellationGuard no_cancel;
  while (true) {
    const timespec left = time_until(deadline);
    const int ready = ::ppoll(descriptors.data(), descriptors.size(),
                              deadline == Deadline::max() ? nullptr : &left, nullptr);
    if (ready >= 0) {
      return ready > 0;
    }
    if (errno != EINTR) {
      // The kernel is out of memory, or the descriptor limit is below the size of the list. The caller looks
      // at its state as if it had been woken, and the pause keeps that from spinning.
      constexpr std::chrono::milliseconds pause{2};
      std::this_thread::sleep_until(std::min(deadline, Clock::now() + pause));
      return Clock::now() < deadline;
    }
  }
}

bool wait_readable(int descriptor, Deadline deadline) noexcept {
  pollfd watched{.fd = descriptor, .events = POLLIN, .revents = 0};
  return poll_until({&watched, 1}, deadline);
}

}  // namespace verbena::base
