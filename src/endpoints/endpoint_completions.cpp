// An endpoint's data path: posting, polling and waiting.

#include "base/spinner.hpp"
#include "endpoints/endpoint_core.hpp"

namespace verbena {
namespace {

bool found_nothing(PollResult polled) noexcept { return polled && polled.count() == 0; }

}  // namespace

namespace detail {

Errc EndpointCore::refusal() const noexcept {
  return state() == EndpointState::closed ? Errc::closed : Errc::not_connected;
}

const EndpointQueues& EndpointCore::require_queues(std::string_view operation) const {
  const EndpointQueues* const made = queues();
  if (made == nullptr) {
    throw Error(refusal(), operation, "the endpoint has no queues",
                "they exist once it is connected, and in its set-up hook");
  }
  return *made;
}

PollResult EndpointCore::poll(std::span<WorkCompletion> completions) const noexcept {
  // Read before the poll, so that all that was reported before the end comes out before its cause.
  const Errc cause = ended_by_.load(std::memory_order_acquire);
  const EndpointQueues* const made = queues();
  if (made == nullptr) [[unlikely]] {
    return cause != Errc::none ? cause : refusal();
  }
  if (made->use == QueueUse::dispatched) [[unlikely]] {
    return Errc::invalid_state;
  }
  const PollResult polled = made->completions.poll(completions);
  return cause != Errc::none && found_nothing(polled) && !completions.empty() ? PollResult(cause) : polled;
}

PollResult EndpointCore::wait(std::span<WorkCompletion> completions, Timeout timeout, WaitMode mode,
                              const bool* is_over) noexcept {
  const EndpointQueues* const made = queues();
  if (made == nullptr) [[unlikely]] {
    return ended_by_ != Errc::none ? ended_by_.load() : refusal();
  }
  const EventLoop& loop = group_->loop();
  // Only the loop can tell a wait that the connection has ended.
  const bool might_never_end = loop.is_in_round() && timeout.deadline() == Deadline::max();
  if (made->use == QueueUse::exclusive && !loop.is_threadless() && !might_never_end) [[likely]] {
    const PollResult waited = made->completions.wait(completions, timeout, mode);
    if (waited.code() == Errc::closed && ended_by_ != Errc::none) [[unlikely]] {
      return ended_by_.load();
    }
    return waited.code() == Errc::closed && queues() != made ? Errc::not_connected : waited;
  }
  if (completions.empty()) {
    return Errc::invalid_argument;
  }
  if (const PollResult polled = poll(completions); !found_nothing(polled)) {
    return polled;
  }
  if (might_never_end) {
    return Errc::invalid_state;
  }
  return loop.is_threadless() ? wait_in_loop(completions, timeout, mode, is_over)
                              : wait_on_shared_queue(made->completions, completions, timeout, mode);
}

// Closing a shared queue would end other endpoints' waits too, so this one's are interrupted. A waiter counts
// itself and then reads ended_by_; conclude() does the two the other way round, so one sees the other.
PollResult EndpointCore::wait_on_shared_queue(const CompletionQueue& queue,
                                              std::span<WorkCompletion> completions, Timeout timeout,
                                              WaitMode mode) noexcept {
  const Timeout fixed = timeout.is_zero() ? timeout : Timeout(timeout.deadline());
  PollResult waited = Errc::interrupted;
  ++shared_queue_waiters_;
  while (waited.code() == Errc::interrupted) {
    waited = ended_by_ != Errc::none ? poll(completions) : queue.wait(completions, fixed, mode);
  }
  if (--shared_queue_waiters_ != 0 && ended_by_ != Errc::none) {
    queue.interrupt();
  }
  return waited;
}

void EndpointCore::wake_waiters() const noexcept {
  if (is_in_background_) {
    return;  // The protocol still needs the queue, and has interrupted its own waiter.
  }
  if (current_queues().use == QueueUse::exclusive) {
    current_queues().completions.close();
  } else if (shared_queue_waiters_ != 0) {
    current_queues().completions.interrupt();
  }
}

// Nobody else may be there to notice that the connection ends, so this wait drives the group.
PollResult EndpointCore::wait_in_loop(std::span<WorkCompletion> completions, Timeout timeout, WaitMode mode,
                                      const bool* is_over) noexcept {
  struct {
    std::span<WorkCompletion> completions;
    const bool* is_over;
    PollResult result;
  } latest{completions, is_over, {}};
  const auto found = [this, &latest] {  // Small enough for a std::function not to allocate.
    latest.result =
        latest.is_over != nullptr && *latest.is_over ? Errc::interrupted : poll(latest.completions);
    return !found_nothing(latest.result);
  };
  const auto sleep = [&](Deadline until) {
    return group_->loop().wait_until("wait for a completion", until, found);
  };
  try {
    return base::Spinner(timeout).wait(mode, found, sleep) ? latest.result : Errc::timed_out;
  } catch (...) {
    return base::current_errc();
  }
}

}  // namespace detail

PostResult Endpoint::post_send(Chain<SendRequest> requests) const noexcept {
  const detail::EndpointQueues* const queues = core_->queues();
  return queues != nullptr ? queues->queue_pair.post_send(requests) : core_->refusal();
}

PostResult Endpoint::post_receive(Chain<ReceiveRequest> requests) const noexcept {
  const detail::EndpointQueues* const queues = core_->queues();
  if (queues == nullptr) [[unlikely]] {
    return core_->refusal();
  }
  return queues->shared_receives ? queues->shared_receives.post_receive(requests)
                                 : queues->queue_pair.post_receive(requests);
}

PostSendMethod Endpoint::prepare_post_send(Chain<SendRequest> requests) const {
  return core_->require_queues("prepare a send").queue_pair.prepare_post_send(requests);
}

PostReceiveMethod Endpoint::prepare_post_receive(Chain<ReceiveRequest> requests) const {
  const detail::EndpointQueues& queues = core_->require_queues("prepare a receive");
  return queues.shared_receives ? queues.shared_receives.prepare_post_receive(requests)
                                : queues.queue_pair.prepare_post_receive(requests);
}

PollResult Endpoint::poll(std::span<WorkCompletion> completions) const noexcept {
  return core_->poll(completions);
}

PollResult Endpoint::wait(std::span<WorkCompletion> completions, Timeout timeout,
                          WaitMode mode) const noexcept {
  return core_->wait(completions, timeout, mode);
}

}  // namespace verbena
