#include "sockets/connection.hpp"

#include <bit>
#include <utility>

#include "base/copy.hpp"
#include "base/errors.hpp"
#include "base/logging.hpp"

namespace verbena::sockets {
namespace {

constexpr std::uint32_t small_send_ring = 2 << 10;
/// Bulk data goes in pieces, so that the peer copies one out while this side copies the next in.
constexpr std::uint32_t largest_message = 32 << 10;
/// On iWARP each piece may cost a system call at both ends, and TCP overlaps the copies by itself.
constexpr std::uint32_t largest_iwarp_message = 128 << 10;
/// A peer that copies straight into the receive ring is slowed by lines that are still in this core's cache.
/// So a stream from it goes round a ring that outgrows the cache, unless the option asks for less than is
/// usual.
constexpr std::uint32_t usual_receive_ring = 256 << 10;
constexpr std::uint32_t streaming_receive_ring = 1 << 20;
/// Less than this may wait to be merged with later writes.
constexpr std::uint32_t small_write = 1 << 10;

constexpr Access peer_writes = Access::local_write | Access::remote_write;
constexpr bool host_is_big_endian = std::endian::native == std::endian::big;

/// The slots, and then the mappings, in cache lines of their own.
std::uint32_t size_of_tables(std::uint16_t mappings) noexcept {
  constexpr std::size_t line = 64;
  return static_cast<std::uint32_t>((sizeof(SlotTable) + (mappings * sizeof(Mapping)) + line - 1) / line *
                                    line);
}

Area area_of(const MemoryRegion& region, std::uint32_t key) {
  return {.data = region.data(), .size = static_cast<std::uint32_t>(region.size()), .key = key};
}

}  // namespace

/// Offsets in the one region that every connection has.
struct Connection::Layout {
  Layout(const ConnectionId& id, const Options& options)
      : send_limit(static_cast<std::uint32_t>(options[socket_option::send_buffer_size])),
        receive_limit(static_cast<std::uint32_t>(options[socket_option::receive_buffer_size])),
        receive_size(std::min(receive_limit, small_receive_ring)),
        send_size(std::min(send_limit, small_send_ring)),
        inbox_size(WorkQueues::inbox_size(id, options)),
        receive_ring(size_of_tables(options.mappings)) {}

