#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "provider/software/connect/host.hpp"

namespace verbena::software {

/// A queue pair, anywhere.
struct QueuePairAddress {
  std::uint32_t number = 0;
  Host host{};

  [[nodiscard]] std::string to_string() const;
  auto operator<=>(const QueuePairAddress&) const = default;
};

/// The private data with which one port calls another: "vqp1", and then the fields, in 32 bits each.
struct Call {
  static constexpr std::uint32_t mark = 0x76717031;
  static constexpr std::size_t size = 16;
  /// The callee of a connection that carries datagrams.
  static constexpr std::uint32_t any_datagram_queue_pair = 0;

  QueuePairAddress caller{};
  std::uint32_t callee = 0;

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept {
    return base::pack(mark, caller.host.address, caller.number, callee);
  }
  static std::optional<Call> decode(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() != size || base::load<std::uint32_t>(bytes.data()) != mark) {
      return std::nullopt;
    }
    Call call;
    base::unpack(bytes.subspan(sizeof mark), call.caller.host.address, call.caller.number, call.callee);
    return call;
  }
};

}  // namespace verbena::software
