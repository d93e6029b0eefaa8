#include "provider/hardware/hardware.hpp"

#include <ifaddrs.h>
#include <net/if.h>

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

bool is_usable_address(const ifaddrs& entry) {
  return entry.ifa_addr != nullptr &&
         (entry.ifa_addr->sa_family == AF_INET || entry.ifa_addr->sa_family == AF_INET6) &&
         (entry.ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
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
  ifaddrs* first = nullptr;
  {
    const base::OpeningScope scope;
    base::check_call(::getifaddrs(&first), "list this host's addresses");
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, &::freeifaddrs);
  std::vector<SocketAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (!is_usable_address(*entry)) {
      continue;
    }
    const SocketAddress address = SocketAddress::from_native(*entry->ifa_addr);
    if (const auto adapter = adapter_bound_by(address);
        adapter && adapter->description().kind != DeviceKind::iwarp) {
      addresses.push_back(address);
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
