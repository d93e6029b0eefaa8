#include "provider/software/session/messages.hpp"

#include <netinet/in.h>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace verbena::software {
namespace {

// The fields of each structure, in the order in which they travel.

auto fields(ConnectionParameters& it) {
  return std::tie(it.private_data, it.initiator_depth, it.responder_resources, it.retry_count,
                  it.receiver_not_ready_retries);
}
auto fields(Proposal& it) {
  return std::tie(it.parameters, it.queue_pair, it.first_psn, it.datagram_key, it.vendor, it.vendor_options,
                  it.ack_timeout, it.path_mtu, it.is_reliable, it.has_flow_control, it.shares_receives);
}
auto fields(Envelope& it) {
  return std::tie(it.destination, it.source, it.source_lid, it.service_level, it.is_global, it.is_over_udp,
                  it.hop_limit, it.traffic_class, it.flow_label, it.source_gid, it.destination_gid);
}
auto fields(shm::WakeUp& it) { return std::tie(it.missed_rings); }
auto fields(shm::ArenaInvitation& it) {
  return std::tie(it.arena, it.arena_size, it.address, it.length, it.offset, it.token, it.cell, it.key,
                  it.access, it.writable, it.is_lent);
}
auto fields(shm::ArenaMapped& it) { return std::tie(it.arena); }
auto fields(message::Bye& /*it*/) { return std::tie(); }
auto fields(message::Chunk& it) { return std::tie(it.count); }
auto fields(message::Note& it) { return std::tie(it.line, it.note); }
auto fields(message::Release& it) { return std::tie(it.line, it.was_mapped); }
auto fields(message::LinkOffer& it) { return std::tie(it.line, it.source, it.destination); }
auto fields(message::RingOffer& it) { return std::tie(it.line, it.envelope); }
auto fields(message::Ping& it) { return std::tie(it.source, it.destination); }
auto fields(message::Pong& it) { return std::tie(it.destination, it.has_queue_pair); }
auto fields(message::Datagram& it) {
  return std::tie(it.envelope, it.key, it.immediate, it.has_immediate, it.is_solicited, it.payload);
}
auto fields(message::Mishap& it) { return std::tie(it.kind, it.source, it.destination); }
auto fields(message::Management& it) {
  return std::tie(it.kind, it.connection, it.is_from_client, it.reason, it.proposal, it.source,
                  it.destination);
}

[[noreturn]] void fail_to_decode(std::string_view what) {
  base::fail(Errc::protocol_error, "read from the peer", "it sent {}", what);
}

/// What stands for a SocketAddress.
struct PackedAddress {
  Gid host{};
  std::uint16_t port = 0;
  std::uint32_t scope = 0;
};
auto fields(PackedAddress& it) { return std::tie(it.host, it.port, it.scope); }

class Writer {
 public:
  explicit Writer(Encoded& bytes) noexcept : bytes_(bytes) {}

  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::is_same_v<Value, bool> || std::is_enum_v<Value>) {
      put(static_cast<std::uint8_t>(value));
    } else if constexpr (std::is_integral_v<Value>) {
      append(base::pack(value));
    } else {
      // fields() only takes references.
      std::apply([&](const auto&... field) { (put(field), ...); }, fields(const_cast<Value&>(value)));
    }
  }
  template <typename... Kinds>
  void put(const std::variant<Kinds...>& value) {
    put(static_cast<std::uint8_t>(value.index()));
    std::visit([&](const auto& kind) { put(kind); }, value);
  }
  void put(const Gid& gid) { append(std::as_bytes(std::span(gid))); }
  void put(const std::vector<std::byte>& bytes) { put_counted(bytes); }
  void put(const PrivateData& data) { put_counted(data.bytes()); }
  void put(const SocketAddress& address) {
    sockaddr_storage native{};
    address.to_native(native);
    put(PackedAddress{.host = Host::of(address).address,
                      .port = address.port(),
                      .scope = reinterpret_cast<const sockaddr_in6&>(native).sin6_scope_id});
  }

 private:
  void append(std::span<const std::byte> bytes) {
    const auto* const first = reinterpret_cast<const char*>(bytes.data());
    bytes_.append(first, first + bytes.size());
  }
  void put_counted(std::span<const std::byte> bytes) {
    put(static_cast<std::uint16_t>(bytes.size()));
    append(bytes);
  }

  Encoded& bytes_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) noexcept : bytes_(bytes) {}

  [[nodiscard]] bool is_at_end() const noexcept { return bytes_.empty(); }

  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_same_v<Value, bool> || std::is_enum_v<Value>) {
      value = static_cast<Value>(next<std::uint8_t>());
    } else if constexpr (std::is_integral_v<Value>) {
      value = next<Value>();
    } else {
      std::apply([&](auto&... field) { (get(field), ...); }, fields(value));
    }
  }
  template <typename... Kinds>
  void get(std::variant<Kinds...>& value) {
    const std::size_t wanted = next<std::uint8_t>();
    if (wanted >= sizeof...(Kinds)) {
      fail_to_decode("a message of an unknown type");
    }
    std::size_t index = 0;
    ((index++ == wanted ? get(value.template emplace<Kinds>()) : void()), ...);
  }
  void get(Gid& gid) { std::memcpy(gid.data(), take(gid.size()).data(), gid.size()); }
  void get(std::vector<std::byte>& bytes) {
    const std::span<const std::byte> taken = take(next<std::uint16_t>());
    bytes.assign(taken.begin(), taken.end());
  }
  void get(PrivateData& data) { data = take(next<std::uint16_t>()); }
  void get(SocketAddress& address) {
    PackedAddress packed;
    get(packed);
    sockaddr_storage native{};
    Host{packed.host}.with_port(packed.port).to_native(native);
    reinterpret_cast<sockaddr_in6&>(native).sin6_scope_id = packed.scope;
    address = SocketAddress::from_native(reinterpret_cast<const sockaddr&>(native));
  }

 private:
  std::span<const std::byte> take(std::size_t size) {
    if (size > bytes_.size()) {
      fail_to_decode("a message that is too short");
    }
    return std::exchange(bytes_, bytes_.subspan(size)).first(size);
  }
  template <typename Integer>
  Integer next() {
    return base::load<Integer>(take(sizeof(Integer)).data());
  }

  std::span<const std::byte> bytes_;
};

}  // namespace

void encode(const Message& message, Encoded& bytes) {
  Writer writer(bytes);
  writer.put(std::uint16_t{0});
  writer.put(message);
  base::store(reinterpret_cast<std::byte*>(bytes.data()), static_cast<std::uint16_t>(bytes.size()));
}

std::optional<Message> decode(std::span<const std::byte>& bytes) {
  constexpr std::size_t prefix = sizeof(std::uint16_t);
  const std::size_t size =
      bytes.size() < prefix ? prefix : std::max<std::size_t>(base::load<std::uint16_t>(bytes.data()), prefix);
  if (size > longest_message) {
    fail_to_decode("a message that is too long");
  }
  if (bytes.size() < size) {
    return std::nullopt;
  }
  Reader reader(bytes.subspan(prefix, size - prefix));
  Message message;
  reader.get(message);
  if (!reader.is_at_end()) {
    fail_to_decode("a message that is too long");
  }
  bytes = bytes.subspan(size);
  return message;
}

}  // namespace verbena::software
