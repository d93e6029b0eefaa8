#include "dropin/boundary.hpp"

#include <cstdlib>

#include "base/errors.hpp"
#include "base/immortal.hpp"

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
  } catch (const Error& error) {
    base::log(LogLevel::warning, "{}: {}", call, error.what());
    number = errno_of(error.code());
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "{}: {}", call, error.what());
  }
  return errno = number;
}

std::unique_lock<std::recursive_mutex> lock_control() {
  struct Control {
    std::recursive_mutex mutex;
  };
  return std::unique_lock(base::per_process<Control>().mutex);
}

}  // namespace verbena::dropin
