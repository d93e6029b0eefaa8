#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "base/reactor.hpp"
#include "provider/software/queue_pair/engine.hpp"
#include "provider/software/queues/bell.hpp"

namespace verbena::software {

/// Whom the peer is to wake for one kind of completion at this end.
struct Waker {
  enum class Kind : std::uint8_t {
    message,     ///< One of the peer's, which is whole.
    completion,  ///< The end of a signaled request of this end's.
  };

  static constexpr Bell::Token token_for(std::uint32_t entry, Kind kind) noexcept {
    return (2 * entry) + static_cast<std::uint32_t>(kind);
  }
  static constexpr std::uint32_t entry_of(Bell::Token token) noexcept { return token / 2; }
  static constexpr Kind kind_of(Bell::Token token) noexcept { return static_cast<Kind>(token % 2); }

  Bell::Name bell = Bell::nobody;
  Bell::Token token = 0;
  std::atomic<std::uint32_t>* stale_rings =
      nullptr;  // Set for a wait set's bell, whose rings come to on_ring().
};

/// What a link asks of its queue pair. None of these calls back into the link.
class LinkHost {
 public:
  enum class Input : std::uint8_t { other, message, one_sided, one_sided_kept_waiting };

  [[nodiscard]] virtual Engine& engine() noexcept = 0;
  /// Has Link::on_timer() called on the background thread at `deadline`, unless it will be sooner.
  virtual void wake_by(Deadline deadline) noexcept = 0;
  /// Whether this end has work in hand, which must go on soon should the application stay away.
  virtual void set_work_in_hand(bool has_some) noexcept = 0;
  /// A link that polls its socket holds this while it reads from it.
  [[nodiscard]] virtual CompletionChannel::Consuming begin_input() noexcept = 0;
  /// It has read something, and has acted on it.
  virtual void note_input(Input input) noexcept = 0;
  /// A link is taken to have its peer from the start, unless it says otherwise.
  virtual void set_established(bool is_established) noexcept = 0;
  /// Whether the queue pair stays ready when this link is lost.
  [[nodiscard]] virtual bool outlives_link() const noexcept = 0;
  /// The peer has gone: in good order, if there is no `error`. Link::stop() follows.
  virtual void on_link_lost(std::optional<Error> error) noexcept = 0;

 protected:
  LinkHost() = default;
  LinkHost(const LinkHost&) = default;
  LinkHost& operator=(const LinkHost&) = default;
  ~LinkHost() = default;
};

/// Moves one queue pair's bytes.
///
/// Until stop(), every call is made under the queue pair's lock, on whichever thread is posting, polling,
/// waiting or in the background. None may block, and each does a bounded amount of work. An exception loses
/// the link with that error.
class Link {
 public:
  enum class Ending : std::uint8_t { closed, lost };

  /// How far a stopped link has got.
  struct Closing {
    enum class Stage : std::uint8_t {
      confirming,  ///< It is not yet known whether the peer has what completed here.
      settling,    ///< The peer may be touching this side's memory, or would miss our last bytes.
      lingering,   ///< Nobody need wait for it.
      finished,
    };

    Stage stage = Stage::finished;
    Errc outcome = Errc::none;  // For close().
    Deadline deadline = Deadline::max();
  };

  /// The longest time in Stage::settling.
  static constexpr std::chrono::milliseconds settling_time{250};

  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  /// Its non-blocking socket, or -1, and the events that it waits for.
  [[nodiscard]] virtual pollfd interest() const noexcept = 0;
  /// Whether it has one, so that progress() is a system call.
  [[nodiscard]] virtual bool polls_socket() const noexcept = 0;
  /// One that has none is woken by its peer, through the on_ready() of this client of the device thread.
  virtual void report_to(base::Reactor::Key /*owner*/) noexcept {}

  /// May carry out requests from the front of a chain at once, through a SendRun, so that they need not be
  /// queued first. Returns the rest, with which it is called again until it takes none. The engine is ready.
  [[gnu::noinline]] virtual const detail::SendWr* take_shortcut(const detail::SendWr* chain) noexcept {
    return chain;
  }
  /// See verbena::QueuePair::try_write(). The engine is ready.
  virtual bool try_write(std::span<const std::byte> /*bytes*/, std::uint64_t /*address*/,
                         std::uint32_t /*key*/) noexcept {
    return false;
  }
  /// See verbs::try_write_ahead(). The engine is ready.
  virtual bool try_write_ahead(std::span<const std::byte> bytes, std::uint64_t address,
                               std::uint32_t key) noexcept {
    return try_write(bytes, address, key);
  }
  /// Requests have been posted, and the engine is ready.
  virtual void transmit() = 0;
  virtual void on_receives_posted() = 0;
  /// Does what can be done in both directions. Returns whether anything moved.
  virtual bool progress() = 0;
  /// progress(), for a thread that polls a queue which nobody awaits. It may use a ReceiveRun.
  [[gnu::noinline]] virtual bool poll(PollArray& /*array*/) { return progress(); }
  /// progress(), when the socket may be ready or the peer has sent word.
  virtual bool on_ready() { return progress(); }
  /// progress(), for the background thread while it awaits more of the peer's one-sided requests. arm()
  /// follows the last.
  virtual bool look_again() { return progress(); }
  virtual void on_timer() = 0;
  /// Sends a receipt that the peer waits for, and that was to go with the answer. Only a link that polls its
  /// socket keeps one back, and only while a thread polls it.
  virtual void send_receipt() {}

  /// Nobody is about to poll, or the engine has failed. Returns true if, from now on, anything that needs
  /// doing wakes somebody: through a waker, the socket or the timer. Returns false if there is work now, and
  /// progress() must run first. While nobody polls, it is called again after every other call.
  virtual bool arm(const Waker& message, const Waker& completion) = 0;
  /// Many links are about to be armed. This lets them share what that costs.
  virtual void expect_arming() noexcept {}
  /// A thread polls again.
  virtual void disarm() noexcept {}
  /// A wait set has the token of a waker. progress() follows.
  virtual void on_ring(Waker::Kind /*kind*/) noexcept {}
  /// There has been no traffic for a tick, so whatever is under way is being kept waiting.
  virtual void on_quiet() {}
  /// Passes on to the engine the counts that the data path does not keep up.
  virtual void update_counters() noexcept {}
  /// It has been idle for a while: give back what memory can be.
  virtual void trim() = 0;

  /// The link may first complete what the peer is known to have taken. After that it uses neither its host
  /// nor the application's memory, and gets only interest(), report_to() and wind_down().
  virtual void stop(Ending ending) noexcept = 0;
  /// After a hang-up this must get to Stage::finished, since epoll reports that for ever.
  virtual Closing wind_down() noexcept = 0;
};

}  // namespace verbena::software
