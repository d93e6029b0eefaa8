#pragma once

#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "dropin/cm/api.hpp"
#include "dropin/rsocket/files.hpp"
#include "sockets/options.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena::dropin {

class Watch;

/// The options of an rsocket, which those that it accepts inherit.
struct RsocketOptions {
  sockets::Options channel{};
  std::chrono::microseconds receive_timeout{};  // Zero is for none.
  std::chrono::microseconds send_timeout{};
  ::linger linger{};

  // What these ask for holds anyway: ports do not linger, a silent peer is probed, and no data is urgent.
  int reuses_address = 0;
  int keeps_alive = 0;
  int keepalive_idle = 7200;
  int keepalive_interval = 75;
  int keepalive_count = 9;
  int has_urgent_inline = 0;
};

/// A stream socket of rsockets, over one of verbena's, which speak that protocol. Its channel never blocks: a
/// call that is to wait does so as rpoll() does. Thread-safe.
class Rsocket final : public File {
 public:
  static constexpr const char* kind = "rsocket";
  enum class Role : std::uint8_t { undecided, listener, connection };
  enum class Direction : std::uint8_t { in, out };

  /// It is a connection if `channel` is connected.
  Rsocket(base::Descriptor number, AddressFamily its_family, SocketChannel channel,
          const RsocketOptions& inherited);

  static base::Descriptor new_number();
  static TransportSet transports();

  void on_closed() override;
  /// The `errno` of what broke the connection, or kept it from being made; or else 0.
  int failure();
  /// A call has used up what an edge-triggered watch has told of.
  void expect_edge(Direction direction);
  /// The one of the two that is in use. Call it under the lock.
  BasicSocket& channel() noexcept {
    return role == Role::listener ? static_cast<BasicSocket&>(server) : stream;
  }

  const AddressFamily family;
  SocketChannel stream;        // It holds the address that is bound, until the server takes that over.
  ServerSocketChannel server;  // Set once, before the role.
  std::atomic<Role> role;
  std::atomic<bool> is_closed = false;
  std::atomic<bool> has_edge_watch = false;

  std::mutex mutex;  // Guards the rest, the watches themselves, and changes of the role.
  RsocketOptions options;
  std::optional<SocketAddress> bound;
  bool has_reported_error = false;
  std::vector<Watch*> watches;

 private:
  std::atomic<bool> has_logged_failure_ = false;
};

}  // namespace verbena::dropin
