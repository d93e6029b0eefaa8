#pragma once

#include <cstdint>

#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/parser.hpp"
#include "provider/software/iwarp/tcp_socket.hpp"

namespace verbena::software::iwarp {

/// Finds out, for a link that has stopped, whether a peer that sends no receipts has all that was sent.
///
/// A peer answers a Read only after it has placed what came before (RFC 5040 section 5.5), so this sends an
/// empty one. Where that cannot be sent or answered, the peer's orderly end after TCP's last acknowledgement
/// has to do.
class DeliveryCheck {
 public:
  struct Plan {
    std::uint32_t depth = 0;       // How many reads may be under way.
    std::uint32_t unanswered = 0;  // How many are.
    std::uint32_t sequence = 0;    // The MSN of the next.
  };
  enum class State : std::uint8_t {
    awaiting_response,  ///< Hold the FIN back, or the peer may not answer.
    awaiting_end,
    confirmed,
    failed,
  };

  /// `parser` is where the link's had got to.
  DeliveryCheck(Socket& socket, const Terms& terms, const Parser& parser, const Plan& plan) noexcept
      : socket_(socket),
        terms_(terms),
        parser_(parser),
        plan_(plan),
        state_(plan.depth != 0 ? State::awaiting_response : State::awaiting_end) {}

  /// Reads what has come, and may add to the output.
  State advance() noexcept;

 private:
  [[nodiscard]] bool is_open() const noexcept { return state_ < State::confirmed; }
  void consume() noexcept;
  void on_segment(const Segment& segment) noexcept;
  [[nodiscard]] bool has_ended_well() const noexcept;

  Socket& socket_;
  Terms terms_;
  Parser parser_;
  Plan plan_;
  State state_;
  bool has_asked_ = false;
};

}  // namespace verbena::software::iwarp
