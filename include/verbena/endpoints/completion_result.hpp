#pragma once

#include <optional>
#include <system_error>

#include "verbena/verbs/work_completion.hpp"

namespace verbena {

namespace detail {
/// What is known of why a wait brought nothing, or brought a flush.
struct WaitDiagnosis {
  const char* cause;
  const char* remedy;
};
}  // namespace detail

/// The outcome of waiting for one completion. It is true if one came and its request succeeded.
/// A plain value.
class [[nodiscard]] CompletionResult {
 public:
  /// Whether a completion came, and its request succeeded.
  [[nodiscard]] bool is_success() const noexcept { return has_completion() && completion_.is_success(); }
  /// The same as is_success().
  explicit operator bool() const noexcept { return is_success(); }
  /// The CompletionStatus of a failed request, or the Errc that says why nothing came. False on success.
  [[nodiscard]] std::error_code code() const noexcept {
    return has_completion() ? make_error_code(completion_.status()) : make_error_code(wait_);
  }
  /// Whether a completion came, good or bad.
  [[nodiscard]] bool has_completion() const noexcept { return wait_ == Errc::none; }
  /// The completion. It means something only if has_completion().
  [[nodiscard]] const WorkCompletion& completion() const noexcept { return completion_; }

  /// Returns the completion of a successful request. Otherwise throws an Error that has code(), and tells
  /// what first went wrong with the connection, who ended it, or what may be holding a completion up.
  WorkCompletion throw_if_failed() const {  // NOLINT(modernize-use-nodiscard): also called only to check.
    if (!is_success()) [[unlikely]] {
      throw_failure();
    }
    return completion_;
  }

 private:
  friend class Endpoint;

  CompletionResult() noexcept = default;
  [[noreturn]] VERBENA_API void throw_failure() const;

  WorkCompletion completion_;
  Errc wait_ = Errc::none;
  const detail::WaitDiagnosis* diagnosis_ = nullptr;
  std::optional<Error> first_error_;
};

}  // namespace verbena
