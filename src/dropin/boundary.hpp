#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

#include "base/cancellation.hpp"
#include "base/logging.hpp"
#include "base/sanitizers.hpp"
#include "provider/software/seams.hpp"

// Between C callers and C++: each entry point runs in one of the three calls below, which turn what is thrown
// into an `errno` and a line that says why.

namespace verbena::dropin {

class Refusal : public std::runtime_error {
 public:
  Refusal(int its_number, LogLevel its_level, const std::string& why)
      : runtime_error(why), number(its_number), level(its_level) {}

  int number;
  LogLevel level;
};

/// For a mistake of the program's.
template <typename... Args>
[[noreturn]] void refuse(int number, fmt::format_string<Args...> why, Args&&... args) {
  throw Refusal(number, LogLevel::warning, fmt::format(why, std::forward<Args>(args)...));
}

/// For what correct programs ask too, as when they probe a limit.
template <typename... Args>
[[noreturn]] void decline(int number, fmt::format_string<Args...> why, Args&&... args) {
  throw Refusal(number, LogLevel::info, fmt::format(why, std::forward<Args>(args)...));
}

template <typename Object>
Object& required(Object* argument) {
  if (argument == nullptr) {
    refuse(EINVAL, "an argument is NULL");
  }
  return *argument;
}

/// The number in an enum of the program's, which may be out of the enum's range.
template <typename Enum>
unsigned raw_value(const Enum& value) noexcept {
  unsigned number = 0;
  static_assert(sizeof value == sizeof number);
  std::memcpy(&number, &value, sizeof number);
  return number;
}

inline void check_limit(const char* name, std::uint64_t value, std::uint64_t limit) {
  if (value > limit) {
    decline(EINVAL, "{} is {}, and the limit is {}", name, value, limit);
  }
}

int errno_of(const std::error_code& code) noexcept;

/// Sets the log level, once: warnings, unless the environment says otherwise.
void start_logging() noexcept;
/// Logs the exception that is being handled, and sets `errno` and returns it.
int report_exception(const char* call) noexcept;

/// Only a call of the program's can be made to fail.
enum class Caller : std::uint8_t { program, library };

/// A control call, as the device's instruments see it. It lasts for the call.
class Call {
 public:
  explicit Call(const char* name) noexcept : name_(name) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// The innermost on this thread, if anybody observes it.
  static Call* observed() noexcept;

  /// Throws if the call is to fail.
  void begin(Caller caller);
  /// Returns the `errno` of the exception that is being handled.
  int fail() noexcept;

  std::string arguments;
  std::string result = "0";

 private:
  const char* name_;
  Call* outer_ = nullptr;
  bool is_observed_ = false;
};

/// Adds to what is said of the current call's arguments.
template <typename... Args>
void describe_call(fmt::format_string<Args...> format, Args&&... args) {
  if (Call* const call = Call::observed()) {
    fmt::format_to(std::back_inserter(call->arguments), format, std::forward<Args>(args)...);
  }
}

/// Says more of the current call's result than its address or number.
template <typename... Args>
void describe_result(fmt::format_string<Args...> format, Args&&... args) {
  if (Call* const call = Call::observed()) {
    call->result = fmt::format(format, std::forward<Args>(args)...);
  }
}

/// Tells the instruments.
void observe(const software::Happening& happening) noexcept;
/// Tells them of an event that the program is to get.
inline void observe_event(const char* name, int status) noexcept {
  observe(software::happening::Raised{.name = name, .status = status});
}

/// Returns 0 or the `errno`.
template <typename Body>
int status_call(const char* name, Body&& body, Caller caller = Caller::program) noexcept {
  const base::CancellationGuard no_cancel;
  base::start_hiding_from_sanitizer();
  const base::HiddenFromSanitizer hidden;
  start_logging();
  Call call(name);
  try {
    call.begin(caller);
    std::forward<Body>(body)();
    return 0;
  } catch (...) {
    return call.fail();
  }
}

/// Returns what `body` does, or else null or -1.
template <typename Body>
auto value_call(const char* name, Body&& body) noexcept {
  using Value = std::invoke_result_t<Body>;
  Value value{};
  if constexpr (std::is_integral_v<Value>) {
    value = -1;
  }
  status_call(name, [&] {
    value = std::forward<Body>(body)();
    if (Call* const call = Call::observed(); call != nullptr && call->result == "0") {
      if constexpr (std::is_pointer_v<Value>) {
        call->result = fmt::format("{}", fmt::ptr(value));
      } else {
        call->result = std::to_string(value);
      }
    }
  });
  return value;
}

/// Returns 0 or -1.
template <typename Body>
int system_call(const char* call, Body&& body) noexcept {
  return status_call(call, std::forward<Body>(body)) == 0 ? 0 : -1;
}

}  // namespace verbena::dropin
