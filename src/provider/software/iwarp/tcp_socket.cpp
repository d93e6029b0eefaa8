#include "provider/software/iwarp/tcp_socket.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/socket.hpp"
#include "provider/software/iwarp/segment.hpp"

namespace verbena::software::iwarp {

void configure_socket(const base::Descriptor& socket, const ConnectionOptions& options) {
  const auto set = [&](int level, int name, int value) {
    base::set_socket_option(socket, level, name, value, "set up a TCP socket");
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  if (options.traffic_class) {
    set(IPPROTO_IP, IP_TOS, *options.traffic_class);  // An IPv6 socket uses it for mapped addresses.
    if (base::local_address_of(socket).family() == AddressFamily::ipv6) {
      set(IPPROTO_IPV6, IPV6_TCLASS, *options.traffic_class);
    }
  }
  if (options.keepalive.count() > 0) {
    // The kernel probes in whole seconds, up to this many. The user timeout ends a connection whose probes or
    // data go unacknowledged.
    constexpr std::int64_t longest = 32'767;
    const auto seconds = static_cast<int>(
        std::min<std::int64_t>(std::chrono::ceil<std::chrono::seconds>(options.keepalive).count(), longest));
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    set(IPPROTO_TCP, TCP_KEEPINTVL, seconds);
    set(IPPROTO_TCP, TCP_USER_TIMEOUT, 3 * seconds * 1000);
  }
}

std::uint32_t payload_per_tcp_segment(const base::Descriptor& socket) noexcept {
  constexpr int smallest = 128;
  constexpr int overhead = untagged_header_size + crc_size;
  int segment_size = 0;
  socklen_t size = sizeof segment_size;
  ::getsockopt(socket.get(), IPPROTO_TCP, TCP_MAXSEG, &segment_size, &size);
  return static_cast<std::uint32_t>(
      std::clamp<int>((segment_size - overhead) & ~3, smallest, max_sent_payload));
}

int unacknowledged_bytes(const base::Descriptor& socket) noexcept {
  int unacknowledged = 0;
  ::ioctl(socket.get(), SIOCOUTQ, &unacknowledged);
  return unacknowledged;
}

}  // namespace verbena::software::iwarp