  std::uint32_t send_limit;
  std::uint32_t receive_limit;
  std::uint32_t receive_size;
  std::uint32_t send_size;
  std::uint32_t inbox_size;
  std::uint32_t receive_ring;
  std::uint32_t send_ring = receive_ring + receive_size;
  std::uint32_t inbox = send_ring + send_size;
  std::uint32_t end = inbox + inbox_size;
};

Connection::Connection(const ConnectionId& id, const DeviceShare& share, const Options& options)
    : Connection(id, share, options, Layout(id, options)) {}

Connection::Connection(const ConnectionId& id, const DeviceShare& share, const Options& options,
                       const Layout& layout)
    : domain_(share.domain),
      memory_(domain_.allocate(layout.end, {.access = peer_writes})),
      small_send_ring_{memory_.data() + layout.send_ring, layout.send_size, memory_.local_key()},
      send_limit_(layout.send_limit),
      receive_limit_(layout.receive_limit),
      largest_message_(id.capabilities().iwarp_framing ? largest_iwarp_message : largest_message),
      queues_(id, share, options, {memory_.data() + layout.inbox, layout.inbox_size, memory_.local_key()}),
      protocol_({memory_.data() + layout.receive_ring, layout.receive_size, memory_.remote_key()},
                queues_.credits()),
      ring_(small_send_ring_),
      no_delay_(options[socket_option::no_delay]),
      placement_{
          .table = {reinterpret_cast<const Mapping*>(memory_.data() + sizeof(SlotTable)), options.mappings}} {
  protocol_.takes_mappings = options.mappings != 0;
}

ConnectionParameters Connection::parameters() const {
  const Greeting greeting{.big_endian = host_is_big_endian,
                          .extended = true,
                          .credits = queues_.credits(),
                          .table = {memory_.address(), memory_.remote_key(), slot_count},
                          .first_buffer = protocol_.incoming.first_buffer(),
                          .mappings = static_cast<std::uint16_t>(placement_.table.size())};
  const std::uint8_t reads = queues_.is_iwarp() ? 1 : 0;  // iWARP may open and close with an empty read.
  return {.private_data = greeting.encode(), .initiator_depth = reads, .responder_resources = reads};
}

void Connection::start(const Greeting& peer, const Capabilities& capabilities, bool is_server) noexcept {
  queues_.start(peer, capabilities);
  awaits_client_ = is_server && queues_.is_iwarp();
  protocol_.start(peer, *reinterpret_cast<SlotTable*>(memory_.data()), !queues_.is_iwarp());
}

void Connection::check(Result result) noexcept {
  if (!result && !has_failed()) [[unlikely]] {
    failure_ = result.code();
  }
}

void Connection::apply(PollResult polled) noexcept {
  if (polled.code() != Errc::timed_out && polled.code() != Errc::interrupted) {
    check(polled.code());
  }
  for (const WorkCompletion& completion : batch().first(polled.count())) {
    // Messages that arrived may be reported after a failed send, so only a violation ends the reading.
    if (!completion.is_success()) [[unlikely]] {
      queues_.on_failed(completion);
      check(Errc::connection_reset);
      continue;
    }
    if (violation_ != nullptr) [[unlikely]] {
      return;
    }
    if (!completion.is_receive()) [[unlikely]] {
      ring_.free_until(queues_.on_sent(completion));
      continue;
    }
    stop_awaiting_client();
    const WorkQueues::Arrival arrival = queues_.on_received(completion);
    violation_ = arrival.violation != nullptr ? arrival.violation : protocol_.on_message(arrival.message);
    if (violation_ != nullptr) [[unlikely]] {
      failure_ = Errc::protocol_error;
    }
  }
}

// After any other failure, a post may have been refused or a completion skipped.
void Connection::on_all_reported() noexcept {
  if (violation_ == nullptr && (failure_ == Errc::none || failure_ == Errc::connection_reset)) {
    queues_.on_all_reported();
  }
}

// It ends however fast the peer sends, since receives are posted again only by transmit().
bool Connection::drain() noexcept {
  for (bool any = false;; any = true) {
    const PollResult polled = completions().poll(batch_);
    apply(polled);
    if (polled.count() < batch_.size()) {
      return any || polled.count() != 0;
    }
  }
}

Connection::Taken Connection::take(std::span<std::byte> buffer) noexcept {
  if (overflow_unread_ != 0) [[unlikely]] {
    return {.count = take_overflow(buffer), .freed_buffer = false};
  }
  const std::span<const std::byte> front = protocol_.incoming.front();
  const std::size_t count = std::min(front.size(), buffer.size());
  base::copy_bytes(buffer.data(), front.data(), count);
  return {.count = count, .freed_buffer = protocol_.incoming.consume(count)};
}

std::size_t Connection::peek(std::span<std::byte> buffer, std::size_t skip) const noexcept {
  std::size_t count = 0;
  const auto copy = [&](std::span<const std::byte> bytes) {
    const std::size_t skipped = std::min(skip, bytes.size());
    const std::size_t size = std::min(bytes.size() - skipped, buffer.size() - count);
    std::ranges::copy(bytes.subspan(skipped, size), buffer.subspan(count).begin());
    skip -= skipped;
    count += size;
  };
  copy(std::span(overflow_).last(overflow_unread_));
  for (ReceiveWindow ahead = protocol_.incoming; ahead.unread() != 0; ahead.consume(ahead.front().size())) {
    copy(ahead.front());
  }
  return count;
}

std::size_t Connection::take_overflow(std::span<std::byte> buffer) noexcept {
  const std::size_t count = std::min(overflow_unread_, buffer.size());
  std::copy_n(std::span(overflow_).last(overflow_unread_).begin(), count, buffer.begin());
  overflow_unread_ -= count;
  if (overflow_unread_ == 0) {
    overflow_ = std::vector<std::byte>();
  }
  return count;
}

/// Empties a full receive ring, so that a peer that is closing need not wait for this side's application.
/// That ends once there is room for a send buffer as large as the receive buffer. A receive buffer that was
/// set below the usual size is a strict limit.
void Connection::move_to_overflow() noexcept {
  ReceiveWindow& incoming = protocol_.incoming;
  if (!incoming.is_full() || receive_limit_ < usual_receive_ring || overflow_total_ >= receive_limit_) {
    return;
  }
  try {
    overflow_.reserve(overflow_.size() + incoming.unread());
  } catch (const std::bad_alloc&) {
    return;  // The peer waits for reads.
  }
  overflow_unread_ += incoming.unread();
  overflow_total_ += incoming.unread();
  while (incoming.unread() != 0) {
    const std::span<const std::byte> front = incoming.front();
    overflow_.insert(overflow_.end(), front.begin(), front.end());
    incoming.consume(front.size());
  }
}

std::size_t Connection::put(std::span<const std::byte> bytes, bool more_follows) noexcept {
  has_written_ = true;
  const bool places = queues_.can_place() && !queues_.fits_inline(bytes.size()) &&
                      (!more_follows || bytes.size() >= small_write);
  const std::size_t placed = places ? place(bytes) : 0;
  return placed != 0 ? placed : enqueue(bytes);
}

bool Connection::send_inline(std::span<const std::byte> bytes) noexcept {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  if (bytes.empty() || !queues_.fits_inline(bytes.size()) || has_unsent() || message_room(size) < size)
      [[unlikely]] {
    return false;
  }
  SendWindow& window = *protocol_.outgoing;
  check(queues_.send(bytes, 0, window.next(), Message::of(Operation::data, size), SendFlags::none,
                     ring_.sent()));
  window.take(size);  // Afterwards, while the message is on its way.
  has_written_ = true;
  return true;
}

/// Hands bytes straight to the link, for as long as the peer has room. That spares the copy to the send ring.
std::size_t Connection::place(std::span<const std::byte> bytes) noexcept {
  SendWindow& window = *protocol_.outgoing;
  send_data();
  if (is_iwarp() && protocol_.incoming.is_grant_due()) {
    send_grants(true);
  }
  std::size_t count = 0;
  while (count < bytes.size() && !has_unsent()) {
    const std::size_t left = bytes.size() - count;
    const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(left, message_room(left)));
    if (size == 0 || !queues_.try_place(bytes.subspan(count, size), window.next())) {
      break;
    }
    count += size;
    check(queues_.announce(window.take(size), Message::of(Operation::data, size), ring_.sent(),
                           count < bytes.size() && size < largest_message_));
    has_placed_ = true;
  }
  check(queues_.post_held());
  return count;
}

