#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "provider/connection.hpp"
#include "provider/hardware/adapter.hpp"
#include "provider/hardware/delivery_check.hpp"
#include "provider/hardware/event_thread.hpp"
#include "provider/hardware/keepalive.hpp"
#include "provider/hardware/queue_pair.hpp"

namespace verbena::hardware {

/// An `rdma_cm_id` and its queue pair. The two are not tied together in librdmacm, so that the queue pair can
/// outlive the id and belong to the Adapter's own context.
class Connection final : public provider::Connection, public Watcher {
 public:
  static std::shared_ptr<Connection> client(const SocketAddress& source, const SocketAddress& destination,
                                            const ConnectionOptions& options);
  static std::shared_ptr<Connection> requested(CmEvent& request, const ConnectionOptions& options);
  Connection(Native<rdma_cm_id> id, const ConnectionOptions& options);

  void resolve(Deadline deadline, provider::EventHandler handler) override;
  void adopt(provider::EventHandler handler) override;
  [[nodiscard]] provider::Path path() const override;
  [[nodiscard]] Capabilities capabilities() const override;
  [[nodiscard]] rdma_cm_id* native_handle() const noexcept override;
  std::shared_ptr<provider::QueuePair> create_queue_pair(provider::QueuePairSetup setup) override;
  void connect(const ConnectionParameters& parameters, Deadline deadline) override;
  void remind_at(Deadline deadline) noexcept override {
    EventThread::reactor().set_timer(*this, WatcherTimer::reminder, deadline);
  }
  void accept(const ConnectionParameters& parameters) override;
  void reject(const PrivateData& private_data) noexcept override;
  void disconnect() noexcept override;
  Errc close() noexcept override;

  void on_cm_event(CmEvent event) override;
  void on_timer(base::Reactor::Timer timer) override;
  void on_adapter_event(const Adapter& adapter, EventType type, std::uint8_t port) override;

 private:
  enum class Stage : std::uint8_t {
    resolving_address,
    resolving_route,
    resolved,
    connecting,
    requested,
    accepting,
    established,
    confirming,  // That the peer has what has completed, before disconnecting.
    disconnecting,
    ended,
  };

  void on_resolving_event(const CmEvent& event);
  void on_connecting_event(CmEvent event);
  void on_accepting_event(const CmEvent& event);
  void on_deadline();
  void on_queue_pair_failure();

  void bind_to_adapter();
  void connect_in_background();
  void refuse(const CmEvent& event);
  [[nodiscard]] bool is_closed_port(const CmEvent& rejection) const noexcept;
  void establish(PrivateData private_data);
  void start_confirming() noexcept;
  /// Asks the kernel to disconnect once the check has its outcome, and until then sets the timer.
  void continue_confirming() noexcept;
  void finish_disconnect();
  void explain_queue_pair_failure();
  void report_queue_pair_error();
  /// Flushes the queue pair, and reports the last event.
  void end(EventType type, std::optional<Error> error, PrivateData private_data = {});
  /// Ends the connection in the way that its stage calls for.
  void break_off(const Error& error);
  void release_id() noexcept;
  void set_deadline(Deadline deadline) noexcept;
  [[nodiscard]] std::string operation() const;
  [[nodiscard]] bool can_read() const noexcept;
  [[nodiscard]] bool is_iwarp() const noexcept { return adapter_->description().kind == DeviceKind::iwarp; }

  const ConnectionOptions options_;

  mutable std::mutex mutex_;  // Guards all below.
  std::shared_ptr<rdma_cm_id> id_;
  Stage stage_ = Stage::resolving_address;
  bool awaits_reply_read_ = false;
  Deadline deadline_ = Deadline::max();  // Of the stage or, once established, of the next keepalive check.
  provider::EventHandler handler_;
  std::shared_ptr<Adapter> adapter_;
  SocketAddress local_;
  SocketAddress remote_;
  ConnectionParameters parameters_;
  std::uint8_t peer_allows_depth_ = 0;
  std::uint8_t peer_asks_resources_ = 0;
  std::shared_ptr<QueuePair> queue_pair_;
  std::optional<Keepalive> keepalive_;
  std::optional<DeliveryCheck> delivery_check_;
  bool is_unconfirmed_ = false;
  bool is_server_ = false;
  bool kernel_is_connecting_ = false;
  bool reported_queue_pair_error_ = false;
};

}  // namespace verbena::hardware
