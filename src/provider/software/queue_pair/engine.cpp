#include "provider/software/queue_pair/engine.hpp"

#include "provider/software/memory/domain.hpp"

namespace verbena::software {
namespace {

std::string explain_keys(const KeyTable& keys, std::span<const detail::Sge> elements, Access needed) {
  for (const detail::Sge& element : elements) {
    if (element.length != 0 && !keys.is_usable(element.key, element.address, element.length, needed)) {
      return "the local " + keys.explain_refusal(element.key, element.address, element.length, needed);
    }
  }
  return {};
}

}  // namespace

const char* name_of(VerbsState state) noexcept {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "ERR"};
  return names[static_cast<std::size_t>(state)];
}

Engine::Engine(const provider::QueuePairSetup& setup, std::uint32_t number, Service service)
    : forced_flags_(setup.signal_all ? static_cast<std::uint32_t>(SendFlags::signaled) : 0),
      number_(number),
      limits_(setup.limits),
      claims_one_by_one_(setup.shared_receives != nullptr || !service.is_reliable),
      keys_(&static_cast<Domain&>(*setup.domain).keys()),
      receive_keys_(setup.shared_receives ? &static_cast<Domain&>(*setup.shared_receives->domain()).keys()
                                          : keys_),
      send_completions_(static_cast<CompletionQueue*>(setup.send_completions.get())),
      receive_completions_(static_cast<CompletionQueue*>(setup.receive_completions.get())),
      shared_(static_cast<SharedReceiveQueue*>(setup.shared_receives.get())),
      sends_(limits_),
      receives_(limits_.receives, limits_.receive_elements),
      windows_(&static_cast<Domain&>(*setup.domain).windows()),
      service_(std::move(service)) {}

void Engine::listen_to_shared_receives(std::weak_ptr<SharedReceiveQueue::Listener> listener) {
  if (shared_ != nullptr) {
    shared_member_ = std::make_unique<SharedReceiveQueue::Member>(std::move(listener));
    receive_completions_->allow_growth();
  }
}

Engine::~Engine() { retire_completions(true); }

void Engine::retire_completions(bool entries_stay) noexcept {
  if (schedule_) {
    push_held(Deadline::max());
  }
  send_completions_->retire(number_, entries_stay);
  receive_completions_->retire(number_, entries_stay);
  if (shared_member_) {
    shared_->stop_waiting(*shared_member_);
  }
}

VerbsState Engine::verbs_state() const noexcept {
  if (state() != QueuePairState::connecting) {
    return !is_ready()               ? VerbsState::error
           : admitted_ == Posts::all ? VerbsState::ready_to_send
                                     : VerbsState::ready_to_receive;
  }
  return admitted_ == Posts::none ? VerbsState::reset : VerbsState::init;
}

void Engine::admit(Posts posts) noexcept {
  const VerbsState before = verbs_state();
  admitted_ = posts;
  apply_terms();
  if (verbs_state() != before) {
    tell(happening::StateChanged{*this, nullptr});
  }
}

Errc Engine::check_state_for_sends() const noexcept {
  const QueuePairState now = state();
  if (now == QueuePairState::connecting || (admitted_ != Posts::all && now == QueuePairState::ready)) {
    return Errc::not_connected;
  }
  return now == QueuePairState::closed ? Errc::closed : Errc::none;
}

void Engine::push_send(const detail::SendWr& source, std::uint32_t length, std::uint32_t flags) noexcept {
  sends_.push(source, length, flags | forced_flags_);
  signaled_outstanding_ += has(SendFlags{flags | forced_flags_}, SendFlags::signaled) ? 1U : 0U;
  count_posted(1, length);
  packets_.note_queued();
  tell(happening::Posted{*this, sends_.at(sends_.posted - 1), sends_.posted - 1, source});
  if (schedule_) [[unlikely]] {
    schedule_->on_posted(sends_.at(sends_.posted - 1), sends_.posted - 1);
  }
}

