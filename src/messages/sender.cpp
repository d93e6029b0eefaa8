#include "messages/sender.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "messages/failures.hpp"

namespace verbena::messages {

void Sender::set_up(const Endpoint& endpoint, std::uint32_t window, std::uint32_t max_body) {
  ring_.emplace(endpoint, window, max_body);
}

void Sender::start(const QueuePair& queue_pair, const MessageOptions& own, const MessageOptions& peer,
                   bool uses_eager_rings, std::function<void()> on_memory_kept) {
  domain_ = queue_pair.protection_domain();
  pool_.emplace(domain_, Access::remote_read, on_memory_kept);
  on_memory_kept_ = std::move(on_memory_kept);
  uses_eager_rings_ = uses_eager_rings;
  ring_->set_confirms_delivery(queue_pair.capabilities().confirms_delivery);
  peer_ = peer;
  credits_ = peer.window;
  small_size_ = std::min({own.small_message_size, peer.small_message_size, peer.max_message_size});
  state_ = State::open;
}

void Sender::trim() noexcept {
  pool_->clear();
  if (eager_.is_open() && state_ == State::open && credits_ != 0 && ring_->can_post()) {
    eager_.close();
    ring_->solicit_next_frame();  // The peer's application may be away.
    if (post_frame(FrameKind::leave, {}) == Errc::none) {
      --credits_;
    } else {
      ring_->stop();
    }
  }
  if (eager_.has_staging() && !eager_.is_open() && ring_->confirm(last_eager_) == Errc::none) {
    eager_.free_staging();
  }
}

Errc Sender::refuse() noexcept {
  refusal_ = Refusal::waiting;
  return Errc::queue_full;
}

bool Sender::take_writable() noexcept {
  if (refusal_ != Refusal::worth_retrying || ring_->is_stopped()) {
    return false;
  }
  refusal_ = Refusal::none;
  return true;
}

Errc Sender::admit_message(std::uint64_t size, bool is_offered) noexcept {
  if (size > peer_.max_message_size) {
    return Errc::message_too_large;
  }
  if (credits_ == 0 || !ring_->can_post() ||
      (is_offered && (offers_.size() == max_offers || !is_within_budget(offered_bytes_, size)))) {
    return refuse();
  }
  if (unanswered_ != 0) {
    ring_->fence_next_frame();  // The message may tell the peer that the memory which is being read is free.
  }
  return Errc::none;
}

Errc Sender::send(const Gather& message) noexcept {
  const bool is_large = message.size() > small_size_;
  const std::optional<EagerPlace> place = is_large ? find_eager_room(message.size()) : std::nullopt;
  if (const Errc code = admit_message(message.size(), is_large && !place); code != Errc::none) {
    return code;
  }
  if (!is_large) {
    return send_small(message);
  }
  try {
    if (place) {
      return send_eagerly(eager_.stage(*place, message, domain_), *place, false);
    }
    MemoryRegion copy = pool_->take(message.size());
    copy_body(copy.bytes().data(), message);
    const RemoteBuffer source = copy.remote().slice(0, message.size());
    return send_offer(source, {.copy = std::move(copy), .size = source.length});
  } catch (...) {
    return base::current_errc();
  }
}

Errc Sender::send_offer(const RemoteBuffer& source, Offer offer) noexcept {
  const Errc code = spend_credit(post_frame(FrameKind::offer, source.encode()));
  if (code == Errc::none) {
    offered_bytes_ += offer.size;
    offers_.push(std::move(offer));
    on_memory_kept_();
  }
  return code;
}

Errc Sender::send_eagerly(const Slice& source, EagerPlace place, bool is_request) noexcept {
  ring_->begin_write();
  write_frame(FrameKind::eager, place.encode());
  const Errc code =
      spend_credit(note_frame(ring_->post_write_and_frame(source, eager_.target_of(place), is_request)));
  if (code == Errc::none) {
    eager_.on_written(place);
    last_eager_ = last_message_;
    on_memory_kept_();
  }
  return code;
}

void Sender::send_update() noexcept {
  if (!ring_->can_post()) {
    return;
  }
  Errc code = receiver_.repost() ? Errc::none : Errc::closed;
  if (code == Errc::none && receiver_.has_report()) {
    const std::optional<RemoteBuffer> granted =
        uses_eager_rings_ ? receiver_.grant_eager_ring(domain_) : std::nullopt;
    code = granted ? post_frame(FrameKind::grant, granted->encode()) : post_frame(FrameKind::update, {});
  }
  if (code != Errc::none) {
    ring_->stop();
  }
}

void Sender::send_goodbye() noexcept {
  ring_->solicit_next_frame();
  if (post_frame(FrameKind::goodbye, {}) != Errc::none) {
    ring_->stop();
  }
  last_report_ = ring_->posted();
}

Errc Sender::post(const SendRequest& request) noexcept try {
  if (request.immediate) {
    return Errc::invalid_argument;  // It would take one of the peer's receives.
  }
  if (requests_.size() >= ring_->queue_pair().limits().sends) {
    return refuse();
  }
  return requests_.add(request.id, request.opcode, [&](Requests::Request& entry) {
    return request.opcode == Opcode::send ? post_message(request, entry) : post_one_sided(request, entry);
  });
} catch (...) {
  return base::current_errc();
}

bool can_be_fetched(const SendRequest& request) noexcept {
  const std::span slices = request.local.slices();
  return slices.size() == 1 && slices.front().size() != 0 &&
         has(detail::access_of_buffer(slices.front()), Access::remote_read);
}

Errc Sender::post_message(const SendRequest& request, Requests::Request& entry) {
  if (!can_be_fetched(request)) {
    return Errc::invalid_argument;
  }
  const Slice& slice = request.local.slices().front();
  const std::optional<EagerPlace> place = find_eager_room(slice.size());
  if (const Errc code = admit_message(slice.size(), !place); code != Errc::none) {
    return code;
  }
  if (place) {
    const Errc code = send_eagerly(slice, *place, true);
    entry.tag = ring_->id_of_last_request();
    return code;
  }
  // No completion finishes this request, so its number serves as its tag. A completion's id is far greater.
  entry.tag = entry.number;
  const RemoteBuffer source = domain_.remote(slice);
  return send_offer(source, {.size = source.length, .request_tag = entry.tag});
}

Errc Sender::post_one_sided(SendRequest request, Requests::Request& entry) {
  if (fatal_flaw_of(request, domain_) != Cause::as_code) {
    return Errc::invalid_argument;
  }
  if (!ring_->can_post()) {
    return refuse();
  }
  requests_.lend_result_word(entry, request, ring_->queue_pair());
  // A device may start a request before the answer to an earlier one is in, or has been read from memory.
  const bool is_read = request.opcode == Opcode::read;
  const bool is_write = request.opcode == Opcode::write;
  if (!is_read && (is_write ? unanswered_ : unanswered_reads_) != 0) {
    request.flags |= SendFlags::fenced;
  }
  const Errc code = ring_->post_request(request);
  if (code == Errc::none) {
    entry.tag = ring_->id_of_last_request();
    for (const Slice& slice : request.local.slices()) {
      entry.extra += slice.size();
    }
    request_bytes_ += entry.extra;
    unanswered_ += is_write ? 0 : 1;
    unanswered_reads_ += is_read ? 1 : 0;
    last_write_ = is_read ? last_write_ : ring_->posted();
  }
  return code;
}

Violation Sender::on_header(const FrameHeader& header) noexcept {
  if (!has_spent(header.credits) || header.fetched > offers_.size()) [[unlikely]] {
    return "acknowledged more than was sent";
  }
  if (header.unloaded != 0) {
    if (!uses_eager_rings_ || header.unloaded > eager_ring_size) [[unlikely]] {
      return "sent a malformed frame";
    }
    eager_.on_unloaded(header.unloaded);
  }
  if (header.kind != FrameKind::goodbye) [[likely]] {
    credits_ += header.credits;
  } else if (credits_ + header.credits == peer_.window) {
    last_message_ = 0;  // The goodbye counts every message, so none needs to be confirmed.
  }
  if (header.credits + header.fetched != 0 || header.unloaded != 0) {
    note_progress();
  }
  if (header.fetched != 0) [[unlikely]] {
    on_fetched(header.fetched);
  }
  return nullptr;
}

Violation Sender::on_grant(std::span<const std::byte> body) noexcept {
  const RemoteBuffer ring = RemoteBuffer::decode(body);
  if (!uses_eager_rings_ || eager_.is_open() || ring.length != eager_ring_size) {
    return "granted an eager ring that was not agreed, or has the wrong size";
  }
  eager_.open(ring);
  on_memory_kept_();
  return nullptr;
}

void Sender::on_fetched(std::uint32_t count) noexcept {
  for (; count > 0; --count) {
    Offer offer = offers_.pop();
    offered_bytes_ -= offer.size;
    offer.copy ? pool_->give_back(std::move(offer.copy)) : finish(*requests_.find(offer.request_tag));
  }
}

bool Sender::on_completed(std::uint64_t id) noexcept {
  if (!ring_->complete(id)) [[unlikely]] {
    return false;
  }
  note_progress();
  if (Requests::Request* const request = (id & SendRing::request_tag) != 0 ? requests_.find(id) : nullptr) {
    request_bytes_ -= request->extra;
    unanswered_ -= request->opcode == Opcode::write || request->opcode == Opcode::send ? 0 : 1;
    unanswered_reads_ -= request->opcode == Opcode::read ? 1 : 0;
    finish(*request);
  }
  return true;
}

// If the peer had all that was posted before it died, none of that fails. The request that confirm() then
// posts does, and so vouches for it.
void Sender::on_failed(std::uint64_t id) noexcept {
  ring_->fail(id);
  static_cast<void>(awaits_last_completions());
}

void Sender::finish(Requests::Request& request) noexcept {
  Requests::finish(request);
  if (request.result_word != nullptr) {
    last_old_value_ = request.old_value;
  }
  if (reporting_ == Reporting::none) {
    requests_.forget(request.tag);
  }
}

bool Sender::uses_application_memory() const noexcept {
  return !std::ranges::all_of(requests_.requests(), &Requests::Request::is_done);
}

std::uint64_t Sender::requests_under_way() const noexcept {
  return requests_.empty() ? 0 : requests_.next_number() - requests_.requests().front().number;
}

Errc Sender::finish_last() noexcept {
  const Errc code = ring_->confirm(last_write_);
  const bool is_under_way =
      !requests_.empty() && requests_.requests().back().number + 1 == requests_.next_number();
  return code == Errc::none && is_under_way ? Errc::queue_full : code;
}

std::optional<Sender::Requests::Request> Sender::take_finished() noexcept {
  std::optional<Requests::Request> request = requests_.take_finished();
  if (request) {
    note_progress();
  }
  return request;
}

Errc Sender::confirm() noexcept {
  return ring_->confirm(std::max({last_message_, last_report_, last_write_}));
}

bool Sender::has_delivered() const noexcept {
  return state_ == State::connecting || (offers_.empty() && ring_->is_confirmed(last_write_) &&
                                         (credits_ == peer_.window || ring_->is_confirmed(last_message_)));
}

bool Sender::awaits_last_completions() noexcept {
  return offers_.empty() && !has_delivered() && ring_->can_learn_more() && confirm() == Errc::queue_full;
}

std::uint64_t Sender::bytes_under_way() const noexcept {
  return offered_bytes_ + request_bytes_ + (ring_->is_confirmed(last_eager_) ? 0 : eager_.bytes_in_use()) +
         (std::uint64_t{peer_.window - credits_} * small_size_);
}

}  // namespace verbena::messages
