// Posting to a queue pair. A chain is an array whose requests are linked in order, and goes to the driver as
// it is.

#include "base/pages.hpp"
#include "provider/hardware/completion_queue.hpp"
#include "provider/hardware/queue_pair.hpp"

namespace verbena::hardware {

using detail::ReceiveWr;
using detail::SendWr;

namespace {

ShadowQueue::Entry entry_for(const SendWr& request, std::uint32_t added_flags = 0) noexcept {
  return {.length = static_cast<std::uint32_t>(provider::total_length(request)),
          .id = request.id,
          .element_count = request.element_count,
          .opcode = request.opcode,
          .flags = request.flags | added_flags};
}

Opcode reported_opcode(const SendWr& request) noexcept { return provider::traits(request.opcode).completion; }
Opcode reported_opcode(const ReceiveWr& /*request*/) noexcept { return Opcode::receive; }

ElementRule element_rule(const Capabilities& capabilities) noexcept {
  return capabilities.iwarp_framing ? ElementRule::at_least_one : ElementRule::as_given;
}

template <typename Wr>
std::uint32_t count_of(std::span<Wr> chain) noexcept {
  return static_cast<std::uint32_t>(chain.size());
}

/// For Quirks::lends_unsignaled_pages: signals the requests that it applies to, under a masked id, or changes
/// them back. Returns whether there are any.
bool flip_hidden_signals(std::span<SendWr> chain) noexcept {
  constexpr std::uint32_t hidden = 1U << 29U;  // The driver passes over a flag that it does not know.
  bool any = false;
  for (SendWr& request : chain) {
    const bool is_lent = (request.flags & (IBV_SEND_SIGNALED | IBV_SEND_INLINE)) == 0 &&
                         !provider::traits(request.opcode).has_response() &&
                         provider::total_length(request) >= base::page_size();
    if (is_lent || (request.flags & hidden) != 0) {
      request.flags ^= IBV_SEND_SIGNALED | hidden;
      request.id ^= hidden_id_mask;
      any = true;
    }
  }
  return any;
}

/// How often the event thread looks for the completions that a fence waits for, in case nobody polls.
constexpr std::chrono::milliseconds fence_poll_interval{1};

bool has_several_inline_elements(const SendWr& request) noexcept {
  return request.element_count > 1 && has(SendFlags{request.flags}, SendFlags::inlined);
}

}  // namespace

detail::PostEntry<SendWr> QueuePair::send_entry() noexcept {
  return {.post = &post_sends, .queue = native_.get()};
}

detail::PostEntry<SendWr> QueuePair::prepared_send_entry(std::span<const SendWr> chain) noexcept {
  if (chain.size() != 1 || chain.front().element_count != 1 || hides_signals_ || fence_) {
    return send_entry();
  }
  return {.post = provider::traits(chain.front().opcode).has_response() ? &post_lone_read_or_atomic
                                                                        : &post_lone_send,
          .queue = native_.get()};
}

detail::PostEntry<ReceiveWr> QueuePair::receive_entry() noexcept {
  return {.post = &post_receives, .queue = this};
}

// The common case, with every instruction counted by a test. The request's shape was checked when it was
// prepared, and the driver refuses an edit that makes it too long to go inline. The shadow queue's allowance
// is zero unless the queue pair is ready and has a free slot.
PostResult QueuePair::post_lone_send(void* queue, SendWr* request, std::uint32_t count) noexcept {
  auto* const native = static_cast<ibv_qp*>(queue);
  SendPath& path = *static_cast<SendPath*>(native->qp_context);
  if (!path.send_lock_.try_lock()) [[unlikely]] {
    return post_sends(queue, request, count);
  }
  if (!path.sends_.try_push(*request)) [[unlikely]] {
    return post_sends_and_unlock(queue, request, count);
  }
  if (path.device_post_send_(native, reinterpret_cast<ibv_send_wr*>(request), &path.refused_send_) != 0)
      [[unlikely]] {
    return settle_lone_send_and_unlock(path);
  }
  path.send_lock_.unlock();
  return {Errc::none, 1};
}

// These can be edited into shapes that drivers do not look for.
PostResult QueuePair::post_lone_read_or_atomic(void* queue, SendWr* request, std::uint32_t count) noexcept {
  const bool is_sound =
      request->element_count == 1 && !has(SendFlags{request->flags}, SendFlags::inlined) &&
      (request->opcode == detail::SendOpcode::read || request->elements->length == sizeof(std::uint64_t));
  return is_sound ? post_lone_send(queue, request, count) : post_sends(queue, request, count);
}

[[gnu::noinline]] PostResult QueuePair::settle_lone_send_and_unlock(SendPath& path) noexcept {
  auto& self = static_cast<QueuePair&>(path);
  const std::lock_guard lock(path.send_lock_, std::adopt_lock);
  auto* const refused = reinterpret_cast<SendWr*>(std::exchange(path.refused_send_, nullptr));
  if (refused == nullptr) {
    self.fail(std::nullopt);  // Only the doorbell failed.
    return {Errc::none, 1};
  }
  path.sends_.unpush(1);
  return self.post_sends_locked({refused, 1});  // Which finds out why.
}

[[gnu::noinline]] PostResult QueuePair::post_sends(void* queue, SendWr* chain, std::uint32_t count) noexcept {
  QueuePair& self = of(*static_cast<ibv_qp*>(queue));
  if (self.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const std::scoped_lock lock(self.send_lock_);
  return self.post_sends_locked({chain, count});
}

[[gnu::noinline]] PostResult QueuePair::post_sends_and_unlock(void* queue, SendWr* chain,
                                                              std::uint32_t count) noexcept {
  QueuePair& self = of(*static_cast<ibv_qp*>(queue));
  const std::lock_guard lock(self.send_lock_, std::adopt_lock);
  return self.post_sends_locked({chain, count});
}

PostResult QueuePair::post_sends_locked(std::span<SendWr> chain) noexcept {
  PostResult result = admit_sends(chain);
  if (const std::span admitted = chain.first(result.accepted()); !admitted.empty()) {
    const PostResult posted =
        sends_flushed_.load() ? flush_sends_at_once(admitted) : submit_sends(admitted, 0);
    result = posted ? result : posted;
  }
  if (result.code() == Errc::queue_full) {
    ++refused_as_full_;
  }
  sends_.allow(state() == QueuePairState::ready ? free_send_slots() : 0);
  return result;
}

PostResult QueuePair::flush_sends_at_once(std::span<SendWr> chain) noexcept {
  const PostResult result = flush_at_once(send_completions(), chain);
  for (const SendWr& request : chain.first(result.accepted())) {
    ++sends_flushed_at_once_;
    bytes_flushed_at_once_ += provider::total_length(request);
  }
  return result;
}

PostResult QueuePair::admit_sends(std::span<const SendWr> chain) const noexcept {
  if (const QueuePairState now = state();
      now == QueuePairState::connecting || now == QueuePairState::closed) {
    return now == QueuePairState::closed ? Errc::closed : Errc::not_connected;
  }
  const std::uint32_t room = free_send_slots();
  std::uint32_t admitted = 0;
  for (const SendWr& request : chain) {
    const Errc flaw =
        provider::check_request(request, provider::total_length(request), limits(), capabilities_);
    if (flaw != Errc::none || admitted == room) {
      return {flaw != Errc::none ? flaw : Errc::queue_full, admitted};
    }
    ++admitted;
  }
  return {Errc::none, admitted};
}

PostResult QueuePair::submit_sends(std::span<SendWr> chain, std::uint32_t entry_flags) noexcept {
  for (const SendWr& request : chain) {
    sends_.push(entry_for(request, entry_flags));
  }
  if (state() != QueuePairState::ready) {
    return {Errc::none, count_of(chain)};
  }
  if (fence_) [[unlikely]] {
    const DriverAnswer answer =
        post_one_by_one(chain, [this](SendWr& request) { return post_or_hold(request); });
    const PostResult result = settle(sends_, answer, count_of(chain));
    send_completions().collect();  // The application has not sized its queue for the hidden completions.
    return result;
  }
  const bool has_hidden = hides_signals_ && flip_hidden_signals(chain);
  const PostResult result = settle(sends_, post_to_driver(chain), count_of(chain));
  if (has_hidden) {
    flip_hidden_signals(chain);
    send_completions().collect();
  }
  return result;
}

// `request` is a copy. A later fence has to see each read complete, so an unsignaled one gets a hidden
// signal.
DriverAnswer QueuePair::post_or_hold(SendWr& request) noexcept {
  if (hides_signals_ && provider::traits(request.opcode).has_response() &&
      (request.flags & IBV_SEND_SIGNALED) == 0) {
    request.flags |= IBV_SEND_SIGNALED;
    request.id ^= hidden_id_mask;
  }
  if (!fence_->is_holding() && !fence_->is_fenced_off(request)) {
    const DriverAnswer answer = post_to_driver({&request, 1});
    if (answer.taken != 0) {
      fence_->on_posted(request);
    }
    return answer;
  }
  if (!fence_->is_holding()) {
    EventThread::reactor().set_timer(connection_, WatcherTimer::fence, Deadline());
  }
  fence_->push(request);
  return {.taken = 1};
}

void QueuePair::release_fenced_sends() noexcept {
  const std::scoped_lock lock(send_lock_);
  // Set first, so that a completion that another thread polls meanwhile can bring it forward.
  EventThread::reactor().set_timer(connection_, WatcherTimer::fence, Clock::now() + fence_poll_interval);
  send_completions().collect();
  while (state() == QueuePairState::ready && fence_->is_holding()) {
    if (fence_->is_fenced_off(fence_->front())) {
      return;
    }
    if (const int error = post_to_driver({&fence_->front(), 1}).error; error != 0) {
      refusal_.store(error);
      fail(std::nullopt);  // The shadow queue has the held requests, and flushes them.
    }
    fence_->on_posted(fence_->front());
    fence_->pop();
  }
  EventThread::reactor().set_timer(connection_, WatcherTimer::fence, Deadline::max());
}

DriverAnswer QueuePair::post_to_driver(std::span<SendWr> chain) noexcept {
  const auto post = [this](std::span<SendWr> part) {
    return post_chain<ibv_send_wr>(part, element_rule(capabilities_), [this](auto* first, auto** refused) {
      return ibv_post_send(native_.get(), first, refused);
    });
  };
  const auto post_gathered = [&](SendWr& request) {
    detail::Sge whole{};
    if (has_several_inline_elements(request)) {
      whole = gather(request, gathered_.data());
      request.elements = &whole;
      request.element_count = 1;
    }
    return post({&request, 1});
  };
  const bool must_gather = !gathered_.empty() && std::ranges::any_of(chain, has_several_inline_elements);
  return must_gather ? post_one_by_one(chain, post_gathered) : post(chain);
}

void QueuePair::probe(detail::SendOpcode opcode) noexcept {
  const std::scoped_lock lock(send_lock_);
  if (is_probing() || state() != QueuePairState::ready || sends_.size() > limits().sends) {
    return;
  }

  SendWr request{};
  request.id = reinterpret_cast<std::uintptr_t>(this);
  request.opcode = opcode;
  request.flags = IBV_SEND_SIGNALED;
  request.rdma = {.key = placeholder_key};
  request.elements = &detail::no_element;
  // An empty write proves nothing of what came before it, but needs no proof itself.
  if (opcode == detail::SendOpcode::read || sends_confirmed() == sends_.total()) {
    probe_confirms_.store(sends_.total() + 1);
  }
  probing_.store(true);
  if (submit_sends({&request, 1}, ShadowQueue::probe)) {
    ++probes_posted_;
  } else {
    probing_.store(false);
  }
  sends_.allow(0);
}

PostResult QueuePair::post_receives(void* queue, ReceiveWr* chain, std::uint32_t count) noexcept {
  auto& self = *static_cast<QueuePair*>(queue);
  if (self.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const std::scoped_lock lock(self.receive_mutex_);
  PostResult result = self.admit_receives({chain, count});
  if (const std::span admitted(chain, result.accepted()); !admitted.empty()) {
    const bool flushed = self.receives_flushed_.load();
    const PostResult posted =
        flushed ? self.flush_at_once(self.receive_completions(), admitted) : self.submit_receives(admitted);
    self.receives_flushed_at_once_ += flushed ? posted.accepted() : 0;
    result = posted ? result : posted;
  }
  if (result.code() == Errc::queue_full) {
    ++self.refused_as_full_;
  }
  return result;
}

PostResult QueuePair::admit_receives(std::span<const ReceiveWr> chain) const noexcept {
  if (state() == QueuePairState::closed) {
    return Errc::closed;
  }
  const std::uint32_t room = limits().receives - (receives_flushed_.load() ? 0 : receives_.size());
  std::uint32_t admitted = 0;
  for (const ReceiveWr& request : chain) {
    if (std::cmp_greater(request.element_count, limits().receive_elements)) {
      return {Errc::too_many_elements, admitted};
    }
    if (admitted == room) {
      return {Errc::queue_full, admitted};
    }
    ++admitted;
  }
  return {Errc::none, admitted};
}

PostResult QueuePair::submit_receives(std::span<ReceiveWr> chain) noexcept {
  for (const ReceiveWr& request : chain) {
    receives_.push({.id = request.id});
  }
  if (state() >= QueuePairState::error) {
    return {Errc::none, count_of(chain)};
  }
  const auto verb = [this](auto* first, auto** refused) {
    return ibv_post_recv(native_.get(), first, refused);
  };
  return settle(receives_, post_receive_chain<ibv_recv_wr>(chain, element_rule(capabilities_), verb),
                count_of(chain));
}

// Unless the queue was full, a refusal fails the queue pair. The requests stay in the shadow queue, to be
// flushed.
PostResult QueuePair::settle(ShadowQueue& shadow, DriverAnswer answer, std::uint32_t count) noexcept {
  if (answer.error == 0) [[likely]] {
    return {Errc::none, count};
  }
  if (answer.taken == count) {
    fail(std::nullopt);  // Only the doorbell failed, as it does once the connection has ended.
  } else if (answer.error == ENOMEM) {
    shadow.unpush(count - answer.taken);
    return {Errc::queue_full, answer.taken};
  } else if (state() == QueuePairState::connecting) {
    fail_for_refusal(answer.error);
  } else {
    refusal_.store(answer.error);
    fail(std::nullopt);
  }
  return {Errc::none, count};
}

template <typename Wr>
PostResult QueuePair::flush_at_once(CompletionQueue& queue, std::span<Wr> chain) noexcept {
  std::uint32_t accepted = 0;
  queue.add([&](std::deque<WorkCompletion>& completions) {
    for (; accepted < chain.size() && completions.size() < queue.setup().capacity; ++accepted) {
      completions.push_back(flushed_completion(chain[accepted].id, reported_opcode(chain[accepted])));
    }
  });
  return {accepted == chain.size() ? Errc::none : Errc::queue_full, accepted};
}

}  // namespace verbena::hardware
