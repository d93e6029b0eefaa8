#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/reactor.hpp"
#include "base/thread.hpp"
#include "verbena/cm/connection_event.hpp"
#include "verbena/cm/event_channel.hpp"
#include "verbena/verbs/completion_channel.hpp"
#include "verbena/verbs/protection_domain.hpp"

namespace verbena::service {

/// A socket or a message channel, as the service sees it. Its key() is the context of its connection id and
/// of its completion queue, which is how their events find it.
class Client : public base::Reactor::Client {
 public:
  // These run on the service's thread.

  virtual void on_connection_event(const ConnectionEvent& /*event*/) {}
  /// Its armed completion queue has something.
  virtual void on_completion_event() {}

  // These run on the thread that is in exit(); see exit.cpp.

  /// Called again and again until it returns true: once the peer has all that was accepted, or has gone. The
  /// first call starts the delivery.
  virtual bool is_ready_for_exit(Deadline /*exit_began*/) noexcept { return true; }
  /// Called once a second while any client is not ready.
  virtual void on_exit_held_up() noexcept {}
  /// What a client that is not ready waits for, such as "messages to 192.0.2.1:7471".
  [[nodiscard]] virtual std::string describe_undelivered() { return {}; }
};

/// The thread `verbena-service`. On it, sockets and message channels do what cannot wait for the
/// application's next call. Thread-safe.
class Service : public base::Reactor {
 public:
  /// The process's one. Throws Errc::limit_reached if it cannot start.
  static Service& get();
  Service();

  /// Null for a client that is gone.
  [[nodiscard]] std::shared_ptr<service::Client> find_client(Key key) noexcept;

  /// The channel for clients' connection ids.
  EventChannel event_channel();
  /// The channel for clients' completion queues on `device`.
  CompletionChannel completion_channel(const Device& device);
  /// A domain for the clients on `device` that have none from a group.
  ProtectionDomain protection_domain(const Device& device);

 private:
  struct DeviceResources {
    CompletionChannel channel;
    ProtectionDomain domain{};
  };

  DeviceResources& resources(const Device& device);
  void take_connection_events(const EventChannel& channel);
  bool take_completion_events(const CompletionChannel& channel);

  std::mutex mutex_;  // Guards the rest.
  EventChannel events_;
  std::vector<DeviceResources> devices_;
};

/// Closing an id may wait for the peer, which neither the service nor a non-blocking call can do. So this
/// closes `id` on a short-lived thread, and calls `then` there. It returns false if there is no thread to be
/// had.
template <typename Then>
[[nodiscard]] bool close_in_background(const ConnectionId& id, Then then) noexcept try {
  base::start_thread("verbena-close", [id, then = std::move(then)] { then(id.close()); }).detach();
  return true;
} catch (const std::exception&) {
  return false;
}

/// How long a destructor waits for a delivery that makes no progress, before it leaves that to the service.
inline constexpr std::chrono::seconds destructor_patience{1};

/// Has exit() wait for the clients of this process's service.
void deliver_at_exit() noexcept;
/// What exit() then does: returns once every client is ready for the process to end.
void deliver_before_exit() noexcept;
/// Whether the process is exiting. The application's statics are gone by then, so no callback may run.
bool is_exiting() noexcept;

}  // namespace verbena::service
