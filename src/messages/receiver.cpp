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
      arrivals_(options.window),
      unfetched_(options.window) {}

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

Violation Receiver::on_large_message(std::uint32_t slot, FrameKind kind,
                                     std::span<const std::byte> body) noexcept {
  Unfetched message{.slot = slot, .is_eager = kind == FrameKind::eager};
  if (message.is_eager) {
    const EagerPlace place = EagerPlace::decode(body);
    message.source = {.address = place.offset, .length = place.size};
  } else {
    message.source = RemoteBuffer::decode(body);
  }
  if (message.source.length == 0 || message.source.length > max_message_size_) {
    return "announced a message that is empty, or longer than max_message_size";
  }
  if (message.is_eager) {
    if (!eager_.on_message(message.place())) {
      return "announced a message outside its eager ring";
    }
  } else if (incomplete_ + fetched_ == max_offers) {
    return "made too many offers at once";
  } else {
    ++incomplete_;
    deserves_eager_ring_ = message.source.length <= largest_eager_message;
  }
  slots_[slot].is_whole = false;
  arrivals_.push(slot);
  unfetched_.push(message);
  return nullptr;
}

Violation Receiver::on_leave(std::uint32_t slot) noexcept {
  if (peer_credits_ == 0) {
    return "sent a message without credit";
  }
  --peer_credits_;
  release(slot);
  eager_.on_left();
  return nullptr;
}

std::optional<RemoteBuffer> Receiver::grant_eager_ring(const ProtectionDomain& domain) noexcept {
  const bool is_due = fetched_ != 0 && deserves_eager_ring_ && !eager_.exists() && state_ == State::open;
  return is_due ? eager_.open(domain) : std::nullopt;
}

/// Needs can_fetch_next(). `bytes` are those of `target`.
Errc Receiver::fetch_next(const Slice& target, std::span<std::byte> bytes, SendRing* sends) noexcept {
  const Unfetched next = unfetched_.front();
  if (next.is_eager) {
    eager_.unload(next.place(), bytes.data());
    slots_[next.slot].is_whole = true;
  } else if (const Errc code = sends->post_fetch(target, next.source); code != Errc::none) {
    return code;
  } else {
    fetching_.push(next.slot);
  }
  slots_[next.slot].bytes = bytes;
  unfetched_.pop();
  return Errc::none;
}

void Receiver::fetch(SendRing* sends, bool everything) {
  while (!unfetched_.empty() && can_fetch_next(sends) &&
         (everything || (target_ == FetchTarget::pool &&
                         is_within_budget(pooled_bytes_, unfetched_.front().source.length)))) {
    const std::uint64_t size = unfetched_.front().source.length;
    MemoryRegion& region = slots_[unfetched_.front().slot].region;
    region = pool_->take(size);
    Result(fetch_next(region.slice(0, size), region.bytes().first(size), sends)).throw_if_failed();
    pooled_bytes_ += size;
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
  if (overflow_.has_message()) {
    return overflow_.next().size() > buffer.bytes().size() - offset ? Errc::message_too_large : Errc::none;
  }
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
  } else if (is_unfetched && target_ != FetchTarget::pool && can_fetch_next(sends)) {
    if (const Errc code = fetch_next(buffer.slice(offset, size), buffer.bytes().subspan(offset, size), sends);
        code != Errc::none) {
      return code;
    }
  }
  return slot.is_whole ? Errc::none : Errc::queue_full;
}

void Receiver::make_room() noexcept {
  while (peer_credits_ == 0 && state_ == State::open && has_message_in_window() &&
         overflow_.add(slots_[arrivals_.front()].bytes)) {
    release(take_from_window().slot);
  }
}

Arrival Receiver::take_from_overflow() noexcept {
  const std::span bytes = overflow_.next();
  return {.slot = overflow_.take(), .bytes = bytes};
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
