#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/candidates.hpp"
#include "sockets/buffer_cursor.hpp"
#include "sockets/connection.hpp"
#include "sockets/socket_state.hpp"

namespace verbena::sockets {

/// The one implementation behind Socket and SocketChannel. Thread-safe.
///
/// Somebody is always in charge of a connection's completion queue:
/// - A call that must wait becomes the leader, and waits on the queue without the lock. Other calls leave the
///   queue to it, and sleep until it announces a change.
/// - A selector runs the queues of its channels as one set.
/// - Between calls the queue is armed for solicited messages, which a verbena peer sends when it waits for
///   this side. The service takes those.
/// - While data is held up, or the peer is not verbena, that is not enough. The service then ticks, and takes
///   over once a tick finds that nobody has polled: it drives the connection on each event until a call
///   comes.
class Stream final : public SocketState {
 public:
  /// How much a read or write must move before it returns.
  enum class Amount : std::uint8_t { some, all };
  /// Told, without the stream's lock, whether an answered request became a connection.
  using OutcomeHandler = std::function<void(const std::shared_ptr<Stream>&, bool established)>;
  struct Route {
    SocketAddress remote;
    Transport transport;
    std::string reason;
  };

  using SocketState::SocketState;

  void bind(const Address& address);
  void connect(const Address& address, Timeout timeout);
  bool finish_connect(Timeout timeout);
  void cancel_connect() noexcept;
  /// Accepts the request of `event`.
  void answer(const ConnectionEvent& event, OutcomeHandler on_outcome);

  // Latency depends on the forms with one buffer, so all that they call is inlined, unless it is marked.
  [[gnu::flatten]] IoResult read(std::span<std::byte> buffer, Timeout timeout, Amount amount) noexcept;
  [[gnu::flatten]] IoResult write(std::span<const std::byte> bytes, Timeout timeout, Amount amount) noexcept;
  IoResult read(std::span<const std::span<std::byte>> buffers, Timeout timeout, Amount amount) noexcept;
  IoResult write(std::span<const std::span<const std::byte>> buffers, Timeout timeout,
                 Amount amount) noexcept;
  std::size_t available() noexcept;
  void shutdown(Shutdown which);
  Result close() noexcept override;
  void drop() noexcept override;
  /// Closes it at once, so that the peer sees a reset.
  void reset() noexcept;

  // For sockets/librdmacm.hpp, which describes them.
  IoResult peek(std::span<std::byte> buffer, std::size_t skip) noexcept;
  void disconnect();
  bool map(std::span<std::byte> memory, std::uint64_t offset, bool is_writable);
  bool unmap(std::span<std::byte> memory);
  IoResult write_mapped(std::span<const std::byte> bytes, std::uint64_t offset);

  [[nodiscard]] bool is_connected() const noexcept;
  /// Throws Errc::not_connected if it never has connected.
  [[nodiscard]] Route route(std::string_view operation) const;
  [[nodiscard]] std::optional<Error> error() const;

 private:
  enum class Phase : std::uint8_t {
    fresh,
    bound,
    connecting,
    failed,     // It never connected.
    connected,  // Also while close() lingers.
    ended,      // The connection is over. What arrived can still be read.
    released,
  };

  /// Why a connection must end, apart from what its messages and completions say.
  enum class Ending : std::uint8_t { none, link_down, aborted };
  /// Whether the trim timer is set, and whether anything has happened since.
  enum class Trim : std::uint8_t { unplanned, idle, active };
  enum class TimerName : std::uint8_t { tick, trim, first_message, linger };

  /// The state of one call's waiting. The clock is read only once there is something to wait for.
  struct Wait {
    Timeout timeout;
    bool begun = false;
  };

  [[nodiscard]] std::span<const SocketOptionId> supported_options() const noexcept override;
  [[nodiscard]] Progress progress() const noexcept override;
  void on_option_changed() noexcept override;
  [[nodiscard]] Interest readiness() const noexcept override;
  [[nodiscard]] std::uint64_t arrivals() const noexcept override {
    return connection_ ? connection_->protocol().incoming.arrivals() : 0U;
  }
  [[gnu::noinline]] void drive() noexcept override;
  void hand_to_service() noexcept override;
  void wake_peer() noexcept override;
  [[nodiscard]] const CompletionQueue* queue() const noexcept override {
    return phase_ == Phase::connected ? &connection_->completions() : nullptr;
  }