[[gnu::flatten]] PostResult Engine::post_sends(const detail::SendWr* chain) noexcept {
  if (const Errc refusal = check_state_for_sends(); refusal != Errc::none) [[unlikely]] {
    return refusal;
  }
  const std::uint32_t room = free_send_slots();
  std::uint32_t accepted = 0;
  Errc refusal = Errc::none;
  for (const detail::SendWr* source = chain; source != nullptr; source = source->next, ++accepted) {
    const std::uint64_t length =
        source->element_count == 1 ? source->elements->length : provider::total_length(*source);
    refusal = provider::check_request(*source, length, limits_, terms_.capabilities);
    if (refusal != Errc::none) [[unlikely]] {
      break;
    }
    if (accepted == room) [[unlikely]] {
      refusal = Errc::queue_full;
      ++counters_.queue_full;
      tell(happening::SendQueueFull{*this});
      break;
    }
    push_send(*source, static_cast<std::uint32_t>(length), source->flags);
  }
  if (!is_ready()) [[unlikely]] {
    flush();
  }
  return {refusal, accepted};
}

PostResult Engine::post_receives(const detail::ReceiveWr* chain) noexcept {
  if (state() == QueuePairState::closed || admitted_ == Posts::none) [[unlikely]] {
    return admitted_ == Posts::none ? Errc::invalid_state : Errc::closed;
  }
  const PostResult result = receives_.push(chain);
  counters_.receives_posted += result.accepted();
  for (std::size_t left = seams_ != nullptr ? result.accepted() : 0; left != 0; --left, chain = chain->next) {
    tell(happening::ReceivePosted{*this, *chain});
  }
  if (result.code() == Errc::queue_full) [[unlikely]] {
    ++counters_.queue_full;
  }
  if (state() == QueuePairState::error) [[unlikely]] {
    flush();
  }
  return result;
}

bool Engine::may_start(const Request& request) noexcept {
  if (request.is(private_flags::local) || is_stranded_) [[unlikely]] {
    return false;
  }
  if (direct_slots_ == 0 && !agrees_on_psn()) [[unlikely]] {
    wait_for_psn();
    return false;
  }
  const bool responds = traits(request.opcode()).has_response();
  if (responses_outstanding_ > 0 &&
      (request.is(SendFlags::fenced) || (responds && responses_outstanding_ >= terms_.initiator_depth))) {
    return false;
  }
  if (direct_slots_ == 0 && !passes_gate(request)) [[unlikely]] {
    return false;
  }
  const bool keys_fit =
      request.is(SendFlags::inlined) ||
      keys_->for_each_piece(request.elements(), 0, request.length, traits(request.opcode()).local_access,
                            [](auto, const auto&) { return true; });
  if (may_issue(request.opcode()) && keys_fit) [[likely]] {
    if (seams_ != nullptr && std::exchange(started_, sends_.sent) != sends_.sent) [[unlikely]] {
      tell(happening::Started{*this, request, sends_.sent});
    }
    return true;
  }
  if (sends_.done == sends_.sent && !keys_fit) {
    fail_request(sends_.sent, CompletionStatus::local_protection_error);
  } else if (sends_.done == sends_.sent) {
    fail_request(sends_.sent, CompletionStatus::local_operation_error,
                 "the connection allows no reads or atomics: initiator_depth, or the peer's "
                 "responder_resources, is 0");
  }
  return false;
}

bool Engine::report_send(CompletionStatus status) noexcept {
  const Request& request = sends_.at(sends_.done++);
  tell(happening::Finished{*this, request, sends_.done - 1, status});
  constexpr Opcode bind{5};  // As `ibv_wc_opcode`.
  constexpr Opcode invalidation{6};
  const Opcode opcode = !request.is(private_flags::local)  ? traits(request.opcode()).completion
                        : request.is(private_flags::binds) ? bind
                                                           : invalidation;
  return report_done(request.id, opcode, status == CompletionStatus::success ? request.length : 0, status);
}

