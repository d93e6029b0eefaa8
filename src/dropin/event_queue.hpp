#pragma once

#include <fcntl.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "base/sanitizers.hpp"
#include "base/signaled_list.hpp"
#include "dropin/boundary.hpp"
#include "dropin/signals.hpp"

namespace verbena::dropin {

/// For a sanitizer: destroying an object comes after the acknowledgements of its events.
inline constinit char acknowledgements = 0;

/// An object that events name. It may not go while the program has one that it has not acknowledged.
class EventSource {
 public:
  void count_taken(std::uint64_t count = 1) noexcept { add(static_cast<std::int64_t>(count)); }
  void acknowledge(std::uint32_t count) noexcept {
    base::publish_for_sanitizer(&acknowledgements);
    const base::HiddenFromSanitizer hidden;
    add(-std::int64_t{count});
  }
  void wait_for_acknowledgements(const char* call) {
    std::unique_lock lock(mutex_);
    const auto has_all = [this] { return unacknowledged_ <= 0; };
    constexpr std::chrono::seconds step{1};
    for (auto waited = step; !changed_.wait_for(lock, step, has_all); waited += step) {
      if (waited == 2 * step) {
        base::log(LogLevel::warning, "{}: waiting until {} events are acknowledged", call, unacknowledged_);
      }
      observe(software::happening::Stalled{call, static_cast<std::uint64_t>(unacknowledged_), waited});
    }
  }

 private:
  void add(std::int64_t count) noexcept {
    const std::scoped_lock lock(mutex_);
    unacknowledged_ += count;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t unacknowledged_ = 0;
};

/// Events behind a descriptor of the program's. Waiting acts as a read() of the kernel's does under
/// O_NONBLOCK, signals and thread cancellation. Thread-safe.
template <typename Event>
class EventQueue {
 public:
  struct Entry {
    EventSource* source;
    Event event;
  };

  [[nodiscard]] int descriptor() const noexcept { return list_.descriptor(); }

  [[nodiscard]] bool is_empty() noexcept {
    const std::scoped_lock lock(mutex_);
    return list_.events.empty();
  }

  enum class Showing : std::uint8_t {
    at_once,
    /// If the program spins on take(), it and those behind it are hidden until the next call has found
    /// nothing, or until reveal().
    after_next_look,
  };
  void push(EventSource& source, Event event, Showing showing = Showing::at_once) {
    constexpr std::uint32_t looks_of_spinner = 2;  // A program that empties the queue has one.
    const std::scoped_lock lock(mutex_);
    const bool is_first = list_.events.empty();
    list_.events.push_back({&source, std::move(event)});
    is_hiding_ |= showing == Showing::after_next_look && is_first && looks_in_vain_ >= looks_of_spinner;
    if (!is_hiding_) {
      list_.announce();
    }
  }
  void reveal() noexcept {
    const std::scoped_lock lock(mutex_);
    stop_hiding();
  }

  /// Once it is empty, taking fails with EIO.
  void close() noexcept {
    const std::scoped_lock lock(mutex_);
    list_.close();
  }

  /// Empty, with `errno` set, if a read would fail. A cancellation unwinds through this, so it is not
  /// `noexcept`.
  std::optional<Event> take() {
    const base::HiddenFromSanitizer hidden;
    if (stamp_.is_inherited()) {
      errno = EBADF;
      return std::nullopt;
    }
    ::pthread_testcancel();
    for (pollfd ready{.fd = descriptor(), .events = POLLIN, .revents = 0};;) {
      if (const std::scoped_lock lock(mutex_); !list_.events.empty()) {
        looks_in_vain_ = 0;
        if (stop_hiding() && !blocks()) {
          errno = EAGAIN;
          return std::nullopt;
        }
        Entry entry = std::move(list_.events.front());
        list_.events.pop_front();
        list_.update();
        entry.source->count_taken();
        return std::move(entry.event);
      } else if (list_.is_closed()) {  // NOLINT(readability-else-after-return): it needs the lock.
        errno = EIO;
        return std::nullopt;
      }
      const bool waits = blocks();
      looks_in_vain_ = waits ? 0 : looks_in_vain_ + 1;
      if (!waits || !poll_as_read_would({&ready, 1})) {
        errno = waits ? EINTR : EAGAIN;
        return std::nullopt;
      }
    }
  }

  /// Takes back the events of `source` that are still queued, or those of them that `matches`.
  std::list<Entry> withdraw(const EventSource& source) noexcept {
    return withdraw(source, [](const Event&) { return true; });
  }
  template <typename Matches>
  std::list<Entry> withdraw(const EventSource& source, Matches matches) noexcept {
    std::list<Entry> withdrawn;
    const std::scoped_lock lock(mutex_);
    is_hiding_ = false;
    list_.extract_if(withdrawn,
                     [&](const Entry& entry) { return entry.source == &source && matches(entry.event); });
    return withdrawn;
  }

 private:
  bool stop_hiding() noexcept {
    if (is_hiding_) {
      list_.announce();
    }
    return std::exchange(is_hiding_, false);
  }
  [[nodiscard]] bool blocks() const noexcept { return (::fcntl(descriptor(), F_GETFL) & O_NONBLOCK) == 0; }

  base::ProcessStamp stamp_;
  std::atomic<std::uint64_t> looks_in_vain_ = 0;  // In a row, and without blocking.
  std::mutex mutex_;
  bool is_hiding_ = false;
  base::SignaledList<Entry> list_;
};

}  // namespace verbena::dropin
