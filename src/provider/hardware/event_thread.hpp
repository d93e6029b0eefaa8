#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/reactor.hpp"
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

enum class WatcherTimer : std::uint8_t { deadline, wake_up, reminder, fence };

/// A listener or a connection, as the event thread sees it. It is called with no lock held.
class Watcher : public base::Reactor::Client {
 public:
  ~Watcher() override;

  virtual void on_cm_event(CmEvent /*event*/) {}
  /// Every watcher hears of every adapter. `port` is 0 for the whole of it.
  virtual void on_adapter_event(const Adapter& /*adapter*/, EventType /*type*/, std::uint8_t /*port*/) {}

 protected:
  /// Has the events of `id` come here.
  void watch(rdma_cm_id& id);
};

/// The process's one thread for adapters. It reads the connection manager's channel and each adapter's
/// asynchronous events. Thread-safe.
class EventThread {
 public:
  /// Starts it on first use. Throws Errc::unsupported if the kernel has no connection manager.
  static EventThread& instance();
  /// Its clients are all watchers.
  static base::Reactor& reactor();
  EventThread();

  /// An id whose events are dropped until it is watched.
  [[nodiscard]] Native<rdma_cm_id> create_id();

  /// Reads the adapter's events, and keeps it open, until it is removed.
  void add(const std::shared_ptr<Adapter>& adapter);
  [[nodiscard]] std::vector<std::shared_ptr<Adapter>> adapters() const;
  /// Has the thread look at the adapters again.
  void wake() noexcept { reactor().set_timer(*reader_, WatcherTimer::wake_up, Deadline()); }
  /// Tells every watcher. Only for the event thread itself.
  static void broadcast(const Adapter& adapter, EventType type, std::uint8_t port);

 private:
  struct Reader final : Watcher {
    void on_ready() override { instance().read_events(); }
    void on_timer(base::Reactor::Timer /*timer*/) override { instance().read_events(); }
  };

  void read_events();
  void drop_removed_adapters();

  rdma_event_channel* channel_ = nullptr;  // Lives as long as the process.
  base::Descriptor channel_descriptor_;
  std::shared_ptr<Reader> reader_ = std::make_shared<Reader>();

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Adapter>> adapters_;
};

}  // namespace verbena::hardware
