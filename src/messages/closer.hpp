#pragma once

#include <cstdint>
#include <optional>

#include "endpoints/protocol.hpp"
#include "messages/sender.hpp"

namespace verbena::messages {

/// How a channel ends. A side that closes sends a goodbye, and then lingers: it keeps the connection until
/// the peer has all that was accepted. A connection that ends with no goodbye has been reset. For one thread
/// at a time.
///
/// The closer never gives a message up. Only a call that can report the loss does, after has_stalled().
class Closer {
 public:
  Closer(Sender& sender, Receiver& receiver) noexcept : sender_(sender), receiver_(receiver) {}

  /// Whether this side has not begun to close.
  [[nodiscard]] bool is_open() const noexcept { return state_ == State::open; }
  [[nodiscard]] bool is_lingering() const noexcept {
    return state_ == State::goodbye_due || state_ == State::goodbye_sent;
  }
  [[nodiscard]] bool has_ended() const noexcept { return state_ == State::ended; }
  [[nodiscard]] bool is_peer_closing() const noexcept { return peer_ == Peer::closing; }

  void on_goodbye() noexcept;
  /// Needs is_open().
  void start() noexcept;
  void note_progress() noexcept { last_progress_ = Clock::now(); }
  /// Posts what is due. Returns true if lingering has just ended.
  [[nodiscard]] bool advance() noexcept;

  /// How long there has been no completion.
  [[nodiscard]] Clock::duration idle_time() const noexcept { return Clock::now() - last_progress_; }
  /// How long a caller that ends the channel in this way waits for the next one.
  [[nodiscard]] std::chrono::seconds patience(detail::Ending ending) const noexcept;
  /// Whether that has run out.
  [[nodiscard]] bool has_stalled(detail::Ending ending) const noexcept;
  void give_up() noexcept { state_ = State::ended; }

  /// What went wrong with a connection that has ended, given what the device says. `is_drained` tells that
  /// all that arrived before the end has been handled.
  [[nodiscard]] std::optional<Error> judge(std::optional<Error> reported, bool is_drained) const noexcept;

 private:
  enum class State : std::uint8_t { open, goodbye_due, goodbye_sent, ended };
  enum class Peer : std::uint8_t { open, closing };

  [[nodiscard]] bool awaits_peer() noexcept;

  Sender& sender_;
  Receiver& receiver_;
  State state_ = State::open;
  Peer peer_ = Peer::open;
  Deadline last_progress_;
};

/// Whether `error` says only that the peer has gone.
bool is_reset(const Error& error) noexcept;

}  // namespace verbena::messages
