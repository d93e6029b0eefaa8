#include "provider/software/datagram/datagram_queue_pair.hpp"

#include <fmt/format.h>

#include "base/thread.hpp"
#include "provider/software/datagram/exchange.hpp"
#include "provider/software/shm/rendezvous.hpp"

namespace verbena::software {
namespace {

std::string group_name(const Gid& group) {
  return fmt::format("{:016x}{:016x}",
                     base::load<std::uint64_t>(reinterpret_cast<const std::byte*>(group.data())),
                     base::load<std::uint64_t>(reinterpret_cast<const std::byte*>(&group[8])));
}

/// InfiniBand's global routing header, which has the layout of IPv6's.
auto routing_header(Host source, const Gid& destination, std::size_t payload_size) noexcept {
  constexpr std::uint32_t version = 6U << 28U;
  constexpr std::size_t transport_headers = 24;  // With the checksum.
  constexpr std::byte next_header{0x1b};
  std::array<std::byte, DatagramQueuePair::routing_header_size> bytes{};
  base::store(bytes.data(), version);
  base::store(&bytes[4], static_cast<std::uint16_t>(payload_size + transport_headers));
  bytes[6] = next_header;
  bytes[7] = std::byte{1};
  std::memcpy(&bytes[8], source.gid().data(), sizeof(Gid));
  std::memcpy(&bytes[24], destination.data(), sizeof(Gid));
  return bytes;
}

}  // namespace

base::Descriptor join_multicast(const Gid& group, std::uint32_t queue_pair) {
  return shm::join_group(group_name(group), queue_pair);
}

std::shared_ptr<DatagramQueuePair> DatagramQueuePair::create(provider::QueuePairSetup setup,
                                                             std::uint32_t number, Service service) {
  auto queue_pair = base::make_owned<DatagramQueuePair>(std::move(setup), number, std::move(service));
  queue_pair->engine_.listen_to_shared_receives({});
  DatagramExchange::get().add(number, queue_pair);
  return queue_pair;
}

DatagramQueuePair::DatagramQueuePair(provider::QueuePairSetup setup, std::uint32_t number, Service service)
    : setup_(std::move(setup)), number_(number), engine_(setup_, number, std::move(service)) {
  engine_.set_terms({.capabilities = {.immediate_data = true}});
}

void DatagramQueuePair::set_key(std::uint32_t key) noexcept {
  const base::Held lock(lock_);
  key_ = key;
}

void DatagramQueuePair::start() noexcept {
  const base::Held lock(lock_);
  engine_.start();
}

void DatagramQueuePair::flush() noexcept {
  const base::Held lock(lock_);
  engine_.end(std::nullopt);
}

void DatagramQueuePair::reset() noexcept {
  const base::Held lock(lock_);
  engine_.reset();
  has_left_.clear();
}

void DatagramQueuePair::admit(Posts posts) noexcept {
  const base::Held lock(lock_);
  engine_.admit(posts);
}

// NOLINTNEXTLINE(bugprone-exception-escape): the exchange exists, since create().
void DatagramQueuePair::leave() noexcept {
  // An adapter has sent a datagram within microseconds, so programs post and leave. Here the first to a
  // process waits for a link. The exchange gives up on a stalled one before this limit.
  base::poll_with_backoff(Clock::now() + std::chrono::seconds(2), [this] {
    const base::Held lock(lock_);
    return !engine_.is_ready() || engine_.done() == engine_.sent();
  });
  DatagramExchange::get().remove(number_, *this);
}

std::uint32_t DatagramQueuePair::free_send_slots() noexcept {
  const base::Held lock(lock_);
  return engine_.free_send_slots();
}

PostResult DatagramQueuePair::post_receives(const detail::ReceiveWr* chain) noexcept {
  const base::Held lock(lock_);
  return engine_.post_receives(chain);
}

Errc DatagramQueuePair::post_send(const detail::SendWr& request, const DatagramPath& path,
                                  std::uint32_t number, std::uint32_t key) {
  constexpr std::uint32_t use_own_key = 1U << 31U;
  const std::uint64_t length = provider::total_length(request);
  if (length > DatagramHeader::max_payload) {
    return Errc::message_too_large;
  }
  std::vector<QueuePairAddress> destinations;
  if (number == DatagramPath::multicast) {
    for (const std::uint32_t member : shm::members_of(group_name(path.gid))) {
      destinations.push_back({.number = member, .host = Host::local()});
    }
  } else if (path.host) {
    destinations.push_back({.number = number, .host = *path.host});
  }
  std::vector<std::byte> datagram(DatagramHeader::size + length);
  const SendFlags flags{request.flags};
  DatagramHeader header{.source = number_,
                        .immediate = detail::swap_immediate(request.immediate),
                        .flags = (detail::has_immediate(request.opcode) ? DatagramHeader::has_immediate : 0) |
                                 (has(flags, SendFlags::solicited) ? DatagramHeader::is_solicited : 0) |
                                 (path.is_global ? DatagramHeader::is_global : 0),
                        .gid = path.gid};

  // It reports the request once every copy has left, whenever and wherever that is, but not under our lock.
  struct Report {
    Report() = default;
    Report(const Report&) = delete;
    Report& operator=(const Report&) = delete;
    ~Report() {
      if (const auto alive = queue_pair.lock()) {
        alive->on_sent(position);
      }
    }
    std::weak_ptr<DatagramQueuePair> queue_pair;
    Position position = 0;
  };
  const auto report = std::make_shared<Report>();
  {
    const base::Held lock(lock_);
    has_left_.resize(engine_.sent() - engine_.done() + 1, false);
    if (const PostResult posted = engine_.post_sends(&request); !posted || !engine_.is_ready()) {
      return posted.code();
    }
    const Request* queued = engine_.next_request();
    if (queued == nullptr || !engine_.gather(*queued, 0, std::span(datagram).subspan(DatagramHeader::size))) {
      engine_.complete_until(engine_.sent());
      engine_.fail_request(engine_.sent(), CompletionStatus::local_protection_error);
      return Errc::none;
    }
    header.key = (key & use_own_key) != 0 ? key_ : key;
    report->queue_pair = weak_from_this();
    report->position = engine_.sent();
    engine_.mark_sent(*queued);
  }
  for (const QueuePairAddress& destination : destinations) {
    header.destination = destination.number;
    header.encode(datagram.data());
    DatagramExchange::get().send(number_, destination, datagram, report);
  }
  return Errc::none;
}

void DatagramQueuePair::on_sent(Position position) noexcept {
  const base::Held lock(lock_);
  if (!engine_.is_ready() || position - engine_.done() >= has_left_.size()) {
    return;
  }
  has_left_[position - engine_.done()] = true;
  Position end = engine_.done();
  for (; !has_left_.empty() && has_left_.front(); ++end) {
    has_left_.pop_front();
  }
  engine_.complete_until(end);
}

void DatagramQueuePair::deliver(Host source, const DatagramHeader& header,
                                std::span<const std::byte> payload) noexcept {
  const base::Held lock(lock_);
  const Receive* receive = engine_.is_ready() && header.key == key_ ? engine_.claim_receive() : nullptr;
  if (receive == nullptr) {
    return;
  }
  const auto length = static_cast<std::uint32_t>(routing_header_size + payload.size());
  const bool is_global = (header.flags & DatagramHeader::is_global) != 0;
  if (length > receive->capacity) {
    fmt::memory_buffer why;
    fmt::format_to(std::back_inserter(why),
                   "the datagram has {} bytes with its 40-byte header, but the receive holds {}", length,
                   receive->capacity);
    engine_.fail_receive(CompletionStatus::local_length_error, {why.data(), why.size()});
  } else if (!engine_.scatter(receive->elements(), routing_header_size, payload) ||
             (is_global &&
              !engine_.scatter(receive->elements(), 0, routing_header(source, header.gid, payload.size())))) {
    engine_.fail_receive(CompletionStatus::local_protection_error);
  } else {
    engine_.complete_receive({.length = length,
                              .solicited = (header.flags & DatagramHeader::is_solicited) != 0,
                              .has_immediate = (header.flags & DatagramHeader::has_immediate) != 0,
                              .immediate = detail::swap_immediate(header.immediate),
                              .has_routing_header = is_global,
                              .source_lid = source.lid(),
                              .source_queue_pair = header.source});
  }
}

}  // namespace verbena::software
