// A queue pair's life, and its side of polling. Posting is in posting.cpp.

#include "provider/hardware/queue_pair.hpp"

#include <algorithm>

#include "provider/hardware/adapter.hpp"
#include "provider/hardware/completion_queue.hpp"
#include "provider/internals.hpp"

namespace verbena::hardware {
namespace {

/// Only a requester gets these.
bool is_for_send_queue_only(CompletionStatus status) noexcept {
  return status == CompletionStatus::bad_response ||
         (status >= CompletionStatus::remote_invalid_request && status <= CompletionStatus::remote_aborted);
}

}  // namespace

std::shared_ptr<QueuePair> QueuePair::create(provider::QueuePairSetup setup, base::Reactor::Key connection,
                                             std::string peer) {
  auto native = create_native_queue_pair(setup);
  if (setup.shared_receives) {
    setup.limits.receives = 0;
  }
  auto created =
      base::make_owned<QueuePair>(std::move(setup), std::move(native), connection, std::move(peer));
  created->send_completions().attach(*created);
  created->receive_completions().attach(*created);
  return created;
}

QueuePair::QueuePair(provider::QueuePairSetup granted, Native<ibv_qp> native, base::Reactor::Key connection,
                     std::string peer)
    : provider::QueuePair(std::move(granted), native->qp_num),
      SendPath(*native, setup()),
      capabilities_(domain()->device()->description().capabilities),
      hides_signals_(!setup().signal_all && quirks().needs_hidden_signals()),
      connection_(connection),
      peer_(std::move(peer)),
      gathered_(quirks().inlines_one_element ? limits().inline_bytes : 0),
      receives_(limits().receives),
      native_(std::move(native)) {
  native_->qp_context = static_cast<SendPath*>(this);
  if (quirks().fences_only_sends) {
    fence_ = std::make_unique<FenceQueue>(limits().sends + probe_slots, limits());
  }
}

const Quirks& QueuePair::quirks() const noexcept {
  return static_cast<const Adapter&>(*domain()->device()).quirks();
}

QueuePair::~QueuePair() {
  send_completions().detach(*this);
  receive_completions().detach(*this);
}

CompletionQueue& QueuePair::send_completions() const noexcept {
  return static_cast<CompletionQueue&>(*setup().send_completions);
}

CompletionQueue& QueuePair::receive_completions() const noexcept {
  return static_cast<CompletionQueue&>(*setup().receive_completions);
}

std::uint32_t QueuePair::sends_outstanding() const noexcept {
  const std::uint32_t entries = sends_flushed_.load() ? 0 : sends_.size();
  return std::min(entries > 0 && is_probing() ? entries - 1 : entries, limits().sends);
}

std::uint64_t QueuePair::sends_retired() const noexcept {
  const std::scoped_lock lock(send_lock_);
  return sends_.total() - sends_.size();
}

QueuePairCounters QueuePair::counters() const noexcept {
  const std::lock_guard sending(send_lock_);
  const std::lock_guard receiving(receive_mutex_);
  const auto retiring = send_completions().hold();
  return {.sends_posted = sends_.total() - probes_posted_ + sends_flushed_at_once_,
          .receives_posted = receives_.total() + receives_flushed_at_once_,
          .bytes_sent = sends_.total_bytes() + bytes_flushed_at_once_,
          .bytes_received = bytes_received_.load(),
          .sends_outstanding = sends_outstanding(),
          .receives_outstanding = receives_flushed_.load() ? 0 : receives_.size(),
          .queue_full = refused_as_full_.load(),
          .receiver_not_ready = receiver_not_ready_.load()};
}

std::optional<Error> QueuePair::error() const {
  const std::scoped_lock lock(error_mutex_);
  return error_;
}

bool QueuePair::advance(QueuePairState state) noexcept {
  QueuePairState before = state_.load();
  while (before < state && !state_.compare_exchange_weak(before, state)) {
  }
  return before < state;
}

void QueuePair::fail(std::optional<Error> error) noexcept {
  bool is_news = false;
  if (error && !sends_flushed_.load()) {
    const std::scoped_lock lock(error_mutex_);
    is_news = !error_;
    if (is_news) {
      error_ = std::move(error);
    }
  }
  if (advance(QueuePairState::error) || is_news) {
    EventThread::reactor().set_timer(connection_, WatcherTimer::wake_up, Deadline());
  }
}

void QueuePair::lose_peer() noexcept {
  lost_peer_.store(true);
  fail(Error(Errc::connection_reset, "probe " + peer_,
             "the peer does not answer: it is dead or out of reach"));
}

void QueuePair::judge_refusal() noexcept {
  const int number = refusal_.exchange(0);
  ibv_qp_attr now{};
  ibv_qp_init_attr initial{};
  if (number != 0 && library().ibv_query_qp(native_.get(), &now, IBV_QP_STATE, &initial) == 0 &&
      now.qp_state == IBV_QPS_RTS) {
    fail_for_refusal(number);
  }
}

void QueuePair::fail_for_refusal(int number) noexcept {
  fail(Error(CompletionStatus::local_operation_error, "post to " + peer_,
             "the driver refused a request: " + std::generic_category().message(number)));
}

void QueuePair::on_async_event(ibv_event_type type) {
  if (type == IBV_EVENT_COMM_EST) {
    early_data_.store(true);
    EventThread::reactor().set_timer(connection_, WatcherTimer::wake_up, Deadline());
    return;
  }
  collect();  // A failed completion names the request, so it makes the better first error.
  const std::string operation = "serve " + peer_;
  if (type == IBV_EVENT_QP_ACCESS_ERR) {
    fail(Error(CompletionStatus::local_access_error, operation, "the peer used a wrong key, range or right"));
  } else if (type == IBV_EVENT_QP_REQ_ERR) {
    fail(Error(Errc::protocol_error, operation, "the device found a request invalid"));
  } else {
    fail(
        Error(CompletionStatus::fatal_error, operation, "the device reports that the queue pair has failed"));
  }
}

void QueuePair::collect() noexcept {
  send_completions().collect();
  receive_completions().collect();
}

void QueuePair::stop_device() noexcept {
  const auto move_to = [this](ibv_qp_state state) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    library().ibv_modify_qp(native_.get(), &attributes,
                            IBV_QP_STATE);  // It fails only if the device is gone.
  };
  move_to(IBV_QPS_ERR);
  if (setup().shared_receives && was_ready_) {
    static_cast<Adapter&>(*domain()->device()).await_last_wqe(*this);
  }
  collect();
  // The error state winds work down in the background, and a reset waits for that. It may also discard
  // completions, which no shadow queue could replace for a shared receive. iWARP has no such step.
  if (!capabilities_.iwarp_framing && !setup().shared_receives) {
    move_to(IBV_QPS_RESET);
    collect();
  }
}

