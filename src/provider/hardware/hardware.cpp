#include "provider/hardware/hardware.hpp"

#include "base/socket.hpp"
#include "provider/hardware/adapter.hpp"
#include "provider/hardware/cm_id.hpp"
#include "provider/hardware/connection.hpp"
#include "provider/hardware/listener.hpp"

namespace verbena::hardware {
namespace {

/// Binding is the one way to ask the kernel that works for every kind of adapter.
std::shared_ptr<Adapter> adapter_bound_by(const SocketAddress& local) {
  const Native<rdma_cm_id> id = EventThread::instance().create_id();
  const int number = bind_id(*id, local.with_port(0));
  if (number == ENODEV || number == EADDRNOTAVAIL || number == ENOENT) {
    return nullptr;
  }
  if (number != 0) {
    throw base::errno_error(number, "find the RDMA device of " + local.host());
  }
  return id->verbs != nullptr ? Adapter::of(*id) : nullptr;
}

}  // namespace

std::vector<std::shared_ptr<provider::Device>> devices() {
  const auto adapters = Adapter::list();
  return {adapters.begin(), adapters.end()};
}

std::shared_ptr<provider::Device> device_with_address(const SocketAddress& local) {
  Adapter::list();
  return adapter_bound_by(local);
}

std::vector<SocketAddress> addresses_outside_tcp() {
  Adapter::list();
  std::vector<SocketAddress> addresses;
  for (const base::InterfaceAddress& entry : base::interface_addresses()) {
    if (const auto adapter = entry.is_up && !entry.is_loopback ? adapter_bound_by(entry.address) : nullptr;
        adapter && adapter->description().kind != DeviceKind::iwarp) {
      addresses.push_back(entry.address);
    }
  }
  return addresses;
}

std::shared_ptr<provider::Listener> bind(const SocketAddress& address, const ConnectionOptions& options) {
  return base::make_owned<Listener>(address, options);
}

std::shared_ptr<provider::Connection> open(const SocketAddress& source, const SocketAddress& destination,
                                           const ConnectionOptions& options) {
  return Connection::client(source, destination, options);
}

}  // namespace verbena::hardware
