// The software device as the C++ API sees it. Its connections and listeners are faces of the manager's ids.

#include "provider/software/software.hpp"

#include <array>

#include "provider/software/connect/cm_id.hpp"
#include "provider/software/device.hpp"
#include "provider/software/instruments/instruments.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {
namespace {

struct NativeDevice {
  std::shared_ptr<Device> device =
      Device::create({.name = "software",
                      .network = {.host = Host::of(SocketAddress::loopback(AddressFamily::ipv4))},
                      .is_addressed = false,
                      .is_of_cpp_api = true},
                     instruments());

  NativeDevice() { instruments().tell(happening::Opened{}); }
};

Device& native_device() { return *base::per_process<NativeDevice>().device; }

/// As on an adapter, a device that has failed counts as removed.
EventType event_type_of(DeviceEvent event) noexcept {
  constexpr std::array types{EventType::port_down, EventType::port_up, EventType::address_changed,
                             EventType::device_removed, EventType::device_removed};
  return types[static_cast<std::size_t>(event)];
}

/// The device's lock guards it.
class NativeConnection final : public provider::Connection {
 public:
  /// These two are called under that lock.
  NativeConnection(std::unique_ptr<CmId> id, const std::optional<SocketAddress>& source,
                   const SocketAddress& destination)
      : id_(std::move(id)), source_(source), destination_(destination) {
    id_->set_handler([this](CmEvent event) { on_event(std::move(event)); });
  }
  explicit NativeConnection(std::unique_ptr<CmId> request)
      : NativeConnection(std::move(request), std::nullopt, {}) {}

  void resolve(Deadline deadline, provider::EventHandler handler) override {
    const auto lock = device_.lock();
    device_.admit("rdma_resolve_addr");
    handler_ = std::move(handler);
    is_resolving_ = true;
    id_->reach(source_, destination_, deadline);
  }

  void adopt(provider::EventHandler handler) override {
    const auto lock = device_.lock();
    handler_ = std::move(handler);
    if (failure_) {
      provider::deliver(handler_, {.type = EventType::connect_error, .error = failure_});
    }
  }

  [[nodiscard]] provider::Path path() const override {
    const auto lock = device_.lock();
    provider::Path path = id_->path();
    path.device = device_.shared_from_this();
    return path;
  }

  [[nodiscard]] Capabilities capabilities() const override {
    const auto lock = device_.lock();
    return expected_capabilities();
  }

  std::shared_ptr<provider::QueuePair> create_queue_pair(provider::QueuePairSetup setup) override {
    constexpr std::uint32_t most_inline_bytes = 1024;
    if (setup.limits.inline_bytes > most_inline_bytes) {
      base::fail(Errc::invalid_argument, "create a queue pair",
                 "{} inline bytes were asked for, but device software allows at most {}",
                 setup.limits.inline_bytes, most_inline_bytes);
    }
    const auto lock = device_.lock();
    device_.admit("rdma_create_qp");
    queue_pair_ = device_.port().create_queue_pair(std::move(setup), {});
    queue_pair_->expect(expected_capabilities());
    return queue_pair_;
  }

  void connect(const ConnectionParameters& parameters, Deadline deadline) override {
    const auto lock = device_.lock();
    device_.admit("rdma_connect");
    failure_ ? queue_pair_->flush(failure_) : id_->connect(propose(parameters), deadline);
  }

  void accept(const ConnectionParameters& parameters) override {
    const auto lock = device_.lock();
    device_.admit("rdma_accept");
    id_->catch_up();
    failure_ ? queue_pair_->flush(failure_) : id_->accept(propose(parameters));
  }

  void reject(const PrivateData& private_data) noexcept override {
    const auto lock = device_.lock();
    try {
      if (!failure_) {
        id_->reject(private_data);
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): close() tells the client too.
    }
    if (queue_pair_) {
      queue_pair_->flush(std::nullopt);
    }
  }

  void disconnect() noexcept override {
    const auto lock = device_.lock();
    id_->disconnect();
  }

  // The link ends before the peer is told, and is waited for with no lock held.
  Errc close() noexcept override {
    provider::EventHandler handler;  // It may hold the last reference to another connection.
    auto lock = device_.lock();
    handler.swap(handler_);
    const std::shared_ptr<QueuePair> queue_pair = std::move(queue_pair_);
    {
      const Session::Cork cork;
      if (queue_pair) {
        device_.port().withdraw(queue_pair->number());
        queue_pair->stop();
      }
      id_.reset();
    }
    lock.unlock();
    return queue_pair ? queue_pair->wait_for_links() : Errc::none;
  }

 private:
  [[nodiscard]] Capabilities expected_capabilities() const noexcept {
    return id_->path().transport == Transport::shm ? shm::capabilities : Capabilities{.iwarp_framing = true};
  }

