#pragma once

#include <cstdint>
#include <span>

#include "sockets/options.hpp"
#include "sockets/receive_window.hpp"
#include "verbena/cm/connection_id.hpp"

namespace verbena::sockets {

/// What the sockets on one device share.
struct DeviceShare {
  ProtectionDomain domain;
  CompletionChannel channel;
};

/// A connection's send and receive queue, and the count of both. An rsocket message is the immediate of a
/// write or, on iWARP, a send of its own. Not thread-safe.
class WorkQueues {
 public:
  /// What a receive brought. The message counts only if there is no violation.
  struct Arrival {
    Message message{};
    Violation violation = nullptr;
  };

  /// The bytes of registered memory that the constructor needs for these options.
  static std::uint32_t inbox_size(const ConnectionId& id, const Options& options);

  /// Makes the queues of `id`, and posts every receive. `inbox` has a local key.
  WorkQueues(const ConnectionId& id, const DeviceShare& share, const Options& options, Area inbox);

  [[nodiscard]] const CompletionQueue& completions() const noexcept { return completions_; }
  [[nodiscard]] const QueuePair& queue_pair() const noexcept { return queue_pair_; }
  [[nodiscard]] bool is_iwarp() const noexcept { return iwarp_; }
  /// How many data messages the peer may have under way.
  [[nodiscard]] std::uint16_t credits() const noexcept { return credits_; }
  [[nodiscard]] bool fits_inline(std::size_t size) const noexcept { return size <= inline_size_; }

  /// Data leaves room for grants, or two peers that both write could wait for each other.
  [[nodiscard]] bool can_send_data() const noexcept { return free_slots() >= 2 + reserved_slots; }
  [[nodiscard]] bool can_send_control() const noexcept { return free_slots() >= 2; }
  /// Whether all that was sent is known to have completed.
  [[nodiscard]] bool is_drained() const noexcept { return posted_ == completed_; }
  /// The same, of the data messages alone.
  [[nodiscard]] bool is_data_drained() const noexcept { return has_completed(data_end_); }
  /// Whether a completion means that the peer has the message.
  [[nodiscard]] bool confirms_delivery() const noexcept { return confirms_delivery_; }

  /// The connection is established. Between verbena peers, the bytes of a data message may be placed ahead of
  /// it.
  void start(const Greeting& peer, const Capabilities& capabilities) noexcept;
  /// Whether try_place() is worth trying.
  [[nodiscard]] bool can_place() const noexcept { return places_; }
  /// Has `bytes` go to `target` with no request, if the connection can. A data message with no payload must
  /// follow.
  [[nodiscard]] bool try_place(std::span<const std::byte> bytes, const Slot& target) const noexcept;

  /// Writes `payload`, which may be empty, to `target`, and then delivers `message`. A payload that fits
  /// inline needs no `key`. If it is signaled, and now and then if not, `tag` is reported on completion.
  Result send(std::span<const std::byte> payload, std::uint32_t key, const Slot& target, Message message,
              SendFlags flags, std::uint32_t tag) noexcept;
  /// send() with no payload. If `more_follows`, it may wait to share a packet with the next one, until
  /// post_held(). Meanwhile the only other calls are try_place() and this one.
  Result announce(const Slot& target, Message message, std::uint32_t tag, bool more_follows) noexcept;
  /// Posts the messages that wait for another.
  Result post_held() noexcept;
  /// As send(), with no message. It is signaled unless it fits inline.
  Result write_plainly(std::span<const std::byte> payload, std::uint32_t key, const Slot& target,
                       std::uint32_t tag) noexcept;
  /// Posts an empty request that completes only once the peer has all that came before it.
  Result send_fence(const Slot& target, std::uint32_t tag) noexcept;
  [[nodiscard]] bool has_fence_completed() const noexcept { return has_completed(fence_end_); }
  /// Accounts for a successful send, and returns its tag.
  std::uint32_t on_sent(const WorkCompletion& completion) noexcept;
  /// The first request to fail is the first that the peer may lack, so it vouches for all before it.
  void on_failed(const WorkCompletion& completion) noexcept;
  /// No completion is left to come. Unless a request has failed, the unsignaled ones have succeeded too.
  void on_all_reported() noexcept { completed_ = has_failed_send_ ? completed_ : posted_; }
  [[nodiscard]] std::uint32_t posted() const noexcept { return posted_; }
  /// Whether the first `count` requests have.
  [[nodiscard]] bool has_completed(std::uint32_t count) const noexcept {
    return count - completed_ - 1 >= posted_ - completed_;
  }
  [[nodiscard]] std::uint32_t completed() const noexcept { return completed_; }
  /// Accounts for a successful receive.
  Arrival on_received(const WorkCompletion& completion) noexcept;

  /// Whether a moment with nothing else to do is well spent on repost().
  [[nodiscard]] bool is_repost_worthwhile() const noexcept { return unposted_ >= repost_batch / 2; }
  [[nodiscard]] bool is_repost_due() const noexcept { return unposted_ >= repost_batch; }
  /// Posts the receives that have been used.
  Result repost() noexcept;

 private:
  static constexpr std::uint32_t reserved_slots = 4;
  /// A grant, and the two pieces of a write that crosses the end of a buffer.
  static constexpr std::uint32_t longest_chain = 3;
  static constexpr std::uint32_t repost_batch = 16;
  /// Beyond the credits: for those that wait to be posted again, and for messages that cost no credit.
  static constexpr std::uint32_t spare_receives = repost_batch + 12;

  static std::uint32_t credits_for(const ConnectionId& id, const Options& options);
  [[nodiscard]] std::uint32_t free_slots() const noexcept { return send_slots_ - (posted_ - completed_); }
  SendFlags signal_if_due(SendFlags flags) noexcept;
  void prepare_methods();
  std::uint64_t count_requests(std::uint32_t count, Message message, std::uint32_t tag) noexcept;
  [[gnu::noinline]] void hold(Message message, SendFlags flags, std::uint64_t id) noexcept;

  bool iwarp_;
  bool peer_may_place_ = false;
  bool places_ = false;
  bool confirms_delivery_ = false;
  bool has_failed_send_ = false;
  std::uint16_t credits_;
  std::uint32_t send_slots_;
  std::uint32_t receive_slots_;
  std::uint32_t inline_size_ = 0;
  // Counts of requests, which wrap.
  std::uint32_t posted_ = 0;
  std::uint32_t signaled_ = 0;
  std::uint32_t completed_ = 0;
  std::uint32_t data_end_ = 0;  // Through the latest data message.
  std::uint32_t fence_end_ = 0;
  std::uint32_t held_ = 0;  // Messages on iWARP that are counted in posted_, and wait in send_.
  std::array<Message, longest_chain> held_messages_{};
  std::uint32_t unposted_;
  std::uint32_t next_receive_ = 0;
  Area inbox_;

  CompletionQueue completions_;
  QueuePair queue_pair_;
  PostSendMethod send_;
  PostReceiveMethod receive_;
};

}  // namespace verbena::sockets