// GCC takes report_send() for cold, like its other callers, so this has a copy of its own.
[[gnu::flatten]] void Engine::report_until(Position end) noexcept {
  if (!is_ready()) [[unlikely]] {
    return;
  }
  while (sends_.done != end) {
    if (responses_outstanding_ == 0 && seams_ == nullptr && !sends_.at(sends_.done).is(SendFlags::signaled)) {
      sends_.done = sends_.next_signaled(end);
      continue;
    }
    const Request& request = sends_.at(sends_.done);
    responses_outstanding_ -= traits(request.opcode()).has_response() ? 1U : 0U;
    if (!request.is(SendFlags::signaled)) {
      tell(happening::Finished{*this, request, sends_.done, CompletionStatus::success});
      ++sends_.done;
      continue;
    }
    if (failure_to_come_ != CompletionStatus::success && let_through_ == sends_.done) [[unlikely]] {
      return fail_request(sends_.done, failure_to_come_);
    }
    --signaled_outstanding_;
    if (!report_send(CompletionStatus::success)) [[unlikely]] {
      fail_for_overflow();
      return;
    }
  }
}

const Receive* Engine::claim_shared_receive() noexcept {
  if (shared_claim_ == nullptr && is_ready()) {
    shared_claim_ = shared_->take(*shared_member_);
  }
  return shared_claim_;
}

const Receive* Engine::claim_receive_slowly() noexcept {
  static constexpr Receive nowhere{
      .id = 0, .capacity = provider::max_message_size, .element_count = 0, .only = {}};
  if (is_dropping_) {
    return &nowhere;
  }
  const Receive* receive = shared_ != nullptr ? claim_shared_receive()
                                              : (receives_.available() != 0 ? &receives_.front() : nullptr);
  is_dropping_ = receive == nullptr && !service_.is_reliable;
  return is_dropping_ ? &nowhere : receive;
}

template <typename MakeError>
void Engine::enter_error_state(Failure::Cause cause, MakeError make_error) noexcept {
  state_.store(QueuePairState::error, std::memory_order_relaxed);
  if (flush_guard_ != nullptr) {
    flush_guard_->before_flush();
  }
  restore_order();
  release_completions(Release::all);
  try {
    error_ = make_error();
  } catch (const std::bad_alloc&) {
    error_ = base::out_of_memory_error();
  }
  const auto failure =
      error_ ? std::optional(Failure{.cause = cause, .error = *error_, .is_injected = is_failure_injected_})
             : std::nullopt;
  tell(happening::StateChanged{*this, failure ? &*failure : nullptr});
  if (failure && service_.on_failure) {
    service_.on_failure(*failure);
  }
}

void Engine::flush() noexcept {
  while (sends_.done != sends_.posted) {
    report_send(CompletionStatus::flushed);
  }
  sends_.sent = sends_.posted;
  local_requests_.clear();
  signaled_outstanding_ = 0;
  responses_outstanding_ = 0;
  while (shared_claim_ != nullptr || receives_.available() != 0) {
    report_receive(CompletionStatus::flushed, {});
  }
  if (service_.on_flushed && !std::exchange(has_flushed_, true)) {
    service_.on_flushed();
  }
}

void Engine::fail_request(Position position, CompletionStatus status, std::string_view cause) noexcept {
  if (!is_ready()) {
    return;
  }
  position = overtaken_ ? restore_order(position, status) : position;
  const Request& failed = sends_.at(position);
  fail_request(position, status, base::error_from([&] {
                 // A send or write that has left may have taken a shortcut, which keeps no elements.
                 const bool has_elements = position == sends_.sent || traits(failed.opcode()).has_response();
                 const bool is_local = status == CompletionStatus::local_protection_error && has_elements &&
                                       cause.empty() && !failed.is(SendFlags::inlined);
                 return provider::request_error(
                     status, traits(failed.opcode()).completion, failed.id, peer_,
                     is_local ? explain_keys(*keys_, failed.elements(), traits(failed.opcode()).local_access)
                              : std::string(cause));
               }));
}

void Engine::fail_request(Position position, CompletionStatus status, const Error& error) noexcept {
  enter_error_state(Failure::Cause::own_request, [&] { return error; });
  while (sends_.done != position) {
    report_send(CompletionStatus::flushed);
  }
  report_send(status);
  flush();
}

