#pragma once

#include "provider/software/shm/way_chooser.hpp"
#include "provider/software/shm/wire.hpp"

namespace verbena::software::shm {

/// Carries out this end's requests. One-sided ones go directly to the peer's memory, through a mapping or the
/// kernel, where that is allowed and keeps their order. All else goes through the ring, for the peer to carry
/// out.
class Requester {
 public:
  explicit Requester(Wire& wire) noexcept;

  /// Link::take_shortcut().
  const detail::SendWr* take_shortcut(const detail::SendWr* chain) noexcept;
  /// A frame has come. If this end spoke last it will probably answer, so the transfer of that answer's
  /// lines can start now, and run while the application decides what to say. Returns whether it did.
  bool expect_to_answer() noexcept {
    const bool spoke_last = std::exchange(heard_at_, requests_.produced()) != requests_.produced();
    if (spoke_last) {
      requests_.prefetch_next();
    }
    return spoke_last;
  }
  /// Starts what can be started. Returns whether anything moved.
  bool transmit();
  /// Takes the peer's responses and receipts, and starts what was waiting for them.
  bool progress() { return is_waiting() && advance(); }
  /// progress(), for a thread that polls. Where only receipts are awaited, it may report straight to `array`.
  [[gnu::noinline]] bool progress(PollArray& array);
  /// Completes all that the peer is known to have carried out.
  bool collect();
  /// collect(), before a message is delivered. That may be the reply to a request, which is to complete
  /// first.
  void collect_before_message() {
    if (engine_.owes_completion() && collect()) {
      wire_.set_work_in_hand(Wire::own_requests, has_urgent_work());
    }
  }
  /// Fails the request that the peer turned down.
  void take_refusal(Position position, CompletionStatus status);

  /// Whether anybody is waiting for the peer to get further.
  [[nodiscard]] bool is_waiting() const noexcept { return engine_.owes_completion() || has_urgent_work(); }
  /// Whether this end has more to do once the peer gets further, which no ring for a completion would
  /// announce.
  [[nodiscard]] bool needs_receipts() const noexcept { return is_held_up() || awaits_overtaken_; }
  /// Takes back what waits in the ring, or else wakes the peer's device thread for it.
  void report_what_waits();
  void on_timer() {
    if (std::exchange(is_take_back_due_, false) && has_frames_waiting()) {
      take_back(true);
    }
  }
  /// Whether progress() would do something.
  [[nodiscard]] bool has_work() const noexcept;
  void trim() noexcept { requests_.trim(); }

 private:
  enum class Route : std::uint8_t { undecided, ring, mapping, kernel };
  struct TakenBack {
    std::uint32_t end = 0;
    bool has_voided = false;
  };
  /// Why the next request has not gone.
  enum class Hold : std::uint8_t { none, ring_full, earlier_requests, own_turn_over };

  template <detail::SendOpcode opcode>
  const detail::SendWr* frame_at_once(const detail::SendWr* chain) noexcept;
  template <detail::SendOpcode opcode, Payload payload, Run extent>
  const detail::SendWr* frame_at_once(const detail::SendWr* chain) noexcept;
  template <detail::SendOpcode opcode>
  void announce_frames(std::uint32_t first, std::uint32_t count) noexcept;
  [[nodiscard]] bool suits_bulk(const detail::SendWr& request) const noexcept;
  template <detail::SendOpcode opcode>
  const detail::SendWr* copy_at_once(const detail::SendWr* request) noexcept;
  template <detail::SendOpcode opcode>
  bool copy_by_mapping(const Grant& grant, const detail::SendWr& request,
                       std::span<std::byte> local) noexcept;
  bool copy_by_kernel(const detail::SendWr& request, std::span<std::byte> local) noexcept;
  const detail::SendWr* write_at_once(const detail::SendWr* chain) noexcept;

