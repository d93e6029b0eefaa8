#include "record/roce.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <span>

#include "record/fields.hpp"

namespace verbena::cli::roce {
namespace {

using supervision::activity::Operation;

constexpr std::size_t ethernet_size = 14;
constexpr std::size_t udp_size = 8;
constexpr std::size_t bth_size = 12;
constexpr std::size_t icrc_size = 4;

/// The low five bits of the base transport header's opcode. Those of a send or a write count from its first.
namespace opcode {
constexpr unsigned send_first = 0x00;
constexpr unsigned write_first = 0x06;
constexpr unsigned read_request = 0x0c;
constexpr unsigned read_response_first = 0x0d;
constexpr unsigned read_response_middle = 0x0e;
constexpr unsigned read_response_last = 0x0f;
constexpr unsigned read_response_only = 0x10;
constexpr unsigned acknowledge = 0x11;
constexpr unsigned atomic_acknowledge = 0x12;
constexpr unsigned compare_swap = 0x13;
constexpr unsigned fetch_add = 0x14;
constexpr unsigned send_last_with_invalidate = 0x16;
constexpr unsigned send_only_with_invalidate = 0x17;
}  // namespace opcode

struct Transport {
  unsigned opcode = 0;
  bool is_solicited = false;
  bool wants_ack = false;
  std::string extensions{};  // The headers that follow the base transport header.
};

bool is_over_ipv4(const Flow& flow) noexcept { return is_ipv4(flow.source) && is_ipv4(flow.destination); }

std::span<const std::uint8_t> last_four(const Endpoint& endpoint) noexcept {
  return std::span(endpoint.host).last(4);
}

std::string ip_header(const Flow& flow, std::size_t payload_size) {
  constexpr unsigned udp = 17;
  constexpr unsigned hop_limit = 64;
  if (!is_over_ipv4(flow)) {
    return Fields()
        .u32(6U << 28U)
        .u16(payload_size)
        .u8(udp)
        .u8(hop_limit)
        .add(flow.source.host)
        .add(flow.destination.host)
        .take();
  }
  const auto with_checksum = [&](std::uint32_t checksum) {
    constexpr unsigned do_not_fragment = 0x4000;
    Fields header;
    header.u16(0x4500).u16(20 + payload_size).u32(do_not_fragment).u8(hop_limit).u8(udp).u16(checksum);
    return header.add(last_four(flow.source)).add(last_four(flow.destination)).take();
  };
  std::uint32_t sum = 0;
  unsigned shift = 0;
  for (const char byte : with_checksum(0)) {
    sum += std::uint32_t{static_cast<std::uint8_t>(byte)} << (shift ^= 8U);
  }
  sum = (sum & 0xffffU) + (sum >> 16U);
  return with_checksum(~(sum + (sum >> 16U)));
}

/// It covers all from the IP header on, with ones for the fields that a router may change.
std::uint32_t invariant_crc(std::string_view packet, bool over_ipv4) {
  const std::size_t ip_size = over_ipv4 ? 20 : 40;
  std::string head(packet.substr(0, ip_size + udp_size + bth_size));
  using Offsets = std::array<std::size_t, 4>;
  for (const std::size_t offset : over_ipv4 ? Offsets{1, 8, 10, 11} : Offsets{1, 2, 3, 7}) {
    head[offset] = '\xff';
  }
  head[0] = over_ipv4 ? head[0] : '\x6f';
  head[ip_size + 6] = head[ip_size + 7] = head[ip_size + udp_size + 4] = '\xff';
  const std::string no_local_route_header(8, '\xff');
  std::uint32_t crc = 0;
  for (const std::string_view part :
       {std::string_view(no_local_route_header), std::string_view(head), packet.substr(head.size())}) {
    crc = ::crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(part.data()), part.size());
  }
  return crc;
}

Frame frame_of(const Flow& flow, const Transport& transport, const Segment& segment) {
  constexpr unsigned roce_port = 4791;
  constexpr unsigned local_address = 0x0200;  // The start of a MAC address that nobody has been assigned.
  constexpr unsigned default_partition = 0xffff;
  constexpr std::array<unsigned, 3> service_bits{0x00, 0x20, 0x60};
  const std::uint32_t padding = -segment.size % 4;
  const std::size_t size =
      udp_size + bth_size + transport.extensions.size() + segment.size + padding + icrc_size;

  Fields frame;
  frame.u16(local_address).add(last_four(flow.destination)).u16(local_address).add(last_four(flow.source));
  frame.u16(is_over_ipv4(flow) ? 0x0800 : 0x86dd).add(ip_header(flow, size));
  const std::size_t whole_size = frame.size() + size;
  frame.u16(0xc000U | (flow.source_queue_pair % 0x3fffU)).u16(roce_port).u16(size).u16(0);
  frame.u8(service_bits.at(static_cast<std::size_t>(flow.service)) | transport.opcode);
  frame.u8((transport.is_solicited ? 0x80U : 0U) | (padding << 4U)).u16(default_partition);
  frame.u8(0).u24(flow.destination_queue_pair).u8(transport.wants_ack ? 0x80 : 0).u24(segment.psn);
  frame.add(transport.extensions).add(segment.kept);
  if (segment.kept.size() == segment.size) {
    frame.zeros(padding);
    frame.u32(__builtin_bswap32(
        invariant_crc(std::string_view(frame.bytes()).substr(ethernet_size), is_over_ipv4(flow))));
  }
  return {.kept = frame.take(), .size = whole_size};
}

unsigned opcode_of(const Message& message, const Segment& segment) noexcept {
  if (message.has_response()) {
    const unsigned atomic =
        message.operation == Operation::fetch_add ? opcode::fetch_add : opcode::compare_swap;
    return message.is_atomic() ? atomic : opcode::read_request;
  }
  const unsigned first = message.is_write() ? opcode::write_first : opcode::send_first;
  if (!segment.is_last) {
    return segment.is_first ? first : first + 1;
  }
  if (message.operation == Operation::send_with_invalidate) {
    return segment.is_first ? opcode::send_only_with_invalidate : opcode::send_last_with_invalidate;
  }
  const bool has_immediate = message.operation != Operation::send && message.operation != Operation::write;
  return first + (segment.is_first ? 4 : 2) + (has_immediate ? 1 : 0);
}

Fields ack_header(Syndrome syndrome, std::uint32_t msn) {
  return Fields().u8(static_cast<std::uint8_t>(syndrome)).u24(msn);
}

}  // namespace

