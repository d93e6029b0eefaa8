#include "dropin/boundary.hpp"

#include <cstdlib>

#include "base/errors.hpp"
#include "base/immortal.hpp"
#include "provider/software/instruments/instruments.hpp"

namespace verbena::dropin {
int errno_of(const std::error_code& code) noexcept {
  for (const auto& [known, number] : {std::pair{Errc::limit_reached, ENOMEM},
                                      {Errc::unsupported, EOPNOTSUPP},
                                      {Errc::timed_out, ETIMEDOUT},
                                      {Errc::not_connected, ENOTCONN},
                                      {Errc::refused, ECONNREFUSED},
                                      {Errc::rejected, ECONNREFUSED},
                                      {Errc::unreachable, EHOSTUNREACH},
                                      {Errc::disconnected, EPIPE},
                                      {Errc::connection_reset, ECONNRESET},
                                      {Errc::protocol_error, EPROTO},
                                      {Errc::address_in_use, EADDRINUSE},
                                      {Errc::address_unavailable, EADDRNOTAVAIL},
                                      {Errc::permission_denied, EACCES},
                                      {Errc::system_failure, EIO},
                                      {Errc::device_failure, EIO},
                                      {Errc::closed, EBADF}}) {
    if (code == known) {
      return number;
    }
  }
  return EINVAL;
}

void start_logging() noexcept {
  struct Started {
    Started() noexcept {
      const auto is_set = [](const char* name) {
        const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): read once.
        return value != nullptr && *value != 0;
      };
      if (!is_set("VERBENA_LOG")) {
        set_log(is_set("VERBENA_QUIET") ? LogLevel::off : LogLevel::warning);
      }
    }
  };
  base::immortal<Started>();
}

int report_exception(const char* call) noexcept {
  int number = ENOMEM;
  try {
    throw;
  } catch (const Refusal& refusal) {
    base::log(refusal.level, "{}: {}", call, refusal.what());
    number = refusal.number;
    if (number == EINVAL && refusal.level == LogLevel::warning) {
      observe(software::happening::Refused{.call = call, .why = refusal.what()});
    }
  } catch (const Error& error) {
    base::log(LogLevel::warning, "{}: {}", call, error.what());
    number = errno_of(error.code());
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "{}: {}", call, error.what());
  }
  return errno = number;
}

namespace {

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
constinit thread_local Call* innermost_call = nullptr;

}  // namespace

Call* Call::observed() noexcept { return innermost_call; }

void Call::begin(Caller caller) {
  const software::Seams& seams = software::instruments();
  if (!seams.observers.empty()) {
    is_observed_ = true;
    outer_ = std::exchange(innermost_call, this);
  }
  software::Gate* const gate = caller == Caller::program ? seams.gate.load() : nullptr;
  if (const int number = gate != nullptr ? gate->admit(name_) : 0; number != 0) {
    decline(number, "it was made to fail");
  }
}

int Call::fail() noexcept {
  const int number = report_exception(name_);
  result = ::strerrorname_np(number) != nullptr ? ::strerrorname_np(number)
                                                : "?";  // They are too short to allocate.
  return number;
}

// NOLINTNEXTLINE(bugprone-exception-escape): begin() has made the instruments.
Call::~Call() {
  if (is_observed_) {
    const int number = errno;
    innermost_call = outer_;
    software::instruments().tell(
        software::happening::Called{.name = name_, .arguments = arguments, .result = result});
    errno = number;
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): an earlier call has made the instruments.
void observe(const software::Happening& happening) noexcept { software::instruments().tell(happening); }

}  // namespace verbena::dropin
