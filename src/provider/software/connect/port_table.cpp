#include "provider/software/connect/port_table.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/kernel.hpp"
#include "base/logging.hpp"
#include "base/random.hpp"
#include "base/scope_exit.hpp"
#include "base/socket.hpp"
#include "provider/software/session/host.hpp"
#include "provider/software/session/names.hpp"
#include "provider/software/session/segment_pool.hpp"

namespace verbena::software {
namespace {

constexpr std::uint16_t first_ephemeral = 32768;
constexpr std::uint16_t range_size = 64;
constexpr std::uint16_t range_count = 441;

std::string name_in(PortSpace space, const std::string& address) {
  constexpr std::array prefixes{"", "", "udp/", "ib/", "ipoib/"};
  return prefixes[static_cast<std::size_t>(space)] + address;
}

std::string name_for_both_families(PortSpace space, std::uint16_t port) {
  return name_in(space, fmt::format("*:{}", port));
}

[[noreturn]] void fail_for_wildcard(const SocketAddress& address) {
  throw Error(Errc::address_unavailable, "bind to " + address.to_string(),
              "that port is bound already, and one of the two addresses is a wildcard");
}

}  // namespace

std::array<std::string, 3> names_covering(PortSpace space, const SocketAddress& destination) {
  return {name_in(space, destination.to_string()),
          name_in(space, SocketAddress::wildcard(destination.family(), destination.port()).to_string()),
          name_for_both_families(space, destination.port())};
}

bool has_other_listener(PortSpace space, const SocketAddress& destination) {
  if (!is_own_address(destination)) {
    return false;
  }
  const bool is_ipv4 = destination.family() == AddressFamily::ipv4;
  std::vector others{
      SocketAddress::wildcard(is_ipv4 ? AddressFamily::ipv6 : AddressFamily::ipv4, destination.port())};
  for (const base::InterfaceAddress& entry : base::interface_addresses()) {
    others.push_back(entry.address.with_port(destination.port()));
  }
  return std::ranges::any_of(others, [&](const SocketAddress& address) {
    base::Descriptor socket;
    return address != destination &&
           names::call(name_in(space, address.to_string()), socket) != names::Answer::nobody;
  });
}

std::pair<std::uint16_t, std::shared_ptr<PortTable::Range>> PortTable::pick(PortSpace space) {
  constexpr int most_claims = 32;  // After that the host's ranges are nearly all taken, and one is shared.
  std::shared_ptr<Range> range = range_.lock();
  for (int claims = 1; claims <= range_count + most_claims; ++claims) {
    for (int tried = 0; range && tried < range_size; ++tried) {
      range->latest = static_cast<std::uint16_t>((range->latest + 1) % range_size);
      if (const auto port = static_cast<std::uint16_t>(range->first + range->latest);
          !bindings_.contains({space, port})) {
        return {port, range};
      }
    }
    const auto draw = base::random_nonzero<std::uint32_t>();
    const auto first =
        static_cast<std::uint16_t>(first_ephemeral + ((draw / range_size) % range_count * range_size));
    base::Descriptor claim = names::claim(fmt::format("ports/{}", first));
    range_ = range =
        claim || claims > most_claims
            ? std::make_shared<Range>(Range{.claim = std::move(claim),
                                            .first = first,
                                            .latest = static_cast<std::uint16_t>(draw % range_size)})
            : nullptr;
  }
  throw Error(Errc::address_unavailable, "pick a port", "no ephemeral port is free");
}

PortTable::Binding::Binding(PortTable& table, PortSpace space, const SocketAddress& wanted,
                            const ConnectionOptions& options, Holder holder)
    : table_(table),
      space_(space),
      options_(options),
      address_(wanted),
      is_shared_(space != PortSpace::tcp && options.reuse_address) {
  constexpr int most_picks = 1000;
  if (space == PortSpace::tcp) {
    if (holder != Holder::tcp_adapter) {
      reserve_tcp_port();
    }
    if (holder != Holder::client) {
      claim_name();
    }
  } else if (wanted.port() != 0) {
    take(wanted, holder);
  }
  for (int picks = 1; address_.port() == 0 || (space != PortSpace::tcp && wanted.port() == 0 && !range_);
       ++picks) {
    auto [port, range] = table.pick(space);
    try {
      take(wanted.with_port(port), holder);
      range_ = std::move(range);
    } catch (const Error& error) {
      if (picks == most_picks ||
          (error.code() != Errc::address_in_use && error.code() != Errc::address_unavailable)) {
        throw;
      }
    }
  }
  table.bindings_.emplace(std::pair(space, address_.port()), this);
}

PortTable::Binding::~Binding() {
  const auto [first, last] = table_.bindings_.equal_range({space_, address_.port()});
  table_.bindings_.erase(
      std::ranges::find(first, last, this, [](const auto& entry) { return entry.second; }));
}

std::string PortTable::Binding::name() const {
  const bool takes_both =
      address_.is_wildcard() && address_.family() == AddressFamily::ipv6 && !options_.ipv6_only;
  return takes_both ? name_for_both_families(space_, address_.port()) : name_in(space_, address_.to_string());
}

void PortTable::Binding::reserve_tcp_port() {
  const std::string operation = "bind to " + address_.to_string();
  reservation_ = base::open_socket(address_.family(), SOCK_STREAM, operation);
  if (address_.family() == AddressFamily::ipv6) {
    base::set_socket_option(reservation_, IPPROTO_IPV6, IPV6_V6ONLY, options_.ipv6_only ? 1 : 0, operation);
  }
  // Sockets with SO_REUSEADDR can share a port until one listens, so we do without it if we can.
  try {
    base::bind_socket(reservation_, address_, operation);
  } catch (const Error& error) {
    if (error.code() != Errc::address_in_use || !options_.reuse_address) {
      throw;
    }
    base::set_socket_option(reservation_, SOL_SOCKET, SO_REUSEADDR, 1, operation);
    base::bind_socket(reservation_, address_, operation);
  }
  address_ = base::local_address_of(reservation_);
}

void PortTable::Binding::take(const SocketAddress& address, Holder holder) {
  address_ = address;
  claim_.reset();
  check_own_ids();
  if (holder != Holder::client) {
    claim_name();
  }
  if (is_shared_) {
    claim_.reset();
  }
}

// As cma_check_port() in the kernel.
void PortTable::Binding::check_own_ids() const {
  const auto has_one_family = [](const Binding& it) {
    return it.address_.family() == AddressFamily::ipv4 || it.options_.ipv6_only;
  };
  const auto [first, last] = table_.bindings_.equal_range({space_, address_.port()});
  for (const auto& [key, other] : std::ranges::subrange(first, last)) {
    if (other == this || (is_shared_ && other->is_shared_) ||
        (has_one_family(*this) && has_one_family(*other) && address_.family() != other->address_.family())) {
      continue;
    }
    if (address_.is_wildcard() || other->address_.is_wildcard()) {
      fail_for_wildcard(address_);
    }
    if (address_ == other->address_) {
      throw Error(Errc::address_in_use, "bind to " + address_.to_string());
    }
  }
}

// The claim comes before the look at the others, so of two processes that bind at once, at least one sees the
// other.
void PortTable::Binding::claim_name() {
  const bool serves_tcp = options_.transports.contains(Transport::tcp);
  if (!options_.transports.contains(Transport::shm) || (serves_tcp && SegmentPool::why_unavailable())) {
    return;
  }
  const std::string own = name();
  claim_ = names::claim(own);
  if (!claim_) {
    return do_without_name();
  }
  if (space_ == PortSpace::tcp) {
    return;  // TCP has seen to the rest.
  }
  std::vector<SocketAddress> overlapping{address_};
  if (address_.is_wildcard()) {
    for (const base::InterfaceAddress& entry : base::interface_addresses()) {
      if (entry.address.family() == address_.family() ||
          own == name_for_both_families(space_, address_.port())) {
        overlapping.push_back(entry.address.with_port(address_.port()));
      }
    }
  }
  for (const SocketAddress& address : overlapping) {
    for (const std::string& other : names_covering(space_, address)) {
      if (other != own && names::is_claimed(other)) {
        fail_for_wildcard(address_);
      }
    }
  }
}

void PortTable::Binding::do_without_name() const {
  if (space_ != PortSpace::tcp && address_.is_wildcard()) {
    fail_for_wildcard(address_);
  }
  if (space_ != PortSpace::tcp || !options_.transports.contains(Transport::tcp)) {
    throw Error(Errc::address_in_use, "bind to " + address_.to_string());
  }
  base::log(LogLevel::warning, "another process has the shm name of {}; serving only tcp",
            address_.to_string());
}

void PortTable::Binding::take_for_listening(const ConnectionOptions& options) {
  const bool has_changed =
      space_ != PortSpace::tcp && std::exchange(options_.ipv6_only, options.ipv6_only) != options.ipv6_only;
  if (std::exchange(is_shared_, false) || has_changed) {
    base::ScopeExit undo([this] {
      is_shared_ = true;
      claim_.reset();
    });
    take(address_, Holder::program);
    undo.dismiss();
  }
}

base::Descriptor PortTable::Binding::listen_on_this_host() {
  base::Descriptor socket = claim_ ? names::listen_as(name()) : base::Descriptor();
  if (claim_ && !socket) {
    do_without_name();
  }
  return socket;
}

base::Descriptor PortTable::Binding::listen_on_tcp_port() {
  if (!reservation_ || !options_.transports.contains(Transport::tcp)) {
    return {};
  }
  const std::string operation = "listen on " + address_.to_string();
  // The application's backlog counts requests, and is kept above us.
  base::check_call(kernel::listen(reservation_.get(), SOMAXCONN), operation);
  // Connections inherit this, so that they do not keep the next listener off the port.
  base::set_socket_option(reservation_, SOL_SOCKET, SO_REUSEADDR, 1, operation);
  return std::move(reservation_);
}

}  // namespace verbena::software