void QueuePair::flush() noexcept {
  if (sends_flushed_.load()) {
    return;
  }
  {
    // From here on, no post reaches the device.
    const std::lock_guard sending(send_lock_);
    const std::lock_guard receiving(receive_mutex_);
    advance(QueuePairState::error);
    sends_.allow(0);
  }
  stop_device();

  const std::lock_guard sending(send_lock_);
  const std::lock_guard receiving(receive_mutex_);
  send_completions().add([this](std::deque<WorkCompletion>& completions) {
    sends_.for_each([&](const ShadowQueue::Entry& entry) {
      if ((entry.flags & ShadowQueue::probe) == 0) {
        completions.push_back(flushed_completion(entry.id, provider::traits(entry.opcode).completion));
      }
    });
    sends_flushed_.store(true);
  });
  receive_completions().add([this](std::deque<WorkCompletion>& completions) {
    receives_.for_each([&](const ShadowQueue::Entry& entry) {
      completions.push_back(flushed_completion(entry.id, Opcode::receive));
    });
    receives_flushed_.store(true);
  });
}

void QueuePair::close() noexcept {
  advance(QueuePairState::closed);
  flush();
}

WorkCompletion QueuePair::flushed_completion(std::uint64_t id, Opcode opcode) const noexcept {
  WorkCompletion completion;
  detail::Wc& native = detail::Internals::native(completion);
  native.id = id;
  native.status = IBV_WC_WR_FLUSH_ERR;
  native.opcode = static_cast<std::uint32_t>(opcode);
  native.queue_pair_number = number();
  return completion;
}

