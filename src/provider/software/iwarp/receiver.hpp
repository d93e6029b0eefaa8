#pragma once

#include <cstdint>
#include <optional>

#include "provider/software/iwarp/early_sends.hpp"
#include "provider/software/iwarp/input.hpp"
#include "provider/software/iwarp/parser.hpp"
#include "provider/software/iwarp/sender.hpp"

namespace verbena::software::iwarp {

/// The inbound half of a connection. It checks each segment against the engine's keys and queues before a
/// byte is placed or read, and again whenever it resumes, since the memory may have gone meanwhile.
class Receiver {
 public:
  /// `ignored` is the type of an empty first message that belongs to the handshake.
  Receiver(Session& session, Input& input, Sender& sender, std::optional<MessageType> ignored)
      : session_(session), input_(input), sender_(sender), parser_(session.terms.crc), ignored_(ignored) {}

  /// Reads the socket for a bounded time. Returns whether anything came.
  bool pump();
  void deliver_early_sends();

  [[nodiscard]] bool has_heard_peer() const noexcept { return heard_; }
  [[nodiscard]] bool has_heard_goodbye() const noexcept { return goodbye_; }
  /// Whether one-sided requests have been carried out, and no message since. A few do not count while more is
  /// on its way, since they may be the first part of a chain that ends in a message.
  [[nodiscard]] bool has_served_last() const noexcept {
    return served_in_a_row_ > (is_between_messages() ? 0 : most_writes_before_message);
  }
  [[nodiscard]] bool is_between_messages() const noexcept {
    return parser_.is_between_messages() && input_.pending().empty();
  }
  [[nodiscard]] const Parser& parser() const noexcept { return parser_; }

 private:
  static constexpr std::uint64_t most_writes_before_message = 3;

  [[nodiscard]] bool is_listening() const noexcept { return session_.engine.is_ready() && !goodbye_; }
  [[nodiscard]] const Segment& segment() const noexcept { return parser_.segment(); }
  /// Acts on the bytes that have been read.
  void consume();
  /// Returns whether the socket may have more.
  bool read_once(bool& moved);
  bool read_into_place(bool& moved);

  void on_whole(Bytes payload);
  void on_notice(const Notice& notice);
  void on_read_request(const ReadRequest& read);
  void on_atomic_request(const std::optional<AtomicRequest>& atomic);
  void on_atomic_response(const AtomicResponse& response);
  void on_immediate(const ImmediateData& data);
  void on_terminate(const Terminate& terminate);

  // A segment with data: a Write, a Read Response or a Send. Each returns false if the queue pair failed.
  bool admit();
  bool admit_write();
  bool admit_read_response();
  bool admit_message(std::uint32_t size);
  template <typename Visit>
  bool for_each_target(std::uint32_t size, Visit visit);
  bool place(Bytes piece);
  void finish();
  void count_served(std::uint32_t length) noexcept;
  void finish_message(const Arrival& arrival);

  bool refuse(Fault fault);
  /// On an unreliable connection these two drop() the message instead, and return true.
  bool refuse_for_terms(Access needed, std::uint64_t length);
  bool refuse_write(Fault fault);
  bool drop(std::string_view why) noexcept;
  bool fail_receive(Fault fault, CompletionStatus status, std::string_view why = {});

  Session& session_;
  Input& input_;
  Sender& sender_;
  Parser parser_;
  std::optional<MessageType> ignored_;
  bool heard_ = false;
  bool goodbye_ = false;
  bool invalidates_ = false;        // What immediate_ is for.
  bool is_dropping_write_ = false;  // The rest of the current one.
  bool is_early_ = false;           // The current Send goes to early_.
  std::uint32_t placed_ = 0;        // Of the current segment.
  Position read_ = 0;               // The request that the current Read Response is for.
  std::uint32_t answered_ = 0;      // Of that read, before the current segment.
  std::uint64_t written_ = 0;       // Of the unfinished Write.
  std::uint64_t last_write_length_ = 0;
  std::uint64_t served_in_a_row_ = 0;
  std::optional<std::uint32_t> immediate_;  // For the next Send or Write.
  EarlySends early_;
};

}  // namespace verbena::software::iwarp
