#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>

#include "base/reactor.hpp"
#include "provider/software/shm/layout.hpp"

namespace verbena::software::shm {

/// For the peer's device thread. If the sender could not ring a bell, this has the bit of that Waker::Kind.
struct WakeUp {
  std::uint8_t missed_rings = 0;
};

/// Comes with an arena's file, and invites the peer to map it. If `key` is not 0, it also tells where that
/// is.
struct ArenaInvitation {
  std::uint64_t arena = 0;
  std::uint64_t arena_size = 0;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint64_t offset = 0;
  std::uint64_t token = 0;
  std::uint32_t cell = 0;
  std::uint32_t key = 0;
  std::uint32_t access = 0;
  std::uint32_t writable = 0;
  std::uint32_t is_lent = 0;  // See Allocation.
};

/// Answers an invitation: sends from this arena can now be pulled.
struct ArenaMapped {
  std::uint64_t arena = 0;
};

using Note = std::variant<WakeUp, ArenaInvitation, ArenaMapped>;

/// One end's hold on a Segment, and its way to the other end for what memory cannot carry: wake-ups, files,
/// and the news that an end has gone. It takes no descriptor of its own. Thread-safe.
///
/// The end that makes the segment offers it, and the other claims it. Until then the offer can be withdrawn.
class Line {
 public:
  struct Received {
    Note note;
    base::Descriptor file{};  // Empty if none came, or if this process has no descriptor left.
  };

  Line(Segment& segment, Role role) noexcept : segment_(segment), role_(role) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  /// The other end then sees a hang-up.
  virtual ~Line() = default;

  [[nodiscard]] Segment& segment() const noexcept { return segment_; }
  [[nodiscard]] Role role() const noexcept { return role_; }

  // At most one of these two succeeds, between the two ends.
  bool claim() noexcept { return settle_offer(EndState::claimed); }
  bool withdraw() noexcept { return settle_offer(EndState::closed); }
  [[nodiscard]] bool is_open_offer() const noexcept { return takers_state().load() == EndState::absent; }

  /// The other end's process, by its number here, or 0 if it has none.
  [[nodiscard]] virtual pid_t peer_process() const noexcept { return 0; }
  /// `file` goes with it unless it is negative.
  virtual void send(const Note& note, int file = -1) noexcept = 0;

  // What has come. The owner's on_ready() is called for it.

  void set_owner(base::Reactor::Key owner) noexcept { owner_ = owner; }
  [[nodiscard]] base::Reactor::Key owner() const noexcept { return owner_; }
  [[nodiscard]] bool has_hung_up() const noexcept { return has_hung_up_.load(); }
  [[nodiscard]] std::uint8_t take_missed_rings() noexcept {
    return missed_rings_ != 0 ? missed_rings_.exchange(0) : 0;
  }
  /// Of any other kind than WakeUp.
  std::optional<Received> take_note() noexcept;

  // For whoever carries the notes.
  void receive(Received received) noexcept;
  void hang_up() noexcept { has_hung_up_ = true; }

 private:
  [[nodiscard]] std::atomic<EndState>& takers_state() const noexcept {
    return segment_.controls[index_of(Role::taker)].status.state;
  }
  bool settle_offer(EndState outcome) noexcept {
    EndState absent = EndState::absent;
    return takers_state().compare_exchange_strong(absent, outcome);
  }

  Segment& segment_;
  const Role role_;
  std::atomic<base::Reactor::Key> owner_ = 0;
  std::atomic<bool> has_hung_up_ = false;
  std::atomic<std::uint8_t> missed_rings_ = 0;
  std::mutex mutex_;
  std::list<Received> notes_;
};

/// A line whose other end is itself, for a queue pair that is its own peer.
std::shared_ptr<Line> make_loopback_line(base::Reactor& reactor);

}  // namespace verbena::software::shm
