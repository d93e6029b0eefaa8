#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "provider/hardware/event_thread.hpp"
#include "provider/hardware/fence_queue.hpp"
#include "provider/hardware/native_queue_pair.hpp"
#include "provider/hardware/post_chain.hpp"
#include "provider/hardware/post_lock.hpp"
#include "provider/hardware/quirks.hpp"
#include "provider/hardware/shadow_queue.hpp"
#include "provider/queues.hpp"

namespace verbena::hardware {

class CompletionQueue;

/// What a prepared send touches, with the lock first. The `qp_context` of the `ibv_qp` points here.
class SendPath {
 protected:
  SendPath(const ibv_qp& native, const provider::QueuePairSetup& setup)
      : sends_(setup.limits.sends + probe_slots, setup.signal_all),
        device_post_send_(native.context->ops.post_send) {}

 private:
  friend class QueuePair;

  mutable PostLock send_lock_;  // Guards the rest, so that the shadow queue has the device's order.
  ShadowQueue sends_;
  decltype(ibv_context_ops::post_send) device_post_send_;  // What ibv_post_send() looks up each time.
  ibv_send_wr* refused_send_ = nullptr;
};

/// An `ibv_qp`, which its connection takes through the states.
///
/// When it fails, whoever notices only marks it and sets the connection's timer. The event thread then calls
/// flush(), which stops the device and reports what is left in the shadow queues. The device's own flush
/// completions are dropped, because drivers lose some.
///
/// Locks are taken in this order: the connection's, a posting lock, a completion queue's, `error_mutex_`.
class QueuePair final : public provider::QueuePair,
                        public std::enable_shared_from_this<QueuePair>,
                        private SendPath {
 public:
  static std::shared_ptr<QueuePair> create(provider::QueuePairSetup setup, base::Reactor::Key connection,
                                           std::string peer);
  QueuePair(provider::QueuePairSetup granted, Native<ibv_qp> native, base::Reactor::Key connection,
            std::string peer);
  ~QueuePair() override;
  static QueuePair& of(const ibv_qp& native) noexcept {
    return static_cast<QueuePair&>(*static_cast<SendPath*>(native.qp_context));
  }

  detail::PostEntry<detail::SendWr> send_entry() noexcept override;
  detail::PostEntry<detail::SendWr> prepared_send_entry(
      std::span<const detail::SendWr> chain) noexcept override;
  detail::PostEntry<detail::ReceiveWr> receive_entry() noexcept override;

  [[nodiscard]] QueuePairState state() const noexcept override { return state_.load(); }
  [[nodiscard]] std::uint32_t free_send_slots() const noexcept override {
    return limits().sends - sends_outstanding();
  }
  [[nodiscard]] Capabilities capabilities() const noexcept override { return capabilities_; }
  [[nodiscard]] QueuePairCounters counters() const noexcept override;
  [[nodiscard]] std::optional<Error> error() const override;
  [[nodiscard]] ibv_qp* native_handle() const noexcept override { return native_.get(); }
  [[nodiscard]] const Quirks& quirks() const noexcept;

  // For the connection, one call at a time.

  void mark_ready() noexcept {
    was_ready_ = true;
    advance(QueuePairState::ready);
  }
  /// Makes a post that the driver refused the queue pair's error, unless the connection was ending: cxgb4
  /// refuses all from the start of an orderly close, well before it reports that.
  void judge_refusal() noexcept;
  /// Reports every outstanding request. Once it returns, the device leaves this side's memory alone.
  void flush() noexcept;
  void close() noexcept;
  /// Accounts for the completions that nobody has polled.
  void collect() noexcept;
  /// Posts the requests that a fence no longer holds back. While any are left, it sets WatcherTimer::fence.
  void release_fenced_sends() noexcept;
  /// Whether data has arrived ahead of the end of the handshake, since the last call.
  bool take_early_data() noexcept { return early_data_.exchange(false); }
  /// Whether the peer has shown itself alive since the last call.
  bool take_peer_activity() noexcept { return heard_.exchange(false, std::memory_order_relaxed); }
  /// Posts an empty read or write that the application never sees, unless one is under way.
  void probe(detail::SendOpcode opcode) noexcept;
  [[nodiscard]] bool is_probing() const noexcept { return probing_.load(); }
  /// How many requests have left the send queue.
  [[nodiscard]] std::uint64_t sends_retired() const noexcept;
  /// How many of those the peer is known to have, from its answer to a probe.
  [[nodiscard]] std::uint64_t sends_confirmed() const noexcept { return sends_confirmed_.load(); }
  /// Whether it failed because a probe did.
  [[nodiscard]] bool has_lost_peer() const noexcept { return lost_peer_.load(); }

  // For any thread.

  /// Marks it failed. Only the first error is kept, and none that follows flush().
  void fail(std::optional<Error> error) noexcept;
  void lose_peer() noexcept;
  void on_async_event(ibv_event_type type);
  void on_last_wqe() noexcept { reached_last_wqe_.store(true); }
  [[nodiscard]] bool has_reached_last_wqe() const noexcept { return reached_last_wqe_.load(); }
  /// Retires the request of `completion`, with the lock of `source` held. Returns whether to pass it on.
  bool account_for(WorkCompletion& completion, const CompletionQueue& source) noexcept;

 private:
  // For sends, `queue` is the `ibv_qp`.
  static PostResult post_lone_send(void* queue, detail::SendWr* request, std::uint32_t count) noexcept;
  static PostResult post_lone_read_or_atomic(void* queue, detail::SendWr* request,
                                             std::uint32_t count) noexcept;
  static PostResult post_sends(void* queue, detail::SendWr* chain, std::uint32_t count) noexcept;
  static PostResult post_receives(void* queue, detail::ReceiveWr* chain, std::uint32_t count) noexcept;
  static PostResult post_sends_and_unlock(void* queue, detail::SendWr* chain, std::uint32_t count) noexcept;
  static PostResult settle_lone_send_and_unlock(SendPath& path) noexcept;
  PostResult post_sends_locked(std::span<detail::SendWr> chain) noexcept;
  PostResult flush_sends_at_once(std::span<detail::SendWr> chain) noexcept;
  PostResult admit_sends(std::span<const detail::SendWr> chain) const noexcept;
  PostResult submit_sends(std::span<detail::SendWr> chain, std::uint32_t entry_flags) noexcept;
  DriverAnswer post_or_hold(detail::SendWr& request) noexcept;
  DriverAnswer post_to_driver(std::span<detail::SendWr> chain) noexcept;
  PostResult admit_receives(std::span<const detail::ReceiveWr> chain) const noexcept;
  PostResult submit_receives(std::span<detail::ReceiveWr> chain) noexcept;
  PostResult settle(ShadowQueue& shadow, DriverAnswer answer, std::uint32_t count) noexcept;
  template <typename Wr>
  PostResult flush_at_once(CompletionQueue& queue, std::span<Wr> chain) noexcept;
  [[nodiscard]] WorkCompletion flushed_completion(std::uint64_t id, Opcode opcode) const noexcept;

  bool account_for_success(WorkCompletion& completion) noexcept;
  bool account_for_failure(WorkCompletion& completion, const CompletionQueue& source) noexcept;
  std::optional<ShadowQueue::Entry> retire_failed_send(std::uint64_t id) noexcept;
  bool retire_failed_receive(std::uint64_t id) noexcept;
  void note_failure(WorkCompletion& completion, Opcode opcode) noexcept;
  void fail_for_refusal(int number) noexcept;
  void stop_device() noexcept;
  bool advance(QueuePairState state) noexcept;
  [[nodiscard]] std::uint32_t sends_outstanding() const noexcept;
  [[nodiscard]] CompletionQueue& send_completions() const noexcept;
  [[nodiscard]] CompletionQueue& receive_completions() const noexcept;

  const Capabilities capabilities_;
  const bool hides_signals_;  // See Quirks::needs_hidden_signals().
  const base::Reactor::Key connection_;
  const std::string peer_;
  std::atomic<QueuePairState> state_ = QueuePairState::connecting;
  bool was_ready_ = false;  // The connection's own.

  // Guarded by `send_lock_`.
  std::unique_ptr<FenceQueue> fence_;  // With Quirks::fences_only_sends.
  std::vector<std::byte> gathered_;    // Room for a request's inline data, with Quirks::inlines_one_element.
  std::uint64_t probes_posted_ = 0;
  std::uint64_t sends_flushed_at_once_ = 0;
  std::uint64_t bytes_flushed_at_once_ = 0;

  mutable std::mutex receive_mutex_;  // Guards this group.
  ShadowQueue receives_;
  std::uint64_t receives_flushed_at_once_ = 0;

  // Each is set with its posting lock and its completion queue's lock held.
  std::atomic<bool> sends_flushed_ = false;
  std::atomic<bool> receives_flushed_ = false;

  std::atomic<std::uint64_t> bytes_received_ = 0;
  std::atomic<std::uint64_t> refused_as_full_ = 0;
  std::atomic<std::uint64_t> receiver_not_ready_ = 0;
  std::atomic<std::uint64_t> sends_confirmed_ = 0;
  std::atomic<std::uint64_t> probe_confirms_ = 0;  // What that becomes when the probe succeeds.
  std::atomic<bool> heard_ = false;
  std::atomic<bool> probing_ = false;
  std::atomic<bool> lost_peer_ = false;
  std::atomic<bool> early_data_ = false;
  std::atomic<bool> reached_last_wqe_ = false;
  std::atomic<int> refusal_ = 0;  // An error number that is yet to be judged.

  mutable std::mutex error_mutex_;
  std::optional<Error> error_;

  Native<ibv_qp> native_;  // Last, so that the rest is there for as long as its events may come.
};

}  // namespace verbena::hardware
