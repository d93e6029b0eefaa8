#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "verbena/base/address.hpp"

// Echo servers that are written as most servers are, with one thread that sleeps when it has no work, and
// their clients. A connection has one request under way.

namespace verbena::servers {

/// What the processes of one run tell each other, in shared memory.
struct Board {
  int run;  ///< The id of its first process.
  std::atomic<std::uint16_t> port;
  std::atomic<std::uint64_t> round_trips;
};

/// One end of a run.
struct End {
  [[nodiscard]] bool is_client() const noexcept { return connections != 0; }
  /// Waits until the server listens.
  [[nodiscard]] Address server() const;
  /// A message that has_arrived() accepts.
  [[nodiscard]] std::vector<std::byte> request() const;
  /// Checks a message, and counts it if it is an answer.
  void has_arrived(std::span<const std::byte> message) const;

  Board* board = nullptr;
  std::size_t size = 0;
  std::size_t connections = 0;  ///< How many to make; 0 for the server.
  bool is_unix = false;         ///< For the kernel's sockets. verbena's take `VERBENA_TRANSPORT`.
};

// Each of these is the loop of either end, and never returns.

void run_kernel_sockets(const End& end);
void run_selector(const End& end);
/// A selector whose descriptor is in the program's own epoll.
void run_selector_in_epoll(const End& end);
void run_asio_sockets(const End& end);
void run_active_channels(const End& end);
/// A threadless active group whose descriptor is in the program's own epoll.
void run_group_in_epoll(const End& end);
void run_asio_channels(const End& end);

/// One connection of a client that makes blocking calls. Its destructor closes it.
class Caller {
 public:
  Caller() = default;
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  virtual ~Caller() = default;

  virtual void ask() = 0;
  /// Returns whether the answer has come, which it has unless this was not to wait.
  virtual bool take_answer(bool waits) = 0;
};

std::unique_ptr<Caller> call_by_kernel_socket(const End& end);
std::unique_ptr<Caller> call_by_socket(const End& end);
std::unique_ptr<Caller> call_by_channel(const End& end);

/// An epoll set that lasts as long as the process, with `descriptor` in it.
int epoll_with(int descriptor);
/// Sleeps until something in it is readable.
void sleep_in(int epoll);

}  // namespace verbena::servers
