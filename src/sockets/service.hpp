#pragma once

#include <mutex>
#include <vector>

#include "base/fork.hpp"
#include "base/reactor.hpp"
#include "sockets/work_queues.hpp"
#include "verbena/cm/connection_event.hpp"

namespace verbena::sockets {

/// The process's one background thread for sockets. It takes every connection event, and drives the
/// connections that no call attends to. Thread-safe.
class Service {
 public:
  /// A socket, as a client of reactor(). Its key is the context of its ids and of its completion queue.
  class Member : public base::Reactor::Client {
   public:
    virtual void on_connection_event(const ConnectionEvent& /*event*/) {}
    /// Its armed completion queue has something.
    virtual void on_completion_event() {}
    /// Asked again and again by the thread that has been in exit() since `began`, until it says yes.
    virtual bool is_ready_for_exit(Deadline /*began*/) noexcept { return true; }
  };

  /// Both start the thread on first use, and then may throw Errc::limit_reached.
  static Service& get() { return base::per_process<Service>(); }
  static base::Reactor& reactor();
  Service();

  [[nodiscard]] const EventChannel& events() const noexcept { return events_; }
  DeviceShare share_for(const Device& device);

 private:
  EventChannel events_ = EventChannel::create();
  std::mutex mutex_;
  std::vector<DeviceShare> shares_;
};

}  // namespace verbena::sockets