/// Copies to the send ring.
std::size_t Connection::enqueue(std::span<const std::byte> bytes) noexcept {
  if (bytes.size() > ring_.space() && can_grow()) [[unlikely]] {
    large_send_ring_ = try_allocate(send_limit_, Access::none);
    if (large_send_ring_) {
      ring_.move_to(area_of(large_send_ring_, large_send_ring_.local_key()));
    }
  }
  std::size_t count = 0;
  while (count < bytes.size() && ring_.space() != 0) {
    if (count != 0) {
      send_data();
    }
    count += ring_.put(bytes.subspan(count, std::min<std::size_t>(bytes.size() - count, largest_message_)));
  }
  return count;
}

MemoryRegion Connection::try_allocate(std::uint32_t size, Access access) noexcept {
  try {
    return domain_.allocate(size, {.access = access});
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "a socket goes on with small buffers: {}", error.what());
    out_of_memory_ = true;
    return {};
  }
}

void Connection::grow_receive_ring() noexcept {
  if (receive_limit_ > small_receive_ring && !out_of_memory_) {
    const bool may_stream = queues_.can_place() && !is_iwarp() && receive_limit_ >= usual_receive_ring;
    large_receive_ring_ =
        try_allocate(std::max(receive_limit_, may_stream ? streaming_receive_ring : 0), peer_writes);
    if (large_receive_ring_) {
      protocol_.incoming.add_large_ring(area_of(large_receive_ring_, large_receive_ring_.remote_key()),
                                        receive_limit_);
    }
  }
}

