#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbena/base/export.hpp"
#include "verbena/base/timeout.hpp"

struct sockaddr;
struct sockaddr_storage;

namespace verbena {

/// The version of IP.
enum class AddressFamily : std::uint8_t {
  ipv4,  ///< 192.0.2.1
  ipv6,  ///< 2001:db8::1
};

/// A numeric IP address and a port. A plain value. An IPv4-mapped IPv6 address is held as IPv4.
class VERBENA_API SocketAddress {
 public:
  /// 0.0.0.0:0.
  SocketAddress() noexcept = default;
  /// Reads `1.2.3.4:7471` or `[::1]:7471`. Throws Errc::invalid_argument for anything else.
  static SocketAddress parse(std::string_view text);
  /// Every address of this host.
  static SocketAddress wildcard(AddressFamily family, std::uint16_t port = 0) noexcept;
  /// 127.0.0.1 or ::1.
  static SocketAddress loopback(AddressFamily family, std::uint16_t port = 0) noexcept;
  /// Reads a `sockaddr_in` or `sockaddr_in6`. Throws Errc::invalid_argument for another family.
  static SocketAddress from_native(const sockaddr& address);

  /// IPv4 or IPv6.
  [[nodiscard]] AddressFamily family() const noexcept { return family_; }
  /// The port, in host order.
  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }
  /// The same host with another port.
  [[nodiscard]] SocketAddress with_port(std::uint16_t port) const noexcept;
  /// Whether this is 0.0.0.0 or ::.
  [[nodiscard]] bool is_wildcard() const noexcept;
  /// Whether this is in 127.0.0.0/8, or is ::1.
  [[nodiscard]] bool is_loopback() const noexcept;
  /// The address without port or brackets.
  [[nodiscard]] std::string host() const;
  /// The form that parse() reads.
  [[nodiscard]] std::string to_string() const;
  /// Fills `storage` for a system call, and returns the length to pass with it.
  std::uint32_t to_native(sockaddr_storage& storage) const noexcept;

  /// Orders by family, address, scope and port.
  auto operator<=>(const SocketAddress&) const = default;

 private:
  AddressFamily family_ = AddressFamily::ipv4;
  std::array<std::uint8_t, 16> bytes_{};
  std::uint32_t scope_ = 0;
  std::uint16_t port_ = 0;
};

/// Writes `address.to_string()`.
VERBENA_API std::ostream& operator<<(std::ostream& out, const SocketAddress& address);

/// An address as people type it: `host:7471`, `1.2.3.4:7471`, `[::1]:7471` or `:7471`. With no host, a
/// listener takes every address of this host and a client takes loopback. A plain value.
///
/// The constructors throw Errc::invalid_argument, saying what is wrong with the text. They look nothing up.
class VERBENA_API Address {
 public:
  /// Reads `text`, ignoring white space around it.
  Address(std::string_view text);
  /// Reads `text`, ignoring white space around it.
  Address(const std::string& text) : Address(std::string_view(text)) {}
  /// Reads `text`, ignoring white space around it. Null, as from getenv(), is refused as empty text is.
  Address(const char* text) : Address(std::string_view(text != nullptr ? text : "")) {}
  /// A name or numeric host, with or without brackets, and a port.
  Address(std::string_view host, std::uint16_t port);
  /// An address that needs no look-up.
  Address(const SocketAddress& address);

  /// The host as it was given, without brackets. May be empty.
  [[nodiscard]] const std::string& host() const noexcept { return host_; }
  /// The port.
  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }
  /// Whether resolve() has to ask the name service.
  [[nodiscard]] bool is_name() const noexcept { return !host_.empty() && !numeric_; }
  /// The form that the constructor reads.
  [[nodiscard]] std::string to_string() const;
  /// Every address that this stands for, best first, and never none. An empty host gives the two
  /// wildcards. Throws Errc::name_not_found or Errc::timed_out.
  [[nodiscard]] std::vector<SocketAddress> resolve(Timeout timeout) const;

 private:
  std::string host_;
  std::uint16_t port_ = 0;
  std::optional<SocketAddress> numeric_;
};

}  // namespace verbena
