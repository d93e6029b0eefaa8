#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

#include "verbena/base/error.hpp"
#include "verbena/detail/layout.hpp"
#include "verbena/verbs/work_request.hpp"

namespace verbena {

/// How a request ended. Anything but success puts its queue pair in the error state for good.
/// The values are those of `ibv_wc_status`.
enum class CompletionStatus : std::uint32_t {
  success = 0,                  ///< Done.
  local_length_error = 1,       ///< The message was longer than the receive.
  local_operation_error = 2,    ///< The device found the request malformed.
  local_protection_error = 4,   ///< A local key, range or right was wrong.
  flushed = 5,                  ///< Not done, or not known to be: the queue pair had failed or disconnected.
  bad_response = 7,             ///< The peer's answer made no sense.
  local_access_error = 8,       ///< The peer's write with immediate named memory that it may not write.
  remote_invalid_request = 9,   ///< The peer's receive was too short, or an atomic was misaligned.
  remote_access_error = 10,     ///< A remote key, range or right was wrong.
  remote_operation_error = 11,  ///< The peer could not carry the request out, as when its receive was bad.
  retry_exceeded = 12,          ///< The peer is dead or out of reach, or its queue pair has failed.
  receiver_not_ready = 13,      ///< The peer posted no receive in the time allowed.
  remote_aborted = 16,          ///< The peer broke the operation off.
  fatal_error = 19,             ///< The device failed.
  response_timeout = 20,        ///< The peer's answer did not come.
  general_error = 21,           ///< Anything else.
};

/// The enumerator's name, such as "remote_access_error".
VERBENA_API std::string_view to_string(CompletionStatus status) noexcept;
/// The enumerator's name, such as "fetch_add".
VERBENA_API std::string_view to_string(Opcode opcode) noexcept;

/// The category of CompletionStatus.
VERBENA_API const std::error_category& completion_category() noexcept;

/// Lets a status stand wherever a `std::error_code` is wanted, and so be the code of an Error.
inline std::error_code make_error_code(CompletionStatus status) noexcept {
  return {static_cast<int>(status), completion_category()};
}

/// The report of one request. A plain value. If it failed, adapters vouch only for the id, the status, the
/// queue pair number and the vendor error. One that no poll has filled has CompletionStatus::general_error.
class VERBENA_API WorkCompletion {
 public:
  /// The id that the request was posted with.
  [[nodiscard]] std::uint64_t id() const noexcept { return native_.id; }
  /// How it ended.
  [[nodiscard]] CompletionStatus status() const noexcept { return CompletionStatus{native_.status}; }
  /// Whether it succeeded.
  [[nodiscard]] bool is_success() const noexcept { return status() == CompletionStatus::success; }
  /// What it did.
  [[nodiscard]] Opcode opcode() const noexcept { return Opcode{native_.opcode}; }
  /// Whether it comes from a receive queue.
  [[nodiscard]] bool is_receive() const noexcept { return opcode() >= Opcode::receive; }
  /// The bytes that arrived: for a receive, a write with immediate, a read or an atomic.
  [[nodiscard]] std::uint32_t length() const noexcept { return native_.length; }
  /// The peer's immediate data, if it sent any.
  [[nodiscard]] std::optional<std::uint32_t> immediate() const noexcept {
    if ((native_.flags & detail::completion_has_immediate) == 0) {
      return std::nullopt;
    }
    return detail::swap_immediate(native_.immediate);
  }
  /// QueuePair::number() of the queue pair that it belongs to.
  [[nodiscard]] std::uint32_t queue_pair_number() const noexcept { return native_.queue_pair_number; }
  /// The device's own detail on a failure.
  [[nodiscard]] std::uint32_t vendor_error() const noexcept { return native_.vendor_error; }

  /// Throws an Error, with the status as its code, unless the request succeeded.
  void throw_if_failed() const {
    if (!is_success()) [[unlikely]] {
      throw_failure();
    }
  }

 private:
  friend struct detail::Internals;

  [[noreturn]] void throw_failure() const;

  detail::Wc native_ = [] {
    detail::Wc none{};
    none.status = static_cast<std::uint32_t>(CompletionStatus::general_error);
    return none;
  }();
};

}  // namespace verbena

/// Makes CompletionStatus convert to `std::error_code`.
template <>
struct std::is_error_code_enum<verbena::CompletionStatus> : std::true_type {};
