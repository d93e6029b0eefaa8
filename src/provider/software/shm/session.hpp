#pragma once

#include "provider/software/shm/requester.hpp"
#include "provider/software/shm/responder.hpp"

namespace verbena::software::shm {

/// An established link: both halves, and what the peer's status means for them.
class Session final : private FlushGuard {
 public:
  struct Terms {
    Role role = Role::client;
    bool both_can_fence = false;
    bool peer_shares_receives = false;
    std::uint8_t receiver_not_ready_retries = retry_forever;
  };

  Session(std::shared_ptr<const base::Mapping> segment, const base::Descriptor& socket, const Terms& terms,
          Engine& engine, LinkHost& host) noexcept;

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { wire_.engine.set_flush_guard(nullptr); }

  const detail::SendWr* take_shortcut(const detail::SendWr* chain) noexcept {
    return peer_state_ == EndState::running ? requester_.take_shortcut(chain) : chain;
  }
  bool try_write(std::span<const std::byte> bytes, std::uint64_t address, std::uint32_t key) noexcept {
    if (bytes.empty()) {
      return true;
    }
    PeerMemory& memory = wire_.peer_memory;
    const Grant* grant =
        bytes.size() <= largest_direct_piece
            ? memory.find(detail::SendOpcode::write, key, address, static_cast<std::uint32_t>(bytes.size()))
            : nullptr;
    return grant != nullptr && memory.copy(grant->block, false, [&] {
      copy_bytes(grant->at(address), bytes.data(), bytes.size());
    });
  }
  void transmit() {
    requester_.transmit();
    if (peer_state_ != EndState::running) [[unlikely]] {
      fail_what_is_outstanding();
    }
  }
  void on_receives_posted() noexcept { responder_.on_receives_posted(); }
  bool progress() {
    if (has_news() || !wire_.engine.is_ready()) [[unlikely]] {
      return take_news();
    }
    const bool served = responder_.progress();
    if (requester_.progress() || served) {
      wire_.doorbell.count_busy_poll();
      return true;
    }
    return false;
  }

  // The parts of Link::poll(), apart so that a poll which finds nothing saves no registers.

  [[nodiscard]] bool has_frame() const noexcept { return responder_.has_frame(); }
  /// Whether progress() has nothing to do but count an empty poll, which this then does. There is no frame.
  bool skip_if_idle() noexcept {
    if (has_news() || requester_.is_waiting()) [[unlikely]] {
      return false;
    }
    responder_.note_empty_poll();
    return true;
  }
  /// Does the work of progress(), or returns false having done nothing. There is a frame.
  bool deliver_at_once(Outlet& outlet) {
    if (has_news() || !responder_.deliver_at_once(outlet)) [[unlikely]] {
      return false;
    }
    requester_.expect_to_answer();
    wire_.doorbell.count_busy_poll();
    requester_.progress();
    return true;
  }

  bool arm();
  void disarm() noexcept { wire_.doorbell.disarm(); }
  void trim() noexcept;

  void take(const Offer& offer, const base::Descriptor& file);
  void take(const Mapped& mapped);
  void on_timer();

  /// Takes in the last that a peer which has gone left behind.
  void drain();
  /// Completes what the peer has carried out, before this end stops.
  void collect();
  /// Tells the peer that this end serves no more, and keeps it from starting a copy.
  void stop(EndState state) noexcept;

  /// How many of this end's sends have had to wait for a receive.
  [[nodiscard]] std::uint32_t receiver_not_ready() const noexcept;
  [[nodiscard]] bool peer_has_closed() const noexcept { return peer_state_ == EndState::closed; }
  /// Whether the peer is still in the copy that it was in at stop().
  [[nodiscard]] bool peer_is_copying() const noexcept {
    return copies_at_stop_ % 2 == 1 && wire_.theirs.copies.load() == copies_at_stop_;
  }

 private:
  [[nodiscard]] bool has_news() const noexcept {
    return wire_.theirs.status.edition.load(std::memory_order_acquire) != edition_seen_;
  }
  void before_flush() noexcept override { stop(EndState::failed); }
  [[gnu::noinline]] bool take_news();
  void drain_requests();
  void fail_what_is_outstanding();
  void count_messages(std::uint32_t sent) noexcept;

  std::shared_ptr<const base::Mapping> segment_;
  const base::Descriptor& socket_;
  Wire wire_;
  Requester requester_;
  Responder responder_;
  std::uint32_t edition_seen_ = 0;
  std::uint32_t messages_seen_ = 0;
  EndState peer_state_ = EndState::running;
  EndState stopped_as_ = EndState::running;
  std::uint64_t copies_at_stop_ = 0;
};

}  // namespace verbena::software::shm
