#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "verbena/base/transport.hpp"

namespace verbena {

/// The most private data in a connect. These three limits are InfiniBand's, and hold on every transport.
inline constexpr std::size_t max_connect_private_data = 56;
/// The most private data in an accept.
inline constexpr std::size_t max_accept_private_data = 196;
/// The most private data in a reject.
inline constexpr std::size_t max_reject_private_data = 148;

/// The value of ConnectionParameters::receiver_not_ready_retries that never gives up.
inline constexpr std::uint8_t retry_forever = 7;

/// A few bytes that travel with a connect, accept or reject. A plain value that holds a copy of them.
/// InfiniBand and RoCE pad what arrives with zeros, so let the content say how long it is.
class VERBENA_API PrivateData {
 public:
  /// No bytes.
  PrivateData() noexcept = default;
  /// A copy of a span, array or vector of bytes.
  template <typename Bytes>
    requires std::constructible_from<std::span<const std::byte>, const Bytes&>
  PrivateData(const Bytes& bytes) : bytes_(std::begin(bytes), std::end(bytes)) {}
  /// A copy of a string or string view.
  template <std::convertible_to<std::string_view> Text>
  PrivateData(const Text& text) : PrivateData(std::as_bytes(std::span<const char>(std::string_view(text)))) {}
  /// A copy of `other`.
  PrivateData(const PrivateData& other) = default;
  /// Takes the bytes of `other`.
  PrivateData(PrivateData&& other) noexcept = default;
  /// Copies the bytes of `other`.
  PrivateData& operator=(const PrivateData& other) = default;
  /// Takes the bytes of `other`.
  PrivateData& operator=(PrivateData&& other) noexcept = default;
  ~PrivateData();

  /// The bytes.
  [[nodiscard]] std::span<const std::byte> bytes() const& noexcept { return bytes_; }
  /// A copy of the bytes, since a view of a temporary would dangle.
  [[nodiscard]] std::vector<std::byte> bytes() const&& { return bytes_; }
  /// The bytes as text, up to the first zero, so that padding does not show.
  [[nodiscard]] std::string_view text() const& noexcept {
    const std::string_view all(reinterpret_cast<const char*>(bytes_.data()), bytes_.size());
    return all.substr(0, all.find('\0'));
  }
  /// A copy of that text, since a view of a temporary would dangle.
  [[nodiscard]] std::string text() const&& { return std::string(text()); }
  /// How many bytes there are.
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  /// Whether there are none.
  [[nodiscard]] bool empty() const noexcept { return bytes_.empty(); }

 private:
  std::vector<std::byte> bytes_;
};

/// What is settled before an address is bound or resolved. A listener passes it on to its connections.
/// A plain value.
struct ConnectionOptions {
  /// The transports to choose from. Empty means `VERBENA_TRANSPORT`, or else all.
  TransportSet transports{};
  /// The IP type-of-service byte. `shm` has no use for it.
  std::optional<std::uint8_t> traffic_class{};
  /// How long an adapter waits before it sends a packet again, rounded up to 4.096 us times a power of two.
  std::optional<std::chrono::microseconds> acknowledgement_timeout{};
  /// How long a connection may be silent before the peer is probed; zero for never. A host that has vanished
  /// is noticed within about three times this. On one host, a death is noticed at once.
  std::chrono::milliseconds keepalive = std::chrono::seconds(10);
  /// How long a listener waits for a client to say what it wants.
  std::chrono::milliseconds handshake_timeout = std::chrono::seconds(10);
  /// How many clients may be in that state, up to a quarter of the descriptor limit. One more pushes out the
  /// one that has waited longest.
  std::uint32_t max_pending_handshakes = 256;
  /// Whether to ask for CRC32C on `tcp`. It is off only if both sides decline.
  bool crc = true;
  /// Whether to offer verbena's iWARP extension on `tcp`. Without it, both sides act as plain iWARP peers.
  bool iwarp_extension = true;
  /// Whether a listener may take a port that earlier connections still linger on.
  bool reuse_address = true;
  /// Whether a listener on `[::]` turns IPv4 clients away.
  bool ipv6_only = false;
};

/// What each side brings to a connect or an accept. The defaults work on every device. A plain value.
struct ConnectionParameters {
  /// For the peer's application.
  PrivateData private_data{};
  /// How many reads and atomics this side may have under way; more wait their turn. Lowered to what the
  /// device and the peer allow.
  std::uint8_t initiator_depth = 16;
  /// How many of the peer's reads and atomics this side serves at once. Lowered to what the device allows.
  std::uint8_t responder_resources = 16;
  /// How often an adapter sends a lost packet again, up to 7. The connecting side's value holds for both.
  std::uint8_t retry_count = 7;
  /// How often the peer's send is tried again when this side has no receive posted: 0 to 6, or
  /// retry_forever. As in InfiniBand, the receiver decides. Tries are about 20 ms apart in software, where a
  /// waiting send is delivered as soon as a receive is posted.
  std::uint8_t receiver_not_ready_retries = retry_forever;
};

}  // namespace verbena
