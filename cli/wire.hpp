#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

namespace verbena::cli {

/// The peer sent something that the exchange does not allow.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Builds a message. Numbers are big-endian.
class WireWriter {
 public:
  template <std::unsigned_integral Number>
  WireWriter& number(Number value) {
    for (std::size_t index = sizeof value; index-- > 0;) {
      bytes_.push_back(static_cast<std::byte>(value >> (8 * index)));
    }
    return *this;
  }
  WireWriter& bytes(std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) {
      bytes_.push_back(byte);
    }
    return *this;
  }
  WireWriter& text(std::string_view text) { return bytes(std::as_bytes(std::span(text))); }

  [[nodiscard]] std::vector<std::byte> finish() { return std::move(bytes_); }

 private:
  std::vector<std::byte> bytes_;
};

/// Takes a message apart. Throws ProtocolError rather than read past its end.
class WireReader {
 public:
  explicit WireReader(std::span<const std::byte> message) : rest_(message) {}

  template <std::unsigned_integral Number>
  Number number() {
    Number value = 0;
    for (const std::byte byte : bytes(sizeof value)) {
      value = static_cast<Number>(value << 8U | std::to_integer<Number>(byte));
    }
    return value;
  }
  std::span<const std::byte> bytes(std::size_t count) {
    if (count > rest_.size()) {
      throw ProtocolError("the peer sent a message that is too short");
    }
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  std::string_view text(std::size_t count) {
    return {reinterpret_cast<const char*>(bytes(count).data()), count};
  }

  [[nodiscard]] std::size_t remaining() const { return rest_.size(); }
  void expect_end() const {
    if (!rest_.empty()) {
      throw ProtocolError("the peer sent a message that is too long");
    }
  }

 private:
  std::span<const std::byte> rest_;
};

}  // namespace verbena::cli
