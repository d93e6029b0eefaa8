#include "verbena/base/address.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <future>
#include <ostream>

#include "base/cancellation.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"

namespace verbena {
namespace {

constexpr std::size_t ipv4_size = 4;
constexpr std::size_t ipv6_size = 16;

/// Returns 0 or the EAI_ code of getaddrinfo().
int look_up(const std::string& host, std::uint16_t port, int flags, std::vector<SocketAddress>& found) {
  const base::CancellationGuard no_cancel;
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int failure = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); failure != 0) {
    return failure;
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, &::freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const SocketAddress address = SocketAddress::from_native(*entry->ai_addr).with_port(port);
    if (std::ranges::find(found, address) == found.end()) {
      found.push_back(address);
    }
  }
  return 0;
}

std::vector<SocketAddress> look_up_name(const std::string& host, std::uint16_t port,
                                        std::string_view operation) {
  std::vector<SocketAddress> found;
  errno = 0;
  const int failure = look_up(host, port, 0, found);
  if (failure == 0) {
    return found;
  }
  // A name service that cannot open its files may say that the name is unknown.
  if (const int cause = failure == EAI_MEMORY ? ENOMEM : errno;
      cause == EMFILE || cause == ENFILE || cause == ENOMEM) {
    throw base::errno_error(cause, operation);
  }
  throw Error(Errc::name_not_found, operation, ::gai_strerror(failure));
}

[[noreturn]] void throw_bad_address(std::string_view text, std::string_view cause) {
  throw Error(Errc::invalid_argument, fmt::format("read the address '{}'", text), cause,
              "write it as host:7471, 1.2.3.4:7471, [::1]:7471 or :7471");
}

Address split_host_and_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    const bool only_digits = !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
    throw_bad_address(text, only_digits ? "a port needs a colon before it" : "it has no port");
  }
  const std::string_view host = base::trim(text.substr(0, colon));
  const std::string_view digits = base::trim(text.substr(colon + 1));
  if (text.find("://") != std::string_view::npos) {
    throw_bad_address(text, "it has a scheme, as a URL does");
  }
  if (host.find(':') != std::string_view::npos && !host.starts_with('[')) {
    throw_bad_address(text, "without brackets it is unclear where an IPv6 address ends and its port begins");
  }
  std::uint16_t port = 0;
  const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), port);
  if (failure != std::errc() || end != digits.end()) {
    throw_bad_address(text, fmt::format("the port '{}' is not a number from 0 to 65535", digits));
  }
  return {host, port};
}

// The resolver reads 10.0.0.010 as 10.0.0.8, where people who pad their numbers mean 10.0.0.10.
bool has_padded_number(std::string_view host) {
  const std::string dotted = fmt::format(".{}", host);
  const auto is_padded = [&](char digit) {
    return dotted.find(std::string{'.', '0', digit}) != std::string::npos;
  };
  return std::ranges::any_of(std::string_view("0123456789"), is_padded);
}

