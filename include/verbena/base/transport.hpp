#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "verbena/base/enum_output.hpp"
#include "verbena/base/export.hpp"

namespace verbena {

/// What carries a connection.
enum class Transport : std::uint8_t {
  hardware,  ///< An InfiniBand, RoCE or iWARP adapter.
  shm,       ///< Shared memory, between processes of one user on one host.
  tcp,       ///< Standard iWARP over an ordinary TCP socket.
};

/// "hardware", "shm" or "tcp".
VERBENA_API std::string_view to_string(Transport transport) noexcept;

/// The transports that an application allows. A plain value.
class VERBENA_API TransportSet {
 public:
  /// The empty set. In an option it means: what `VERBENA_TRANSPORT` says, or else all three.
  constexpr TransportSet() noexcept = default;
  /// One transport.
  constexpr TransportSet(Transport transport) noexcept : bits_(bit(transport)) {}
  /// Several transports.
  constexpr TransportSet(std::initializer_list<Transport> transports) noexcept {
    for (const Transport transport : transports) {
      bits_ |= bit(transport);
    }
  }

  /// All three, which is what `auto` stands for.
  static constexpr TransportSet all() noexcept {
    return {Transport::hardware, Transport::shm, Transport::tcp};
  }
  /// Reads `auto` or a list such as `hardware,shm`, in any case and with any spaces.
  /// Throws Errc::invalid_argument, naming the word that it does not know.
  static TransportSet parse(std::string_view text);

  /// This set or, if it is empty, the default. Throws Errc::invalid_argument for a bad `VERBENA_TRANSPORT`.
  [[nodiscard]] TransportSet or_default() const;
  /// Whether `transport` is in the set.
  [[nodiscard]] constexpr bool contains(Transport transport) const noexcept {
    return (bits_ & bit(transport)) != 0;
  }
  /// Whether the set is empty.
  [[nodiscard]] constexpr bool empty() const noexcept { return bits_ == 0; }
  /// The form that parse() reads.
  [[nodiscard]] std::string to_string() const;

  /// This set less `transport`.
  [[nodiscard]] constexpr TransportSet without(Transport transport) const noexcept {
    TransportSet rest = *this;
    rest.bits_ &= ~bit(transport);
    return rest;
  }
  /// The union of two sets.
  constexpr TransportSet operator|(TransportSet other) const noexcept {
    other.bits_ |= bits_;
    return other;
  }
  /// Whether both hold the same transports.
  constexpr bool operator==(const TransportSet&) const noexcept = default;

 private:
  static constexpr unsigned bit(Transport transport) noexcept {
    return 1U << static_cast<unsigned>(transport);
  }

  unsigned bits_ = 0;
};

}  // namespace verbena
