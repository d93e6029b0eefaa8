#include "provider/software/session/host.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/socket.hpp"
#include "base/text.hpp"

namespace verbena::software {
namespace {

constexpr std::uint16_t lid_prefix = 0x4000;  // Neither 0 nor multicast.
constexpr std::uint16_t lid_mask = 0x3fff;

using Prefix = std::array<std::uint8_t, 12>;
constexpr Prefix mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
/// Link-local, and a locally administered identifier.
constexpr Prefix gid_prefix{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 'v', 'r', 'b'};
/// The device's number is above the two bits that say what kind of identifier it is.
constexpr std::size_t device_byte = 8;
constexpr unsigned device_shift = 2;

bool has_prefix(const Gid& gid, const Prefix& prefix) noexcept {
  return std::equal(prefix.begin(), prefix.end(), gid.begin());
}

Gid with_prefix(Gid gid, const Prefix& prefix) noexcept {
  std::ranges::copy(prefix, gid.begin());
  return gid;
}

std::uint16_t low_bits(const Gid& gid) noexcept {
  return static_cast<std::uint16_t>((gid[14] << 8U) | gid[15]);
}

}  // namespace

Host Host::of(const SocketAddress& address) noexcept {
  sockaddr_storage native{};
  address.to_native(native);
  if (address.family() == AddressFamily::ipv6) {
    return {std::bit_cast<Gid>(reinterpret_cast<const sockaddr_in6&>(native).sin6_addr)};
  }
  Host host{with_prefix({}, mapped_prefix)};
  std::memcpy(&host.address[sizeof(Prefix)], &reinterpret_cast<const sockaddr_in&>(native).sin_addr,
              sizeof(in_addr));
  return host;
}

std::optional<Host> Host::from_gid(const Gid& gid) noexcept {
  Gid of_first_device = gid;
  of_first_device[device_byte] &= (1U << device_shift) - 1;
  if (has_prefix(of_first_device, gid_prefix)) {
    return Host{with_prefix(gid, mapped_prefix)};
  }
  constexpr std::uint8_t link_local_or_multicast = 0xfe;
  return gid == Gid() || gid[0] >= link_local_or_multicast ? std::nullopt : std::optional(Host{gid});
}

std::optional<Host> Host::neighbour(std::uint16_t lid) const noexcept {
  if ((lid & ~lid_mask) != lid_prefix) {
    return std::nullopt;
  }
  const auto bits = static_cast<unsigned>((low_bits(address) & ~lid_mask) | (lid & lid_mask));
  Host host = *this;
  host.address[14] = static_cast<std::uint8_t>(bits >> 8U);
  host.address[15] = static_cast<std::uint8_t>(bits);
  return host;
}

bool Host::is_ipv4() const noexcept { return has_prefix(address, mapped_prefix); }

std::uint16_t Host::lid() const noexcept {
  return static_cast<std::uint16_t>(lid_prefix | (low_bits(address) & lid_mask));
}

Gid Host::gid(std::uint8_t device) const noexcept {
  if (!is_ipv4()) {
    return address;
  }
  Gid gid = with_prefix(address, gid_prefix);
  gid[device_byte] |= static_cast<std::uint8_t>(device << device_shift);
  return gid;
}

SocketAddress Host::with_port(std::uint16_t port) const {
  sockaddr_in6 native{};
  native.sin6_family = AF_INET6;
  native.sin6_port = htons(port);
  native.sin6_addr = std::bit_cast<in6_addr>(address);
  return SocketAddress::from_native(reinterpret_cast<const sockaddr&>(native));  // It unmaps IPv4.
}

Network Network::closed() {
  for (const base::InterfaceAddress& entry : base::interface_addresses()) {
    if (entry.address.family() == AddressFamily::ipv4 && entry.is_up && !entry.is_loopback) {
      return {.host = Host::of(entry.address)};
    }
  }
  return {.host = Host::of(SocketAddress::loopback(AddressFamily::ipv4))};
}

Network Network::from_environment() {
  const char* text = std::getenv("VERBENA_NETWORK");  // NOLINT(concurrency-mt-unsafe): read once.
  const std::string setting(base::trim(text != nullptr ? text : ""));
  if (setting.empty() || base::equals_ignoring_case(setting, "off")) {
    return closed();
  }
  if (base::equals_ignoring_case(setting, "on")) {
    return {.host = closed().host, .reach = Reach::any_host};
  }
  Network network{.host = {with_prefix({}, mapped_prefix)}, .reach = Reach::any_through_host};
  if (::inet_pton(AF_INET, setting.c_str(), &network.host.address[sizeof(Prefix)]) != 1) {
    base::fail(Errc::invalid_argument, "read VERBENA_NETWORK", "'{}' is not on, off or an IPv4 address",
               setting);
  }
  return network;
}

bool is_own_address(const SocketAddress& address) noexcept {
  return address.is_loopback() || address.is_wildcard() || base::has_local_route(address);
}

bool is_multicast(const SocketAddress& address) noexcept {
  const Host host = Host::of(address);
  return host.is_ipv4() ? host.address[sizeof(Prefix)] >> 4U == 0xe : host.address[0] == 0xff;
}

std::string needs_network(const std::string& host) {
  return host + " is another host, which only `verbena run --network` reaches";
}

}  // namespace verbena::software
