#include "record/management.hpp"

#include <span>
#include <string>

#include "record/fields.hpp"

namespace verbena::cli::roce {
namespace {

using supervision::activity::Managed;

/// The part of a datagram between its common header and its private data.
struct Attribute {
  unsigned id;
  Fields fields;
};

/// The two ports name a connection, so every process of a job comes to the same numbers.
std::uint32_t communication_id(const Flow& ends) noexcept {
  return (ends.source.port << 16U) | ends.destination.port;
}

std::uint64_t service_id(const Managed& managed, const Endpoint& server) noexcept {
  return (std::uint64_t{managed.port_space} << 16U) | server.port;
}

/// What starts a request's private data, when it is addressed by IP.
std::string addressing_header(const Flow& ends) {
  Fields header;
  header.u8(0).u8(is_ipv4(ends.destination) ? 0x40 : 0x60).u16(ends.source.port);
  for (const Endpoint& end : {ends.source, ends.destination}) {
    const std::size_t unused = is_ipv4(ends.destination) ? 12 : 0;
    header.zeros(unused).add(std::span(end.host).subspan(unused));
  }
  return header.take();
}

Attribute connect_request(const Flow& ends, const Managed& managed) {
  constexpr unsigned response_timeout = 20;  // These are what Linux sends.
  constexpr unsigned most_retries = 15;
  constexpr unsigned permissive_lid = 0xffff;
  constexpr unsigned mtu_4096 = 5;
  constexpr std::size_t path_size = 44;
  Fields fields;
  fields.u32(communication_id(ends)).zeros(4).u64(service_id(managed, ends.destination)).zeros(16);
  fields.u24(ends.source_queue_pair).u8(managed.responder_resources).zeros(3).u8(managed.initiator_depth);
  fields.zeros(3).u8((response_timeout << 3U) | (managed.service == Service::unreliable ? 2U : 0U));
  fields.u24(managed.first_psn).u8((response_timeout << 3U) | (managed.retry_count & 7U)).u16(0xffff);
  fields.u8(((managed.mtu != 0 ? managed.mtu : mtu_4096) << 4U) | (managed.receiver_not_ready_retries & 7U));
  fields.u8((most_retries << 4U) | (managed.shares_receives ? 8U : 0U));
  fields.u16(permissive_lid).u16(permissive_lid).add(ends.source.host).add(ends.destination.host);
  fields.zeros(5).u8(64).u8(0).u8(unsigned{managed.ack_timeout} << 3U);
  return {0x10, fields.zeros(path_size).add(addressing_header(ends))};
}

Attribute of_connection(const Flow& ends, const Managed& managed) {
  Fields fields;
  fields.u32(communication_id(ends)).u32(communication_id(ends.reversed()));
  switch (managed.kind) {
    case Managed::Kind::request:
      return connect_request(ends, managed);
    case Managed::Kind::reply:
      fields.zeros(4).u24(ends.source_queue_pair).zeros(5).u24(managed.first_psn).u8(0);
      fields.u8(managed.responder_resources).u8(managed.initiator_depth).u8(0);
      fields.u8((unsigned{managed.receiver_not_ready_retries} << 5U) |
                (managed.shares_receives ? 0x10U : 0U));
      return {0x13, fields.zeros(8)};
    case Managed::Kind::ready_to_use:
      return {0x14, fields};
    case Managed::Kind::reject:  // A client rejects a reply, and a server a request.
      return {0x12,
              fields.u8(managed.is_own == managed.is_client ? 0x40 : 0).u8(0).u16(managed.reason).zeros(72)};
    case Managed::Kind::disconnect_request:
      return {0x15, fields.u24(ends.destination_queue_pair).u8(0)};
    default:
      return {0x16, fields};
  }
}

/// Service ID resolution, by which a datagram queue pair is looked up.
Attribute of_look_up(const Flow& ends, const Managed& managed) {
  constexpr unsigned rejected = 2;
  Fields fields;
  if (managed.kind == Managed::Kind::request) {
    fields.u32(communication_id(ends)).u16(0xffff).zeros(2).u64(service_id(managed, ends.destination));
    return {0x17, fields.add(addressing_header(ends))};
  }
  fields.u32(communication_id(ends.reversed()))
      .u8(managed.kind == Managed::Kind::reply ? 0 : rejected)
      .zeros(3);
  fields.u24(ends.source_queue_pair).u8(0).u64(service_id(managed, ends.source));
  return {0x18, fields.u32(managed.datagram_key).zeros(72)};
}

}  // namespace

Frame management(const Flow& ends, const Managed& managed, std::string_view private_data, std::uint32_t psn) {
  constexpr std::uint32_t datagram_size = 256;
  constexpr std::uint32_t manager_send =
      0x01'07'02'03;  // The base version, the class, its version, the method.
  constexpr std::uint32_t general_services = 1;
  constexpr std::uint32_t general_services_key = 0x8001'0000;
  const Attribute attribute =
      managed.service == Service::datagram ? of_look_up(ends, managed) : of_connection(ends, managed);
  const std::uint32_t transaction =
      communication_id(managed.is_own == managed.is_client ? ends : ends.reversed());
  Fields fields;
  fields.u32(manager_send).zeros(4).u64(transaction).u16(attribute.id).zeros(6);
  std::string datagram = fields.add(attribute.fields.bytes()).add(private_data).take();
  datagram.resize(datagram_size);
  return request({Service::datagram, ends.source, ends.destination, general_services, general_services},
                 {.key = general_services_key}, {.psn = psn, .size = datagram_size, .kept = datagram});
}

}  // namespace verbena::cli::roce
