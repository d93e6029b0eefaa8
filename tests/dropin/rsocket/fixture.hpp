#pragma once

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "support/support.hpp"

// These tests use librdmacm alone, so that rdma-core's own, on the kernel's Soft-RoCE, can judge them.
// VERBENA_TEST_ADDRESS then is an address of that device. Release 44 survives only three connections at once.

namespace verbena::test::rs {

inline constexpr int patience_ms = std::chrono::milliseconds(patience).count();
inline constexpr int a_moment_ms = a_moment.count();

inline bool is_drop_in() { return !environment_variable("VERBENA_TEST_ADDRESS"); }

template <typename Value>
Value checked(Value result) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), "a call failed");
  }
  return result;
}

/// The `errno` of a call that has failed, or else 0.
inline int failure_of(ssize_t result) { return result < 0 ? errno : 0; }

/// Owns the number of an rsocket or of a repoll set.
class Number {
 public:
  explicit Number(int number = rsocket(AF_INET, SOCK_STREAM, 0)) : number_(checked(number)) {}
  Number(Number&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Number& operator=(Number&&) = delete;
  ~Number() { close(); }

  void close() {
    if (number_ >= 0) {
      EXPECT_EQ(rclose(std::exchange(number_, -1)), 0);
    }
  }
  operator int() const { return number_; }

 private:
  int number_;
};

struct Pipe {
  Pipe() { checked(::pipe2(ends.data(), O_CLOEXEC)); }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    ::close(ends[0]);
    ::close(ends[1]);
  }
  void fill() const { checked(::write(ends[1], "x", 1)); }

  std::array<int, 2> ends{};
};

template <typename Value>
int set_option(int socket, int level, int name, const Value& value) {
  return rsetsockopt(socket, level, name, &value, sizeof value);
}

template <typename Value = int>
Value option(int socket, int level, int name) {
  Value value{};
  socklen_t size = sizeof value;
  checked(rgetsockopt(socket, level, name, &value, &size));
  EXPECT_EQ(size, sizeof value);
  return value;
}

inline sockaddr_in any_port() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  ::inet_pton(AF_INET, environment_variable("VERBENA_TEST_ADDRESS").value_or("127.0.0.1").c_str(),
              &address.sin_addr);
  return address;
}

template <typename Address>
int bind_to(int socket, const Address& address) {
  return rbind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

inline int connect_to(int socket, const sockaddr_in& address) {
  return rconnect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

template <typename Address = sockaddr_in>
Address address_of(int socket, decltype(&rgetsockname) ask = rgetsockname) {
  Address address{};
  socklen_t size = sizeof address;
  checked(ask(socket, reinterpret_cast<sockaddr*>(&address), &size));
  return address;
}

/// With room for `mappings` of the peer's.
inline Number socket_for(int mappings) {
  Number socket;
  checked(set_option(socket, SOL_RDMA, RDMA_IOMAPSIZE, mappings));
  return socket;
}

inline Number listening(Number socket = Number()) {
  checked(bind_to(socket, any_port()));
  checked(rlisten(socket, 8));
  return socket;
}

inline Number connected_to(int listener, Number socket = Number()) {
  checked(connect_to(socket, address_of(listener)));
  return socket;
}

struct Pair {
  explicit Pair(int mappings = 0)
      : listener(listening(socket_for(mappings))), client(connected_to(listener, socket_for(mappings))) {}

  Number listener;
  Number client;
  Number server{raccept(listener, nullptr, nullptr)};
};

/// What rpoll() finds.
inline int events_of(int socket, short events, int milliseconds = patience_ms) {
  pollfd entry{.fd = socket, .events = events, .revents = 0};
  checked(rpoll(&entry, 1, milliseconds));
  return entry.revents;
}

inline void send_text(int socket, std::string_view text) {
  EXPECT_EQ(rsend(socket, text.data(), text.size(), 0), std::ssize(text));
}

inline std::string receive_text(int socket, std::size_t size, int flags = MSG_WAITALL) {
  std::string text(size, '\0');
  EXPECT_NE(events_of(socket, POLLIN), 0);
  text.resize(static_cast<std::size_t>(checked(rrecv(socket, text.data(), size, flags))));
  return text;
}

/// Sends until the socket has had no room for a moment. Returns how much that was.
inline std::size_t fill(int socket) {
  const std::array<char, 16 << 10> bytes{};
  std::size_t sent = 0;
  do {
    for (ssize_t count = 0; count >= 0; count = rsend(socket, bytes.data(), bytes.size(), MSG_DONTWAIT)) {
      sent += static_cast<std::size_t>(count);
    }
    EXPECT_EQ(errno, EAGAIN);
  } while (events_of(socket, POLLOUT, a_moment_ms) != 0);
  return sent;
}

/// A call that releases before 65 lack. It has the type of its namesake in the C library.
template <auto* namesake>
auto* newer_call(const char* name) {
  return reinterpret_cast<decltype(namesake)>(::dlsym(RTLD_DEFAULT, name));
}

struct EpollSet {
  int control(int change, int member, std::uint32_t events = 0) const {  // NOLINT(modernize-use-nodiscard)
    epoll_event event{.events = events, .data = {.fd = member}};
    return newer_call<::epoll_ctl>("repoll_ctl")(number, change, member, &event);
  }
  void add(int member, std::uint32_t events) const { checked(control(EPOLL_CTL_ADD, member, events)); }
  int wait(epoll_event* events, int room, int milliseconds) const {
    return newer_call<::epoll_wait>("repoll_wait")(number, events, room, milliseconds);
  }

  Number number{newer_call<::epoll_create1>("repoll_create")(EPOLL_CLOEXEC)};
};

}  // namespace verbena::test::rs

#define REQUIRE_DROP_IN(reason)             \
  if (!::verbena::test::rs::is_drop_in()) { \
    GTEST_SKIP() << (reason);               \
  }