bool QueuePair::account_for(WorkCompletion& completion, const CompletionQueue& source) noexcept {
  return completion.is_success() ? account_for_success(completion) : account_for_failure(completion, source);
}

bool QueuePair::account_for_success(WorkCompletion& completion) noexcept {
  detail::Wc& native = detail::Internals::native(completion);
  if (completion.is_receive()) {
    native.id ^= receive_id_mask;
    if (!setup().shared_receives) {
      if (receives_flushed_.load(std::memory_order_relaxed)) [[unlikely]] {
        return false;
      }
      receives_.drop_oldest();
    }
    // The completion queue's lock makes this the only writer.
    bytes_received_.store(bytes_received_.load(std::memory_order_relaxed) + completion.length(),
                          std::memory_order_relaxed);
    heard_.store(true, std::memory_order_relaxed);
    return true;
  }
  native.flags = 0;  // mlx5 tells the sender too that there is immediate data, but not its value.
  if (fence_ && completion.opcode() >= Opcode::read) [[unlikely]] {
    fence_->on_answered();
    if (fence_->is_holding()) {  // The send lock cannot be taken here, so the event thread posts.
      EventThread::reactor().set_timer(connection_, WatcherTimer::fence, Deadline());
    }
  }
  const auto entry = sends_.retire(completion.id(), false);
  if (!entry && hides_signals_) {
    return false;
  }
  if (entry && (entry->flags & ShadowQueue::probe) != 0) [[unlikely]] {
    sends_confirmed_.store(probe_confirms_.load());
    probing_.store(false);
    return false;
  }
  // On iWARP, a send or write completes with no word from the peer.
  if (!capabilities_.iwarp_framing || completion.opcode() >= Opcode::read) {
    heard_.store(true, std::memory_order_relaxed);
  }
  return !sends_flushed_.load(std::memory_order_relaxed);
}

// A failed completion does not say which queue it is from, so the shadow queues are searched for its id,
// which for a receive is masked.
bool QueuePair::account_for_failure(WorkCompletion& completion, const CompletionQueue& source) noexcept {
  const bool has_shared_receives = setup().shared_receives != nullptr;
  if (completion.status() == CompletionStatus::flushed && !has_shared_receives) {
    fail(std::nullopt);
    return false;
  }
  const bool may_be_receive =
      &source == &receive_completions() && !is_for_send_queue_only(completion.status());
  if (may_be_receive && retire_failed_receive(completion.id() ^ receive_id_mask)) {
    note_failure(completion, Opcode::receive);
    return true;
  }
  if (const auto entry =
          &source == &send_completions() ? retire_failed_send(completion.id()) : std::nullopt) {
    detail::Internals::native(completion).id = entry->id;
    if ((entry->flags & ShadowQueue::probe) != 0) {
      probing_.store(false);
      completion.status() == CompletionStatus::flushed ? fail(std::nullopt) : lose_peer();
      return false;
    }
    note_failure(completion, provider::traits(entry->opcode).completion);
    return !sends_flushed_.load();
  }
  note_failure(completion, Opcode::receive);
  return has_shared_receives && may_be_receive;
}

std::optional<ShadowQueue::Entry> QueuePair::retire_failed_send(std::uint64_t id) noexcept {
  const auto entry = sends_.retire(id, true);
  return entry || !hides_signals_ ? entry : sends_.retire(id ^ hidden_id_mask, true);
}

bool QueuePair::retire_failed_receive(std::uint64_t id) noexcept {
  const auto oldest = receives_.oldest();
  if (!oldest || oldest->id != id || receives_flushed_.load()) {
    return false;
  }
  receives_.drop_oldest();
  return true;
}

void QueuePair::note_failure(WorkCompletion& completion, Opcode opcode) noexcept {
  detail::Wc& native = detail::Internals::native(completion);
  native.id ^= opcode == Opcode::receive ? receive_id_mask : 0;
  native.opcode = static_cast<std::uint32_t>(opcode);
  native.length = 0;
  native.flags = 0;
  if (completion.status() == CompletionStatus::flushed) {
    fail(std::nullopt);
    return;
  }
  if (completion.status() == CompletionStatus::receiver_not_ready) {
    ++receiver_not_ready_;
  }
  fail(provider::request_error(completion.status(), opcode, completion.id(), peer_));
}

}  // namespace verbena::hardware
