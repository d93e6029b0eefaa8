#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "verbena/base/address.hpp"

namespace verbena::cli {

/// The server of a test, in a child process that cannot outlive this one.
class LocalPeer {
 public:
  using Announce = std::function<void(const SocketAddress& address)>;

  /// Runs `serve` in a child, and waits until it announces its address. Call it before any thread starts.
  explicit LocalPeer(const std::function<void(const Announce& announce)>& serve);
  LocalPeer(const LocalPeer&) = delete;
  LocalPeer& operator=(const LocalPeer&) = delete;
  /// Kills the child if it still runs.
  ~LocalPeer();

  [[nodiscard]] const SocketAddress& address() const { return address_; }
  /// Waits for the child to end, and returns why it failed, if it did. Nothing if it is still running.
  std::optional<std::string> failure(Timeout timeout);

 private:
  /// The child's next line; empty at the end of its output, and nothing when the time is up.
  std::optional<std::string> read_line(Timeout timeout) const;
  int reap() noexcept;
  void stop() noexcept;

  pid_t child_ = 0;
  int pipe_ = -1;  // Carries the child's address, and then its error, if any.
  SocketAddress address_;
};

}  // namespace verbena::cli
