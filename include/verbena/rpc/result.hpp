#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "verbena/base/error.hpp"
#include "verbena/verbs/buffer.hpp"

namespace verbena {

namespace detail {
class RpcReplyStore;
}  // namespace detail

/// A view of the bytes of a request or reply. Text and ranges of `std::byte` convert to it.
class RpcBytes {
 public:
  /// No bytes.
  RpcBytes() noexcept = default;
  /// A span, vector or array of bytes.
  template <typename Bytes>
    requires std::convertible_to<const Bytes&, std::span<const std::byte>>
  RpcBytes(const Bytes& bytes) noexcept : bytes_(bytes) {}
  /// A string or string view.
  template <typename Text>
    requires std::convertible_to<const Text&, std::string_view>
  RpcBytes(const Text& text) noexcept
      : bytes_(std::as_bytes(std::span<const char>(std::string_view(text)))) {}

  /// What it views.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// How a call ended.
enum class RpcStatus : std::uint8_t {
  replied,         ///< The handler replied.
  failed,          ///< The handler failed the call, threw, or dropped it. RpcResult::text() says why.
  unknown_method,  ///< The server has no handler for the method.
  timed_out,       ///< The deadline came first.
  cancelled,       ///< RpcTicket::cancel() came first.
  disconnected,    ///< The connection ended, or the client was closed.
  too_large,       ///< The request is longer than the server takes.
  overloaded,      ///< The client had no place or no memory for the call.
};

/// The enumerator's name, such as "timed_out".
VERBENA_API std::string_view to_string(RpcStatus status) noexcept;

/// The end of a call. It is true if the handler replied. It owns its bytes, and may outlive its client.
/// A plain value.
class [[nodiscard]] RpcResult {
 public:
  /// RpcStatus::disconnected, for a call that never ran.
  VERBENA_API RpcResult() noexcept;
  /// An outcome, with a copy of `bytes`.
  VERBENA_API explicit RpcResult(RpcStatus status, bool may_have_run = false, RpcBytes bytes = {},
                                 Buffer buffer = {});

  /// How the call ended.
  [[nodiscard]] RpcStatus status() const noexcept { return status_; }
  /// Whether the handler replied.
  explicit operator bool() const noexcept { return status_ == RpcStatus::replied; }
  /// If false, no handler has seen the call or ever will, so it is safe to make it again.
  [[nodiscard]] bool may_have_run() const noexcept { return may_have_run_; }
  /// The reply, aligned to 8. After a failure it is the reason in words.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return large_ ? std::span<const std::byte>(*large_) : std::span(small_.data(), small_size_);
  }
  /// bytes(), as characters.
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes().data()), bytes().size()};
  }
  /// The buffer that was lent with the call, which is the caller's again. It is an empty handle if the server
  /// may still use it, as after a timeout. The client then frees it once the server has finished.
  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }
  /// Throws an Error with the method and the reason, unless the handler replied.
  VERBENA_API void throw_if_failed() const;

 private:
  friend class detail::RpcReplyStore;

  std::shared_ptr<const std::vector<std::byte>> large_;
  Buffer buffer_;
  std::optional<std::uint32_t> method_;
  std::uint16_t small_size_ = 0;
  RpcStatus status_ = RpcStatus::disconnected;
  bool may_have_run_ = false;
  alignas(8) std::array<std::byte, 256> small_;  // Only the first small_size_ are set.
};

/// The end of a read or write on a connection for calls. It is true on success. A plain value.
class [[nodiscard]] RpcTransferResult {
 public:
  /// Success.
  RpcTransferResult() noexcept = default;
  /// A failure.
  explicit RpcTransferResult(Error error) noexcept : error_(std::move(error)) {}

  /// Whether the bytes were moved.
  explicit operator bool() const noexcept { return !error_; }
  /// Why not, or Errc::none. It is Errc::permission_denied for a wrong key, range or right.
  [[nodiscard]] VERBENA_API Errc code() const noexcept;
  /// What was to be moved, with whom, and why that failed. Empty on success.
  [[nodiscard]] std::string_view text() const noexcept { return error_ ? error_->what() : ""; }
  /// Throws an Error with that text, unless the bytes were moved.
  void throw_if_failed() const {
    if (error_) {
      throw Error(*error_);
    }
  }

 private:
  std::optional<Error> error_;
};

}  // namespace verbena
