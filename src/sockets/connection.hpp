#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "sockets/placement.hpp"
#include "sockets/protocol.hpp"
#include "sockets/send_ring.hpp"
#include "sockets/work_queues.hpp"

namespace verbena::sockets {

/// A connection's memory and protocol, over its WorkQueues. It never waits. Not thread-safe.
///
/// Both rings start small. The large ones come with bulk data, and go again with trim().
class Connection {
 public:
  /// The control message that ends this side's stream, after its data.
  enum class Fin : std::uint8_t { none, shutdown, disconnect };

  struct Taken {
    std::size_t count;
    bool freed_buffer;  // Then transmit() must follow.
  };

  Connection(const ConnectionId& id, const DeviceShare& share, const Options& options);

  /// For the connect or the accept.
  [[nodiscard]] ConnectionParameters parameters() const;
  /// The connection is established.
  void start(const Greeting& peer, const Capabilities& capabilities, bool is_server) noexcept;
  /// On iWARP a server sends nothing until it has heard the client (RFC 5044, 7.1.2): siw fails a connect if
  /// it finds bytes behind the Reply.
  [[nodiscard]] bool awaits_client() const noexcept { return awaits_client_; }
  void stop_awaiting_client() noexcept { awaits_client_ = false; }

  [[nodiscard]] const CompletionQueue& completions() const noexcept { return queues_.completions(); }
  /// Room for the completions of whoever polls or waits; there is one such thread at a time.
  [[nodiscard]] std::span<WorkCompletion> batch() noexcept { return batch_; }
  /// Acts on what a poll or wait put in batch().
  void apply(PollResult polled) noexcept;
  /// Polls and applies until the queue is empty. Returns whether there was anything.
  bool drain() noexcept;
  /// Posts whatever is due and allowed.
  void transmit() noexcept {
    const ReceiveWindow& incoming = protocol_.incoming;
    if (has_unsent() || queues_.is_repost_due() || incoming.is_grant_due() || incoming.wants_large_ring() ||
        ending_ || protocol_.peer_closing()) [[unlikely]] {
      transmit_pending();
    }
  }
  /// Does ahead of time what would otherwise delay a message. For a call that is about to wait.
  void repost_early() noexcept {
    if (queues_.is_repost_worthwhile()) {
      repost();
    }
  }

  [[nodiscard]] std::size_t unread() const noexcept { return protocol_.incoming.unread() + overflow_unread_; }
  /// Copies out unread bytes, as far as they lie together.
  Taken take(std::span<std::byte> buffer) noexcept;
  /// Copies out unread bytes from `skip` on, which stay unread. Returns how many.
  [[nodiscard]] std::size_t peek(std::span<std::byte> buffer, std::size_t skip) const noexcept;
  /// Sends all of `bytes` within their request if it can, and else nothing. transmit() must follow.
  bool send_inline(std::span<const std::byte> bytes) noexcept;
  /// Sends or keeps some of `bytes`, and returns how many; none only if there is no space(). If
  /// `more_follows`, a few bytes wait to share its message. transmit() must follow.
  [[gnu::noinline]] std::size_t put(std::span<const std::byte> bytes, bool more_follows) noexcept;

  [[nodiscard]] std::size_t space() const noexcept { return ring_.space(); }
  /// Whether `size` bytes would have to wait for the peer or for a completion.
  [[nodiscard]] bool would_block(std::size_t size) const noexcept {
    return size > std::min(ring_.space(), protocol_.outgoing->room());
  }
  [[nodiscard]] bool has_unsent() const noexcept { return ring_.unsent() != 0; }
  /// Whether enough is free to be worth waking a writer for.
  [[nodiscard]] bool is_writable() const noexcept {
    return (can_grow() || ring_.space() >= ring_.capacity() / 4) &&
           (!placement_.staging || can_write_directly());
  }

  // Direct placement, as sockets/librdmacm.hpp describes it. transmit() must follow.
  bool map(std::span<std::byte> memory, std::uint64_t offset, bool is_writable);
  bool unmap(std::span<std::byte> memory);
  /// Gives the application its memory back, and tells the peer nothing.
  void unmap_all() noexcept { placement_.own.clear(); }
  /// How many bytes it took; nothing if the peer has no mapping there.
  std::optional<std::size_t> write_mapped(std::span<const std::byte> bytes, std::uint64_t offset);
  [[nodiscard]] bool can_write_directly() const noexcept;