  [[nodiscard]] bool is_held_up() const noexcept { return engine_.sent() != engine_.posted(); }
  [[nodiscard]] bool has_frames_waiting() const noexcept {
    return !ring_is_idle_ || hold_ == Hold::ring_full;
  }
  /// Whether requests can be waited for with no poll here, as by a thread that spins on memory.
  [[nodiscard]] bool has_urgent_work() const noexcept { return one_sided_due_ || is_held_up(); }
  [[nodiscard]] Clock::duration stall_threshold() const noexcept;
  [[gnu::noinline]] bool advance();
  [[gnu::noinline]] void check_for_stall();
  void count_idle_poll() {
    if (++idle_polls_ % tuning::polls_per_clock_reading == 0) [[unlikely]] {
      check_for_stall();
    }
  }

  void start_requests();
  [[nodiscard]] bool receipt_comes_at_once() const noexcept;
  bool start(const Request& request);
  Route choose_route(const Request& request);
  [[nodiscard]] const Grant* grant_for(const Request& request) noexcept {
    return wire_.peer_memory.find(request.opcode(), request.remote_key, request.remote_address,
                                  request.length);
  }
  bool may_overtake(const Request& request) noexcept;
  bool suits_kernel(detail::SendOpcode opcode, std::uint32_t key, std::uint64_t address,
                    std::uint32_t length) noexcept;

  bool run_directly(const Request& request);
  bool copy_by_mapping(const Request& request, std::uint32_t size) noexcept;
  bool copy_by_kernel(const Request& request, std::uint32_t offset, std::uint32_t size) noexcept;
  bool copy_directly(const Request& request, std::byte* target, std::uint32_t size) noexcept;
  bool change_lent(const Request& request, const Grant& grant, std::uint32_t size) noexcept;
  [[nodiscard]] bool write_under(const base::Permit& permit, const Request& request,
                                 std::span<std::byte> target) const noexcept;
  bool take_back(bool has_waited = false);
  [[nodiscard]] bool is_outstanding(const Frame& frame) const noexcept;
  bool carry_out_for_peer(const Frame& frame);
  void count_taken_back(std::uint32_t length) noexcept;
  void complete_if_last(const Frame& frame, bool is_own_work);
  TakenBack take_back_frames(Turnstile::Progress peer);
  bool send_through_ring(const Request& request);
  bool load_piece(const Request& request, Frame& frame);
  bool load_pull(const Request& request, Frame& frame, std::uint32_t& most);
  Frame* claim_frame() noexcept;
  void send_frame(const Request& request, Frame& frame) noexcept;
  void finish_in_ring(const Request& request) noexcept;

  bool take_responses();
  void check_that_no_response_is_missing(Position end) const;
  void complete_through(Position end);

  static bool is_within(Position position, Position first, Position last) noexcept {
    return position - first <= last - first;
  }

  Wire& wire_;
  Engine& engine_;
  Producer<request_frames> requests_;
  Consumer<response_frames> responses_;
  WayChooser chooser_{wire_};

  Route route_ = Route::undecided;  // These two are of the request at Engine::sent().
  std::uint32_t offset_ = 0;
  Hold hold_ = Hold::none;
  std::uint8_t extra_flags_ = 0;
  bool has_news_for_device_ = false;  // Since the doorbell was last rung.
  bool has_news_for_application_ = false;
  std::uint32_t message_end_ = 0;  // After the latest frame that ends a message.
  bool awaits_overtaken_ = false;  // A signaled direct write waits for the receipts of what it overtook.
  bool responses_due_ = false;
  bool is_take_back_due_ = false;
  bool one_sided_due_ = false;  // The ring has a request that uses no receive.

  Position ring_end_;          // After the latest request that went through the ring,
  Position barrier_end_;       // of those that nothing may overtake,
  Position response_end_ = 0;  // and of those that get a response.
  Position one_sided_end_ = 0;
  std::uint32_t response_offset_ = 0;
  std::uint32_t heard_at_ = 0;  // How many frames had gone when one last came.
  std::uint32_t receipt_seen_ = 0;
  std::uint32_t receives_used_ = 0;
  std::uint32_t receives_known_ = 0;
  bool ring_is_idle_ = true;  // Every request that went through it is done.
  std::uint32_t idle_polls_ = 0;
  Deadline
      stall_at_{};  // Empty once the peer has got further, and Deadline::max() once it has been reported.
};

}  // namespace verbena::software::shm
