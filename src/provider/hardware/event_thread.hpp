#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/descriptor.hpp"
#include "provider/hardware/library.hpp"
#include "verbena/cm/connection_options.hpp"
#include "verbena/cm/event_type.hpp"

namespace verbena::hardware {

class Adapter;

/// A copy of an `rdma_cm_event`, which has been acknowledged.
struct CmEvent {
  rdma_cm_event_type type = RDMA_CM_EVENT_CONNECT_ERROR;
  int status = 0;
  std::uint8_t initiator_depth = 0;      // The most that the peer lets this side have under way.
  std::uint8_t responder_resources = 0;  // The most that the peer will have under way.
  PrivateData private_data{};
  Native<rdma_cm_id> request{};  // The new id of a connect request.
};

/// A listener or a connection, as the event thread sees it. It is called with no lock held.
class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() = default;

  virtual void on_cm_event(CmEvent event) = 0;
  virtual void on_alarm() {}
  /// Every watcher hears of every adapter. `port` is 0 for the whole of it.
  virtual void on_adapter_event(const Adapter& /*adapter*/, EventType /*type*/, std::uint8_t /*port*/) {}
};

/// Names a watcher in the `context` of its id. Unlike an address it is never reused, so a late event finds
/// nobody instead of a stranger.
enum class WatcherKey : std::uintptr_t { none };

/// The process's one thread for adapters. It reads the connection manager's channel and each adapter's
/// asynchronous events, and rings alarms. With nothing to do it sleeps without a timer. Thread-safe.
class EventThread {
 public:
  /// Starts it on first use. Throws Errc::unsupported if the kernel has no connection manager.
  static EventThread& instance();
  EventThread();

  /// An id whose events are dropped until it is watched.
  [[nodiscard]] Native<rdma_cm_id> create_id();

  WatcherKey watch(rdma_cm_id& id, std::weak_ptr<Watcher> watcher);
  void forget(WatcherKey key) noexcept;
  /// Has on_alarm() called at `when`, unless the watcher's one alarm is set earlier already.
  void set_alarm(WatcherKey key, Deadline when) noexcept;

  /// Reads the adapter's events, and keeps it open, until it is removed.
  void add(std::shared_ptr<Adapter> adapter);
  [[nodiscard]] std::vector<std::shared_ptr<Adapter>> adapters() const;
  /// Has the thread look at the adapters again.
  void wake() noexcept { wake_.raise(); }
  /// Tells every watcher. Only for the event thread itself.
  void broadcast(const Adapter& adapter, EventType type, std::uint8_t port);

 private:
  struct Watched {
    std::weak_ptr<Watcher> watcher;
    Deadline alarm = Deadline::max();
  };
  using Alarms = std::set<std::pair<Deadline, WatcherKey>>;

  void run_once();
  void dispatch_cm_event();
  void drop_removed_adapters();
  void ring_alarms();
  void move_alarm(WatcherKey key, Watched& watched, Deadline when) noexcept;
  [[nodiscard]] Deadline next_alarm() const;
  [[nodiscard]] std::shared_ptr<Watcher> find(WatcherKey key) const;

  rdma_event_channel* channel_ = nullptr;  // Lives as long as the process.
  base::Descriptor channel_descriptor_;
  base::Signal wake_;

  mutable std::mutex mutex_;  // Guards all below. Nothing else is locked while it is held.
  std::map<WatcherKey, Watched> watched_;
  Alarms alarms_;  // One for each watcher, so that setting one never allocates.
  std::uintptr_t keys_issued_ = 0;
  std::vector<std::shared_ptr<Adapter>> adapters_;
};

}  // namespace verbena::hardware
