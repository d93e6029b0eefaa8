#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "base/fifo.hpp"
#include "provider/software/iwarp/delivery_check.hpp"
#include "provider/software/iwarp/output.hpp"
#include "provider/software/iwarp/session.hpp"

namespace verbena::software::iwarp {

/// The outbound half of a connection: this side's requests, its answers to the peer's, credits and receipts.
///
/// Messages leave whole, since siw allows no tagged message inside another. Requests and answers take turns,
/// and neither ever waits for the other, so two peers that flood each other cannot deadlock.
class Sender {
 public:
  struct OwedRead {
    Segment request;  // For a Terminate, should the memory go away.
    ReadRequest read;
  };
  using Owed = std::variant<OwedRead, AtomicResponse>;

  Sender(Session& session, Output& output)
      : session_(session),
        output_(output),
        first_(session.engine.sent()),
        earlier_local_requests_(session.engine.local_requests_run()) {}

  /// Sends for a bounded time. Without receipts it completes what TCP has taken. Returns whether anything
  /// left.
  bool pump();
  /// Whether pump() stopped for want of room or time.
  [[nodiscard]] bool has_more() const noexcept { return has_more_; }
  /// While held, requests wait.
  void hold(bool held) noexcept { held_ = held; }
  /// Accounts for a Read Request that the handshake sent.
  void skip_read() noexcept { ++next_read_; }

  /// Puts a Write that is no request of the engine's in the batch, if it can go at once. pump() must follow.
  bool put_write_ahead(Bytes bytes, std::uint64_t address, std::uint32_t key) noexcept;

  [[nodiscard]] bool can_owe() const noexcept { return owed_.size() < max_inbound_reads; }
  /// Queues an answer. pump() must follow before the queue pair's lock is released.
  void owe(const Owed& answer);

  /// The read or atomic that the next response must be for.
  [[nodiscard]] std::optional<Position> oldest_unanswered() const noexcept;
  /// Its MSN, which is also an atomic's identifier.
  [[nodiscard]] std::uint32_t oldest_unanswered_sequence() const noexcept { return next_read_ - unanswered_; }
  void on_answered(Position position) noexcept;
  /// Returns false if it counts more than was sent.
  bool on_receipt(std::uint32_t count) noexcept;
  /// The next pump() asks the peer for one, which the peer's host has to acknowledge.
  void ask_for_receipt() noexcept { wants_receipt_ = true; }
  /// Tells the peer of all that has been carried out here, if it takes receipts.
  void put_receipt() noexcept;
  /// The same, after a pump(), in bytes that the kernel holds back until others follow or the socket closes.
  void leave_receipt_with_kernel() noexcept;
  /// How to learn whether the peer has what completed here. Empty if that is known.
  [[nodiscard]] std::optional<DeliveryCheck::Plan> plan_delivery_check() const noexcept;
  /// The request that the peer's Terminate is about, unless that has completed.
  [[nodiscard]] std::optional<Position> blame(const Terminate& terminate) const noexcept;

 private:
  enum class Sending : std::uint8_t { nothing, request, answer };
  static constexpr std::size_t max_writes_ahead = 64;

  void fill();
  bool start_message();
  const Request* startable_request();
  void put_notices(const Request* next);
  void put_credit(bool rides_along);
  void put_receipt_request() noexcept;
  void put_data(const Request& request);
  void put_read(const Request& request);
  void put_answer();
  void put_read_response(const OwedRead& owed);
  template <typename ForEachPiece>
  bool put_segment(const Segment& segment, ForEachPiece for_each_piece);
  void put_notice(const Notice& notice) noexcept;
  void end_message() noexcept;
  void complete_taken() noexcept;
  [[nodiscard]] std::uint32_t later_local_requests() const noexcept {
    return session_.engine.local_requests_run() - earlier_local_requests_;
  }

  Session& session_;
  Output& output_;
  Sending sending_ = Sending::nothing;
  bool answered_last_ = false;
  bool held_ = false;
  bool has_more_ = false;
  std::uint32_t offset_ = 0;  // Within the message that is being sent.
  const Position first_;
  const std::uint32_t earlier_local_requests_;  // The later ones have positions, and are in no receipt.
  Position taken_ = first_;     // The peer has all the requests before this; or without receipts, TCP has.
  Position asked_ = first_;     // A receipt has been asked for up to here.
  Position data_end_ = first_;  // After the latest send or write,
  bool is_confirmed_ = true;    // and whether a response to a later request has come.
  bool wants_receipt_ = false;
  std::uint32_t unanswered_ = 0;
  std::uint32_t next_send_ = 1;
  std::uint32_t next_read_ = 1;
  std::uint32_t next_atomic_response_ = 1;
  base::Fifo<Owed> owed_{max_inbound_reads};
  // Receipts count writes ahead, which have no position. For each one that no receipt has counted yet, this
  // has the first count that will.
  base::Fifo<std::uint32_t> writes_ahead_{max_writes_ahead};
  std::uint32_t counted_writes_ahead_ = 0;
};

}  // namespace verbena::software::iwarp
