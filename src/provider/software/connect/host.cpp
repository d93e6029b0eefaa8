#include "provider/software/connect/host.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace verbena::software {
namespace {

constexpr std::uint16_t lid_prefix = 0x4000;  // Neither 0 nor multicast.
constexpr std::uint16_t lid_mask = 0x3fff;
/// Link-local, and a locally administered identifier.
constexpr std::array<std::uint8_t, 12> gid_prefix{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 'v', 'r', 'b'};

std::uint32_t first_interface_address() {
  ifaddrs* first = nullptr;
  if (const base::OpeningScope scope; ::getifaddrs(&first) != 0) {
    return INADDR_LOOPBACK;
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, &::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
      return ntohl(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr);
    }
  }
  return INADDR_LOOPBACK;
}

struct HostSettings {
  HostSettings() {
    const char* text = std::getenv("VERBENA_NETWORK");  // NOLINT(concurrency-mt-unsafe): read once.
    const std::string setting(base::trim(text != nullptr ? text : ""));
    is_networked = !setting.empty() && !base::equals_ignoring_case(setting, "off");
    if (in_addr given{}; ::inet_pton(AF_INET, setting.c_str(), &given) == 1) {
      host.address = ntohl(given.s_addr);
    } else if (is_networked && !base::equals_ignoring_case(setting, "on")) {
      base::fail(Errc::invalid_argument, "read VERBENA_NETWORK", "'{}' is not on, off or an IPv4 address",
                 setting);
    } else {
      host.address = first_interface_address();
    }
  }

  Host host;
  bool is_networked;
};

}  // namespace

Host Host::local() { return base::per_process<HostSettings>().host; }
bool Host::is_networked() { return base::per_process<HostSettings>().is_networked; }

std::optional<Host> Host::from_lid(std::uint16_t lid) {
  if ((lid & ~lid_mask) != lid_prefix) {
    return std::nullopt;
  }
  return Host{(local().address & ~std::uint32_t{lid_mask}) | (lid & lid_mask)};
}

std::optional<Host> Host::from_gid(const Gid& gid) noexcept {
  if (!std::equal(gid_prefix.begin(), gid_prefix.end(), gid.begin())) {
    return std::nullopt;
  }
  std::uint32_t address = 0;
  std::memcpy(&address, &gid[gid_prefix.size()], sizeof address);
  return Host{ntohl(address)};
}

std::uint16_t Host::lid() const noexcept {
  return static_cast<std::uint16_t>(lid_prefix | (address & lid_mask));
}

Gid Host::gid() const noexcept {
  Gid gid{};
  const std::uint32_t native = htonl(address);
  std::memcpy(std::ranges::copy(gid_prefix, gid.data()).out, &native, sizeof native);
  return gid;
}

SocketAddress Host::with_port(std::uint16_t port) const {
  const sockaddr_in native{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}, .sin_zero = {}};
  return SocketAddress::from_native(reinterpret_cast<const sockaddr&>(native));
}

std::string needs_network(const std::string& host) {
  return host + " is another host, which only `verbena run --network` reaches";
}

}  // namespace verbena::software
