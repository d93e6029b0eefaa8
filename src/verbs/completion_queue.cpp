#include "verbena/verbs/completion_queue.hpp"

#include "base/spinner.hpp"
#include "provider/internals.hpp"
#include "verbs/checks.hpp"

namespace verbena {

using detail::Internals;

namespace {

std::shared_ptr<provider::CompletionQueue> create_completion_queue(provider::Device& device,
                                                                   const CompletionQueueOptions& options) {
  constexpr std::string_view operation = "create a completion queue";
  const DeviceLimits& limits = device.description().limits;
  if (options.capacity == 0) {
    throw Error(Errc::invalid_argument, operation, "its capacity is 0");
  }
  verbs::check_limit(operation, "completions", options.capacity, limits.max_completions, device);
  if (options.completion_vector != 0 && options.completion_vector >= limits.completion_vectors) {
    base::fail(Errc::invalid_argument, operation, "there is no completion vector {}: device {} has {}",
               options.completion_vector, device.description().name, limits.completion_vectors);
  }
  if (options.channel && Internals::live(options.channel).device().get() != &device) {
    throw Error(Errc::invalid_argument, operation, "the channel belongs to another device");
  }
  return device.create_completion_queue({.capacity = options.capacity,
                                         .channel = Internals::unwrap(options.channel),
                                         .completion_vector = options.completion_vector,
                                         .context = options.context});
}

/// Out of line, so that a poll passes straight through to the provider.
[[gnu::noinline]] PollResult refuse_poll(const provider::CompletionQueue* queue) noexcept {
  if (queue == nullptr) {
    return Errc::invalid_argument;
  }
  return queue->is_inherited() ? Errc::closed : Errc::none;
}

PollResult poll_queue(provider::CompletionQueue* queue, std::span<WorkCompletion> completions) noexcept {
  if (queue == nullptr || queue->is_inherited() || completions.empty()) [[unlikely]] {
    return refuse_poll(queue);
  }
  return queue->poll(completions);
}

Result arm_queue(provider::CompletionQueue* queue, Notify which) noexcept {
  if (queue == nullptr) {
    return Errc::invalid_argument;
  }
  if (queue->is_inherited() || queue->is_closed()) {
    return Errc::closed;
  }
  return queue->setup().channel ? queue->request_notify(which) : Errc::invalid_state;
}

bool ends_wait(PollResult polled) noexcept { return !polled || polled.count() != 0; }

PollResult wait_on_empty_queue(provider::CompletionQueue& queue, std::span<WorkCompletion> completions,
                               Timeout timeout, WaitMode mode) noexcept {
  PollResult result;
  const auto poll = [&] {
    // Read before the poll, so that all that was reported before close() comes out before Errc::closed.
    const bool closed = queue.is_closed();
    result = queue.poll(completions);
    if (!ends_wait(result) && (closed || queue.take_interrupt())) {
      result = closed ? Errc::closed : Errc::interrupted;
    }
    return ends_wait(result);
  };
  const auto sleep = [&](Deadline until) {
    result = until == Deadline() ? Errc::none : queue.sleep(until).code();
    return !result;
  };
  return base::Spinner(timeout).wait(mode, poll, sleep) ? result : Errc::timed_out;
}

}  // namespace

CompletionQueue::CompletionQueue(const Device& device, const CompletionQueueOptions& options)
    : Handle(create_completion_queue(Internals::live(device), options)) {}

PollResult CompletionQueue::poll(std::span<WorkCompletion> completions) const noexcept {
  return poll_queue(object_or_null(), completions);
}

PollResult CompletionQueue::wait(std::span<WorkCompletion> completions, Timeout timeout,
                                 WaitMode mode) const noexcept {
  if (completions.empty()) [[unlikely]] {
    return Errc::invalid_argument;
  }
  const PollResult polled = poll_queue(object_or_null(), completions);
  return ends_wait(polled) ? polled : wait_on_empty_queue(*object_or_null(), completions, timeout, mode);
}

void CompletionQueue::interrupt() const noexcept {
  if (auto* queue = Internals::live_or_null(*this)) {
    queue->interrupt();
  }
}

Result CompletionQueue::request_notify(Notify which) const noexcept {
  return arm_queue(object_or_null(), which);
}

PollCqMethod CompletionQueue::prepare_poll(std::size_t max_completions) const {
  if (max_completions == 0) {
    throw Error(Errc::invalid_argument, "prepare a poll", "it has room for no completion");
  }
  PollCqMethod method;
  method.storage_.resize(std::min<std::size_t>(max_completions, capacity()));
  method.queue_ = Internals::unwrap(*this);
  return method;
}

RequestNotifyCqMethod CompletionQueue::prepare_request_notify(Notify which) const {
  if (!channel()) {
    throw Error(Errc::invalid_state, "prepare a notification request", "the completion queue has no channel",
                "give it one in CompletionQueueOptions");
  }
  RequestNotifyCqMethod method;
  method.queue_ = Internals::unwrap(*this);
  method.which_ = which;
  return method;
}

std::uint32_t CompletionQueue::capacity() const { return object().setup().capacity; }
std::uint64_t CompletionQueue::context() const { return object().setup().context; }
CompletionChannel CompletionQueue::channel() const {
  return Internals::wrap<CompletionChannel>(object().setup().channel);
}
Device CompletionQueue::device() const { return Internals::wrap<Device>(object().device()); }

void CompletionQueue::close() const noexcept {
  if (auto* queue = Internals::live_or_null(*this)) {
    queue->close();
  }
}

PollResult PollCqMethod::execute() noexcept {
  return latest_ = queue_ ? poll_queue(queue_.get(), storage_) : Errc::freed;
}

Result RequestNotifyCqMethod::execute() noexcept {
  return latest_ = queue_ ? arm_queue(queue_.get(), which_) : Errc::freed;
}

bool RequestNotifyCqMethod::is_valid() const noexcept {
  return queue_ && !queue_->is_inherited() && !queue_->is_closed();
}

}  // namespace verbena
