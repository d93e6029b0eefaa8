#include "base/errors.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <stdexcept>

#include "base/address_space.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"

namespace verbena {
namespace {

struct ErrcInfo {
  Errc code;
  std::string_view name;
  int twin;  // The matching errno value, or 0.
  const char* description;
};

constexpr std::array errc_table = std::to_array<ErrcInfo>({
    {Errc::none, "none", 0, "success"},
    {Errc::invalid_argument, "invalid_argument", EINVAL, "invalid argument"},
    {Errc::invalid_state, "invalid_state", 0, "not possible in this state"},
    {Errc::unsupported, "unsupported", ENOTSUP, "unsupported"},
    {Errc::timed_out, "timed_out", ETIMEDOUT, "timed out"},
    {Errc::interrupted, "interrupted", EINTR, "interrupted"},
    {Errc::closed, "closed", 0, "closed"},
    {Errc::freed, "freed", 0, "the method has been freed"},
    {Errc::not_connected, "not_connected", ENOTCONN, "not connected"},
    {Errc::refused, "refused", ECONNREFUSED, "connection refused: nothing listens there"},
    {Errc::rejected, "rejected", 0, "the listener rejected the connection"},
    {Errc::unreachable, "unreachable", EHOSTUNREACH, "unreachable"},
    {Errc::disconnected, "disconnected", 0, "the peer disconnected"},
    {Errc::connection_reset, "connection_reset", ECONNRESET, "connection reset: the peer died or broke off"},
    {Errc::protocol_error, "protocol_error", EPROTO, "the peer broke the protocol"},
    {Errc::name_not_found, "name_not_found", 0, "name not found"},
    {Errc::address_in_use, "address_in_use", EADDRINUSE, "address already in use"},
    {Errc::address_unavailable, "address_unavailable", EADDRNOTAVAIL,
     "the address is not one of this host's"},
    {Errc::permission_denied, "permission_denied", EACCES, "permission denied"},
    {Errc::limit_reached, "limit_reached", ENOMEM, "out of memory, or of another resource"},
    {Errc::queue_full, "queue_full", 0, "queue full"},
    {Errc::queue_overflow, "queue_overflow", 0, "the completion queue overflowed"},
    {Errc::too_many_elements, "too_many_elements", 0,
     "more scatter/gather elements than the queue was granted"},
    {Errc::inline_too_large, "inline_too_large", 0, "more inline bytes than the queue pair was granted"},
    {Errc::message_too_large, "message_too_large", EMSGSIZE, "message too large"},
    {Errc::peer_stalled, "peer_stalled", 0, "the peer is stopped in the middle of a copy"},
    {Errc::device_failure, "device_failure", ENODEV, "the device failed"},
    {Errc::system_failure, "system_failure", 0, "system failure"},
    {Errc::unconfirmed, "unconfirmed", 0, "the peer did not confirm that it has all that was sent"},
});

const ErrcInfo* find_errc(int value) noexcept {
  const auto* found =
      std::ranges::find(errc_table, value, [](const ErrcInfo& info) { return static_cast<int>(info.code); });
  return found != errc_table.end() ? found : nullptr;
}

class ErrcCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "verbena"; }

  [[nodiscard]] std::string message(int value) const override {
    const ErrcInfo* info = find_errc(value);
    return info != nullptr ? info->description : "unknown error";
  }

  [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
    const ErrcInfo* info = find_errc(value);
    return info != nullptr && info->twin != 0 ? std::error_condition(info->twin, std::generic_category())
                                              : std::error_condition(value, *this);
  }
};

Errc errc_for_errno(int number) noexcept {
  switch (number) {
    case EMFILE:
    case ENFILE:
    case ENOSPC:
    case ENOBUFS:
    case EAGAIN:
    case EFBIG:
      return Errc::limit_reached;
    case EPERM:
      return Errc::permission_denied;
    case ENETUNREACH:
    case ENETDOWN:
    case EHOSTDOWN:
      return Errc::unreachable;
    case EPIPE:
    case ECONNABORTED:
      return Errc::connection_reset;
    case ENOSYS:
    case EAFNOSUPPORT:
    case EPROTONOSUPPORT:
      return Errc::unsupported;
    default:
      break;
  }
  const auto* found = std::ranges::find(errc_table, number, &ErrcInfo::twin);
  return found != errc_table.end() && number != 0 ? found->code : Errc::system_failure;
}