bool is_ipv4(const Endpoint& endpoint) noexcept {
  constexpr std::array<std::uint8_t, 12> mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(mapped.begin(), mapped.end(), endpoint.host.begin());
}

Frame request(const Flow& flow, const Message& message, const Segment& segment) {
  Fields extensions;
  if (flow.service == Service::datagram) {
    extensions.u32(message.key).u32(flow.source_queue_pair);
  } else if (message.operation == Operation::compare_swap) {
    extensions.u64(message.address).u32(message.key).u64(message.swap).u64(message.compare_or_add);
  } else if (message.operation == Operation::fetch_add) {
    extensions.u64(message.address).u32(message.key).u64(message.compare_or_add).u64(0);
  } else if (segment.is_first && (message.is_write() || message.operation == Operation::read)) {
    extensions.u64(message.address).u32(message.key).u32(message.length);
  }
  if (segment.is_last && message.uses_receive() && message.operation != Operation::send) {
    extensions.u32(message.immediate);
  }
  return frame_of(flow,
                  {.opcode = opcode_of(message, segment),
                   .is_solicited = segment.is_last && message.uses_receive() && message.is_solicited != 0,
                   .wants_ack = segment.is_last && flow.service == Service::reliable,
                   .extensions = extensions.take()},
                  segment);
}

Frame acknowledgement(const Flow& flow, std::uint32_t psn, Syndrome syndrome, std::uint32_t msn) {
  return frame_of(flow, {.opcode = opcode::acknowledge, .extensions = ack_header(syndrome, msn).take()},
                  {.psn = psn});
}

Frame read_response(const Flow& flow, const Segment& segment, std::uint32_t msn) {
  if (!segment.is_first && !segment.is_last) {
    return frame_of(flow, {.opcode = opcode::read_response_middle}, segment);
  }
  const unsigned last = segment.is_first ? opcode::read_response_only : opcode::read_response_last;
  return frame_of(flow,
                  {.opcode = segment.is_last ? last : opcode::read_response_first,
                   .extensions = ack_header(Syndrome::ack, msn).take()},
                  segment);
}

Frame atomic_response(const Flow& flow, std::uint32_t psn, std::uint64_t original, std::uint32_t msn) {
  return frame_of(flow,
                  {.opcode = opcode::atomic_acknowledge,
                   .extensions = ack_header(Syndrome::ack, msn).u64(original).take()},
                  {.psn = psn});
}

}  // namespace verbena::cli::roce
