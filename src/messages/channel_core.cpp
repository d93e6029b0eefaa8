#include "messages/channel_core.hpp"

#include <algorithm>

#include "base/copy.hpp"
#include "base/errors.hpp"
#include "base/logging.hpp"
#include "messages/service.hpp"

namespace verbena::detail {
namespace {

using messages::FrameHeader;
using messages::FrameKind;
using messages::ReceiveRing;
using messages::SendRing;

static_assert(messages::offer_size == RemoteBuffer::encoded_size);

MessageOptions checked(const MessageOptions& options) {
  if (!messages::is_valid(options)) {
    base::fail(Errc::invalid_argument, "create a message channel",
               "window is {} (1 to {}), small_message_size {} (up to {}), and max_message_size {} (up to {})",
               options.window, messages::largest_window, options.small_message_size,
               messages::largest_small_message, options.max_message_size, messages::largest_message);
  }
  return options;
}

/// Whether `size` more bytes of large messages may be under way.
bool is_within_budget(std::uint64_t under_way, std::uint64_t size) noexcept {
  return under_way == 0 || under_way + size <= messages::large_bytes_under_way;
}

Errc errc_for_calls(const Error& error) noexcept {
  // From a call, timed_out would say that it is worth waiting again.
  return error.code() != Errc::timed_out ? base::errc_of(error, Errc::connection_reset)
                                         : Errc::connection_reset;
}

}  // namespace

std::shared_ptr<ChannelCore> ChannelCore::create(Endpoint& endpoint, const MessageOptions& options,
                                                 Kind kind) {
  auto core = base::make_owned<ChannelCore>(EndpointCore::of(endpoint), options, kind);
  EndpointCore::of(endpoint).set_protocol(core);
  return core;
}

ChannelCore::ChannelCore(EndpointCore& endpoint, const MessageOptions& options, Kind kind)
    : endpoint_(&endpoint),
      options_(checked(options)),
      kind_(kind),
      update_threshold_((options.window + messages::window_parts - 1) / messages::window_parts),
      peer_credits_(options.window),
      slots_(options.window + spare_message_receives),
      arrivals_(options.window) {}

void ChannelCore::set_up(Endpoint& endpoint) {
  if (endpoint.is_server_side()) {
    static_cast<void>(peer_options());  // Turns a stranger away.
  }
  if (kind_ == Kind::passive && endpoint.queue_use() != QueueUse::exclusive) {
    throw Error(Errc::unsupported, "set up a message channel", "it would take other endpoints' completions",
                "give it a completion queue of its own, as QueueUse::exclusive");
  }
  const std::uint32_t max_body = std::max(options_.small_message_size, messages::offer_size);
  sends_.emplace(endpoint, options_.window, max_body);
  receives_.emplace(endpoint, static_cast<std::uint32_t>(slots_.size()), max_body);
  endpoint.set_private_data(messages::encode_greeting(options_));
  join_service();
  const base::Held held(lock_);
  queue_ = endpoint.completion_queue();
  is_parked_ = is_watched_ && queue_.request_notify(Notify::solicited);
}

MessageOptions ChannelCore::peer_options() const {
  constexpr std::string_view operation = "open a message channel";
  const EndpointState state = endpoint_->state();
  if (const auto options = messages::decode_greeting(endpoint_->peer_private_data().bytes())) {
    return *options;
  }
  if (endpoint_->is_server_side() || state == EndpointState::connected ||
      state == EndpointState::disconnected) {
    throw Error(Errc::protocol_error, operation, "the peer is not a message channel of this version");
  }
  throw Error(state == EndpointState::closed ? Errc::closed : Errc::not_connected, operation);
}

Errc ChannelCore::start_slowly() noexcept {
  const EndpointState state = endpoint_->state();
  if (state < EndpointState::connected || state == EndpointState::failed) {
    return Errc::not_connected;
  }
  if (!queue_) {
    return Errc::closed;
  }
  if (failure_ != Errc::none) {
    return failure_;
  }
  try {
    peer_ = peer_options();
    owes_goodbye_ = messages::announces_goodbye(endpoint_->peer_private_data().bytes());
    const EndpointQueues& queues = *endpoint_->queues();
    const Capabilities capabilities = queues.queue_pair.capabilities();
    sends_->set_confirms_delivery(capabilities.confirms_delivery);
    fetch_rights_ |= capabilities.read_needs_remote_write ? Access::remote_write : Access::none;
    incoming_pool_.emplace(queues.domain, fetch_rights_);
    outgoing_pool_.emplace(queues.domain, Access::remote_read);
  } catch (...) {
    if (state == EndpointState::closed) {
      return Errc::closed;
    }
    fail(base::current_error("open a message channel"));
    return failure_;
  }
  credits_ = peer_.window;
  small_size_ = std::min({options_.small_message_size, peer_.small_message_size, peer_.max_message_size});
  started_ = true;
  return Errc::none;
}

Errc ChannelCore::health() noexcept {
  const EndpointState state = endpoint_->state();
  if (state == EndpointState::disconnected) {
    poll_own_queue();
  }
  if (failure_ != Errc::none || state == EndpointState::connected) {
    return failure_;
  }
  if (state == EndpointState::closed) {
    return Errc::closed;
  }
  // The completions that an active channel has yet to get may hold a goodbye. Its last hook follows.
  return kind_ == Kind::passive || is_drained_ ? cause_of_end() : Errc::queue_full;
}

Errc ChannelCore::cause_of_end() const noexcept {
  const std::optional<Error> cause = judge_end(endpoint_->reported_error());
  return cause ? errc_for_calls(*cause) : Errc::disconnected;
}

Errc ChannelCore::wait(Deadline until) noexcept {
  if (failure_ != Errc::none || (stage_ != Stage::open && endpoint_->state() == EndpointState::closed)) {
    return health();
  }
  const std::thread::id outer = std::exchange(waiter_, std::this_thread::get_id());
  lock_.unlock();
  const PollResult waited = endpoint_->wait(
      batch_, until == Deadline() ? Timeout(Clock::duration::zero()) : until, WaitMode::sleep);
  lock_.lock();
  waiter_ = outer;
  note_call();
  handle(batch().first(waited.count()));
  switch (waited.code()) {
    case Errc::none:
    case Errc::interrupted:
      return Errc::none;
    case Errc::disconnected:
    case Errc::connection_reset:
    case Errc::unconfirmed:
      return cause_of_end();
    default:
      return failure_ != Errc::none ? failure_ : waited.code();
  }
}

Errc ChannelCore::refuse() noexcept {
  refused_ = true;
  advanced_ = false;
  return Errc::queue_full;
}

bool ChannelCore::take_writable() noexcept { return advanced_ && !broken_ && std::exchange(refused_, false); }

Errc ChannelCore::check_open() noexcept {
  if (const Errc code = start(); code != Errc::none) {
    return code;
  }
  if (const Errc code = health(); code != Errc::none) {
    return code;
  }
  if (refuses_sends_) {
    // While the process exits, an error would only have its other threads throw.
    return messages::Service::is_exiting() ? refuse() : Errc::disconnected;
  }
  return Errc::none;
}

Errc ChannelCore::check_sendable(std::uint64_t size) noexcept {
  if (size > peer_.max_message_size) {
    return Errc::message_too_large;
  }
  if (credits_ == 0 || !sends_->has_room() || broken_) {
    return refuse();
  }
  if (unanswered_ != 0) {
    sends_->fence_next_frame();  // The message may tell the peer that its memory is free.
  }
  return Errc::none;
}

bool ChannelCore::can_offer(std::uint64_t size) const noexcept {
  return offered_.size() < messages::max_offers && is_within_budget(offered_bytes_, size);
}

[[gnu::noinline]] Errc ChannelCore::try_send_slowly(std::span<const std::byte> message) noexcept {
  if (const Errc code = check_open(); code != Errc::none) {
    return code;
  }
  if (const Errc code = check_sendable(message.size()); code != Errc::none) {
    return code;
  }
  return spend_credit(message.size() <= small_size_ ? send_frame(FrameKind::message, message)
                                                    : send_offer(message));
}

Errc ChannelCore::send_offer(std::span<const std::byte> message) noexcept {
  if (!can_offer(message.size())) {
    return refuse();
  }
  try {
    MemoryRegion region = outgoing_pool_->take(message.size());
    base::copy_bytes(region.bytes().data(), message.data(), message.size());
    const RemoteBuffer source = region.remote().slice(0, message.size());
    const Errc code = send_frame(FrameKind::offer, source.encode());
    if (code == Errc::none) {
      offered_.push({.region = std::move(region), .size = message.size()});
      offered_bytes_ += message.size();
    }
    return code;
  } catch (...) {
    return base::current_errc();
  }
}

Errc ChannelCore::confirm_sends() noexcept {
  return sends_->confirm(std::max({last_message_, last_report_, last_write_}));
}

Errc ChannelCore::try_flush() noexcept {
  if (const Errc code = start(); code != Errc::none) {
    return code;
  }
  const Errc code = confirm_sends();
  if (peer_said_goodbye_ && has_delivered() && requests_.empty()) {
    return Errc::none;
  }
  const bool awaits_more = !offered_.empty() || fetched_ != 0 || !requests_.empty();
  if (code == Errc::queue_full || (code == Errc::none && awaits_more)) {
    return refuse();
  }
  return code != Errc::none && failure_ != Errc::none ? failure_ : code;
}

void ChannelCore::handle(std::span<const WorkCompletion> completions) noexcept {
  for (const WorkCompletion& completion : completions) {
    if (!completion.is_success()) [[unlikely]] {
      on_failed(completion);
    } else if (receives_->owns(completion.id())) {
      on_frame(ReceiveRing::slot_of(completion.id()), completion.length());
    } else {
      on_sent(completion.id());
    }
  }
  update_peer();
  if (!unfetched_.empty()) [[unlikely]] {
    fetch_offers();
  }
  if (stage_ == Stage::lingering && !completions.empty()) [[unlikely]] {
    last_progress_ = Clock::now();
    linger();
  }
}

void ChannelCore::take_completion(const WorkCompletion& completion) noexcept {
  const base::Held held(lock_);
  if (start() == Errc::none) {
    handle({&completion, 1});
  }
}

void ChannelCore::on_sent(std::uint64_t id) noexcept {
  const bool is_fetch = (id & SendRing::read_tag) != 0;
  if (!sends_->complete(id) || (is_fetch && fetching_.empty())) [[unlikely]] {
    is_out_of_sync_ = true;
    return fail(base::error_from([id] {
      return Error(Errc::invalid_state, "run a message channel",
                   fmt::format("request id {} was posted to its queue pair directly", id),
                   "leave posting to the channel, also in a set-up handler");
    }));
  }
  advanced_ = true;
  if (is_fetch && has_abandoned_) {
    return;
  }
  if (is_fetch) {
    slots_[fetching_.pop()].is_whole = true;
    ++fetched_;
    --incomplete_;
  } else if ((id & SendRing::request_tag) != 0) {
    on_request_completed(id);
  }
}

void ChannelCore::on_frame(std::uint32_t slot, std::uint32_t length) noexcept {
  if (is_out_of_sync_) [[unlikely]] {
    return;
  }
  const std::span frame(receives_->frame(slot), length);
  const std::optional<FrameHeader> header = FrameHeader::decode(frame);
  if (!header) [[unlikely]] {
    return reject("sent a malformed frame");
  }
  if (header->credits > peer_.window - credits_ || header->fetched > offered_.size()) [[unlikely]] {
    return reject("acknowledged more than was sent");
  }
  if (header->kind == FrameKind::goodbye) [[unlikely]] {
    peer_said_goodbye_ = refuses_sends_ = true;
    peer_has_all_ = credits_ + header->credits == peer_.window;
  } else {
    credits_ += header->credits;
  }
  advanced_ |= header->credits + header->fetched != 0;
  for (std::uint32_t left = header->fetched; left > 0; --left) {
    OutgoingOffer offer = offered_.pop();
    offered_bytes_ -= offer.size;
    offer.request ? finish_request(std::ranges::find(requests_, *offer.request, &Request::number))
                  : give_back(*outgoing_pool_, std::move(offer.region));
  }
  if (header->kind == FrameKind::update || header->kind == FrameKind::goodbye) {
    receives_->recycle(slot);
    return repost();  // At once: what the update lets us send may cause the next one.
  }
  if (peer_credits_ == 0) [[unlikely]] {
    return reject("sent a message without credit");
  }
  --peer_credits_;
  const std::span body = frame.subspan(FrameHeader::size);
  if (header->kind == FrameKind::offer) {
    return on_offer(slot, body);
  }
  if (body.size() > options_.max_message_size) [[unlikely]] {
    return reject("sent a message longer than max_message_size");
  }
  slots_[slot].bytes = body;
  slots_[slot].is_whole = true;
  arrivals_.push(slot);
}

void ChannelCore::on_offer(std::uint32_t slot, std::span<const std::byte> body) noexcept {
  const RemoteBuffer source = RemoteBuffer::decode(body);
  if (source.length == 0 || source.length > options_.max_message_size) {
    return reject("offered a message that is empty, or longer than max_message_size");
  }
  if (unfetched_.size() + fetching_.size() + fetched_ == messages::max_offers) {
    return reject("made too many offers at once");
  }
  slots_[slot].is_whole = false;
  ++incomplete_;
  arrivals_.push(slot);
  unfetched_.push({.slot = slot, .source = source});
}

// What a closing peer has offered is fetched at once, whatever the application does.
void ChannelCore::fetch_offers() noexcept {
  try {
    while (!unfetched_.empty() && !broken_ && stage_ == Stage::open && sends_->has_room() &&
           (peer_said_goodbye_ || (!is_parked_ && !is_placing_ &&
                                   is_within_budget(fetched_ahead_, unfetched_.front().source.length)))) {
      const auto [number, source] = unfetched_.pop();
      Slot& slot = slots_[number];
      slot.region = incoming_pool_->take(source.length);
      slot.bytes = slot.region.bytes().first(source.length);
      Result(sends_->post_read(slot.region.slice(0, source.length), source)).throw_if_failed();
      fetching_.push(number);
      fetched_ahead_ += source.length;
    }
  } catch (...) {
    broken_ = true;
    if (endpoint_->state() == EndpointState::connected) {
      fail(base::current_error("fetch a large message"));
    }
  }
}

// A flush has a cause of its own, which the endpoint will report. And a peer may leave after a goodbye.
void ChannelCore::on_failed(const WorkCompletion& completion) noexcept {
  is_drained_ = true;
  const bool is_expected = completion.status() == CompletionStatus::flushed || stage_ != Stage::open ||
                           (peer_said_goodbye_ && incomplete_ == 0);
  if (!std::exchange(broken_, true) && !is_expected) {
    try {
      completion.throw_if_failed();
    } catch (...) {
      fail(base::current_error("run a message channel"));
    }
  }
}

Message ChannelCore::take_message() noexcept {
  const std::uint32_t number = arrivals_.pop();
  const Slot& slot = slots_[number];
  if (slot.region) [[unlikely]] {
    fetched_ahead_ -= slot.bytes.size();
    fetch_offers();
  }
  return lend(number, slot.bytes);
}

// Posting is refused only once the endpoint is closed, and that is reported by itself.
[[gnu::noinline]] void ChannelCore::repost() noexcept {
  broken_ |= receives_->repost() != Errc::none;
  const std::uint32_t returnable = owed_ + std::exchange(released_, 0);
  owed_ = refuses_sends_ ? 0 : returnable;
}

[[gnu::noinline]] void ChannelCore::send_update() noexcept {
  if (!broken_ && sends_->has_room()) {
    repost();
    broken_ = broken_ || (owed_ + fetched_ != 0 && send_frame(FrameKind::update, {}) != Errc::none);
  }
}

void ChannelCore::reject(const char* what_the_peer_did) noexcept {
  is_out_of_sync_ = true;
  fail(base::error_from([=] {
    return Error(Errc::protocol_error, "receive a message", fmt::format("the peer {}", what_the_peer_did));
  }));
}

void ChannelCore::fail(const Error& error) noexcept {
  broken_ = true;
  if (failure_ == Errc::none) {
    base::log(LogLevel::warning, "{}", error.what());
    failure_ = errc_for_calls(error);
    endpoint_->abort(error);
  }
}

}  // namespace verbena::detail
