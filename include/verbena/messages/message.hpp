#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "verbena/base/result.hpp"

namespace verbena {

namespace detail {
class ChannelCore;

/// Gives a lent message back.
VERBENA_API void release_message(ChannelCore& core, std::uint32_t slot) noexcept;
}  // namespace detail

/// What one side of a message channel is prepared to receive. The two sides need not agree. A plain value.
struct MessageOptions {
  /// The longest message that the peer may send: up to 1 GiB.
  std::uint32_t max_message_size = 16U << 20U;
  /// The longest message that travels in a send, up to 1 MiB. The smaller of the two sides' values holds.
  /// A longer message travels by a read or a write.
  std::uint32_t small_message_size = 4096;
  /// How many messages the peer may have sent that this side has not released: 1 to 16,384.
  /// The receive queue needs `spare_message_receives` more slots than this.
  std::uint32_t window = 64;
};

/// How many receives a channel keeps posted for its own flow control.
inline constexpr std::uint32_t spare_message_receives = 13;

/// How many bytes of the private data of a connect or an accept a channel takes for itself.
inline constexpr std::size_t message_greeting_size = 26;

/// One part of a message that is to be sent, such as its header. It points to bytes or text, and owns
/// neither.
class MessagePiece {
 public:
  /// No bytes.
  MessagePiece() noexcept = default;
  /// A span, array or vector of bytes.
  template <typename Bytes>
    requires std::constructible_from<std::span<const std::byte>, const Bytes&>
  MessagePiece(const Bytes& bytes) noexcept : bytes_(bytes) {}
  /// A string or string view.
  template <std::convertible_to<std::string_view> Text>
  MessagePiece(const Text& text) noexcept
      : bytes_(std::as_bytes(std::span<const char>(std::string_view(text)))) {}

  /// What it points to.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// A received message, lent in the memory where it arrived. Until it is released it takes up a place in the
/// window. It may outlive its channel, and any thread may release it.
class Message {
 public:
  /// No message.
  Message() noexcept = default;
  /// Takes over `other`, and leaves it empty.
  Message(Message&& other) noexcept
      : core_(std::exchange(other.core_, nullptr)),
        bytes_(std::exchange(other.bytes_, {})),
        slot_(other.slot_) {}
  /// Releases this message and takes over `other`.
  Message& operator=(Message&& other) noexcept {
    Message taken(std::move(other));
    std::swap(core_, taken.core_);
    std::swap(bytes_, taken.bytes_);
    std::swap(slot_, taken.slot_);
    return *this;
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  /// Releases it.
  ~Message() { release(); }

  /// Whether it holds a message, which may have no bytes.
  explicit operator bool() const noexcept { return core_ != nullptr; }
  /// Its bytes, aligned to 8. They may be changed in place.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  /// Its bytes, as characters.
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }
  /// How many bytes it has.
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }

  /// Gives the memory back, which lets the peer send another. Idempotent.
  void release() noexcept {
    if (core_ != nullptr) {
      bytes_ = {};
      detail::release_message(*std::exchange(core_, nullptr), slot_);
    }
  }

 private:
  friend class detail::ChannelCore;

  Message(detail::ChannelCore& core, std::span<std::byte> bytes, std::uint32_t slot) noexcept
      : core_(&core), bytes_(bytes), slot_(slot) {}

  detail::ChannelCore* core_ = nullptr;
  std::span<std::byte> bytes_;
  std::uint32_t slot_ = 0;
};

/// The outcome of waiting for a message. It owns the message until that is moved out.
class [[nodiscard]] MessageResult : public Result {
 public:
  /// No message, because of `code`.
  MessageResult(Errc code) noexcept : Result(code) {}
  /// No message, because of `failure`.
  explicit MessageResult(Result failure) noexcept : Result(failure) {}
  /// Success.
  MessageResult(Message message) noexcept : message_(std::move(message)) {}

  /// The message, or an empty one on failure.
  [[nodiscard]] Message& message() noexcept { return message_; }
  /// Throws Error if the call failed, and otherwise gives the message up.
  Message throw_if_failed() {
    Result::throw_if_failed("receive a message");
    return std::move(message_);
  }

 private:
  Message message_;
};

}  // namespace verbena
