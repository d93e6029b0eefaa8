#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "provider/connection.hpp"
#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

/// The time between tries of a send that finds no receive.
inline constexpr std::chrono::milliseconds receiver_not_ready_interval{20};

/// What a handshake settled.
struct Agreement {
  PrivateData private_data{};  // The acceptor's, on the connecting side.
  std::uint32_t initiator_depth = 0;
};

/// What a link tells its connection. None of these calls back into the link.
class LinkHost {
 public:
  [[nodiscard]] virtual const ConnectionOptions& options() const noexcept = 0;
  /// The peer's address, for messages.
  [[nodiscard]] virtual std::string peer_name() const = 0;

  /// A client has said what it wants. accept(), reject() or shut_down() follows.
  virtual void on_request(PrivateData private_data) = 0;
  /// Only `shm` needs this, before on_request(): a Unix socket does not tell the IP addresses.
  virtual void on_addresses(const SocketAddress& local, const SocketAddress& remote) = 0;
  /// Makes the engine ready, with Link::capabilities().
  virtual void on_established(Agreement agreement) = 0;
  /// The connection is over, in whatever phase, and the engine is flushed. Only the first call counts. During
  /// the handshake Errc::rejected becomes `rejected`, and anything else `connect_error`; after it this is
  /// `disconnected`, and an empty `error` means in good order.
  virtual void on_ended(std::optional<Error> error, PrivateData private_data = {}) = 0;
  /// Only `tcp` needs this, in on_ready() after connect(): the peer may want an older protocol, so dial again
  /// and give a new link the same connect(). on_finished() follows, and no on_ended().
  virtual void start_over(const ConnectionParameters& parameters) = 0;
  [[nodiscard]] virtual bool has_started_over() const noexcept = 0;
  /// The link has no more use for its socket. It is destroyed once the current call into it has returned.
  virtual void on_finished() noexcept = 0;

  /// Has Link::on_timer() called on the background thread, once, and replaces an earlier setting.
  /// `Deadline::max()` cancels. It allocates nothing, but takes a lock of the device's.
  virtual void set_timer(Deadline deadline) noexcept = 0;

 protected:
  LinkHost() = default;
  LinkHost(const LinkHost&) = default;
  LinkHost& operator=(const LinkHost&) = default;
  ~LinkHost() = default;
};

/// Moves one connection's bytes, over a non-blocking socket that it owns.
///
/// Every call is made under the connection's lock, on whichever thread is posting, polling, waiting or in the
/// background. None may block, and each does a bounded amount of work. An exception ends the connection with
/// that error, and destroys the link. The connection enforces the deadlines of handshakes.
class Link {
 public:
  /// What close() still has to wait for.
  enum class Unsettled : std::uint8_t {
    nothing,
    data_in_flight,  ///< What has completed here could be lost if the process exited now.
    peer_copying,    ///< The peer may be touching this side's memory.
  };

  struct Interest {
    bool input = true;  // Until the peer's end of stream has been read.
    bool output = false;
  };

  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  [[nodiscard]] virtual int descriptor() const noexcept = 0;
  [[nodiscard]] virtual Interest interest() const noexcept = 0;
  [[nodiscard]] virtual Capabilities capabilities() const noexcept = 0;

  // The handshake. A client's link that ends before connect() is quietly replaced. The engine outlives the
  // link.
  virtual void connect(Engine& engine, const ConnectionParameters& parameters) = 0;
  virtual void accept(Engine& engine, const ConnectionParameters& parameters) = 0;
  /// shut_down() follows.
  virtual void reject(const PrivateData& private_data) = 0;

  // The data path: called only once established, and until shut_down() or on_ended().
  /// May carry out requests from the front of a chain at once, through a SendRun, so that they need not be
  /// queued first. Returns the rest, with which it is called again until it takes none. The engine is ready.
  [[gnu::noinline]] virtual const detail::SendWr* take_shortcut(const detail::SendWr* chain) noexcept {
    return chain;
  }
  /// See verbs::try_write(). The engine is ready.
  virtual bool try_write(std::span<const std::byte> /*bytes*/, std::uint64_t /*address*/,
                         std::uint32_t /*key*/) noexcept {
    return false;
  }
  /// Requests have been posted, and the engine is ready.
  virtual void transmit() = 0;
  virtual void on_receives_posted() = 0;
  /// Does what can be done in both directions. Returns whether anything moved.
  virtual bool progress() = 0;
  /// progress(), for a thread that polls a queue which nobody awaits. It may use a ReceiveRun.
  [[gnu::noinline]] virtual bool poll(Outlet& /*outlet*/) { return progress(); }
  /// Nobody is about to poll. Returns true if, from now on, anything that needs doing makes the descriptor
  /// ready for interest(), or fires the timer; or false if there is work now, and progress() must run first.
  /// While nobody polls, it is called again after every other call.
  virtual bool arm() = 0;
  /// A thread polls again.
  virtual void disarm() noexcept = 0;
  /// The engine has failed and is flushed; Engine::error() says why. Called once, after the call in which
  /// that happened, whether or not the link caused it.
  virtual void on_engine_failed() = 0;
  /// Passes on to the engine the counts that the data path does not keep up.
  virtual void update_counters() noexcept {}
  /// It has been idle for a while: give back what memory can be.
  virtual void trim() noexcept = 0;

  // In any phase.
  /// The descriptor may be ready. After a hang-up or an error the link must get to on_finished(), since epoll
  /// reports those for ever. Returns whether anything moved.
  virtual bool on_ready() = 0;
  virtual void on_timer() = 0;
  /// This side ends the connection. The link may first complete what the peer is known to have taken, and
  /// must not use the engine or the application's memory after it returns. It then winds down on its own,
  /// through on_ready() and on_timer(), to on_finished(). Called at most once, and not after on_ended().
  virtual void shut_down() = 0;
  /// A call has thrown, and the engine is flushed. Returns true to be kept while the peer is in mid-copy.
  virtual bool outlives_error() noexcept { return false; }
  /// close() calls on_ready() until this is `nothing`, for a bounded time.
  [[nodiscard]] virtual Unsettled unsettled() const noexcept = 0;
};

enum class Role : std::uint8_t { client, server };

}  // namespace verbena::software