std::string join_host_and_port(const std::string& host, std::uint16_t port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace

SocketAddress SocketAddress::parse(std::string_view text) {
  const Address address(text);
  if (address.is_name() || address.host().empty()) {
    throw Error(Errc::invalid_argument, fmt::format("read the address '{}'", text), "the host is not numeric",
                "use verbena::Address for names");
  }
  return address.resolve(forever).front();
}

SocketAddress SocketAddress::wildcard(AddressFamily family, std::uint16_t port) noexcept {
  SocketAddress address;
  address.family_ = family;
  address.port_ = port;
  return address;
}

SocketAddress SocketAddress::loopback(AddressFamily family, std::uint16_t port) noexcept {
  SocketAddress address = wildcard(family, port);
  if (family == AddressFamily::ipv4) {
    address.bytes_ = {IN_LOOPBACKNET, 0, 0, 1};
  } else {
    address.bytes_.back() = 1;
  }
  return address;
}

SocketAddress SocketAddress::from_native(const sockaddr& address) {
  SocketAddress result;
  if (address.sa_family == AF_INET) {
    const auto& native = reinterpret_cast<const sockaddr_in&>(address);
    std::memcpy(result.bytes_.data(), &native.sin_addr, ipv4_size);
    result.port_ = ntohs(native.sin_port);
  } else if (address.sa_family == AF_INET6) {
    const auto& native = reinterpret_cast<const sockaddr_in6&>(address);
    if (IN6_IS_ADDR_V4MAPPED(&native.sin6_addr)) {
      std::memcpy(result.bytes_.data(), &native.sin6_addr.s6_addr[ipv6_size - ipv4_size], ipv4_size);
    } else {
      result.family_ = AddressFamily::ipv6;
      std::memcpy(result.bytes_.data(), &native.sin6_addr, ipv6_size);
      result.scope_ = native.sin6_scope_id;
    }
    result.port_ = ntohs(native.sin6_port);
  } else {
    base::fail(Errc::invalid_argument, "read a socket address", "family {} is not IP", address.sa_family);
  }
  return result;
}

std::uint32_t SocketAddress::to_native(sockaddr_storage& storage) const noexcept {
  storage = {};
  if (family_ == AddressFamily::ipv4) {
    sockaddr_in native{};
    native.sin_family = AF_INET;
    native.sin_port = htons(port_);
    std::memcpy(&native.sin_addr, bytes_.data(), ipv4_size);
    std::memcpy(&storage, &native, sizeof native);
    return sizeof native;
  }
  sockaddr_in6 native{};
  native.sin6_family = AF_INET6;
  native.sin6_port = htons(port_);
  native.sin6_scope_id = scope_;
  std::memcpy(&native.sin6_addr, bytes_.data(), ipv6_size);
  std::memcpy(&storage, &native, sizeof native);
  return sizeof native;
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const noexcept {
  SocketAddress address = *this;
  address.port_ = port;
  return address;
}

bool SocketAddress::is_wildcard() const noexcept { return bytes_ == decltype(bytes_){}; }

bool SocketAddress::is_loopback() const noexcept {
  return family_ == AddressFamily::ipv4 ? bytes_.front() == IN_LOOPBACKNET
                                        : bytes_ == loopback(family_).bytes_;
}

std::string SocketAddress::host() const {
  sockaddr_storage storage{};
  const socklen_t length = to_native(storage);
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(reinterpret_cast<const sockaddr*>(&storage), length, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
  return text.data();
}

std::string SocketAddress::to_string() const { return join_host_and_port(host(), port_); }

std::ostream& operator<<(std::ostream& out, const SocketAddress& address) {
  return out << address.to_string();
}

Address::Address(std::string_view text) : Address(split_host_and_port(base::trim(text))) {}

Address::Address(std::string_view host, std::uint16_t port) : port_(port) {
  const std::string_view given = base::trim(host);
  const bool bracketed = given.starts_with('[') && given.ends_with(']');
  host_ = bracketed ? given.substr(1, given.size() - 2) : given;
  if (host_ == "*") {
    host_.clear();
  }
  // getaddrinfo() would stop reading at a zero byte.
  const bool readable = !host_.empty() && host_.find('\0') == std::string::npos;
  if (std::vector<SocketAddress> found; readable && look_up(host_, port, AI_NUMERICHOST, found) == 0) {
    numeric_ = found.front();
    if (host_.find(':') == std::string::npos && has_padded_number(host_)) {
      throw Error(Errc::invalid_argument, fmt::format("read the address '{}:{}'", given, port),
                  "a number that starts with 0 could be octal or decimal", "leave the leading zeros out");
    }
  } else if (bracketed || host_.find_first_of(std::string_view("[]:/ \t\0", 7)) != std::string::npos) {
    throw_bad_address(fmt::format("{}:{}", given, port),
                      fmt::format("'{}' is no host name or IP address", given));
  }
}

Address::Address(const SocketAddress& address)
    : host_(address.host()), port_(address.port()), numeric_(address) {}

std::string Address::to_string() const { return join_host_and_port(host_, port_); }

std::vector<SocketAddress> Address::resolve(Timeout timeout) const {
  if (numeric_) {
    return {*numeric_};
  }
  if (host_.empty()) {
    return {SocketAddress::wildcard(AddressFamily::ipv6, port_),
            SocketAddress::wildcard(AddressFamily::ipv4, port_)};
  }
  // getaddrinfo() has no timeout, so it runs on a thread that can be left behind.
  const std::string operation = fmt::format("look up '{}'", host_);
  using Answer = std::vector<SocketAddress>;
  auto task = std::make_shared<std::packaged_task<Answer()>>(
      [host = host_, port = port_, operation] { return look_up_name(host, port, operation); });
  std::future<Answer> pending = task->get_future();
  const base::CancellationGuard no_cancel;
  std::thread thread = base::start_thread("verbena-lookup", [task] { (*task)(); });
  if (pending.wait_until(timeout.deadline()) != std::future_status::ready) {
    thread.detach();
    throw Error(Errc::timed_out, operation, "the name service did not answer in time");
  }
  thread.join();
  return pending.get();
}

}  // namespace verbena
