#include "cm/selection.hpp"

#include <atomic>

#include "base/logging.hpp"
#include "base/socket.hpp"
#include "provider/hardware/hardware.hpp"
#include "provider/software/software.hpp"

namespace verbena::cm {
namespace {

bool may_use_hardware(TransportSet allowed) {
  return allowed.contains(Transport::hardware) && !why_unavailable(Transport::hardware);
}

/// Loopback is ruled out first, so that a program that stays on it never loads rdma-core.
std::shared_ptr<provider::Device> adapter_with(const SocketAddress& local, TransportSet allowed) {
  const bool possible = !local.is_loopback() && !local.is_wildcard() && may_use_hardware(allowed);
  return possible ? hardware::device_with_address(local) : nullptr;
}

[[noreturn]] void throw_no_adapter(std::string_view operation, const SocketAddress& local) {
  throw Error(Errc::unsupported, operation, fmt::format("no RDMA device serves the address {}", local.host()),
              "use an address of an adapter's network interface, or allow the shm or tcp transport");
}

/// The addresses outside TCP's port space that a wildcard stands for.
std::vector<SocketAddress> adapters_under(const SocketAddress& wildcard, const ConnectionOptions& options) {
  std::vector<SocketAddress> addresses;
  if (may_use_hardware(options.transports)) {
    addresses = hardware::addresses_outside_tcp();
  }
  const bool both_families = wildcard.family() == AddressFamily::ipv6 && !options.ipv6_only;
  std::erase_if(addresses,
                [&](const auto& address) { return !both_families && address.family() != wildcard.family(); });
  return addresses;
}

}  // namespace

void require_any_of(TransportSet allowed) {
  if (allowed.contains(Transport::tcp)) {
    return;
  }
  std::optional<Error> missing;
  for (const Transport transport : {Transport::shm, Transport::hardware}) {
    if (allowed.contains(transport)) {
      missing = why_unavailable(transport);
      if (!missing) {
        return;
      }
    }
  }
  throw Error(missing.value());
}

Binding::Binding(const SocketAddress& address, const ConnectionOptions& options) {
  const auto adapter = adapter_with(address, options.transports);
  const bool only_hardware = options.transports == Transport::hardware;
  if (only_hardware && !adapter && !address.is_wildcard()) {
    throw_no_adapter("bind to " + address.to_string(), address);
  }
  // An iWARP adapter takes the TCP port itself.
  if (only_hardware || (adapter && adapter->description().kind == DeviceKind::iwarp)) {
    add(hardware::bind(address, options), Transport::hardware);
    if (options.transports.contains(Transport::shm)) {
      ConnectionOptions only_shm = options;
      only_shm.transports = Transport::shm;
      add(software::bind(address_, only_shm, true), Transport::shm);
    }
  } else if (address.is_wildcard()) {
    bind_software_and_adapters(address, options, adapters_under(address, options));
  } else {
    bind_software_and_adapters(address, options,
                               adapter ? std::vector{address} : std::vector<SocketAddress>());
  }
}

void Binding::bind_software_and_adapters(const SocketAddress& address, const ConnectionOptions& options,
                                         const std::vector<SocketAddress>& adapters) {
  // The port that TCP picks may be taken among the adapters, whose ports are a space of their own.
  constexpr int most_picks = 16;
  for (int pick = 1;; ++pick) {
    add(software::bind(address, options, false), options.transports.without(Transport::hardware));
    try {
      for (const SocketAddress& adapter : adapters) {
        try {
          add(hardware::bind(adapter.with_port(address_.port()), options), Transport::hardware);
        } catch (const Error& error) {
          if (error.code() == Errc::address_in_use || !address.is_wildcard()) {
            throw;
          }
          base::log(LogLevel::warning, "listening without one adapter address: {}", error.what());
        }
      }
      return;
    } catch (const Error& error) {
      if (error.code() != Errc::address_in_use || address.port() != 0 || pick == most_picks) {
        throw;
      }
      listeners_.clear();
      transports_ = {};
    }
  }
}

void Binding::add(const std::shared_ptr<provider::Listener>& listener, TransportSet transports) {
  std::shared_ptr<provider::Listener> owned(listener.get(),
                                            [listener](provider::Listener* same) { same->close(); });
  listeners_.push_back(std::move(owned));
  if (listeners_.size() == 1) {
    address_ = listener->address();
  }
  transports_ = transports_ | transports;
}

void Binding::listen(const provider::RequestHandler& handler, const provider::EventHandler& on_loss) {
  const auto left = std::make_shared<std::atomic<std::size_t>>(listeners_.size());
  for (const auto& listener : listeners_) {
    listener->listen(handler, [left, on_loss](provider::Event event) {
      if (--*left == 0) {
        on_loss(std::move(event));
      }
    });
  }
}

Client open_connection(std::optional<SocketAddress> source, SocketAddress destination,
                       const ConnectionOptions& options) {
  if (destination.is_wildcard()) {
    destination = SocketAddress::loopback(destination.family(), destination.port());
  }
  const std::string operation = "connect to " + destination.to_string();
  if (destination.port() == 0) {
    throw Error(Errc::invalid_argument, operation, "nothing can listen on port 0");
  }
  if (source && source->is_wildcard()) {
    source = SocketAddress::wildcard(destination.family(), source->port());
  }
  if (source && source->family() != destination.family()) {
    base::fail(Errc::invalid_argument, operation, "the source address {} is of the other IP version",
               source->host());
  }
  const bool only_hardware = options.transports == Transport::hardware;
  if (only_hardware || (!destination.is_loopback() && may_use_hardware(options.transports))) {
    const SocketAddress local = source && !source->is_wildcard()
                                    ? *source
                                    : base::route_source(destination).with_port(source ? source->port() : 0);
    if (adapter_with(local, options.transports)) {
      return {.connection = hardware::open(local, destination, options), .can_fall_back = !only_hardware};
    }
    if (only_hardware) {
      throw_no_adapter(operation, local);
    }
  }
  return {.connection = software::open(source, destination, options)};
}

}  // namespace verbena::cm
