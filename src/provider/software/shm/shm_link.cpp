#include "provider/software/shm/shm_link.hpp"

#include "provider/software/queue_pair/test_settings.hpp"
#include "provider/software/shm/requester.hpp"
#include "provider/software/shm/responder.hpp"

namespace verbena::software::shm {
namespace {

CompletionStatus checked_refusal(std::uint32_t value) {
  for (const CompletionStatus status :
       {CompletionStatus::local_protection_error, CompletionStatus::remote_invalid_request,
        CompletionStatus::remote_access_error, CompletionStatus::remote_operation_error,
        CompletionStatus::receiver_not_ready}) {
    if (value == static_cast<std::uint32_t>(status)) {
      return status;
    }
  }
  throw_protocol_error("a refusal for an unknown reason");
}

/// Both halves of the link, and what the peer's status and the line mean for them.
class GeneralLink : public Link, private FlushGuard {
 public:
  GeneralLink(std::shared_ptr<Line> line, LinkHost& host)
      : line_(std::move(line)), wire_(*line_, host), requester_(wire_), responder_(wire_, requester_) {
    wire_.engine.set_flush_guard(this);
    wire_.mine.status.claims_one_by_one.store(wire_.engine.claims_one_by_one(), std::memory_order_relaxed);
    const PathTerms path = wire_.engine.current_path();
    wire_.mine.status.first_expected_psn.store(path.first_expected_psn, std::memory_order_relaxed);
    wire_.mine.status.mtu.store(path.mtu, std::memory_order_relaxed);
    wire_.mine.status.responder_resources.store(path.responder_resources, std::memory_order_relaxed);
    wire_.host.set_established(false);
    if (wire_.engine.is_ready() && CrossMemory::is_allowed()) {
      exposure_.emplace(wire_.mine.status.exposure, wire_.theirs.call, line_->peer_process(),
                        wire_.engine.keys(), wire_.engine.direct_access());
    }
    announce(wire_.engine.is_ready() ? EndState::running : EndState::failed);
  }

  [[nodiscard]] pollfd interest() const noexcept final { return {.fd = -1, .events = 0, .revents = 0}; }
  void report_to(base::Reactor::Key owner) noexcept final { line_->set_owner(owner); }
  [[nodiscard]] bool polls_socket() const noexcept final { return false; }

  bool try_write(std::span<const std::byte> bytes, std::uint64_t address, std::uint32_t key) noexcept final {
    if (bytes.empty()) {
      return true;
    }
    PeerMemory& memory = wire_.peer_memory;
    const Grant* grant =
        bytes.size() <= tuning::largest_direct_piece
            ? memory.find(detail::SendOpcode::write, key, address, static_cast<std::uint32_t>(bytes.size()))
            : nullptr;
    return grant != nullptr && !grant->block.is_lent && memory.copy(grant->block, false, [&] {
      copy_in_order(grant->registration.at(address), bytes.data(), bytes.size());
    });
  }
  void transmit() final {
    wire_.mine.retries.store(wire_.engine.terms().receiver_not_ready_retries, std::memory_order_relaxed);
    if (peer_state_ == EndState::running) [[likely]] {
      requester_.transmit();
    } else {
      read_status();  // The peer may have come. One that had failed may have been reset since.
      fail_what_is_outstanding();
    }
  }
  void on_receives_posted() final { responder_.on_receives_posted(); }
  [[gnu::noinline]] bool progress() final {
    // Nothing moves until the peer's terms have been read.
    if (status_has_changed() || peer_state_ < EndState::running || !wire_.engine.is_ready()) [[unlikely]] {
      return read_status();
    }
    const bool served = responder_.has_work();
    if (served) {
      expect_to_answer();
      responder_.serve();
    } else {
      responder_.note_empty_poll();
    }
    if (requester_.progress() || served) {
      wire_.doorbell.count_busy_poll();
      return true;
    }
    return false;
  }

  bool look_again() final {
    wire_.doorbell.watch();
    return !responder_.gathering().goes_on() && progress();
  }
  bool on_ready() final {
    wire_.doorbell.note_missed_rings();
    const bool has_hung_up = line_->has_hung_up();  // First, since all notes come before that.
    while (const std::optional<Line::Received> received = line_->take_note()) {
      take(*received);
    }
    if (!has_hung_up) {
      return progress();
    }
    read_status();
    drain_requests();
    collect();
    wire_.host.on_link_lost(peer_has_died(wire_.engine.peer_name()));
    return true;
  }
  void on_timer() final {
    if (wire_.engine.is_ready()) {
      // The marker keeps the segment mapped for whoever is reading it, and expires with this link.
      wire_.invitations.send(*line_, wire_.engine.keys(), {line_, &wire_.theirs.copies});
      responder_.check_retry_deadline();
      requester_.on_timer();
    }
  }

