#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "verbena/base/enum_output.hpp"
#include "verbena/base/export.hpp"

namespace verbena {

/// Why a call failed. Compare with `error.code() == Errc::timed_out`. A code that has a twin in
/// `std::errc` also compares equal to that.
enum class Errc : std::uint32_t {
  none = 0,             ///< Success.
  invalid_argument,     ///< The caller passed something that can never work.
  invalid_state,        ///< The call came too early, too late or twice.
  unsupported,          ///< This machine, device or peer cannot do that.
  timed_out,            ///< The time ran out. Nothing was cancelled.
  interrupted,          ///< Another thread woke the wait.
  closed,               ///< This side closed the object.
  freed,                ///< The stateful method was freed.
  not_connected,        ///< The connection is not up.
  refused,              ///< Nothing listens there.
  rejected,             ///< The listener turned the connection down.
  unreachable,          ///< No route leads to the peer.
  disconnected,         ///< The peer ended the connection in good order.
  connection_reset,     ///< The peer died, vanished or broke the connection off.
  protocol_error,       ///< The peer sent something that the protocol forbids.
  name_not_found,       ///< The host name has no address.
  address_in_use,       ///< Another listener has the port.
  address_unavailable,  ///< The address is not one of this host's.
  permission_denied,    ///< The system refused.
  limit_reached,        ///< Out of descriptors, memory, lockable memory or threads.
  queue_full,           ///< The queue has no free slot. Poll for completions, then post again.
  queue_overflow,       ///< A completion queue was too small, and completions were lost.
  too_many_elements,    ///< More scatter/gather elements than the queue pair was granted.
  inline_too_large,     ///< More inline bytes than the queue pair was granted.
  message_too_large,    ///< More bytes than one request or message may carry.
  peer_stalled,         ///< A peer on this host is stopped in the middle of a copy.
  device_failure,       ///< The device failed, lost its port or was removed.
  system_failure,       ///< Any other refusal by the operating system; the message has the reason.
  unconfirmed,          ///< The connection closed before the peer had confirmed all that was sent.
};

/// The enumerator's name, such as "timed_out". `make_error_code(code).message()` says it in words.
VERBENA_API std::string_view to_string(Errc code) noexcept;

/// The category of Errc.
VERBENA_API const std::error_category& error_category() noexcept;

/// Lets an Errc stand wherever a `std::error_code` is wanted.
inline std::error_code make_error_code(Errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

/// What the control path throws. `code()` is an Errc, or the CompletionStatus of a failed request.
/// `what()` is one line: "operation: cause; remedy". A plain value.
class VERBENA_API Error : public std::system_error {
 public:
  /// An empty `cause` stands for the code's own description.
  Error(std::error_code code, std::string_view operation, std::string_view cause = {},
        std::string_view remedy = {});

  /// The whole message.
  [[nodiscard]] const char* what() const noexcept override;
  /// What was being done, such as "connect to 10.0.0.7:7471".
  [[nodiscard]] const std::string& operation() const noexcept;
  /// Why it failed.
  [[nodiscard]] const std::string& cause() const noexcept;
  /// What to do about it. Empty when nothing is known to help.
  [[nodiscard]] const std::string& remedy() const noexcept;

 private:
  struct Text;
  std::shared_ptr<const Text> text_;  // Shared, so that copying an exception cannot throw.
};

namespace detail {
/// Keeps the throw out of inlined data-path code.
[[noreturn]] VERBENA_API void throw_error(Errc code, const char* operation);
/// The same for a post that was refused, with the likely cause and remedy.
[[noreturn]] VERBENA_API void throw_post_error(Errc code);
/// Throws `std::out_of_range`, naming the index and the size.
[[noreturn]] VERBENA_API void throw_out_of_range(const char* what, std::uint64_t index, std::uint64_t size);
/// Throws `std::out_of_range`, naming the range and the size.
[[noreturn]] VERBENA_API void throw_bad_range(std::uint64_t offset, std::uint64_t length, std::uint64_t size);
}  // namespace detail

}  // namespace verbena

/// Makes Errc convert to `std::error_code`.
template <>
struct std::is_error_code_enum<verbena::Errc> : std::true_type {};
