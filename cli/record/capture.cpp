#include "record/capture.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <variant>

#include "record/management.hpp"

namespace verbena::cli {
namespace {

using activity::Service;

std::optional<roce::Syndrome> refusal_behind(CompletionStatus status) noexcept {
  switch (status) {
    case CompletionStatus::remote_invalid_request:
      return roce::Syndrome::invalid_request;
    case CompletionStatus::remote_access_error:
      return roce::Syndrome::remote_access_error;
    case CompletionStatus::remote_operation_error:
      return roce::Syndrome::remote_operation_error;
    case CompletionStatus::receiver_not_ready:
      return roce::Syndrome::receiver_not_ready;
    default:
      return std::nullopt;
  }
}

}  // namespace

const Capture::Exchange& Capture::Direction::begin(const activity::Message& message,
                                                   const activity::Sequence& sequence) noexcept {
  latest = {.message = message,
            .mtu = std::max(sequence.mtu, 1U),
            .psn = sequence.first_psn + packets,
            .msn = latest.msn + 1};
  packets += latest.packets();  // A read takes the PSNs of its response.
  return latest;
}

void Capture::take(const Entry& entry) {
  if (!file_.output().has_ended()) {
    std::visit([&](const auto& what) { this->on(entry, what); }, entry.activity.what);
  }
}

void Capture::on(const Entry& entry, const activity::Unmade& /*unmade*/) {
  traffic_.erase(entry.queue_pair->key);
}

void Capture::on(const Entry& entry, const activity::Connected& /*connected*/) {
  traffic_.erase(entry.queue_pair->key);
}

void Capture::on(const Entry& entry, const activity::Path& path) {
  paths_[{entry.process, path.device, path.number}] = path;
}

void Capture::on(const Entry& entry, const activity::Started& started) {
  const Ledger::QueuePair& queue_pair = *entry.queue_pair;
  Traffic& traffic = traffic_[queue_pair.key];
  roce::Flow flow = queue_pair.flow;
  if (flow.service == Service::datagram) {
    if (started.message.length > started.sequence.mtu) {
      return;  // There is no such packet.
    }
    const activity::Path& path = paths_[{entry.process, queue_pair.device, started.message.address >> 32U}];
    flow.source = path.local;
    flow.destination = path.remote;
    flow.destination_queue_pair = static_cast<std::uint32_t>(started.message.address);
    datagram_senders_.insert(flow.source_queue_pair);
  }
  if (started.piece.offset == 0) {
    Exchange exchange = traffic.out.begin(started.message, started.sequence);
    exchange.position = started.position;
    exchange.messages_before = queue_pair.messages_sent;
    if (flow.service == Service::reliable) {
      traffic.unanswered.push_back(exchange);
    }
  }
  write_request(entry, flow, traffic.out.latest, started.piece);
}

void Capture::on(const Entry& entry, const activity::Finished& finished) {
  std::deque<Exchange>& unanswered = traffic_[entry.queue_pair->key].unanswered;
  if (unanswered.empty() || unanswered.front().position != finished.position) {
    return;  // It never left, or gets no answer.
  }
  const Exchange& exchange = unanswered.front();
  const roce::Flow& flow = entry.queue_pair->flow;
  if (finished.status == CompletionStatus::success) {
    write_response(entry, flow, exchange, finished.piece);
    if (exchange.message.has_response() &&
        finished.piece.offset + finished.piece.size < exchange.message.length) {
      return;
    }
  } else if (const std::optional<roce::Syndrome> refusal = refusal_behind(finished.status)) {
    write(entry, roce::acknowledgement(flow.reversed(), exchange.psn, *refusal, exchange.msn - 1));
  }
  unanswered.pop_front();
}

void Capture::on(const Entry& entry, const activity::Arrived& arrived) {
  roce::Flow flow = entry.queue_pair->flow.reversed();
  if (entry.queue_pair->peer || datagram_senders_.contains(arrived.source)) {
    return;
  }
  if (flow.service == Service::datagram) {
    flow = {Service::datagram, arrived.remote, arrived.local, arrived.source, arrived.queue_pair};
  }
  Direction& in = traffic_[entry.queue_pair->key].in;
  const bool has_response = arrived.message.has_response();
  if (arrived.piece.offset == 0) {
    in.begin(arrived.message, arrived.sequence);
  }
  if (arrived.piece.offset == 0 || !has_response) {
    write_request(entry, flow, in.latest, arrived.piece);
  }
  if (flow.service == Service::reliable &&
      (has_response || arrived.piece.offset + arrived.piece.size == arrived.message.length)) {
    write_response(entry, flow, in.latest, arrived.piece);
  }
}

void Capture::on(const Entry& entry, const activity::ReceiveMissed& missed) {
  const Ledger::QueuePair& queue_pair = *entry.queue_pair;
  if (queue_pair.flow.service != Service::reliable) {
    return;
  }
  const Direction& in = traffic_[queue_pair.key].in;
  Exchange refused{.psn = missed.first_psn + in.packets, .msn = in.latest.msn + 1};
  if (const auto peer = queue_pair.peer ? traffic_.find(*queue_pair.peer) : traffic_.end();
      peer != traffic_.end()) {
    const std::deque<Exchange>& unanswered = peer->second.unanswered;
    const auto found = std::ranges::find_if(unanswered, [&](const Exchange& one) {
      return one.message.uses_receive() && one.messages_before == queue_pair.messages_received;
    });
    refused = found != unanswered.end() ? *found : refused;
  }
  write(entry, roce::acknowledgement(queue_pair.flow, refused.psn, roce::Syndrome::receiver_not_ready,
                                     refused.msn - 1));
}

void Capture::on(const Entry& entry, const activity::Managed& managed) {
  const roce::Flow outward{
      managed.service, managed.local, managed.remote,
      managed.is_over_mpa ? Ledger::number_over_mpa(managed.local, managed.remote) : managed.queue_pair,
      managed.is_over_mpa ? Ledger::number_over_mpa(managed.remote, managed.local) : managed.peer};
  const roce::Flow ends = managed.is_own ? outward : outward.reversed();
  const std::tuple name(managed.kind, ends.source.port, ends.destination.port);
  if (managed.is_own) {
    on_their_way_.insert(name);
  } else if (on_their_way_.erase(name) != 0) {
    return;
  }
  write(entry, roce::management(ends, managed, entry.activity.data, management_psn_++));
}

template <typename MakeFrame>
void Capture::write_segments(const Entry& entry, const Exchange& exchange, activity::Piece piece,
                             MakeFrame make_frame) {
  const std::string_view data = entry.activity.data;
  std::uint32_t done = 0;
  do {
    const std::uint32_t offset = piece.offset + done;
    const std::uint32_t size = std::min(exchange.mtu, piece.size - done);
    write(entry,
          make_frame(roce::Segment{.psn = exchange.psn + (offset / exchange.mtu),
                                   .is_first = offset == 0,
                                   .is_last = offset + size == exchange.message.length,
                                   .size = size,
                                   .kept = data.substr(std::min<std::size_t>(done, data.size()), size)}));
    done += size;
  } while (done != piece.size);
}

void Capture::write_request(const Entry& entry, const roce::Flow& flow, const Exchange& exchange,
                            activity::Piece piece) {
  const auto make_frame = [&](const roce::Segment& segment) {
    return roce::request(flow, exchange.message, segment);
  };
  if (exchange.message.has_response()) {
    write(entry, make_frame({.psn = exchange.psn}));
  } else {
    write_segments(entry, exchange, piece, make_frame);
  }
}

void Capture::write_response(const Entry& entry, const roce::Flow& flow, const Exchange& exchange,
                             activity::Piece piece) {
  const roce::Flow back = flow.reversed();
  if (exchange.message.is_atomic()) {
    std::uint64_t original = 0;
    std::memcpy(&original, entry.activity.data.data(), std::min(sizeof original, entry.activity.data.size()));
    write(entry, roce::atomic_response(back, exchange.psn, original, exchange.msn));
  } else if (exchange.message.has_response()) {
    write_segments(entry, exchange, piece, [&](const roce::Segment& segment) {
      return roce::read_response(back, segment, exchange.msn);
    });
  } else {
    write(entry, roce::acknowledgement(back, exchange.psn + exchange.packets() - 1, roce::Syndrome::ack,
                                       exchange.msn));
  }
}

void Capture::write(const Entry& entry, const roce::Frame& frame) {
  file_.add(began_ + (entry.activity.time - began_steadily_), frame);
}

}  // namespace verbena::cli