  bool arm(const Waker& message, const Waker& completion) final {
    const Engine& engine = wire_.engine;
    const bool ready = engine.is_ready();
    const bool wants_receipts = ready && (requester_.needs_receipts() || responder_.is_waiting_for_room());
    // A message that finds no receive completes nothing, and the device thread counts its retries.
    const Waker device_thread{.bell = Bell::device_thread};
    wire_.doorbell.arm(
        Doorbell::frames | (wants_receipts ? Doorbell::receipts : 0),
        {.waker = ready && responder_.can_take_message() ? message : device_thread,
         .reached = responder_.consumed()},
        {.waker = ready && engine.owes_completion() ? completion : Waker(), .reached = engine.done()});
    return !status_has_changed() && !(ready && (responder_.has_work() || requester_.has_work()));
  }

  void expect_arming() noexcept final { wire_.doorbell.refence(); }
  void disarm() noexcept final { wire_.doorbell.disarm(); }
  void on_ring(Waker::Kind kind) noexcept final { wire_.doorbell.note_ring(kind); }

  void on_quiet() final {
    if (wire_.engine.is_ready()) {
      requester_.report_what_waits();
    }
  }

  void update_counters() noexcept final {
    const std::uint32_t count = wire_.theirs.receiver_not_ready.load(std::memory_order_relaxed);
    wire_.engine.count_receiver_not_ready(count - std::exchange(receiver_not_ready_, count));
    const std::uint64_t served = wire_.theirs.served_for_peer.load(std::memory_order_relaxed);
    const std::uint32_t packets = wire_.theirs.direct_packets.load(std::memory_order_relaxed);
    wire_.engine.count_served(served - std::exchange(served_by_peer_, served),
                              packets - std::exchange(direct_packets_, packets));
  }
  void trim() final {
    requester_.trim();
    responder_.trim();
  }

  void stop(Ending ending) noexcept final {
    try {
      collect();
    } catch (const std::exception&) {
      ending = Ending::lost;
    }
    update_counters();
    wire_.engine.set_flush_guard(nullptr);
    wire_.doorbell.stop();
    announce(ending == Ending::closed ? EndState::closed : EndState::failed);
    settled_by_ = Clock::now() + settling_time;
    if (line_->role() == Role::maker) {
      line_->withdraw();
    }
  }

  // While the link lives, the blocks that the peer may be writing are not reused.
  Closing wind_down() noexcept final {
    if (line_->has_hung_up() || copies_at_stop_ % 2 == 0 ||
        wire_.theirs.copies.count.load() != copies_at_stop_) {
      return {};
    }
    return {.stage = Clock::now() < settled_by_ ? Closing::Stage::settling : Closing::Stage::lingering,
            .outcome = Errc::peer_stalled};
  }

 protected:
  [[nodiscard]] bool status_has_changed() const noexcept {
    return wire_.theirs.status.generation.load(std::memory_order_acquire) != generation_seen_;
  }
  [[gnu::always_inline]] void expect_to_answer() noexcept {
    if (requester_.expect_to_answer()) {
      responder_.end_stream();
    }
  }

  std::shared_ptr<Line> line_;
  Wire wire_;
  Requester requester_;
  Responder responder_;
  EndState peer_state_ = EndState::absent;

 private:
  void before_flush() noexcept final { announce(EndState::failed); }
  void on_access_changed() noexcept final {
    if (exposure_) {
      exposure_->revoke();
    }
  }

  /// Tells the peer that this end serves no more, and keeps it from starting a copy.
  void announce(EndState state) noexcept {
    if (state > state_) {
      state_ = state;
      responder_.write_receipt();
      wire_.mine.status.state.store(state);
      copies_at_stop_ = wire_.theirs.copies.count.load();  // See PeerMemory::copy().
      if (state > EndState::running) {
        exposure_.reset();
      }
      wire_.announce_status();
    }
  }

  void collect() {
    if (wire_.engine.is_ready()) {
      requester_.collect();
    }
  }

  void drain_requests() {
    for (std::uint32_t turn = 0; turn < request_frames && wire_.engine.is_ready() && responder_.has_work();
         ++turn) {
      responder_.serve();
    }
  }

  void fail_what_is_outstanding() {
    collect();
    Engine& engine = wire_.engine;
    if (peer_state_ != EndState::failed || engine.done() == engine.posted()) {
      return;
    }
    if (!engine.is_reliable()) {
      engine.drop_sends();
    } else if (!engine.terms().retries_in_vain) {
      engine.fail_request(engine.done(), CompletionStatus::retry_exceeded,
                          "the peer's queue pair has failed");
    }
  }