void Connection::transmit_pending() noexcept {
  ReceiveWindow& incoming = protocol_.incoming;
  while (discarding_ && incoming.unread() != 0) [[unlikely]] {
    incoming.consume(incoming.front().size());
  }
  if (queues_.is_repost_due()) {
    repost();
  }
  if (!can_send()) [[unlikely]] {
    return;
  }
  if (incoming.wants_large_ring()) [[unlikely]] {
    grow_receive_ring();
  }
  if (protocol_.peer_closing()) [[unlikely]] {
    move_to_overflow();
  }
  // On tcp a grant costs a packet, so in a dialogue it waits for the answer.
  if (incoming.is_grant_due() && !(has_placed_ && is_iwarp() && incoming.can_grant_wait())) [[unlikely]] {
    has_placed_ = false;
    send_grants(false);
  }
  // Data goes last. On tcp, a peer that reads it and dies with other bytes unread loses its receipt.
  send_data();
  if (ending_) [[unlikely]] {
    send_endings();
  }
}

void Connection::send_endings() noexcept {
  if (closing_ && queues_.can_send_control()) {
    send_control(*std::exchange(closing_, std::nullopt));
  }
  if (fin_queued_ != fin_sent_ && (!has_unsent() || protocol_.peer_closing()) && queues_.can_send_control()) {
    fin_sent_ = fin_queued_;
    send_control(fin_sent_ == Fin::shutdown ? Control::shutdown : Control::disconnect);
  }
  if (fence_ == Fence::queued && fin_queued_ == fin_sent_ &&
      static_cast<std::int32_t>(ring_.sent() - fence_position_) >= 0 && queues_.can_send_control()) {
    fence_ = Fence::sent;
    check(queues_.send_fence(protocol_.peer().table, ring_.sent()));
  }
}

bool Connection::report_blocked() noexcept {
  if (has_unsent() && !protocol_.peer_closing() && can_signal() &&
      !std::exchange(protocol_.flow.sent_blocked, true)) {
    send_control(Control::blocked);
  }
  return queues_.can_send_control();
}

void Connection::wake_peer(bool wants_more) noexcept {
  if (should_wake_peer() ||
      (wants_more && protocol_.flow.peer_blocked && !protocol_.incoming.is_full() && can_signal())) {
    protocol_.flow.awaits_grant |= needs_grant();
    protocol_.flow.peer_blocked = false;
    send_control(Control::wake);
  }
}

void Connection::queue_closing() noexcept {
  if (protocol_.peer().extended) {
    closing_ = Control{static_cast<std::uint32_t>(Control::closing) | protocol_.incoming.received()};
    has_queued_closing_ = true;
    ending_ = true;
  }
}

bool Connection::flush() noexcept {
  if (!has_written_ || protocol_.peer_closing() ||
      (confirms_delivery() && is_flushed() && fin_queued_ == fin_sent_)) {
    return true;
  }
  if (fence_ == Fence::none) {
    fence_ = Fence::queued;
    fence_position_ = ring_.sent() + ring_.unsent();
    ending_ = true;
    if (has_unsent()) {
      queue_closing();
    }
  }
  return fence_ == Fence::sent && queues_.has_fence_completed();
}

void Connection::repost() noexcept {
  if (!has_failed()) {
    check(queues_.repost());
  }
}

std::uint32_t Connection::message_room(std::size_t waiting) const noexcept {
  const SendWindow& window = *protocol_.outgoing;
  const bool holds_back = window.is_short_of_credits() && !no_delay_ && fin_queued_ == Fin::none &&
                          waiting < std::min(small_write, ring_.capacity() / 2);
  if (!can_send() || !queues_.can_send_data() || holds_back) [[unlikely]] {
    return 0;
  }
  return std::min(window.room(), largest_message_);
}

