#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>

#include "base/descriptor.hpp"

namespace verbena::base {

/// A background thread: asleep in epoll, with no timeout unless a timer is set. Thread-safe.
class Reactor {
 public:
  /// Each client has one timer of each kind.
  enum class Timer : std::uint8_t { deadline, link, lease, resume, trim };

  /// Its calls come on the background thread, with no lock held. One that is already on its way may still
  /// come after the descriptor or timer was withdrawn.
  class Client : public std::enable_shared_from_this<Client> {
   public:
    Client() = default;
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    virtual ~Client() = default;

    virtual void on_ready() noexcept = 0;
    virtual void on_timer(Timer timer) noexcept = 0;

   private:
    friend class Reactor;

    std::uint64_t id_ = 0;
  };

  /// Starts the thread. A reactor is never destroyed: make it with per_process().
  explicit Reactor(std::string thread_name);

  /// Keeps `client` alive until remove(). Whoever calls that must hold a reference of its own.
  void add(Client& client);
  void remove(Client& client) noexcept;

  void watch(const Client& client, int descriptor, std::uint32_t events);
  void change(const Client& client, int descriptor, std::uint32_t events) noexcept;
  void unwatch(int descriptor) noexcept;

  /// `Deadline::max()` cancels. It allocates nothing, and does nothing for a client that has been removed.
  void set_timer(const Client& client, Timer timer, Deadline deadline) noexcept;

 private:
  struct Alarm {
    Deadline deadline;
    std::uint64_t client;
    Timer timer;

    auto operator<=>(const Alarm&) const = default;
  };
  using Alarms = std::set<Alarm>;

  /// A timer's node is either here or, while it is set, in alarms_.
  struct Slot {
    Alarms::node_type idle;
    Alarms::iterator pending;
  };
  struct Entry {
    std::shared_ptr<Client> client;
    std::array<Slot, 5> timers{};
  };

  [[noreturn]] void run() noexcept;
  int timeout_in_milliseconds() noexcept;
  void fire_timers() noexcept;
  std::shared_ptr<Client> find(std::uint64_t id) noexcept;
  void cancel(Slot& slot) noexcept;

  Descriptor epoll_;
  Signal timers_changed_;

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> clients_;
  Alarms alarms_;
  std::uint64_t latest_id_ = 0;
  Deadline asleep_until_ = Deadline::min();
};

}  // namespace verbena::base