  [[gnu::noinline]] bool read_status() {
    if (!status_has_changed()) {
      return false;
    }
    // In the reverse of the order in which the peer writes, so that a state comes with all that led to it.
    const Status& status = wire_.theirs.status;
    generation_seen_ = status.generation.load(std::memory_order_acquire);
    after_acquire(&status);
    peer_state_ = std::max(peer_state_, std::min(status.state.load(), EndState::closed));
    if (peer_state_ >= EndState::running) {
      wire_.engine.set_peer_path(
          {.first_expected_psn = status.first_expected_psn.load(std::memory_order_relaxed),
           .mtu = status.mtu.load(std::memory_order_relaxed),
           .responder_resources = status.responder_resources.load(std::memory_order_relaxed)});
    }
    if (const std::uint32_t refusal = status.refusal.load(std::memory_order_acquire);
        refusal != 0 && wire_.engine.is_ready()) {
      // The frames that the peer sent before it refused ours come first, as they would on a wire.
      drain_requests();
      requester_.take_refusal(status.refused_position.load(std::memory_order_relaxed),
                              checked_refusal(refusal));
    }
    wire_.host.set_established(peer_state_ == EndState::running ||
                               (peer_state_ > EndState::running && !wire_.engine.terms().retries_in_vain));
    if (peer_state_ == EndState::running && wire_.engine.is_ready()) {
      transmit();  // What has waited for the peer to come.
    } else if (peer_state_ > EndState::running) {
      drain_requests();
      fail_what_is_outstanding();
    }
    if (peer_state_ == EndState::closed) {
      wire_.host.on_link_lost(std::nullopt);
    }
    return true;
  }

  void take(const Line::Received& received) {
    if (const auto* invitation = std::get_if<ArenaInvitation>(&received.note)) {
      if_memory_allows([&] {
        if (wire_.peer_memory.take_invitation(*invitation, received.file)) {
          line_->send(ArenaMapped{.arena = invitation->arena});
        }
      });
    } else {
      if_memory_allows([&] { wire_.invitations.note_mapped(std::get<ArenaMapped>(received.note).arena); });
    }
  }

  std::optional<Exposure> exposure_;
  EndState state_ = EndState::absent;
  std::uint32_t generation_seen_ = 0;
  std::uint32_t receiver_not_ready_ = 0;
  std::uint32_t direct_packets_ = 0;
  std::uint64_t served_by_peer_ = 0;
  std::uint64_t copies_at_stop_ = 0;
  Deadline settled_by_;
};

/// Adds the shortcuts, which give the same results sooner.
class FastLink final : public GeneralLink {
 public:
  using GeneralLink::GeneralLink;

  [[gnu::flatten]] const detail::SendWr* take_shortcut(const detail::SendWr* chain) noexcept override {
    return wire_.peer_memory.peer_is_running() ? requester_.take_shortcut(chain) : chain;
  }
  // In parts, so that a poll which finds nothing saves no registers.
  bool poll(PollArray& array) override {
    return responder_.gathering().has_started() ? poll_sparingly(array) : look(array);
  }

 private:
  [[gnu::noinline]] bool poll_sparingly(PollArray& array) {
    return responder_.gathering().goes_on() && !status_has_changed() ? requester_.progress(array)
                                                                     : look(array);
  }
  [[gnu::always_inline]] bool look(PollArray& array) {
    if (responder_.has_frame()) {
      return deliver(array);
    }
    if (status_has_changed()) [[unlikely]] {
      return progress();
    }
    if (requester_.is_waiting()) [[unlikely]] {
      return await_receipts(array);
    }
    responder_.note_empty_poll();
    return false;
  }
  [[gnu::noinline]] bool await_receipts(PollArray& array) {
    responder_.note_empty_poll();
    const bool moved = requester_.progress(array);
    if (moved) {
      wire_.doorbell.count_busy_poll();
    }
    return moved;
  }
  [[gnu::noinline, gnu::flatten]] bool deliver(PollArray& array) {
    if (status_has_changed()) [[unlikely]] {
      return progress();
    }
    // A message may be a reply, so the receipts that were written before it are taken before it. One that
    // comes after they have been read is left for the next poll.
    std::uint32_t most = request_frames;
    if (requester_.is_waiting()) {
      most = responder_.frames_for(array);
      if (requester_.progress(array) && (array.count == array.capacity || !wire_.engine.is_ready())) {
        return true;
      }
    }
    if (!responder_.deliver_at_once(array, most)) [[unlikely]] {
      return progress();
    }
    expect_to_answer();
    wire_.doorbell.count_busy_poll();
    return true;
  }
};

}  // namespace

std::unique_ptr<Link> make_link(std::shared_ptr<Line> line, LinkHost& host) {
  if (test_settings().shortcuts_are_off) {
    return std::make_unique<GeneralLink>(std::move(line), host);
  }
  return std::make_unique<FastLink>(std::move(line), host);
}

}  // namespace verbena::software::shm
