#include "provider/software/datagram/inlets.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/logging.hpp"
#include "provider/software/queue_pair/receive_run.hpp"

namespace verbena::software {
namespace {

constexpr std::uint32_t shortest_stream = 64;
constexpr std::chrono::milliseconds longest_wait_for_receive{100};
constexpr std::uint32_t frames_per_turn = 32;

auto routing_header(const Envelope& envelope, std::size_t payload_size) noexcept {
  return RoutingHeader{.source = envelope.source_gid,
                       .destination = envelope.destination_gid,
                       .flow_label = envelope.flow_label,
                       .traffic_class = envelope.traffic_class,
                       .hop_limit = envelope.hop_limit,
                       .is_over_udp = envelope.is_over_udp}
      .encode(payload_size);
}

Arrival arrival_from(const Envelope& envelope, std::size_t payload_size, Arrival arrival) noexcept {
  arrival.length = static_cast<std::uint32_t>(Inlets::routing_header_size + payload_size);
  arrival.has_routing_header = envelope.is_global;
  arrival.source_lid = envelope.source_lid;
  arrival.service_level = envelope.service_level;
  arrival.source_queue_pair = envelope.source;
  return arrival;
}

}  // namespace

void Inlets::add(const Envelope& envelope, std::shared_ptr<shm::Line> line) {
  line->claim();
  const auto earlier =
      std::ranges::find(inlets_, envelope, [](const auto& inlet) { return inlet->envelope; });
  if (earlier != inlets_.end()) {
    (*earlier)->later.push_back(std::move(line));
  } else {
    inlets_.push_back(std::unique_ptr<Inlet>(new Inlet{.envelope = envelope, .ring = Ring(std::move(line))}));
  }
}

bool Inlets::place(Engine& engine, const Envelope& envelope, std::span<const std::byte> payload,
                   Arrival arrival) noexcept {
  if (engine.is_cut_off()) [[unlikely]] {
    return true;
  }
  const Receive* const receive = engine.claim_receive();
  if (receive == nullptr) {
    return false;
  }
  arrival = arrival_from(envelope, payload.size(), arrival);
  if (arrival.length > receive->capacity) [[unlikely]] {
    base::log(LogLevel::warning,
              "queue pair {:#x} dropped a datagram: it has {} bytes with its 40-byte header, but the receive "
              "holds {}",
              engine.number(), arrival.length, receive->capacity);
    return true;
  }
  ++receives_used_;
  ++stream_length_;
  if (!engine.scatter(*receive, routing_header_size, payload) ||
      (envelope.is_global && !engine.scatter(*receive, 0, routing_header(envelope, payload.size()))))
      [[unlikely]] {
    engine.fail_receive(CompletionStatus::local_protection_error);
  } else {
    engine.complete_receive(arrival);
  }
  return true;
}

void Inlets::take(Engine& engine, const message::Datagram& datagram) noexcept {
  if (engine.is_ready() && datagram.key == key_ && datagram.payload.size() <= largest_datagram) {
    place(engine, datagram.envelope, datagram.payload,
          {.solicited = datagram.is_solicited,
           .has_immediate = datagram.has_immediate,
           .immediate = detail::swap_immediate(datagram.immediate)});
  }
}

bool Inlets::waits_for_receive(LinkHost& host) noexcept {
  if (stream_length_ >= shortest_stream && !waiting_until_) {
    waiting_until_ = Clock::now() + longest_wait_for_receive;
  } else if (waiting_until_ && Clock::now() >= *waiting_until_) {
    waiting_until_.reset();
    stream_length_ = 0;
  }
  host.wake_by(waiting_until_.value_or(Deadline::max()));
  return waiting_until_.has_value();
}

bool Inlets::serve(LinkHost& host, Inlet& inlet) {
  Engine& engine = host.engine();
  auto& frames = inlet.ring.frames;
  bool waits = false;
  for (std::uint32_t turn = 0; turn < frames_per_turn && engine.is_ready() && frames.has_frame() && !waits;
       ++turn) {
    const shm::Frame frame = frames.read();
    const bool is_wanted = frame.key == key_ && (frame.address == 0 || frame.address >= receptive_since_);
    waits = is_wanted &&
            !place(engine, inlet.envelope, frames.bytes_of(frame),
                   {.solicited = (frame.flags & shm::Frame::solicited) != 0,
                    .has_immediate = detail::has_immediate(detail::SendOpcode{frame.opcode}),
                    .immediate = frame.immediate}) &&
            waits_for_receive(host);
    if (!waits) {
      frames.pop(frame);
    }
  }
  end_turn(inlet);
  return !waits;
}

void Inlets::end_turn(Inlet& inlet) noexcept {
  auto& frames = inlet.ring.frames;
  if (frames.unreceipted() >= frames_per_turn || frames.owes_bulk_receipt()) {
    frames.write_receipt(0);
  }
  inlet.ring.doorbell.count_busy_poll();
}

bool Inlets::deliver_at_once(Engine& engine, Inlet& inlet, PollArray& array) noexcept {
  auto& frames = inlet.ring.frames;
  ReceiveRun run(engine, array, frames_per_turn);
  bool has_caught_up = false;
  while (run.has_room() && !has_caught_up) {
    const shm::Frame frame = frames.read();
    const bool is_embedded = frame.payload == shm::Payload::embedded;
    const std::uint32_t size = is_embedded ? frame.embedded_size : frame.bulk.size;
    std::byte* target = nullptr;
    if (frame.opcode != static_cast<std::uint8_t>(detail::SendOpcode::send) || frame.key != key_ ||
        frame.address != 0 || (frame.flags & shm::Frame::solicited) != 0 || size > largest_datagram ||
        !run.takes_send(routing_header_size + size, target)) [[unlikely]] {
      break;
    }
    const std::span payload(target + routing_header_size, size);
    if (!(is_embedded ? frames.unload_whole<shm::Payload::embedded, false>(frame, payload)
                      : frames.unload_whole<shm::Payload::bulk, false>(frame, payload))) [[unlikely]] {
      break;
    }
    if (inlet.envelope.is_global) {
      std::ranges::copy(routing_header(inlet.envelope, size), target);
    }
    run.report(arrival_from(inlet.envelope, size, {}));
    frames.advance(1);
    has_caught_up = !frames.has_frame();
  }
  if (run.count() == 0) [[unlikely]] {
    return false;
  }
  run.finish();
  receives_used_ += run.count();
  stream_length_ += run.count();
  if (has_caught_up && run.count() > 1 && stream_length_ >= shortest_stream) {
    gathering_.start();
  }
  end_turn(inlet);
  return true;
}

bool Inlets::progress(LinkHost& host) {
  return host.engine().is_ready() && serve_in_turn([&](Inlet& inlet) { return serve(host, inlet); });
}

bool Inlets::poll(LinkHost& host, PollArray& array) {
  Engine& engine = host.engine();
  return engine.is_ready() && !gathering_.goes_on() && serve_in_turn([&](Inlet& inlet) {
           return deliver_at_once(engine, inlet, array) || serve(host, inlet);
         });
}

template <typename Serve>
bool Inlets::serve_in_turn(Serve serve) {
  bool moved = false;
  bool has_ended_one = false;
  const std::size_t count = inlets_.size();
  for (std::size_t visited = 0, index = first_served_; visited < count; ++visited, ++index) {
    index = index < count ? index : 0;
    if (Inlet& inlet = *inlets_[index]; inlet.ring.frames.has_frame()) {
      first_served_ = index + 1;
      if (!serve(inlet)) {
        break;
      }
      moved = true;
      has_ended_one |= inlet.ring.line->has_hung_up();
    }
  }
  if (has_ended_one) {
    sweep();
  }
  return moved;
}

void Inlets::sweep() {
  for (const auto& inlet : inlets_) {
    if (inlet->ring.line->take_missed_rings() != 0) {
      on_ring();
    }
  }
  for (std::unique_ptr<Inlet>& inlet : inlets_) {
    while (inlet && inlet->ring.line->has_hung_up() && !inlet->ring.frames.has_frame()) {
      inlet->ring.doorbell.stop();
      if (inlet->later.empty()) {
        inlet.reset();
      } else {
        inlet->ring = Ring(std::move(inlet->later.front()));
        inlet->later.pop_front();
      }
    }
  }
  std::erase(inlets_, nullptr);
}

void Inlets::drop_all() {
  receptive_since_ = datagram_time();
  for (bool has_more = true; std::exchange(has_more, false); sweep()) {
    for (const auto& inlet : inlets_) {
      auto& frames = inlet->ring.frames;
      for (std::uint32_t turn = 0; turn < shm::request_frames && frames.has_frame(); ++turn) {
        frames.pop(frames.read());
      }
      frames.write_receipt(0);
      has_more |= !inlet->later.empty() && inlet->ring.line->has_hung_up();
    }
  }
}

void Inlets::start(const Engine& engine) {
  receives_seen_ = engine.receives_posted();
  receives_used_ = stream_length_ = 0;
  waiting_until_.reset();
  drop_all();
}

void Inlets::on_receives_posted(const Engine& engine) {
  const bool had_none = std::exchange(receives_seen_, engine.receives_posted()) == receives_used_;
  waiting_until_.reset();
  if (had_none && stream_length_ < shortest_stream && !engine.claims_one_by_one()) {
    drop_all();
  }
}

bool Inlets::arm(const Engine& engine, const Waker& message) {
  const bool takes_more = engine.is_ready() && !waiting_until_;
  bool has_work = false;
  for (const auto& inlet : inlets_) {
    inlet->ring.doorbell.arm(
        0, {.waker = takes_more ? message : Waker(), .reached = inlet->ring.frames.consumed()}, {});
    has_work |= takes_more && inlet->ring.frames.has_frame();
  }
  return !has_work;
}

void Inlets::disarm() noexcept {
  for (const auto& inlet : inlets_) {
    inlet->ring.doorbell.disarm();
  }
}

// The rings of all senders have one token, so one that has come is put down to any that has rung.
void Inlets::on_ring() noexcept {
  const auto found = std::ranges::find_if(
      inlets_, [](const auto& inlet) { return inlet->ring.doorbell.has_rung(Waker::Kind::message); });
  if (found != inlets_.end()) {
    (*found)->ring.doorbell.note_ring(Waker::Kind::message);
  }
}

void Inlets::on_quiet() noexcept {
  stream_length_ = waiting_until_ ? stream_length_ : 0;
  for (const auto& inlet : inlets_) {
    inlet->ring.frames.write_receipt(0);  // So that its sender can give the pages back.
  }
}

void Inlets::stop() noexcept {
  for (const auto& inlet : inlets_) {
    inlet->ring.doorbell.stop();
  }
}

}  // namespace verbena::software