  [[nodiscard]] Proposal propose(const ConnectionParameters& parameters) const {
    return {.parameters = parameters,
            .queue_pair = queue_pair_->number(),
            .shares_receives = queue_pair_->setup().shared_receives != nullptr};
  }

  [[nodiscard]] EventType type_of(CmEvent::Type type) const noexcept {
    switch (type) {
      case CmEvent::Type::reached:
        return EventType::route_resolved;
      case CmEvent::Type::established:
        return EventType::established;
      case CmEvent::Type::rejected:
        return id_->is_client() ? EventType::rejected : EventType::connect_error;
      case CmEvent::Type::unreachable:
        return is_resolving_ ? EventType::route_error : EventType::unreachable;
      case CmEvent::Type::queue_pair_failed:
        return EventType::queue_pair_error;
      case CmEvent::Type::disconnected:
        return EventType::disconnected;
      default:
        return is_resolving_ ? EventType::address_error : EventType::connect_error;
    }
  }

  void on_event(CmEvent event) noexcept {
    if (event.type == CmEvent::Type::of_device) {
      if (!is_resolving_ && id_->state() != CmId::State::ended) {
        provider::deliver(handler_,
                          {.type = event_type_of(event.device_event), .error = std::move(event.error)});
      }
      return;
    }
    const EventType type = type_of(event.type);
    is_resolving_ = false;
    if (id_->state() == CmId::State::ended && type != EventType::disconnected) {
      failure_ = event.error;
      if (queue_pair_) {
        queue_pair_->flush(failure_);
      }
    }
    provider::deliver(
        handler_,
        {.type = type, .error = std::move(event.error), .private_data = std::move(event.private_data)});
  }

  Device& device_ = native_device();
  std::unique_ptr<CmId> id_;
  const std::optional<SocketAddress> source_;
  const SocketAddress destination_;  // Of a client.
  provider::EventHandler handler_;
  std::shared_ptr<QueuePair> queue_pair_;
  std::optional<Error> failure_;  // Before it was established.
  bool is_resolving_ = false;
};

class NativeListener final : public provider::Listener {
 public:
  /// Called under the device's lock.
  explicit NativeListener(std::unique_ptr<CmId> id) : id_(std::move(id)), address_(id_->path().local) {}

  [[nodiscard]] SocketAddress address() const override { return address_; }

  void listen(provider::RequestHandler handler, provider::EventHandler on_loss) override {
    auto shared = std::make_shared<const provider::RequestHandler>(std::move(handler));
    const auto lock = device_.lock();
    device_.admit("rdma_listen");
    handler_.swap(shared);
    on_loss_ = std::move(on_loss);
    id_->set_handler([this](CmEvent event) {
      if (event.type != CmEvent::Type::request) {
        if (device_.is_lost()) {
          provider::report_loss(address_, on_loss_);
        }
        return;
      }
      device_.reactor().post([handler = handler_, data = std::move(event.private_data),
                              connection = base::make_owned<NativeConnection>(std::move(event.request))] {
        try {
          (*handler)(connection, data);
        } catch (const std::exception& error) {
          base::log(LogLevel::warning, "dropped a connection request: {}", error.what());
          connection->close();
        }
      });
    });
    id_->listen(CmId::any_backlog);  // The backlog is kept above us.
  }

  void close() noexcept override {
    std::shared_ptr<const provider::RequestHandler> handler;
    const auto lock = device_.lock();
    handler.swap(handler_);
    id_.reset();
  }

 private:
  Device& device_ = native_device();
  std::unique_ptr<CmId> id_;
  const SocketAddress address_;
  std::shared_ptr<const provider::RequestHandler> handler_;
  provider::EventHandler on_loss_;
};

}  // namespace

std::shared_ptr<provider::Device> device() { return native_device().shared_from_this(); }

std::optional<Error> why_shm_is_unavailable() { return SegmentPool::why_unavailable(); }

std::shared_ptr<provider::Listener> bind(const SocketAddress& address, const ConnectionOptions& options,
                                         bool port_is_held) {
  Device& device = native_device();
  const auto lock = device.lock();
  device.admit("rdma_bind_addr");
  auto id = std::make_unique<CmId>(device.manager(), CmId::Setup{.options = options});
  id->bind(address, port_is_held ? PortTable::Holder::tcp_adapter : PortTable::Holder::program);
  return base::make_owned<NativeListener>(std::move(id));
}

std::shared_ptr<provider::Connection> open(const std::optional<SocketAddress>& source,
                                           const SocketAddress& destination,
                                           const ConnectionOptions& options) {
  Device& device = native_device();
  const auto lock = device.lock();
  return base::make_owned<NativeConnection>(
      std::make_unique<CmId>(device.manager(), CmId::Setup{.options = options}), source, destination);
}

}  // namespace verbena::software