  /// Whether data or a message waits, on either side, for a completion to be acted on.
  [[nodiscard]] bool is_stalled() const noexcept {
    return has_unsent() || protocol_.flow.peer_blocked || !queues_.can_send_control();
  }
  /// Lets the peer know to wake this side for the unsent data. Returns false if the send queue is too full
  /// for that, or for whatever else is due.
  bool report_blocked() noexcept;
  /// Whether a wait might be for the peer's library, to which no call may be attending.
  [[nodiscard]] bool should_wake_peer() const noexcept {
    return is_stalled() && (needs_grant() || (protocol_.flow.peer_blocked && unread() == 0)) && can_signal();
  }
  /// Does so, if it should. For a caller that `wants_more` than is unread, it should whenever there is room.
  [[gnu::noinline]] void wake_peer(bool wants_more = false) noexcept;

  void set_no_delay(bool no_delay) noexcept { no_delay_ = no_delay; }
  /// Drops what is unread, and all that comes.
  void discard_input() noexcept { discarding_ = ending_ = true; }
  [[nodiscard]] bool discards_input() const noexcept { return discarding_; }
  void queue_fin(Fin fin) noexcept {
    fin_queued_ = std::max(fin_queued_, fin);
    ending_ = true;
  }
  [[nodiscard]] bool has_queued_fin() const noexcept { return fin_queued_ != Fin::none; }
  /// Tells a verbena peer that nothing more is read here. That one then makes room for what is unsent.
  void queue_closing() noexcept;
  [[nodiscard]] bool has_queued_closing() const noexcept { return has_queued_closing_; }
  /// For the end of the process: has the peer confirm what was written before the first call, and leaves the
  /// stream open. Returns whether that is done, or never will be. transmit() must follow.
  bool flush() noexcept;
  /// For a connection that is about to be reset.
  void prepare_abort() noexcept;

  [[nodiscard]] const Protocol& protocol() const noexcept { return protocol_; }
  /// Whether it sends no more, because a request failed or the peer broke the protocol.
  [[nodiscard]] bool has_failed() const noexcept { return failure_ != Errc::none; }
  /// Why it failed, where that is more than the peer going away.
  [[nodiscard]] std::optional<Error> own_error(std::string_view operation) const;
  /// Whether the completions show that all that was written has left, or on an adapter has arrived.
  [[nodiscard]] bool is_flushed() const noexcept { return !has_unsent() && queues_.is_data_drained(); }
  /// Whether a reset now could lose bytes that the peer would have read.
  [[nodiscard]] bool has_data_at_stake() const noexcept {
    return has_written_ && !protocol_.peer_closing() && !(confirms_delivery() && is_flushed());
  }
  [[nodiscard]] std::uint32_t sends_completed() const noexcept { return queues_.completed(); }
  /// The id is closed and the completion queue drained, so a request that was not reported as failed
  /// succeeded.
  void on_all_reported() noexcept;
  [[nodiscard]] bool has_written_nothing() const noexcept { return !has_written_; }
  [[nodiscard]] bool is_iwarp() const noexcept { return queues_.is_iwarp(); }
  [[nodiscard]] bool confirms_delivery() const noexcept { return queues_.confirms_delivery(); }
  [[nodiscard]] bool has_sent_disconnect() const noexcept {
    return fin_sent_ == Fin::disconnect && queues_.is_drained();
  }
  /// Whether a disconnect of the connection stands for "I have all your data". On iWARP a completion may not.
  [[nodiscard]] bool confirms_by_disconnecting() const noexcept {
    return queues_.is_iwarp() && protocol_.peer().extended;
  }

  /// Whether either side has memory for this connection that an idle one does not need.
  [[nodiscard]] bool has_large_buffers() const noexcept {
    return large_send_ring_ || large_receive_ring_ || out_of_memory_ || has_large_target();
  }
  /// Whether trim() could give anything back.
  [[nodiscard]] bool can_trim() const noexcept;
  /// Gives large rings back, and lets the peer do the same. For a connection that has been idle.
  void trim() noexcept;