void Engine::fail_receive(CompletionStatus status, std::string_view cause) noexcept {
  if (!is_ready()) {
    return;
  }
  const Receive& failed = *claim_receive();
  enter_error_state(Failure::Cause::own_request, [&] {
    const bool is_local = status == CompletionStatus::local_protection_error && cause.empty();
    return provider::request_error(
        status, Opcode::receive, failed.id, peer_,
        is_local ? explain_keys(*receive_keys_, failed.elements(), Access::local_write) : std::string(cause));
  });
  if (!is_dropping_) {
    report_receive(status, {});
  }
  flush();
}

void Engine::fail(Failure::Cause cause, const Error& error) noexcept {
  if (state() < QueuePairState::error) {
    enter_error_state(cause, [&] { return error; });
    flush();
  }
}

void Engine::fail_for_overflow() noexcept {
  enter_error_state(Failure::Cause::queue_overflow, [&] {
    return Error(Errc::queue_overflow, "complete a request with " + peer_, {},
                 "make its capacity the sum of the queues that report to it");
  });
  flush();
}

void Engine::start() noexcept {
  if (state() == QueuePairState::connecting) {
    state_.store(QueuePairState::ready, std::memory_order_relaxed);
    tell(happening::StateChanged{*this, nullptr});
  }
}

void Engine::stand_down() noexcept {
  if (is_ready()) {
    state_.store(QueuePairState::connecting, std::memory_order_relaxed);
    tell(happening::StateChanged{*this, nullptr});
  }
}

void Engine::drop_sends() noexcept {
  while (is_ready() && sends_.done != sends_.posted) {
    while (sends_.sent != sends_.posted && !sends_.at(sends_.sent).is(private_flags::local)) {
      move_past(sends_.at(sends_.sent));
    }
    complete_until(sends_.sent);
  }
}

void Engine::prepare_for_link(std::string peer_name) noexcept {
  peer_ = std::move(peer_name);
  first_receive_ = receives_.taken;
  is_dropping_ = false;
  restore_order();
  is_stranded_ = is_stranded_ || sends_.done != sends_.sent;
  sends_.sent = sends_.done;
  packets_before_link_ = packets_sent();
  set_peer_path({});
}

void Engine::end(const std::optional<Error>& error) noexcept {
  if (state() >= QueuePairState::error) {
    return;
  }
  enter_error_state(Failure::Cause::broken_link, [&] { return error; });
  if (error && sends_.done != sends_.posted) {
    report_send(CompletionStatus::retry_exceeded);
  }
  flush();
}

void Engine::close() noexcept {
  end(std::nullopt);
  state_.store(QueuePairState::closed, std::memory_order_relaxed);
}

// As adapters' drivers do. A server frees what the ids point to, and no flush of an old life must be taken
// for news of the next.
void Engine::reset() noexcept {
  state_.store(QueuePairState::connecting, std::memory_order_relaxed);
  retire_completions(false);
  sends_.released = sends_.done = sends_.sent = sends_.posted;
  receives_.released = receives_.taken = receives_.posted;
  signaled_outstanding_ = responses_outstanding_ = 0;
  shared_claim_ = nullptr;
  overtaken_.reset();
  local_requests_.clear();
  is_dropping_ = has_flushed_ = has_heard_peer_ = is_stranded_ = is_next_lost_ = is_failure_injected_ = false;
  failure_to_come_ = CompletionStatus::success;
  named_peer_ = {};
  peer_path_ = {};
  packets_.reset(counters_.sends_posted);
  packets_before_link_ = 0;
  psn_due_.reset();
  admit(Posts::none);
  error_.reset();
}

void Engine::trim() noexcept {
  sends_.trim();
  receives_.trim();
}

QueuePairCounters Engine::counters() const noexcept {
  QueuePairCounters counters = counters_;
  counters.sends_outstanding = sends_.in_use();
  counters.receives_outstanding = receives_.in_use();
  const Deadline now = Clock::now();
  if (static_cast<Position>(seen_until_ - done() - 1) >= static_cast<Position>(posted() - done())) {
    seen_until_ = posted();
    seen_at_ = now;
  }
  counters.oldest_request_age = std::chrono::ceil<std::chrono::microseconds>(now - seen_at_);
  return counters;
}

}  // namespace verbena::software