// The kernel has one answer for all of these.
std::string remedy_for_memory() {
  if (const auto limit = base::exhausted_mapping_limit()) {
    return fmt::format("the limit on a process's mappings (vm.max_map_count) is {}: raise it with sysctl",
                       *limit);
  }
  std::string remedy = "free some memory";
  for (const auto& [resource, name] : {std::pair(RLIMIT_AS, "address space limit (ulimit -v)"),
                                       std::pair(RLIMIT_DATA, "data limit (ulimit -d)")}) {
    if (const std::string limit = base::soft_limit(resource); limit != "unlimited") {
      remedy += fmt::format("; the {} in bytes is {}", name, limit);
    }
  }
  return remedy;
}

std::string remedy_for_errno(int number) {
  switch (number) {
    case EMFILE:
      return fmt::format("the descriptor limit (ulimit -n) is {}: raise it, or close some",
                         base::soft_limit(RLIMIT_NOFILE));
    case ENFILE:
      return "the system's descriptor limit (fs.file-max) is reached";
    case ENOMEM:
      return remedy_for_memory();
    case EFBIG:
      return fmt::format("shared memory counts against the file size limit (ulimit -f), which in bytes is {}",
                         base::soft_limit(RLIMIT_FSIZE));
    case ENOSPC:
      return "the limit on watched descriptors (fs.epoll.max_user_watches) may be reached";
    default:
      return {};
  }
}

struct SpareError {
  Error error{Errc::limit_reached, "allocate memory", "the process is out of memory",
              "free some, or raise the limit on address space (ulimit -v) or on mappings (vm.max_map_count)"};
};

}  // namespace

std::string_view to_string(Errc code) noexcept {
  const ErrcInfo* info = find_errc(static_cast<int>(code));
  return info != nullptr ? info->name : "unknown";
}

const std::error_category& error_category() noexcept { return base::immortal<ErrcCategory>(); }

struct Error::Text {
  std::string operation;
  std::string cause;
  std::string remedy;
  std::string message;
};

Error::Error(std::error_code code, std::string_view operation, std::string_view cause,
             std::string_view remedy)
    : std::system_error(code) {
  std::string reason = cause.empty() ? code.message() : std::string(cause);
  std::string message = fmt::format("{}: {}{}{}", operation, reason, remedy.empty() ? "" : "; ", remedy);
  text_ = std::make_shared<const Text>(
      Text{std::string(operation), std::move(reason), std::string(remedy), std::move(message)});
}

const char* Error::what() const noexcept { return text_ ? text_->message.c_str() : ""; }
const std::string& Error::operation() const noexcept { return text_->operation; }
const std::string& Error::cause() const noexcept { return text_->cause; }
const std::string& Error::remedy() const noexcept { return text_->remedy; }

void detail::throw_error(Errc code, const char* operation) { throw Error(code, operation); }

void detail::throw_out_of_range(const char* what, std::uint64_t index, std::uint64_t size) {
  throw std::out_of_range(fmt::format("{} {} is out of range: {} were prepared", what, index, size));
}

void detail::throw_bad_range(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  throw std::out_of_range(
      fmt::format("take a slice: {} bytes at offset {} do not fit in {} bytes", length, offset, size));
}

std::string base::soft_limit(int resource) {
  rlimit limit{};
  ::getrlimit(static_cast<decltype(RLIMIT_AS)>(resource), &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur);
}

const Error& base::out_of_memory_error() { return per_process<SpareError>().error; }

Error base::errno_error(int number, std::string_view operation) {
  return {errc_for_errno(number), operation, std::generic_category().message(number),
          remedy_for_errno(number)};
}

void base::throw_errno(std::string_view operation) { throw errno_error(errno, operation); }

Error base::current_error(std::string_view operation) {
  return error_from([operation]() -> Error {
    try {
      throw;
    } catch (const Error& error) {
      return error;
    } catch (const std::bad_alloc&) {
      return errno_error(ENOMEM, operation);
    } catch (const std::exception& error) {
      return {Errc::system_failure, operation, error.what()};
    } catch (...) {
      return {Errc::system_failure, operation, "an exception of unknown type"};
    }
  });
}

Errc base::errc_of(const Error& error, Errc otherwise) noexcept {
  return error.code().category() == error_category() ? static_cast<Errc>(error.code().value()) : otherwise;
}

Errc base::current_errc() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return errc_of(error, Errc::device_failure);
  } catch (const std::bad_alloc&) {
    return Errc::limit_reached;
  } catch (...) {
    return Errc::system_failure;
  }
}

Error base::restate(const Error& error, std::string_view operation) {
  return error_from([&] { return Error(error.code(), operation, error.cause(), error.remedy()); });
}

}  // namespace verbena
