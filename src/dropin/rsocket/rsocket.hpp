#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/descriptor.hpp"
#include "dropin/boundary.hpp"
#include "dropin/cm/api.hpp"
#include "verbena/sockets/selector.hpp"

namespace verbena::dropin {

/// What stands behind the number of an rsocket. Its channel never blocks: a call that is to wait does so as
/// rpoll() does.
struct Rsocket {
  /// Null if `number` is not that of one.
  static std::shared_ptr<Rsocket> find(int number);

  base::Descriptor number;  // Only keeps the number apart from those of real descriptors.
  AddressFamily family = AddressFamily::ipv4;
  SocketChannel stream;
  ServerSocketChannel server;  // Open once it listens.
  std::optional<SocketAddress> bound;
  std::atomic<bool> blocks = true;
  std::atomic<bool> has_dialed = false;
  std::atomic<int> connect_failure = 0;

  std::mutex mutex;  // Guards the rest.
  std::deque<std::byte> peeked;
  std::map<std::pair<int, int>, int> options;  // By level and name, as they were set.
};

/// Ends a connect that is under way, if it can. Returns whether it has succeeded.
bool finish_connect(Rsocket& socket) noexcept;

/// rpoll(), which throws.
int poll_sockets(std::span<pollfd> entries, Timeout timeout);

}  // namespace verbena::dropin
