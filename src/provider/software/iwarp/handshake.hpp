#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "provider/software/iwarp/input.hpp"
#include "provider/software/iwarp/output.hpp"
#include "provider/software/iwarp/session.hpp"

namespace verbena::software::iwarp {

/// Takes a connected socket through the MPA frames and the first FPDU. It reports a request, and any failure,
/// to the host itself. Whatever it leaves in the output is for the caller to flush.
class Handshake {
 public:
  enum class State : std::uint8_t {
    unstarted,          // A client, until connect().
    awaiting_request,   // A server.
    awaiting_decision,  // A server, until accept() or reject().
    awaiting_reply,     // A client.
    awaiting_fpdu,      // The ready-to-receive message, or the answer to it.
    done,
    failed,
  };

  /// What the data path starts from.
  struct Outcome {
    Terms terms{};
    PrivateData private_data{};
    std::uint8_t peer_retries = retry_forever;
    /// The type of an empty message, not yet consumed, that is part of the handshake.
    std::optional<MessageType> ignored{};
  };

  Handshake(Role role, LinkHost& host, Input& input, Output& output) noexcept
      : host_(host),
        input_(input),
        output_(output),
        side_(role == Role::client ? Side::initiator : Side::responder),
        state_(role == Role::client ? State::unstarted : State::awaiting_request) {}

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] Side side() const noexcept { return side_; }
  [[nodiscard]] const ConnectionParameters& parameters() const noexcept { return parameters_; }
  [[nodiscard]] const Outcome& outcome() const noexcept { return outcome_; }

  void connect(const ConnectionParameters& parameters);
  void accept(const ConnectionParameters& parameters);
  void reject(const PrivateData& private_data);
  /// Reads the socket. Returns whether anything came.
  bool advance();

 private:
  [[nodiscard]] Wishes wishes() const noexcept;
  std::optional<MpaFrame> take_frame(Side sender);
  void on_request(MpaFrame request);
  void on_reply(const MpaFrame& reply);
  void inspect_first_fpdu();
  void on_hang_up();
  void put_hello();
  void terminate(const Terminate& terminate);
  void fail(Errc code, std::string_view cause, std::string_view remedy = {}, PrivateData private_data = {});

  LinkHost& host_;
  Input& input_;
  Output& output_;
  Side side_;
  State state_;
  ConnectionParameters parameters_;
  MpaFrame request_;
  Outcome outcome_;
};

}  // namespace verbena::software::iwarp
