#pragma once

#include <mutex>
#include <vector>

#include "provider/connection.hpp"
#include "provider/hardware/event_thread.hpp"

namespace verbena::hardware {

/// A bound `rdma_cm_id`. On a wildcard it has no adapter: each request brings its own.
class Listener final : public provider::Listener, public Watcher {
 public:
  Listener(const SocketAddress& address, const ConnectionOptions& options);

  [[nodiscard]] SocketAddress address() const override { return address_; }
  void listen(provider::RequestHandler handler, provider::EventHandler on_loss) override;
  void close() noexcept override;

  void on_cm_event(CmEvent event) override;
  void on_timer(base::Reactor::Timer /*timer*/) override { listen_again(); }

 private:
  /// Returns `address` with the port that it got.
  SocketAddress bind_ids(const SocketAddress& address);
  rdma_cm_id& add_id(const SocketAddress& address);
  void start_listening();
  void listen_again();

  const ConnectionOptions options_;
  std::weak_ptr<Adapter> adapter_;

  std::mutex mutex_;                     // Guards this group.
  std::vector<Native<rdma_cm_id>> ids_;  // One for each IP version.
  provider::RequestHandler handler_;
  provider::EventHandler on_loss_;

  const SocketAddress address_;  // Last, since it comes from binding.
};

}  // namespace verbena::hardware
