// A channel's start, its calls, and the completions of a connection that is good.

#include "messages/channel_core.hpp"

#include <algorithm>

#include "base/cancellation.hpp"
#include "base/errors.hpp"
#include "base/tuning.hpp"

namespace verbena::detail {
namespace {

using messages::Cause;
using messages::FrameHeader;
using messages::FrameKind;

MessageOptions checked(const MessageOptions& options) {
  if (!messages::is_valid(options)) {
    base::fail(Errc::invalid_argument, "create a message channel",
               "window is {} (1 to {}), small_message_size {} (up to {}), and max_message_size {} (up to {})",
               options.window, messages::largest_window, options.small_message_size,
               messages::largest_small_message, options.max_message_size, messages::largest_message);
  }
  return options;
}

}  // namespace

std::shared_ptr<ChannelCore> ChannelCore::create(Endpoint& endpoint, const MessageOptions& options,
                                                 Kind kind) {
  auto core = base::make_owned<ChannelCore>(EndpointCore::of(endpoint), options, kind);
  EndpointCore::of(endpoint).set_protocol(core, GreetingLayout(message_greeting_size));
  return core;
}

ChannelCore::ChannelCore(EndpointCore& endpoint, const MessageOptions& options, Kind kind)
    : endpoint_(&endpoint),
      options_(checked(options)),
      kind_(kind),
      receiver_(options_),
      sender_(receiver_, kind == Kind::active ? messages::Sender::Reporting::each_request
                                              : messages::Sender::Reporting::none),
      closer_(sender_, receiver_) {}

void ChannelCore::set_up(Endpoint& endpoint) {
  if (endpoint.is_server_side()) {
    static_cast<void>(peer_greeting());  // Turns a stranger away.
  }
  if (kind_ == Kind::passive && endpoint.queue_use() != QueueUse::exclusive) {
    throw Error(Errc::unsupported, "set up a message channel", "it would take other endpoints' completions",
                "give it a completion queue of its own, as QueueUse::exclusive");
  }
  const std::uint32_t max_body = std::max(options_.small_message_size, messages::offer_size);
  sender_.set_up(endpoint, options_.window, max_body);
  receiver_.set_up(endpoint, max_body);
  // An adapter answers a read by itself, and on shm the reader copies by itself.
  const Capabilities capabilities = endpoint.connection_id().capabilities();
  const bool uses_eager_rings = capabilities.iwarp_framing && !capabilities.pins_memory;
  endpoint_->set_greeting(
      messages::Greeting{.options = options_, .uses_eager_rings = uses_eager_rings}.encode());
  join_service();
  const base::Held held(lock_);
  queue_ = endpoint.completion_queue();
  uses_eager_rings_ = uses_eager_rings;
  if (is_watched_) {
    static_cast<void>(queue_.request_notify(Notify::solicited));
  }
}

messages::Greeting ChannelCore::peer_greeting() const {
  constexpr std::string_view operation = "open a message channel";
  const EndpointState state = endpoint_->state();
  if (const auto greeting = messages::Greeting::decode(endpoint_->peer_greeting().bytes())) {
    return *greeting;
  }
  if (endpoint_->is_server_side() || state == EndpointState::connected ||
      state == EndpointState::disconnected) {
    throw Error(Errc::protocol_error, operation, "the peer is not a message channel of this version");
  }
  throw Error(state == EndpointState::closed ? Errc::closed : Errc::not_connected, operation);
}

Errc ChannelCore::read_greeting() noexcept {
  const EndpointState state = endpoint_->state();
  if (state < EndpointState::connected || state == EndpointState::failed) {
    return Errc::not_connected;
  }
  if (!queue_) {
    return Errc::closed;
  }
  if (failure_.code != Errc::none) {
    return failure_.code;
  }
  try {
    const messages::Greeting peer = peer_greeting();
    const QueuePair& queue_pair = endpoint_->queues()->queue_pair;
    receiver_.start(queue_pair, [this] { plan_trimming(); });
    sender_.start(queue_pair, options_, peer.options, uses_eager_rings_ && peer.uses_eager_rings,
                  [this] { plan_trimming(); });
  } catch (...) {
    if (state == EndpointState::closed) {
      return Errc::closed;
    }
    fail(base::current_error("open a message channel"), Cause::as_code);
    return failure_.code;
  }
  state_ = State::running;
  return Errc::none;
}

Errc ChannelCore::check_open() noexcept {
  if (const Errc code = start(); code != Errc::none) {
    return code;
  }
  if (const Errc code = health(); code != Errc::none) {
    return code;
  }
  if (sender_.is_closed()) {
    // While the process exits, an error would only have its other threads throw.
    return service::is_exiting() ? sender_.refuse() : Errc::disconnected;
  }
  return Errc::none;
}

Errc ChannelCore::try_send_any(std::span<const std::byte> message) noexcept {
  const MessagePiece only(message);
  return try_send_any(messages::Gather({&only, 1}));
}

Errc ChannelCore::try_send_any(const messages::Gather& message) noexcept {
  const Errc code = check_open();
  return code != Errc::none ? code : sender_.send(message);
}

Errc ChannelCore::try_post(const SendRequest& request) noexcept {
  const Errc code = check_open();
  return code != Errc::none ? code : sender_.post(request);
}

Errc ChannelCore::try_flush() noexcept {
  if (const Errc code = start(); code != Errc::none) {
    return code;
  }
  const Errc code = sender_.confirm();
  // A peer that is leaving, or has gone, no longer needs to hear which of its own messages were fetched.
  const bool is_ending = closer_.is_peer_closing() || sender_.ring().is_stopped();
  if (is_ending && sender_.has_delivered() && !sender_.has_requests()) {
    return Errc::none;
  }
  const bool awaits_more =
      sender_.has_unfetched() || receiver_.has_unreported_fetch() || sender_.has_requests();
  if (code == Errc::queue_full || (code == Errc::none && awaits_more)) {
    return sender_.refuse();
  }
  return code != Errc::none && failure_.code != Errc::none ? failure_.code : code;
}

Errc ChannelCore::wait(Deadline until, WaitMode mode, Message* lent) noexcept {
  if (failure_.code != Errc::none || (!closer_.is_open() && endpoint_->state() == EndpointState::closed)) {
    return health();
  }
  const std::thread::id outer = std::exchange(waiter_, std::this_thread::get_id());
  bool is_overtaken = false;
  bool* const is_outer_overtaken = std::exchange(is_waiter_overtaken_, &is_overtaken);
  lock_.unlock();
  const PollResult waited = endpoint_->wait(
      batch_, until == Deadline() ? Timeout(Clock::duration::zero()) : until, mode, &is_overtaken);
  lock_.lock();
  is_waiter_overtaken_ = is_outer_overtaken;
  waiter_ = outer;
  if (std::exchange(has_followers_, false)) [[unlikely]] {
    wait_ended_.notify_all();
  }
  if (lent != nullptr && waited.count() == 1) {
    *lent = lend_at_once(batch_.front());
  }
  if (lent == nullptr || !*lent) {
    handle(batch().first(waited.count()));
  }
  if (std::exchange(has_missed_event_, false) || waited.count() == batch_.size()) [[unlikely]] {
    attend();  // A goodbye may be among what is left.
    if (waited.code() == Errc::timed_out) {
      return Errc::none;  // So may what the caller waits for, and no later completion would tell it that.
    }
  }
  switch (waited.code()) {
    case Errc::none:
    case Errc::interrupted:
      return Errc::none;
    case Errc::disconnected:
    case Errc::connection_reset:
    case Errc::unconfirmed:
      return cause_of_end();
    default:
      return failure_.code != Errc::none ? failure_.code : waited.code();
  }
}

Errc ChannelCore::follow_waiter(Deadline until) noexcept {
  if (Clock::now() >= until) {
    return Errc::timed_out;
  }
  const base::CancellationGuard no_cancel;
  has_followers_ = true;
  wait_ended_.wait_until(lock_, until);
  return Errc::none;
}

void ChannelCore::unblock_peer() noexcept {
  if (!sender_.has_credit()) {
    receiver_.make_room();
    update_peer();
    note_call();  // The pool may have room again.
  }
}

void ChannelCore::poll_own_queue() noexcept {
  if (kind_ == Kind::passive && !has_other_waiter()) {
    for (PollResult polled; (polled = queue_.poll(batch_)).count() != 0;) {
      handle(batch().first(polled.count()));
    }
  }
}

void ChannelCore::take_completion(const WorkCompletion& completion) noexcept {
  const base::Held held(lock_);
  if (endpoint_ != nullptr && start() == Errc::none) {
    handle({&completion, 1});
  }
}

void ChannelCore::handle(std::span<const WorkCompletion> completions) noexcept {
  if (is_waiter_overtaken_ != nullptr && !completions.empty()) [[unlikely]] {
    *is_waiter_overtaken_ = true;
  }
  for (const WorkCompletion& completion : completions) {
    if (!completion.is_success()) [[unlikely]] {
      on_failed(completion);
    } else if (!receiver_.ring().owns(completion.id())) {
      on_sent(completion.id());
    } else if (const messages::Violation violation = on_frame(messages::ReceiveRing::slot_of(completion.id()),
                                                              completion.length())) [[unlikely]] {
      reject(violation);
    }
  }
  update_peer();
  if (receiver_.has_unfetched()) [[unlikely]] {
    fetch_large_messages();
  }
  if (closer_.is_lingering() && !completions.empty()) [[unlikely]] {
    closer_.note_progress();
    linger();
  }
  if (trim_ == Trim::awaits_completion && !completions.empty()) [[unlikely]] {
    trim_ = Trim::planned;
    set_timer(Timer::trim, base::tuning::idle_before_trimming);
  }
}

void ChannelCore::on_sent(std::uint64_t id) noexcept {
  const bool is_fetch = (id & messages::SendRing::fetch_tag) != 0;
  if (!sender_.on_completed(id) || (is_fetch && !receiver_.on_fetched())) [[unlikely]] {
    receiver_.discard_the_rest();
    fail(base::error_from([id] {
           return Error(Errc::invalid_state, "run a message channel",
                        fmt::format("request id {} was posted to its queue pair directly", id),
                        "leave posting to the channel, also in a set-up handler");
         }),
         Cause::posted_directly);
  }
}

inline messages::Violation ChannelCore::on_frame(std::uint32_t slot, std::uint32_t length) noexcept {
  if (receiver_.is_discarding()) [[unlikely]] {
    return nullptr;
  }
  const std::span frame(receiver_.ring().frame(slot), length);
  // Nearly every frame of a stream is a message that reports only credits, which one comparison tells.
  if (const std::uint64_t credits = FrameHeader::credits_of_plain_message(frame.data());
      length >= FrameHeader::size && sender_.has_spent(credits)) [[likely]] {
    sender_.add_credits(static_cast<std::uint32_t>(credits));
    return receiver_.on_message(slot, FrameKind::message, frame.subspan(FrameHeader::size));
  }
  return on_any_frame(slot, frame);
}

messages::Violation ChannelCore::on_any_frame(std::uint32_t slot, std::span<std::byte> frame) noexcept {
  const std::optional<FrameHeader> header = FrameHeader::decode(frame);
  if (!header) [[unlikely]] {
    return "sent a malformed frame";
  }
  if (const messages::Violation violation = sender_.on_header(*header)) [[unlikely]] {
    return violation;
  }
  const std::span<std::byte> body = frame.subspan(FrameHeader::size);
  switch (header->kind) {
    case FrameKind::message:
    case FrameKind::offer:
    case FrameKind::eager:
      return receiver_.on_message(slot, header->kind, body);
    case FrameKind::leave:
      return receiver_.on_leave(slot);
    case FrameKind::grant:
      if (const messages::Violation violation = sender_.on_grant(body)) {
        return violation;
      }
      break;
    case FrameKind::goodbye:
      closer_.on_goodbye();
      if (is_watched_) {
        set_timer(Timer::attend, {});  // This call may be the application's last.
      }
      break;
    case FrameKind::update:
      break;
  }
  // This receive is posted again at once, since what an update lets this side send may cause the next update.
  receiver_.recycle(slot);
  if (!receiver_.repost()) {
    sender_.ring().stop();
  }
  return nullptr;
}

// What a closing peer has offered is fetched at once, whatever the application does.
void ChannelCore::fetch_large_messages() noexcept {
  try {
    receiver_.fetch(closer_.is_open() ? &sender_.ring() : nullptr,
                    closer_.is_open() && closer_.is_peer_closing());
  } catch (...) {
    sender_.ring().stop();
    if (endpoint_->state() == EndpointState::connected) {
      fail(base::current_error("fetch a large message"), Cause::other_failure);
    }
  }
}

Errc ChannelCore::try_receive_into(const Buffer& buffer, std::uint64_t offset, Message& message) noexcept
    try {
  if (!buffer || offset > buffer.bytes().size()) {
    return Errc::invalid_argument;
  }
  const Errc code = receiver_.place_next(buffer, offset, closer_.is_open() ? &sender_.ring() : nullptr);
  if (code != Errc::none) {
    fetch_large_messages();
    return code;
  }
  message = take_message();
  const std::span target = buffer.bytes().subspan(offset, message.size());
  if (message.bytes().data() != target.data()) {
    std::ranges::copy(message.bytes(), target.begin());
    message.bytes_ = target;
  }
  return Errc::none;
} catch (...) {
  return base::current_errc();
}

}  // namespace verbena::detail
