#pragma once

#include <memory>
#include <mutex>

#include "provider/connection.hpp"
#include "provider/software/device_core.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software {

/// Takes a stopped link to its end, on the background thread, whatever becomes of its queue pair. It is made
/// with the link, so that ending a connection needs no memory. Thread-safe; its mutex comes after a queue
/// pair's lock.
class Linger final : public base::Reactor::Client {
 public:
  explicit Linger(DeviceCore& device) : device_(device), reactor_(device.reactor()) {}

  /// The reactor watches any socket of `link` already. `handler`, if there is one, gets `disconnected` once
  /// it is known whether the peer has everything.
  void start(std::unique_ptr<Link> link, provider::EventHandler handler) noexcept;
  /// Waits until the process may exit and its memory be reused, and returns what close() is to report.
  Errc wait() noexcept;
  /// Whether wait() would return Errc::none at once.
  [[nodiscard]] bool has_finished_cleanly() noexcept;

  void on_ready() noexcept override;
  void on_timer(base::Reactor::Timer /*timer*/) noexcept override { on_ready(); }

 private:
  void advance() noexcept;

  DeviceCore& device_;
  base::Reactor& reactor_;
  std::mutex mutex_;
  std::unique_ptr<Link> link_;
  provider::EventHandler handler_;
  Link::Closing closing_;
};

}  // namespace verbena::software
