#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"

namespace verbena::base {

/// A background thread that serves descriptors and timers. With nothing due it sleeps. Thread-safe.
class Reactor {
 public:
  /// Names a client. It is never 0 and never used again, so a late event finds nobody.
  using Key = std::uint64_t;

  /// One of a client's timers: a value of the client's own enum, which counts from 0 and stays below `limit`.
  struct Timer {
    static constexpr std::size_t limit = 6;

    template <typename Name>
      requires std::is_enum_v<Name>
    constexpr Timer(Name name) noexcept : index(static_cast<std::uint8_t>(name)) {}
    auto operator<=>(const Timer&) const = default;

    std::uint8_t index;
  };

  /// Its calls come on the background thread, with no lock held. One that is already on its way may still
  /// come after the descriptor or timer was withdrawn. What they throw is logged.
  class Client : public std::enable_shared_from_this<Client> {
   public:
    Client() = default;
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    virtual ~Client() = default;

    /// One of its descriptors is ready. To tell them apart, give each a client.
    virtual void on_ready() {}
    virtual void on_timer(Timer /*timer*/) {}

    /// 0 until it is added.
    [[nodiscard]] Key key() const noexcept { return key_; }

   private:
    friend class Reactor;

    Key key_ = 0;
  };

  /// Starts the thread. A reactor is never destroyed: make it with per_process().
  explicit Reactor(std::string thread_name);

  /// Keeps `client` alive until remove().
  void add(Client& client) { add(client, client.shared_from_this()); }
  /// For a client that removes itself when it is destroyed.
  void add_unowned(Client& client) { add(client, nullptr); }
  /// Cancels its timers, and may destroy it.
  void remove(const Client& client) noexcept;

  /// Null for a client that is gone.
  [[nodiscard]] std::shared_ptr<Client> find(Key key) noexcept;
  [[nodiscard]] std::vector<Key> keys();

  void watch(const Client& client, int descriptor, std::uint32_t events);
  void change(const Client& client, int descriptor, std::uint32_t events) noexcept;
  void unwatch(int descriptor) noexcept;
  /// For a descriptor that needs no client of its own: runs `step` whenever it is readable, until that
  /// returns false.
  void serve(int descriptor, std::function<bool()> step);

  /// Replaces an earlier setting, and `Deadline::max()` cancels. It allocates nothing, and does nothing for a
  /// client that has been removed.
  void set_timer(Key key, Timer timer, Deadline deadline) noexcept;
  void set_timer(const Client& client, Timer timer, Deadline deadline) noexcept {
    set_timer(client.key_, timer, deadline);
  }

  /// Runs `task` on the background thread, with no lock held, after those that were posted before it.
  void post(std::function<void()> task);

 private:
  struct Alarm {
    Deadline deadline{};
    Key client = 0;
    Timer timer = std::byte{};

    auto operator<=>(const Alarm&) const = default;
  };
  using Alarms = std::set<Alarm>;

  /// A timer's node is either here or, while it is set, in alarms_.
  struct Slot {
    Alarms::node_type idle;
    Alarms::iterator pending;
  };
  struct Entry {
    std::weak_ptr<Client> client;
    std::shared_ptr<Client> owner;
    std::array<Slot, Timer::limit> timers{};
  };

  void add(Client& client, std::shared_ptr<Client> owner);
  [[noreturn]] void run() noexcept;
  template <typename Call>
  void dispatch(Key key, Call call) noexcept;
  /// Returns false if a timer is due already.
  bool prepare_to_sleep() noexcept;
  void arm(Deadline deadline) noexcept;
  void fire_timers() noexcept;
  void run_tasks() noexcept;
  void cancel(Slot& slot) noexcept;

  Descriptor epoll_;
  Descriptor timerfd_;

  std::mutex mutex_;  // Guards all below. Nothing else is locked while it is held.
  std::unordered_map<Key, Entry> clients_;
  Alarms alarms_;
  std::vector<std::function<void()>> tasks_;
  Key latest_key_ = 0;
  Deadline armed_for_ = Deadline::max();
  bool asleep_ = false;
};

/// On a whole period, so that all timers with that period share one wake-up.
inline Deadline next_tick(Clock::duration period) noexcept {
  return Deadline(((Clock::now().time_since_epoch() + period / 2) / period * period) + period);
}

}  // namespace verbena::base
