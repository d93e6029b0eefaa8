#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace verbena::messages {

/// Copies of messages that the application has yet to take, which have given their place in the window back.
///
/// Two sides that both send before they receive would otherwise wait for each other after one window, however
/// short the messages. With this they get as far as they would with a TCP socket's buffers. For one thread at
/// a time.
class Overflow {
 public:
  /// The numbers of its messages have this bit, which the number of a receive never has.
  static constexpr std::uint32_t tag = 1U << 31U;

  /// Returns false, with nothing done, if there is no room or no memory for it.
  [[nodiscard]] bool add(std::span<const std::byte> message) noexcept;

  [[nodiscard]] bool has_message() const noexcept { return taken_ != added_; }
  /// The oldest that has not been taken. These two need has_message().
  [[nodiscard]] std::span<std::byte> next() noexcept { return messages_.find(taken_ | tag)->second; }
  /// Returns the number of next(), which stays until release().
  std::uint32_t take() noexcept { return taken_++ | tag; }
  void release(std::uint32_t number) noexcept;

 private:
  std::uint32_t added_ = 0;
  std::uint32_t taken_ = 0;
  std::uint64_t bytes_ = 0;
  std::unordered_map<std::uint32_t, std::vector<std::byte>> messages_;
};

}  // namespace verbena::messages
