#pragma once

#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "base/descriptor.hpp"
#include "base/sanitizers.hpp"
#include "dropin/boundary.hpp"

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
    if (!changed_.wait_for(lock, std::chrono::seconds(2), has_all)) {
      base::log(LogLevel::warning, "{}: waiting until {} events are acknowledged", call, unacknowledged_);
      changed_.wait(lock, has_all);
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

/// Events behind a descriptor of the program's. Waiting is a read() of that, so it acts as with the kernel's
/// under O_NONBLOCK, signals and thread cancellation. Thread-safe.
template <typename Event>
class EventQueue {
 public:
  [[nodiscard]] int descriptor() const noexcept { return count_.get(); }

  void push(EventSource& source, Event event) noexcept {
    const std::scoped_lock lock(mutex_);
    try {
      entries_.push_back({&source, std::move(event)});
      base::uncancelled(::eventfd_write, count_.get(), eventfd_t{1});
    } catch (const std::bad_alloc&) {
      base::log(LogLevel::error, "there was no memory left for an event");
    }
  }

  /// Empty, with `errno` set, if the read fails. A cancellation unwinds through this, so it is not
  /// `noexcept`.
  std::optional<Event> take() {
    const base::HiddenFromSanitizer hidden;
    if (stamp_.is_inherited()) {
      errno = EBADF;
      return std::nullopt;
    }
    for (eventfd_t one = 0; ::read(count_.get(), &one, sizeof one) > 0;) {
      const std::scoped_lock lock(mutex_);
      if (!entries_.empty()) {
        Entry entry = std::move(entries_.front());
        entries_.pop_front();
        entry.source->count_taken();
        return std::move(entry.event);
      }
    }
    return std::nullopt;
  }

  /// Takes back the events of `source` that are still queued.
  std::vector<Event> withdraw(const EventSource& source) {
    std::vector<Event> events;
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.source == &source) {
        events.push_back(std::move(entry.event));
        // Not waiting, since a reader may have the count already. That one then reads again.
        eventfd_t one = 0;
        const iovec place{.iov_base = &one, .iov_len = sizeof one};
        ::preadv2(count_.get(), &place, 1, -1, RWF_NOWAIT);
      }
    }
    std::erase_if(entries_, [&](const Entry& entry) { return entry.source == &source; });
    return events;
  }

 private:
  struct Entry {
    EventSource* source;
    Event event;
  };

  base::Descriptor count_ =
      base::Descriptor::open("create an eventfd", [] { return ::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE); });
  base::ProcessStamp stamp_;
  std::mutex mutex_;
  std::deque<Entry> entries_;
};

}  // namespace verbena::dropin
