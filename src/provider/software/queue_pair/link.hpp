#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

enum class Role : std::uint8_t { client, server, both };

/// When a send that has just found no receive has used up its retries.
inline Deadline receiver_not_ready_deadline(std::uint32_t retries) noexcept {
  constexpr std::chrono::milliseconds interval{20};
  return retries >= retry_forever ? Deadline::max() : Clock::now() + retries * interval;
}

/// What a link asks of its queue pair. None of these calls back into the link.
class LinkHost {
 public:
  [[nodiscard]] virtual Engine& engine() noexcept = 0;
  /// Has Link::on_timer() called on the background thread at `deadline`, unless it will be sooner.
  virtual void wake_by(Deadline deadline) noexcept = 0;
  /// Whether this end has work in hand, which must go on soon should the thread that polls stay away.
  virtual void set_watchdog(bool is_needed) noexcept = 0;
  /// The peer reports that it has stayed away.
  virtual void end_lease() noexcept = 0;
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

/// Moves one queue pair's bytes, over a non-blocking socket that it owns.
///
/// Until stop(), every call is made under the queue pair's lock, on whichever thread is posting, polling,
/// waiting or in the background. None may block, and each does a bounded amount of work. An exception loses
/// the link with that error.
class Link {
 public:
  enum class Ending : std::uint8_t { closed, lost };
  /// Without `completions`, work that only reports this side's requests may wait for the next poll.
  enum class Awaited : std::uint8_t { work, completions };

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

  /// Its socket, and the events that it waits for.
  [[nodiscard]] virtual pollfd interest() const noexcept = 0;
  /// Whether progress() sees to those events. Otherwise the socket only brings set-up messages, wake-ups, and
  /// the peer's reports of a stall.
  [[nodiscard]] virtual bool polls_socket() const noexcept = 0;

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
  /// Requests have been posted, and the engine is ready.
  virtual void transmit() = 0;
  virtual void on_receives_posted() = 0;
  /// Does what can be done in both directions. Returns whether anything moved.
  virtual bool progress() = 0;
  /// progress(), for a thread that polls a queue which nobody awaits. It may use a ReceiveRun.
  [[gnu::noinline]] virtual bool poll(PollArray& /*array*/) { return progress(); }
  /// progress(), when the socket may be ready.
  virtual bool on_ready() { return progress(); }
  virtual void on_timer() = 0;

  /// Nobody is about to poll, or the engine has failed. Returns true if, from now on, anything that needs
  /// doing makes the socket ready for interest(), or fires the timer; or false if there is work now, and
  /// progress() must run first. While nobody polls, it is called again after every other call.
  virtual bool arm(Awaited awaited) = 0;
  /// A thread polls again. progress() follows.
  virtual void disarm() noexcept {}
  /// Passes on to the engine the counts that the data path does not keep up.
  virtual void update_counters() noexcept {}
  /// It has been idle for a while: give back what memory can be.
  virtual void trim() = 0;

  /// The link may first complete what the peer is known to have taken. After that it uses neither its host
  /// nor the application's memory, and gets only interest() and wind_down().
  virtual void stop(Ending ending) noexcept = 0;
  /// After a hang-up this must get to Stage::finished, since epoll reports that for ever.
  virtual Closing wind_down() noexcept = 0;
};

}  // namespace verbena::software
