#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "verbena/base/error.hpp"

namespace verbena {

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

/// The end of a call. It is true if the handler replied. It owns its bytes, and up to 256 need no allocation.
/// A plain value.
class [[nodiscard]] RpcResult {
 public:
  /// An outcome, with a copy of `bytes`.
  VERBENA_API explicit RpcResult(RpcStatus status = RpcStatus::disconnected, bool may_have_run = false,
                                 RpcBytes bytes = {});

  /// How the call ended.
  [[nodiscard]] RpcStatus status() const noexcept { return status_; }
  /// Whether the handler replied.
  explicit operator bool() const noexcept { return status_ == RpcStatus::replied; }
  /// If false, no handler has seen the call or ever will, so it is safe to make it again.
  [[nodiscard]] bool may_have_run() const noexcept { return may_have_run_; }
  /// The reply, aligned to 8. After a failure it is the reason in words, or empty.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return large_.empty() ? std::span<const std::byte>(small_.data(), small_size_) : large_;
  }
  /// bytes(), as characters.
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes().data()), bytes().size()};
  }
  /// Throws an Error with the status and the reason, unless the handler replied.
  VERBENA_API void throw_if_failed() const;

 private:
  alignas(8) std::array<std::byte, 256> small_{};
  std::vector<std::byte> large_;
  std::uint16_t small_size_ = 0;
  RpcStatus status_;
  bool may_have_run_;
};

}  // namespace verbena