 private:
  static constexpr std::uint32_t small_receive_ring = 8 << 10;

  enum class Fence : std::uint8_t { none, queued, sent };
  struct Layout;
  Connection(const ConnectionId& id, const DeviceShare& share, const Options& options, const Layout& layout);

  [[nodiscard]] bool has_stopped_sending() const noexcept {
    return has_failed() || protocol_.peer_closed() || fin_sent_ == Fin::disconnect;
  }
  [[nodiscard]] bool can_send() const noexcept { return !awaits_client_ && !has_stopped_sending(); }
  [[nodiscard]] bool can_signal() const noexcept {
    return protocol_.peer().extended && can_send() && queues_.can_send_control();
  }
  /// On tcp, each signaled request costs a packet from the peer.
  [[nodiscard]] bool signals_sparingly() const noexcept {
    return confirms_by_disconnecting() && confirms_delivery();
  }
  [[nodiscard]] bool needs_grant() const noexcept {
    return has_unsent() && queues_.can_send_data() && !protocol_.flow.awaits_grant;
  }
  [[nodiscard]] bool has_large_target() const noexcept {
    return protocol_.peer().extended && protocol_.outgoing->holds_larger(small_receive_ring / 2);
  }
  [[nodiscard]] bool can_grow() const noexcept { return ring_.capacity() < send_limit_ && !out_of_memory_; }
  /// The most that the next data message may carry, if `waiting` bytes are to be sent; 0 if it must wait.
  [[nodiscard]] std::uint32_t message_room(std::size_t waiting) const noexcept;
  [[gnu::noinline]] void transmit_pending() noexcept;
  [[gnu::noinline]] void repost() noexcept;
  [[gnu::noinline]] std::size_t place(std::span<const std::byte> bytes) noexcept;
  [[gnu::noinline]] std::size_t enqueue(std::span<const std::byte> bytes) noexcept;
  MemoryRegion try_allocate(std::uint32_t size, Access access) noexcept;
  void grow_receive_ring() noexcept;
  void move_to_overflow() noexcept;
  [[gnu::noinline]] std::size_t take_overflow(std::span<std::byte> buffer) noexcept;
  void send_endings() noexcept;
  void check(Result result) noexcept;
  void send_grants(bool data_follows) noexcept;
  void send_data() noexcept;
  void send_control(Control control) noexcept;
  bool prepare_direct_write();
  std::size_t write_directly(std::span<const std::byte> bytes, const Slot& target) noexcept;

  ProtectionDomain domain_;
  MemoryRegion memory_;  // The tables, both small rings and the inbox.
  MemoryRegion large_send_ring_;
  MemoryRegion large_receive_ring_;
  Area small_send_ring_;
  std::uint32_t send_limit_;
  std::uint32_t receive_limit_;
  std::uint32_t largest_message_;

  WorkQueues queues_;
  Protocol protocol_;
  SendRing ring_;
  std::uint32_t unsignaled_ = 0;  // Bytes of the ring that have been sent since the latest signaled request.
  Fin fin_queued_ = Fin::none;
  Fin fin_sent_ = Fin::none;
  std::optional<Control> closing_;  // Until it is sent.
  Fence fence_ = Fence::none;
  std::uint32_t fence_position_ = 0;  // In the send ring.
  bool ending_ = false;               // Spares transmit() a look at each of the above, and at discarding_.
  bool no_delay_;
  bool awaits_client_ = false;
  bool has_queued_closing_ = false;
  bool has_written_ = false;
  bool has_placed_ = false;  // Since the latest grant that left alone.
  bool discarding_ = false;
  bool out_of_memory_ = false;  // A large ring could not be had. The small ones do until the next trim().
  Errc failure_ = Errc::none;
  Violation violation_ = nullptr;
  std::size_t overflow_unread_ = 0;  // At the end of overflow_. They come before those in the receive ring.
  std::size_t overflow_total_ = 0;
  std::vector<std::byte> overflow_;
  std::array<WorkCompletion, 16> batch_{};
  Placement placement_;
};

}  // namespace verbena::sockets
