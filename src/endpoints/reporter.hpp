#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "base/cancellation.hpp"
#include "base/errors.hpp"
#include "base/logging.hpp"

namespace verbena::detail {

/// Where a failure goes that has no caller to be thrown to: the log, and GroupOptions::on_error.
class Reporter {
 public:
  explicit Reporter(std::function<void(const Error&)> handler) noexcept : handler_(std::move(handler)) {}

  void report(const Error& error) const noexcept {
    base::log(LogLevel::error, "{}", error.what());
    try {
      if (handler_) {
        base::uncancelled(handler_, error);
      }
    } catch (...) {
      base::log(LogLevel::error, "{}", base::current_error("run on_error").what());
    }
  }

  /// Runs `callback`, and reports an exception from it.
  template <typename Callback>
  void guard(std::string_view operation, Callback&& callback) const noexcept {
    try {
      std::forward<Callback>(callback)();
    } catch (...) {
      report(base::current_error(operation));
    }
  }

 private:
  std::function<void(const Error&)> handler_;
};

}  // namespace verbena::detail
