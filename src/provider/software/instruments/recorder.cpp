#include "provider/software/instruments/recorder.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/bytes.hpp"
#include "provider/software/connect/cm_id.hpp"
#include "provider/software/datagram/routing_header.hpp"
#include "provider/software/device.hpp"
#include "provider/software/instruments/releases.hpp"

namespace verbena::software {
namespace {

namespace activity = supervision::activity;
using activity::Operation;

activity::Endpoint endpoint_of(const SocketAddress& address) noexcept {
  return {.host = Host::of(address).address, .port = address.port()};
}

activity::Endpoint endpoint_of(const Gid& gid, const Host& otherwise) noexcept {
  return {.host = Host::from_gid(gid).value_or(otherwise).address};
}

const Device& device_behind(const Engine& engine) noexcept {
  return static_cast<const Device&>(*engine.send_completions().device());
}

activity::Sequence sequence_from(std::uint32_t first_psn, const Engine& engine) noexcept {
  constexpr std::uint32_t largest_mtu = 4096;
  const std::uint32_t mtu = engine.terms().path.mtu;
  return {.first_psn = first_psn, .mtu = mtu != 0 ? mtu : largest_mtu};
}

activity::Message message_of(const Request& request) noexcept {
  if (request.is(private_flags::local)) {
    return {.operation = Operation::local};
  }
  const bool is_atomic = detail::is_atomic(request.opcode());
  const bool invalidates = request.is(private_flags::invalidates);
  const bool has_immediate = detail::has_immediate(request.opcode());
  return {
      .address = request.remote_address,
      .compare_or_add = is_atomic ? request.compare_or_add() : 0,
      .swap = request.opcode() == detail::SendOpcode::compare_swap ? request.swap() : 0,
      .key = request.remote_key,
      .immediate = invalidates ? request.immediate
                               : base::reorder<std::endian::big>(has_immediate ? request.immediate : 0U),
      .length = request.length,
      .operation = invalidates ? Operation::send_with_invalidate : static_cast<Operation>(request.opcode()),
      .is_solicited = request.is(SendFlags::solicited)};
}

bool read_elements(const KeyTable& keys, std::span<const detail::Sge> elements, std::uint32_t offset,
                   std::span<std::byte> to) noexcept {
  return keys.for_each_piece(
      elements, offset, to.size(), Access::none,
      [next = to.data()](std::span<const std::byte> piece, const Registration& source) mutable {
        return source.copy_out(std::exchange(next, next + piece.size()), piece);
      });
}

/// The sender of a datagram is in its routing header, or else has only its LID.
void address_datagram(const happening::Received& received, activity::Arrived& arrived) noexcept {
  const Host& own = device_behind(received.engine).network().host;
  std::array<std::byte, RoutingHeader::size> bytes{};
  const bool has_header =
      received.arrival.has_routing_header &&
      read_elements(received.engine.receive_keys(), received.receive.elements(), 0, bytes);
  const RoutingHeader header = has_header ? RoutingHeader::decode(bytes.data()) : RoutingHeader();
  arrived.source = received.arrival.source_queue_pair;
  arrived.local = endpoint_of(header.destination, own);
  arrived.remote = endpoint_of(header.source, own.neighbour(received.arrival.source_lid).value_or(own));
}

}  // namespace

void Recorder::observe(const Happening& happening) noexcept {
  if (has_given_up_.load(std::memory_order_relaxed)) {
    return;
  }
  const int number = errno;
  const OwnHeapUse heap_use;
  try {
    std::visit([this](const auto& what) { this->on(what); }, happening);
  } catch (const std::exception& error) {
    // After a gap, every PSN and every arrow would be wrong.
    if (!has_given_up_.exchange(true)) {
      const base::CancellationGuard no_cancel;
      static_cast<void>(
          std::fprintf(stderr, "verbena: this process is not recorded from here on: %s\n", error.what()));
    }
  }
  errno = number;
}

void Recorder::send(const supervision::Activity::What& what, std::string data) const {
  uplink_.send(
      supervision::Activity{.time = Clock::now(), .what = what, .data = std::move(data)}.to_record());
}

template <typename What, typename Read>
void Recorder::send_pieces(What what, std::uint32_t length, Read read) const {
  constexpr std::uint32_t largest_piece = supervision::largest_packet / 2;  // A multiple of every MTU.
  const auto wanted = static_cast<std::uint32_t>(std::min<std::uint64_t>(length, payload_bytes_));
  std::uint32_t offset = 0;
  do {
    std::string data(std::min(wanted - offset, largest_piece), '\0');
    if (!data.empty() && !read(offset, std::as_writable_bytes(std::span(data)))) {
      data.clear();
    }
    what.piece = {.offset = offset,
                  .size = wanted - offset <= largest_piece ? length - offset : largest_piece};
    send(what, std::move(data));
    offset += what.piece.size;
  } while (offset != length);
}

void Recorder::on(const happening::Opened& /*opened*/) const {
  send(activity::Opened{}, program_invocation_short_name);
}

void Recorder::on(const happening::Raised& raised) const {
  send(activity::Raised{raised.status}, raised.name);
}

void Recorder::on(const happening::Injected& injected) const {
  send(activity::Injected{}, fmt::format("{}\n{}", injected.fault, injected.victim));
}

void Recorder::on(const happening::QueuePairMade& made) const {
  const bool is_datagram = dynamic_cast<const DatagramQueuePair*>(&made.queue_pair) != nullptr;
  const activity::Service connected =
      made.engine.is_reliable() ? activity::Service::reliable : activity::Service::unreliable;
  send(activity::Made{
      .object = reinterpret_cast<std::uintptr_t>(&made.engine),
      .device = reinterpret_cast<std::uintptr_t>(static_cast<const DeviceCore*>(&device_behind(made.engine))),
      .queue_pair = made.engine.number(),
      .service = is_datagram ? activity::Service::datagram : connected});
}

void Recorder::on(const happening::Unmade& unmade) const {
  send(activity::Unmade{reinterpret_cast<std::uintptr_t>(unmade.object)});
}

void Recorder::on(const happening::Connected& connected) const {
  send(activity::Connected{.queue_pair = connected.queue_pair,
                           .peer = connected.peer,
                           .local = endpoint_of(connected.local),
                           .remote = endpoint_of(connected.remote)});
}

void Recorder::on(const happening::PathMade& made) const {
  const Host& own = static_cast<const Device&>(made.device).network().host;
  const Envelope& envelope = made.path.envelope;
  send(activity::Path{
      .device = reinterpret_cast<std::uintptr_t>(&made.device),
      .number = made.number,
      .local = endpoint_of(envelope.source_gid, own),
      .remote = {.host = made.path.host ? made.path.host->address : envelope.destination_gid}});
}

void Recorder::on(const happening::StateChanged& change) const {
  send(activity::StateChanged{change.engine.number()},
       fmt::format("{}\n{}", name_of(change.engine.verbs_state()),
                   change.failure != nullptr ? change.failure->error.what() : ""));
}

void Recorder::on(const happening::Posted& posted) const {
  send(activity::Posted{.queue_pair = posted.engine.number(),
                        .position = posted.position,
                        .id = posted.request.id,
                        .message = message_of(posted.request)});
}

void Recorder::on(const happening::Started& started) const {
  const Engine& engine = started.engine;
  const activity::Message message = message_of(started.request);
  send_pieces(activity::Started{.queue_pair = engine.number(),
                                .position = started.position,
                                .message = message,
                                .sequence = sequence_from(engine.terms().path.first_sent_psn, engine),
                                .piece = {}},
              message.has_response() ? 0 : message.length,
              [&](std::uint32_t offset, std::span<std::byte> to) {
                return engine.gather(started.request, offset, to);
              });
}

void Recorder::on(const happening::Finished& finished) const {
  const Request& request = finished.request;
  const bool has_fetched = finished.status == CompletionStatus::success && message_of(request).has_response();
  send_pieces(activity::Finished{.queue_pair = finished.engine.number(),
                                 .position = finished.position,
                                 .status = finished.status,
                                 .piece = {}},
              has_fetched ? request.length : 0, [&](std::uint32_t offset, std::span<std::byte> to) {
                return finished.engine.gather(request, offset, to);
              });
}

void Recorder::on(const happening::ReceivePosted& posted) const {
  send(activity::ReceivePosted{posted.engine.number()});
}

void Recorder::on(const happening::ReceiveMissed& missed) const {
  send(activity::ReceiveMissed{missed.engine.number(), missed.engine.terms().path.first_expected_psn});
}

void Recorder::on(const happening::Received& received) const {
  const Engine& engine = received.engine;
  const Arrival& arrival = received.arrival;
  if (received.status == CompletionStatus::success && arrival.opcode == Opcode::receive) {
    const std::uint32_t start = arrival.source_queue_pair != 0 ? RoutingHeader::size : 0;
    const Operation operation = arrival.has_immediate ? Operation::send_with_immediate : Operation::send;
    activity::Arrived arrived{};
    arrived.queue_pair = engine.number();
    arrived.sequence = sequence_from(engine.terms().path.first_expected_psn, engine);
    arrived.message = {.immediate = arrival.invalidates ? arrival.immediate
                                                        : base::reorder<std::endian::big>(arrival.immediate),
                       .length = arrival.length - start,
                       .operation = arrival.invalidates ? Operation::send_with_invalidate : operation,
                       .is_solicited = arrival.solicited};
    if (start != 0) {
      address_datagram(received, arrived);
    }
    send_pieces(arrived, arrived.message.length, [&](std::uint32_t offset, std::span<std::byte> to) {
      return read_elements(engine.receive_keys(), received.receive.elements(), start + offset, to);
    });
  }
  send(activity::Received{.queue_pair = engine.number(),
                          .status = received.status,
                          .id = received.receive.id,
                          .length = arrival.length,
                          .is_shared = engine.shared_receives() != nullptr});
}

void Recorder::on(const happening::Served& served) const {
  const Engine& engine = served.engine;
  const detail::Sge& range = served.range;
  activity::Arrived arrived{};
  arrived.queue_pair = engine.number();
  arrived.sequence = sequence_from(engine.terms().path.first_expected_psn, engine);
  arrived.message = {.address = range.address,
                     .compare_or_add = served.compare_or_add,
                     .swap = served.swap,
                     .key = range.key,
                     .immediate = base::reorder<std::endian::big>(served.immediate),
                     .length = range.length,
                     .operation = static_cast<Operation>(served.opcode)};
  send_pieces(arrived, range.length, [&](std::uint32_t offset, std::span<std::byte> to) {
    if (arrived.message.is_atomic()) {
      std::memcpy(to.data(), &served.original, std::min(to.size(), sizeof served.original));
      return true;
    }
    const Registration* const target =
        engine.find_target(range.key, range.address, range.length, Access::none);
    return target != nullptr && target->copy_out(to.data(), {target->at(range.address + offset), to.size()});
  });
}

void Recorder::on(const happening::Managed& managed) const {
  constexpr std::array<std::uint16_t, 5> port_spaces{0x106, 0x106, 0x111, 0x13f, 0x002};  // By PortSpace.
  const CmId& id = managed.id;
  const Proposal& proposal = managed.is_own ? id.own() : id.peer();
  const activity::Service connected =
      proposal.is_reliable ? activity::Service::reliable : activity::Service::unreliable;
  send(activity::Managed{.queue_pair = id.own().queue_pair,
                         .peer = id.peer().queue_pair,
                         .local = endpoint_of(id.path().local),
                         .remote = endpoint_of(id.path().remote),
                         .port_space = port_spaces.at(static_cast<std::size_t>(id.setup().space)),
                         .reason = managed.message.reason,
                         .kind = managed.message.kind,
                         .is_own = managed.is_own,
                         .is_client = id.is_client(),
                         .is_over_mpa = managed.is_over_mpa,
                         .service = id.setup().is_datagram ? activity::Service::datagram : connected,
                         .first_psn = proposal.first_psn,
                         .datagram_key = proposal.datagram_key,
                         .mtu = proposal.path_mtu,
                         .responder_resources = proposal.parameters.responder_resources,
                         .initiator_depth = proposal.parameters.initiator_depth,
                         .retry_count = proposal.parameters.retry_count,
                         .receiver_not_ready_retries = proposal.parameters.receiver_not_ready_retries,
                         .ack_timeout = proposal.ack_timeout,
                         .shares_receives = proposal.shares_receives},
       {reinterpret_cast<const char*>(managed.private_data.data()), managed.private_data.size()});
}

}  // namespace verbena::software
