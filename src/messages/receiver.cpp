#include "messages/receiver.hpp"

#include <algorithm>

namespace verbena::messages {

static_assert(offer_size == RemoteBuffer::encoded_size);

Receiver::Receiver(const MessageOptions& options)
    : window_(options.window),
      max_message_size_(options.max_message_size),
      update_threshold_((options.window + window_parts - 1) / window_parts),
      peer_credits_(options.window),
      slots_(options.window + spare_message_receives),
      arrivals_(options.window) {}

void Receiver::set_up(const Endpoint& endpoint, std::uint32_t max_body) {
  ring_.emplace(endpoint, static_cast<std::uint32_t>(slots_.size()), max_body);
}

void Receiver::start(const QueuePair& queue_pair, std::function<void()> on_region_kept) {
  fetch_rights_ |= queue_pair.capabilities().read_needs_remote_write ? Access::remote_write : Access::none;
  pool_.emplace(queue_pair.protection_domain(), fetch_rights_, std::move(on_region_kept));
}

void Receiver::stop_granting() noexcept {
  state_ = std::max(state_, State::closing);
  owed_ = 0;
}

Violation Receiver::on_offer(std::uint32_t slot, std::span<const std::byte> body) noexcept {
  const RemoteBuffer source = RemoteBuffer::decode(body);
  if (source.length == 0 || source.length > max_message_size_) {
    return "offered a message that is empty, or longer than max_message_size";
  }
  if (unfetched_.size() + fetching_.size() + fetched_ == max_offers) {
    return "made too many offers at once";
  }
  slots_[slot].is_whole = false;
  ++incomplete_;
  arrivals_.push(slot);
  unfetched_.push({.slot = slot, .source = source});
  return nullptr;
}

void Receiver::fetch(SendRing& sends, bool everything) {
  while (!unfetched_.empty() && sends.can_post() &&
         (everything || (target_ == FetchTarget::pool &&
                         is_within_budget(pooled_bytes_, unfetched_.front().source.length)))) {
    const auto [number, source] = unfetched_.pop();
    Slot& slot = slots_[number];
    slot.region = pool_->take(source.length);
    slot.bytes = slot.region.bytes().first(source.length);
    Result(sends.post_fetch(slot.region.slice(0, source.length), source)).throw_if_failed();
    fetching_.push(number);
    pooled_bytes_ += source.length;
  }
}

bool Receiver::on_fetched() noexcept {
  if (fetching_.empty()) {
    return false;
  }
  if (target_ != FetchTarget::abandoned) {
    slots_[fetching_.pop()].is_whole = true;
    ++fetched_;
    --incomplete_;
  }
  return true;
}

void Receiver::set_placing(bool is_placing) noexcept {
  if (target_ != FetchTarget::abandoned) {
    target_ = is_placing ? FetchTarget::application : FetchTarget::pool;
  }
}

Errc Receiver::place_next(const Buffer& buffer, std::uint64_t offset, SendRing* sends) {
  if (arrivals_.empty()) {
    return Errc::queue_full;
  }
  Slot& slot = slots_[arrivals_.front()];
  const bool is_unfetched = !unfetched_.empty() && unfetched_.front().slot == arrivals_.front();
  const std::uint64_t size = is_unfetched ? unfetched_.front().source.length : slot.bytes.size();
  if (size > buffer.bytes().size() - offset) {
    return Errc::message_too_large;
  }
  if (is_unfetched && !has(buffer.access(), fetch_rights_)) {
    set_placing(false);  // No read may fill that buffer, so the message goes through the pool.
  } else if (is_unfetched && sends != nullptr && sends->can_post()) {
    if (const Errc code = sends->post_fetch(buffer.slice(offset, size), unfetched_.front().source);
        code != Errc::none) {
      return code;
    }
    slot.bytes = buffer.bytes().subspan(offset, size);
    fetching_.push(unfetched_.pop().slot);
  }
  return slot.is_whole ? Errc::none : Errc::queue_full;
}

void Receiver::give_region_back(std::uint32_t slot) noexcept {
  pool_->give_back(std::move(slots_[slot].region));
}

FrameHeader Receiver::goodbye_header() const noexcept {
  FrameHeader header = header_for(FrameKind::goodbye);
  header.credits = static_cast<std::uint16_t>(window_ - peer_credits_);
  return header;
}

bool Receiver::repost() noexcept {
  const std::uint32_t returnable = owed_ + std::exchange(released_, 0);
  owed_ = state_ == State::open ? returnable : 0;
  return ring_->repost() == Errc::none;
}

}  // namespace verbena::messages
