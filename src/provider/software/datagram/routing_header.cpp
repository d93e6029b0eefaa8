#include "provider/software/datagram/routing_header.hpp"

#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <bit>
#include <cstring>

namespace verbena::software {
namespace {

constexpr std::size_t transport_headers = 24;  // With the checksum.
constexpr std::size_t udp_header = 8;
constexpr std::uint8_t next_is_infiniband = 0x1b;
constexpr std::uint32_t flow_label_mask = 0xfffff;
constexpr std::size_t ipv4_in_gid = sizeof(Gid) - sizeof(in_addr);
constexpr std::size_t ipv4_header_at = RoutingHeader::size - sizeof(iphdr);

std::uint16_t checksum_of(const iphdr& header) noexcept {
  std::uint32_t sum = 0;
  for (const std::uint16_t word : std::bit_cast<std::array<std::uint16_t, sizeof header / 2>>(header)) {
    sum += word;
    sum = (sum & 0xffffU) + (sum >> 16U);
  }
  return static_cast<std::uint16_t>(~sum);
}

Gid mapped_gid(std::uint32_t address) noexcept {
  Gid gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::memcpy(&gid[ipv4_in_gid], &address, sizeof address);
  return gid;
}

}  // namespace

std::array<std::byte, RoutingHeader::size> RoutingHeader::encode(std::size_t payload_size) const noexcept {
  const std::size_t length = payload_size + transport_headers + (is_over_udp ? udp_header : 0);
  if (!is_over_udp || !Host{source}.is_ipv4() || !Host{destination}.is_ipv4()) {
    ip6_hdr header{};
    header.ip6_flow = htonl(6U << 28U | std::uint32_t{traffic_class} << 20U | (flow_label & flow_label_mask));
    header.ip6_plen = htons(static_cast<std::uint16_t>(length));
    header.ip6_nxt = is_over_udp ? std::uint8_t{IPPROTO_UDP} : next_is_infiniband;
    header.ip6_hlim = hop_limit;
    header.ip6_src = std::bit_cast<in6_addr>(source);
    header.ip6_dst = std::bit_cast<in6_addr>(destination);
    return std::bit_cast<std::array<std::byte, size>>(header);
  }
  iphdr header{};
  header.version = IPVERSION;
  header.ihl = sizeof header / sizeof(std::uint32_t);
  header.tos = traffic_class;
  header.tot_len = htons(static_cast<std::uint16_t>(length + sizeof header));
  header.frag_off = htons(IP_DF);
  header.ttl = hop_limit;
  header.protocol = IPPROTO_UDP;
  std::memcpy(&header.saddr, &source[ipv4_in_gid], sizeof header.saddr);
  std::memcpy(&header.daddr, &destination[ipv4_in_gid], sizeof header.daddr);
  header.check = checksum_of(header);
  std::array<std::byte, size> bytes{};
  std::memcpy(&bytes[ipv4_header_at], &header, sizeof header);
  return bytes;
}

RoutingHeader RoutingHeader::decode(const std::byte* bytes) noexcept {
  ip6_hdr ipv6{};
  std::memcpy(&ipv6, bytes, sizeof ipv6);
  if (const std::uint32_t flow = ntohl(ipv6.ip6_flow); flow >> 28U == 6) {
    return {.source = std::bit_cast<Gid>(ipv6.ip6_src),
            .destination = std::bit_cast<Gid>(ipv6.ip6_dst),
            .flow_label = flow & flow_label_mask,
            .traffic_class = static_cast<std::uint8_t>(flow >> 20U),
            .hop_limit = ipv6.ip6_hlim,
            .is_over_udp = ipv6.ip6_nxt == IPPROTO_UDP};
  }
  iphdr ipv4{};
  std::memcpy(&ipv4, bytes + ipv4_header_at, sizeof ipv4);
  return {.source = mapped_gid(ipv4.saddr),
          .destination = mapped_gid(ipv4.daddr),
          .traffic_class = ipv4.tos,
          .hop_limit = ipv4.ttl,
          .is_over_udp = true};
}

}  // namespace verbena::software
