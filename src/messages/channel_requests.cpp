// What a channel does with the application's own memory: one-sided requests, and messages that are not
// copied.

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"
#include "messages/channel_core.hpp"

namespace verbena::detail {
namespace {

constexpr std::uint64_t word_size = sizeof(std::uint64_t);

bool is_atomic(Opcode opcode) noexcept {
  return opcode == Opcode::fetch_add || opcode == Opcode::compare_swap;
}

}  // namespace

Errc ChannelCore::try_post(const SendRequest& request) noexcept {
  if (const Errc code = check_open(); code != Errc::none) {
    return code;
  }
  if (request.immediate) {
    return Errc::invalid_argument;  // It would take one of the peer's receives.
  }
  if (requests_.size() >= endpoint_->queues()->queue_pair.limits().sends) {
    return refuse();
  }
  // Listed first, since that may throw and a posted request cannot be taken back.
  const std::size_t before = requests_.size();
  Errc code = Errc::none;
  try {
    requests_.push_back({.id = request.id, .opcode = request.opcode, .number = next_request_});
    code = request.opcode == Opcode::send ? post_offer(request) : post_one_sided(request);
  } catch (...) {
    code = base::current_errc();
  }
  requests_.resize(code == Errc::none ? before + 1 : before);
  next_request_ += requests_.size() - before;
  return code;
}

Errc ChannelCore::post_offer(const SendRequest& request) {
  const std::span slices = request.local.slices();
  if (slices.size() != 1 || slices.front().size() == 0 ||
      !has(access_of_buffer(slices.front()), Access::remote_read)) {
    return Errc::invalid_argument;
  }
  const RemoteBuffer source = endpoint_->queues()->domain.remote(slices.front());
  if (const Errc code = check_sendable(source.length); code != Errc::none) {
    return code;
  }
  if (!can_offer(source.length)) {
    return refuse();
  }
  const Errc code = spend_credit(send_frame(messages::FrameKind::offer, source.encode()));
  if (code == Errc::none) {
    offered_.push({.size = source.length, .request = next_request_});
    offered_bytes_ += source.length;
  }
  return code;
}

Errc ChannelCore::post_one_sided(SendRequest request) {
  if (!sends_->has_room() || broken_) {
    return refuse();
  }
  Request& entry = requests_.back();
  if (is_atomic(request.opcode) && request.local.slices().empty()) {
    const EndpointQueues& queues = *endpoint_->queues();
    const std::uint64_t count = queues.queue_pair.limits().sends;
    words_ = words_ ? words_ : queues.domain.allocate(count * word_size);
    entry.word_offset = words_used_ % count * word_size;
    request.local = words_.slice(*entry.word_offset, word_size);
  }
  // A device may start a request before the answer to an earlier one is in, or has been read from memory.
  const bool is_read = request.opcode == Opcode::read;
  const bool is_write = request.opcode == Opcode::write;
  if (!is_read && (is_write ? unanswered_ : unanswered_reads_) != 0) {
    request.flags |= SendFlags::fenced;
  }
  const Errc code = sends_->post_request(request);
  if (code == Errc::none) {
    entry.completion_id = sends_->id_of_last_request();
    for (const Slice& slice : request.local.slices()) {
      entry.bytes += slice.size();
    }
    request_bytes_ += entry.bytes;
    words_used_ += entry.word_offset ? 1 : 0;
    unanswered_ += is_write ? 0 : 1;
    unanswered_reads_ += is_read ? 1 : 0;
    last_write_ = is_read ? last_write_ : sends_->posted();
  }
  return code;
}

// By id, since SoftiWARP reports a read after the requests behind it.
void ChannelCore::on_request_completed(std::uint64_t completion_id) noexcept {
  const auto found = std::ranges::find(requests_, completion_id, &Request::completion_id);
  if (found == requests_.end()) {
    return;
  }
  request_bytes_ -= found->bytes;
  unanswered_ -= found->opcode == Opcode::write ? 0 : 1;
  unanswered_reads_ -= found->opcode == Opcode::read ? 1 : 0;
  if (found->word_offset) {
    std::memcpy(&found->word, words_.bytes().data() + *found->word_offset, word_size);
    last_word_ = found->word;
  }
  finish_request(found);
}

void ChannelCore::finish_request(const std::deque<Request>::iterator& request) noexcept {
  request->is_done = true;
  if (kind_ == Kind::passive) {
    requests_.erase(request);
  }
}

std::optional<ChannelCore::Request> ChannelCore::take_finished() noexcept {
  if (requests_.empty() || !requests_.front().is_done) {
    return std::nullopt;
  }
  const Request request = requests_.front();
  requests_.pop_front();
  advanced_ = true;
  return request;
}

Errc ChannelCore::try_finish_last() noexcept {
  const Errc code = sends_->confirm(last_write_);
  const bool is_under_way = !requests_.empty() && requests_.back().number + 1 == next_request_;
  return code == Errc::none && is_under_way ? Errc::queue_full : code;
}

bool ChannelCore::abandon(Errc cause) noexcept {
  has_abandoned_ = true;
  if (cause == Errc::timed_out) {
    fail(base::error_from([] {
      return Error(Errc::timed_out, "wait for a request",
                   "it was given up, and only closing the channel takes its memory back");
    }));
  }
  return cause == Errc::timed_out || !is_drained_;
}

void ChannelCore::set_placing(bool is_placing) noexcept {
  is_placing_ = is_placing;
  if (!is_placing && !unfetched_.empty()) {
    was_called_.store(false, std::memory_order_relaxed);  // So that the next call fetches them.
  }
}

Errc ChannelCore::try_receive_into(const Buffer& buffer, std::uint64_t offset, Message& message) noexcept
    try {
  if (!buffer || offset > buffer.bytes().size()) {
    return Errc::invalid_argument;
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
  const std::span target = buffer.bytes().subspan(offset, size);
  if (is_unfetched && (buffer.access() & fetch_rights_) != fetch_rights_) {
    is_placing_ = false;
    fetch_offers();
  } else if (is_unfetched && !broken_ && stage_ == Stage::open && sends_->has_room()) {
    if (const Errc code = sends_->post_read(buffer.slice(offset, size), unfetched_.front().source);
        code != Errc::none) {
      return code;
    }
    slot.bytes = target;
    fetching_.push(unfetched_.pop().slot);
  }
  if (!slot.is_whole) {
    return Errc::queue_full;
  }
  message = take_message();
  if (message.bytes().data() != target.data()) {
    std::ranges::copy(message.bytes(), target.begin());
    message.bytes_ = target;
  }
  return Errc::none;
} catch (...) {
  return base::current_errc();
}

}  // namespace verbena::detail
