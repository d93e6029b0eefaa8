#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace verbena::cli {

/// Lays big-endian fields out, one after another. Each keeps the low bits of its value.
class Fields {
 public:
  Fields& u8(std::uint64_t value) { return number(value, 1); }
  Fields& u16(std::uint64_t value) { return number(value, 2); }
  Fields& u24(std::uint64_t value) { return number(value, 3); }
  Fields& u32(std::uint64_t value) { return number(value, 4); }
  Fields& u64(std::uint64_t value) { return number(value, 8); }
  Fields& add(std::string_view more) {
    bytes_ += more;
    return *this;
  }
  Fields& add(std::span<const std::uint8_t> more) {
    return add({reinterpret_cast<const char*>(more.data()), more.size()});
  }
  Fields& zeros(std::size_t count) {
    bytes_.append(count, '\0');
    return *this;
  }

  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  [[nodiscard]] const std::string& bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::string take() noexcept { return std::move(bytes_); }

 private:
  Fields& number(std::uint64_t value, unsigned size) {
    while (size-- != 0) {
      bytes_.push_back(static_cast<char>(value >> (8 * size)));
    }
    return *this;
  }

  std::string bytes_;
};

}  // namespace verbena::cli