void Connection::send_data() noexcept {
  while (has_unsent()) {
    const std::uint32_t room = message_room(ring_.unsent());
    if (room == 0) {
      return;
    }
    const bool first_in_flight = ring_.in_flight() == 0;
    const Area payload = ring_.take(room);
    // Inline bytes are free once posted, so they need no completion unless others hold the ring before them.
    const bool freed_at_once = first_in_flight && queues_.fits_inline(payload.size);
    unsignaled_ += freed_at_once ? 0 : payload.size;
    const bool is_signaled = unsignaled_ > (signals_sparingly() ? ring_.capacity() / 4 : 0);
    unsignaled_ = is_signaled ? 0 : unsignaled_;
    check(queues_.send({payload.data, payload.size}, payload.key, protocol_.outgoing->take(payload.size),
                       Message::of(Operation::data, payload.size),
                       is_signaled ? SendFlags::signaled : SendFlags::none, ring_.sent()));
    if (freed_at_once) {
      ring_.free_until(ring_.sent());
    }
  }
}

void Connection::send_grants(bool data_follows) noexcept {
  const Greeting& peer = protocol_.peer();
  repost();
  while (protocol_.incoming.is_grant_due() && queues_.can_send_control() && can_send()) {
    const ReceiveWindow::Grant grant = protocol_.incoming.next_grant();
    const Slot slot = grant.slot.value_or(Slot()).in_byte_order(peer.big_endian);
    const auto payload = std::as_bytes(std::span(&slot, grant.slot ? 1 : 0));
    const Slot target{.address = peer.table.address + (grant.sequence % peer.table.length * sizeof slot),
                      .key = peer.table.key};
    const Message message = Message::of(Operation::grant, grant.limit);
    if (data_follows && queues_.try_place(payload, {target.address, target.key, sizeof slot})) {
      check(queues_.announce(target, message, ring_.sent(), true));
    } else {
      check(queues_.post_held());
      check(queues_.send(payload, 0, target, message, SendFlags::none, ring_.sent()));
    }
  }
}

void Connection::send_control(Control control) noexcept {
  const bool solicits =
      protocol_.peer().extended &&
      (control == Control::disconnect || control == Control::wake || control >= Control::closing);
  const SendFlags flags = SendFlags::signaled | (solicits ? SendFlags::solicited : SendFlags::none);
  check(queues_.send({}, 0, protocol_.peer().table, Message::of(control), flags, ring_.sent()));
  unsignaled_ = 0;
}

// A disconnect of the connection alone may not wake rdma-core's blocking read. To verbena it means a reset.
void Connection::prepare_abort() noexcept {
  stop_awaiting_client();
  if (!protocol_.peer().extended && can_send() && queues_.can_send_control()) {
    fin_sent_ = Fin::disconnect;
    send_control(Control::disconnect);
  }
}

std::optional<Error> Connection::own_error(std::string_view operation) const {
  if (violation_ != nullptr) {
    return Error(Errc::protocol_error, operation,
                 fmt::format("the peer broke the rsocket protocol: {}", violation_));
  }
  if (has_failed() && failure_ != Errc::connection_reset && failure_ != Errc::closed) {
    return Error(failure_, operation);
  }
  const std::optional<Error> error = queues_.queue_pair().error();
  if (!error) {
    return std::nullopt;
  }
  const bool failed_request = error->code().category() == completion_category();
  return Error(failed_request ? Errc::connection_reset : error->code(), operation, error->cause(),
               error->remedy());
}

bool Connection::can_trim() const noexcept {
  const bool spare_send_ring = large_send_ring_ && ring_.space() + unsignaled_ >= ring_.capacity();
  const bool spare_receive_ring = large_receive_ring_ && !protocol_.incoming.uses_large_ring();
  return out_of_memory_ || spare_send_ring || spare_receive_ring ||
         (has_large_target() && can_send() && !has_unsent());
}

void Connection::trim() noexcept {
  out_of_memory_ = false;
  if (large_send_ring_ && ring_.space() == ring_.capacity()) {
    ring_.move_to(small_send_ring_);
    large_send_ring_ = {};
  }
  if (!protocol_.incoming.uses_large_ring()) {
    protocol_.incoming.remove_large_ring();
    large_receive_ring_ = {};
  }
  // Only the sender can give back a buffer that it has been advertised.
  while (can_signal() && !has_unsent() && protocol_.outgoing->release_if_larger(small_receive_ring / 2)) {
    send_control(Control::release);
  }
  if (large_send_ring_ && unsignaled_ != 0 && can_signal()) {
    send_control(Control::wake);  // Its completion frees the ring for the next time.
  }
}

}  // namespace verbena::sockets
