#include "sockets/work_queues.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "verbs/write_ahead.hpp"

namespace verbena::sockets {
namespace {

constexpr std::uint32_t smallest_queue = 16;
constexpr std::uint32_t largest_queue = 65534;  // Counts wrap at 16 bits.
constexpr std::uint32_t largest_inline = 4096;

/// A send's id holds the count of requests up to it, and its tag.
constexpr unsigned count_shift = 32;

/// Both queues report to one completion queue.
std::uint32_t deepest_queue(const ConnectionId& id) {
  const DeviceLimits limits = id.device().limits();
  return std::min(limits.max_requests, limits.max_completions / 2);
}

std::uint32_t fit_queue(int wanted, std::uint32_t device_limit) {
  return std::min(
      {std::max(static_cast<std::uint32_t>(wanted), smallest_queue), device_limit, largest_queue});
}

/// Adapters tell neither their inline limit nor the true depth of a send queue, so the only way to find them
/// is to ask for less.
QueuePair create_queue_pair(const ConnectionId& id, const ProtectionDomain& domain,
                            QueuePairOptions options) {
  std::uint32_t& sends = options.sizes.sends.value();
  std::uint32_t& inline_bytes = options.sizes.inline_bytes.value();
  for (const std::uint32_t wanted_inline = inline_bytes;;) {
    try {
      return id.create_queue_pair(domain, options);
    } catch (const Error& error) {
      if (error.code() != Errc::invalid_argument ||
          (inline_bytes == sizeof(Slot) && sends <= smallest_queue)) {
        throw;
      }
      if (inline_bytes == sizeof(Slot)) {
        sends = std::max(sends / 2, smallest_queue);
        inline_bytes = wanted_inline;
      } else {
        inline_bytes = std::max<std::uint32_t>(inline_bytes / 2, sizeof(Slot));
      }
    }
  }
}

}  // namespace

std::uint32_t WorkQueues::credits_for(const ConnectionId& id, const Options& options) {
  return fit_queue(options[socket_option::receive_queue_size], deepest_queue(id) - spare_receives);
}

std::uint32_t WorkQueues::inbox_size(const ConnectionId& id, const Options& options) {
  constexpr std::uint32_t message_size = sizeof(Message);
  return id.capabilities().iwarp_framing ? (credits_for(id, options) + spare_receives) * message_size : 0;
}

WorkQueues::WorkQueues(const ConnectionId& id, const DeviceShare& share, const Options& options, Area inbox)
    : iwarp_(id.capabilities().iwarp_framing),
      credits_(static_cast<std::uint16_t>(credits_for(id, options))),
      send_slots_(fit_queue(options[socket_option::send_queue_size], deepest_queue(id))),
      receive_slots_(credits_ + spare_receives),
      unposted_(receive_slots_),
      inbox_(inbox),
      completions_(
          id.device(),
          {.capacity = send_slots_ + receive_slots_, .channel = share.channel, .context = id.context()}) {
  // Slots and iWARP's messages always travel inline, whatever the option says about data.
  const auto inline_bytes = std::clamp<std::uint32_t>(
      static_cast<std::uint32_t>(options[socket_option::inline_size]), sizeof(Slot), largest_inline);
  queue_pair_ = create_queue_pair(id, share.domain,
                                  {.send_completions = completions_,
                                   .sizes = {.sends = send_slots_,
                                             .receives = receive_slots_,
                                             .send_elements = 1,
                                             .receive_elements = 1,
                                             .inline_bytes = inline_bytes}});
  send_slots_ = std::min(send_slots_, queue_pair_.limits().sends);
  inline_size_ = std::min(inline_bytes, queue_pair_.limits().inline_bytes);
  prepare_methods();
  repost().throw_if_failed();
}

void WorkQueues::prepare_methods() {
  // SendWindow keeps each write within the peer's buffer, so the request itself gets no bounds.
  const SendRequest write_payload = write(Slice(), {.length = UINT64_MAX});
  const ReceiveRequest take_message =
      iwarp_ ? receive(Slice::raw(0, sizeof(Message), inbox_.key)) : receive();
  if (iwarp_) {
    std::vector chain(1 + longest_chain, verbena::send(Slice::raw(0, sizeof(Message), 0)));
    chain.front() = write_payload;
    send_ = queue_pair_.prepare_post_send(chain);
  } else {
    send_ = queue_pair_.prepare_post_send(write_payload.with_immediate(0));
  }
  receive_ = queue_pair_.prepare_post_receive(std::vector(repost_batch, take_message));
}

void WorkQueues::start(const Greeting& peer, const Capabilities& capabilities) noexcept {
  peer_may_place_ = peer.extended;
  places_ = peer.extended && (iwarp_ || capabilities.direct_write);
  confirms_delivery_ = capabilities.confirms_delivery;
}

bool WorkQueues::try_place(std::span<const std::byte> bytes, const Slot& target) const noexcept {
  return verbs::try_write_ahead(queue_pair_, bytes, {target.address, target.key, target.length});
}

/// For the request that has just been counted.
inline SendFlags WorkQueues::signal_if_due(SendFlags flags) noexcept {
  if (has(flags, SendFlags::signaled) || posted_ - signaled_ >= send_slots_ / 4) {
    signaled_ = posted_;
    flags |= SendFlags::signaled;
  }
  return flags;
}

/// Returns the id of the last of them, which carries `message`.
inline std::uint64_t WorkQueues::count_requests(std::uint32_t count, Message message,
                                                std::uint32_t tag) noexcept {
  posted_ += count;
  if (message.operation() == Operation::data) {
    data_end_ = posted_;
  }
  return (std::uint64_t{posted_} << count_shift) | tag;
}

Result WorkQueues::send(std::span<const std::byte> payload, std::uint32_t key, const Slot& target,
                        Message message, SendFlags flags, std::uint32_t tag) noexcept {
  const std::uint64_t id = count_requests(iwarp_ && !payload.empty() ? 2U : 1U, message, tag);
  flags = signal_if_due(flags);
  const SendFlags payload_flags = fits_inline(payload.size()) ? SendFlags::inlined : SendFlags::none;

  const StatefulWorkRequest first = send_.work_request(0);
  const StatefulSge source = first.sge(0);
  source.set_address(reinterpret_cast<std::uintptr_t>(payload.data()));
  source.set_length(static_cast<std::uint32_t>(payload.size()));
  source.set_local_key(key);
  first.rdma().set_remote_address(target.address);
  first.rdma().set_remote_key(target.key);
  if (iwarp_) [[unlikely]] {
    first.set_flags(payload_flags);
    first.set_id(id - (std::uint64_t{1} << count_shift));  // It is reported only if it fails.
    hold(message, flags, id);
    return payload.empty() ? post_held() : send_.execute(0, 1 + std::exchange(held_, 0)).code();
  }
  first.set_element_count(payload.empty() ? 0 : 1);
  first.set_flags(payload_flags | flags);
  first.set_immediate(message.word);
  first.set_id(id);
  return send_.execute().code();
}

Result WorkQueues::announce(const Slot& target, Message message, std::uint32_t tag,
                            bool more_follows) noexcept {
  if (!iwarp_ || !more_follows || held_ + 1 == longest_chain) {
    return send({}, 0, target, message, SendFlags::none, tag);
  }
  const std::uint64_t id = count_requests(1, message, tag);
  hold(message, signal_if_due(SendFlags::none), id);
  return {};
}

void WorkQueues::hold(Message message, SendFlags flags, std::uint64_t id) noexcept {
  const Message& kept = held_messages_[held_] = message;
  const StatefulWorkRequest request = send_.work_request(++held_);
  request.sge(0).set_address(reinterpret_cast<std::uintptr_t>(&kept.word));  // In this host's byte order.
  request.set_flags(SendFlags::inlined | flags);
  request.set_id(id);
}

Result WorkQueues::post_held() noexcept {
  return held_ == 0 ? Errc::none : send_.execute(1, std::exchange(held_, 0)).code();
}

Result WorkQueues::write_plainly(std::span<const std::byte> payload, std::uint32_t key, const Slot& target,
                                 std::uint32_t tag) noexcept {
  data_end_ = ++posted_;
  const SendFlags flags =
      signal_if_due(fits_inline(payload.size()) ? SendFlags::inlined : SendFlags::signaled);
  const Slice source = Slice::raw(reinterpret_cast<std::uintptr_t>(payload.data()), payload.size(), key);
  const SendRequest request = write(source, {target.address, target.key, payload.size()});
  return queue_pair_
      .post_send(request.with_flags(flags).with_id((std::uint64_t{posted_} << count_shift) | tag))
      .code();
}

Result WorkQueues::send_fence(const Slot& target, std::uint32_t tag) noexcept {
  fence_end_ = signaled_ = ++posted_;
  const RemoteBuffer nothing{target.address, target.key, 0};
  const SendRequest request = confirms_delivery_ ? write({}, nothing) : read({}, nothing);
  return queue_pair_.post_send(request.with_id((std::uint64_t{posted_} << count_shift) | tag).signaled())
      .code();
}

std::uint32_t WorkQueues::on_sent(const WorkCompletion& completion) noexcept {
  completed_ = static_cast<std::uint32_t>(completion.id() >> count_shift);
  return static_cast<std::uint32_t>(completion.id());
}

void WorkQueues::on_failed(const WorkCompletion& completion) noexcept {
  if (!completion.is_receive() && !std::exchange(has_failed_send_, true) && confirms_delivery_) {
    completed_ = static_cast<std::uint32_t>(completion.id() >> count_shift) - 1;
  }
}

WorkQueues::Arrival WorkQueues::on_received(const WorkCompletion& completion) noexcept {
  ++unposted_;
  Message message{};
  if (iwarp_) [[unlikely]] {
    if (completion.opcode() != Opcode::receive || completion.length() != sizeof message) [[unlikely]] {
      return {.violation = "it sent a message that is not a send of four bytes"};
    }
    std::memcpy(&message, inbox_.data + completion.id(), sizeof message);
    return {.message = message};
  }
  if (completion.opcode() != Opcode::receive_write_immediate) [[unlikely]] {
    return {.violation = "it sent a message that is not a write with immediate data"};
  }
  message.word = completion.immediate().value_or(0);
  if (message.operation() == Operation::data && message.value() != completion.length() &&
      (completion.length() != 0 || !peer_may_place_)) [[unlikely]] {
    return {.violation = "it announced more or fewer bytes than it wrote"};
  }
  return {.message = message};
}

Result WorkQueues::repost() noexcept {
  while (unposted_ != 0) {
    const std::uint32_t count = std::min(unposted_, repost_batch);
    // Receives complete in order, so the inbox is a ring.
    for (std::uint32_t index = 0; iwarp_ && index < count; ++index) {
      const std::uint64_t offset = next_receive_ * sizeof(Message);
      next_receive_ = (next_receive_ + 1) % receive_slots_;
      const StatefulReceiveRequest request = receive_.work_request(index);
      request.set_id(offset);
      request.sge(0).set_address(inbox_.slot().address + offset);
    }
    if (const PostResult posted = receive_.execute(0, count); !posted) {
      return posted.code();
    }
    unposted_ -= count;
  }
  return {};
}

}  // namespace verbena::sockets