  void on_connection_event(const ConnectionEvent& event) override;
  void on_completion_event() override;
  void on_timer(base::Reactor::Timer timer) override;
  bool is_ready_for_exit(Deadline began) noexcept override;
  void on_exit_held_up() noexcept override;
  std::string describe_undelivered() override;

  // Connecting.
  void try_next_address();
  [[nodiscard]] Deadline attempt_deadline() const noexcept;
  void continue_connecting(const ConnectionEvent& event);
  void make_connection();
  void fail_to_connect(const Error& error);
  bool await_connection(Lock& lock, Deadline deadline);

  // Progress.
  [[nodiscard]] bool has_connected() const noexcept {
    return phase_ == Phase::connected || phase_ == Phase::ended;
  }
  [[nodiscard]] bool can_poll() const noexcept { return phase_ == Phase::connected && !has_leader_; }
  [[nodiscard, gnu::noinline]] Errc error_code() const noexcept;
  [[nodiscard, gnu::noinline]] Errc why_unconnected() const noexcept;
  /// What a read that finds nothing, or any write, fails with; Errc::none if it may wait.
  [[nodiscard]] Errc read_error() const noexcept;
  [[nodiscard]] Errc write_error() const noexcept;
  IoResult read_into(BufferCursor<std::byte> rest, Timeout timeout, Amount amount) noexcept;
  [[gnu::noinline]] IoResult write_from(Lock& lock, BufferCursor<const std::byte> rest, Timeout timeout,
                                        Amount amount) noexcept;
  /// Copies out unread bytes, and returns how many.
  std::size_t take(std::span<std::byte> buffer) noexcept;
  /// Waits for something to change. Returns false if the time is up.
  bool await_change(Lock& lock, Wait& wait) noexcept;
  /// Between the slices of a long call, which has moved `done` bytes: lets other threads in. Returns false if
  /// the time is up.
  [[gnu::noinline]] bool yield(Wait& wait, std::size_t done) noexcept;
  void lead(Lock& lock, Timeout timeout) noexcept;
  /// Follows every change: sends what is due, notices the end, and wakes waiters. Returns whether it woke
  /// any.
  bool advance() noexcept;
  [[gnu::noinline]] void resolve_stall() noexcept;
  [[gnu::noinline]] void arm(Notify which) noexcept;
  void note_polling() noexcept;
  void keep_ticking() noexcept;
  void take_back_from_service() noexcept;
  [[gnu::noinline]] void plan_trimming() noexcept;
  void trim() noexcept;
  [[gnu::noinline]] void schedule_tick() noexcept;
  void set_timer(TimerName name, Deadline deadline) noexcept;

  // Ending.
  void require_connected(std::string_view operation) const;
  [[nodiscard]] bool is_over() const noexcept;
  [[gnu::noinline]] void end_connection() noexcept;
  void note_why_it_ended();
  void close_id_in_background() noexcept;
  void on_id_closed(Result result) noexcept;
  [[nodiscard]] Errc delivery() const noexcept;

  void release() noexcept;
  void begin_closing(Timeout linger) noexcept;
  void abort() noexcept;
  void finish_closing(Lock& lock) noexcept;
  void close_in_background() noexcept;
  [[nodiscard]] bool may_give_up() const noexcept;
  void on_linger_timer() noexcept;
  [[nodiscard]] Lock lock_during_exit() noexcept;

  Phase phase_ = Phase::fresh;
  bool has_leader_ = false;
  bool is_with_service_ = false;  // The queue is armed for all completions.
  Ending ending_ = Ending::none;
  Trim trim_ = Trim::unplanned;
  bool ticking_ = false;
  std::atomic<bool> polled_ = false;  // Since the last tick. A hint, which the tick reads without the lock.
  bool must_rearm_ = false;           // An event came while there was a leader.
  bool connect_reported_ = false;
  std::thread::id leader_;
  Errc close_result_ = Errc::none;
  std::unique_ptr<Connection> connection_;

  std::optional<Error> error_;
  std::optional<Route> route_;
  std::vector<SocketAddress> source_;  // What bind() took, if anything.
  base::Candidates untried_;
  std::string connect_operation_;
  Deadline deadline_ = Deadline::max();  // Of connecting, and later of lingering.
  std::optional<Greeting> client_greeting_;
  OutcomeHandler on_outcome_;
};

}  // namespace verbena::sockets
