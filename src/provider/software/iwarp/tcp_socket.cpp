#include "provider/software/iwarp/tcp_socket.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/kernel.hpp"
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
  if (const auto seconds = static_cast<int>(keepalive_interval(options).count()); seconds > 0) {
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    set(IPPROTO_TCP, TCP_KEEPINTVL, seconds);
    set(IPPROTO_TCP, TCP_KEEPCNT, unanswered_probes);
  }
}

std::chrono::seconds keepalive_interval(const ConnectionOptions& options) noexcept {
  constexpr std::chrono::seconds longest{32'767};
  return std::clamp(std::chrono::ceil<std::chrono::seconds>(options.keepalive), {}, longest);
}

Silence silence_on(const base::Descriptor& socket) noexcept {
  // The kernel's `tcp_info` has these counters, beyond the end of the C library's.
  struct Counters {
    std::array<std::uint64_t, 15> before;
    std::uint64_t bytes_acked;
    std::array<std::uint32_t, 3> between;
    std::uint32_t segs_in;
    std::array<std::uint32_t, 2> more_between;
    std::uint32_t data_segs_in;
  } counters{};
  socklen_t size = sizeof counters;
  kernel::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &counters, &size);
  tcp_info info{};
  std::memcpy(&info, &counters, std::min(sizeof info, sizeof counters));
  const bool has_resent =
      info.tcpi_retransmits >= unanswered_probes && info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
  return {.length = std::chrono::milliseconds(info.tcpi_last_ack_recv),
          .is_retrying = has_resent || info.tcpi_probes >= unanswered_probes,
          .tries = unsigned{info.tcpi_retransmits} + info.tcpi_probes,
          .answers = counters.bytes_acked + (counters.segs_in - counters.data_segs_in)};
}

std::uint32_t payload_per_tcp_segment(const base::Descriptor& socket) noexcept {
  constexpr int smallest = 128;
  constexpr int overhead = untagged_header_size + crc_size;
  int segment_size = 0;
  socklen_t size = sizeof segment_size;
  kernel::getsockopt(socket.get(), IPPROTO_TCP, TCP_MAXSEG, &segment_size, &size);
  return static_cast<std::uint32_t>(
      std::clamp<int>((segment_size - overhead) & ~3, smallest, max_sent_payload));
}

int unacknowledged_bytes(const base::Descriptor& socket) noexcept {
  int unacknowledged = 0;
  ::ioctl(socket.get(), SIOCOUTQ, &unacknowledged);
  return unacknowledged;
}

}  // namespace verbena::software::iwarp
