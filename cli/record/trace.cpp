#include "record/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>
#include <variant>

#include "json.hpp"

namespace verbena::cli {
namespace {

namespace phase {
constexpr char metadata = 'M';
constexpr char begin = 'B';
constexpr char end = 'E';
constexpr char whole = 'X';
constexpr char mark = 'i';
constexpr char counter = 'C';
constexpr char arrow_tail = 's';
constexpr char arrow_head = 'f';
}  // namespace phase

/// Tracks are shown by their ranks, and each queue pair has this many for its own.
constexpr std::uint64_t ranks_of_queue_pair = 1024;

std::pair<std::string_view, std::string_view> split_at_newline(std::string_view text) {
  const std::string_view first = text.substr(0, text.find('\n'));
  return {first, text.substr(std::min(text.size(), first.size() + 1))};
}

std::string arrow_name(std::uint32_t connection, std::uint32_t message) {
  return fmt::format(R"(,"id":"{:#x}{:08x}","bp":"e")", connection, message);
}

}  // namespace

Trace::Trace(std::string path) : output_(std::move(path)) {
  // With an event in front, each of the others brings its own comma.
  output_.append(R"([{"ph":"M","name":"process_name","pid":0,"args":{"name":"verbena run"}})");
  output_.flush();
}

void Trace::take(const Entry& entry) {
  if (!output_.has_ended()) {
    std::visit([&](const auto& what) { this->on(entry, what); }, entry.activity.what);
  }
}

void Trace::finish() {
  // Chrome draws a bar that has no end only as far as its track's last event.
  const supervision::Activity now{.time = supervision::Activity::Clock::now(), .what = {}};
  for (const auto& [key, tracks] : tracks_) {
    const Entry entry{.process = key.first, .activity = now, .queue_pair = nullptr};
    for (const Bar& bar : tracks.bars) {
      write(entry, bar.track, phase::end, {}, R"("status":"unfinished")");
    }
    if (tracks.waits_for_receive) {
      write(entry, tracks.own, phase::end, {});
    }
  }
  output_.append("]\n");
  output_.flush();
}

void Trace::on(const Entry& entry, const activity::Opened& /*opened*/) {
  write(entry, 0, phase::metadata, "process_name", R"("name":)" + json_string(entry.activity.data));
}

void Trace::on(const Entry& entry, const activity::Raised& raised) {
  write(entry, events_of(entry), phase::mark, entry.activity.data,
        fmt::format(R"("status":{})", raised.status));
}

void Trace::on(const Entry& entry, const activity::Injected& /*injected*/) {
  const auto [fault, victim] = split_at_newline(entry.activity.data);
  write(entry, events_of(entry), phase::mark, fmt::format("fault: {}", fault),
        R"("into":)" + json_string(victim));
}

void Trace::on(const Entry& entry, const activity::Managed& managed) {
  constexpr std::array names{"connect request", "connect reply",      "ready to use",
                             "reject",          "disconnect request", "disconnect reply"};
  write(entry, events_of(entry), phase::mark,
        fmt::format("{} {}", names.at(static_cast<std::size_t>(managed.kind)),
                    managed.is_own ? "sent" : "taken"),
        fmt::format(R"("port":{},"peer_port":{})", managed.local.port, managed.remote.port));
}

void Trace::on(const Entry& entry, const activity::Made& made) {
  constexpr std::array services{"RC", "UC", "UD"};
  tracks_of(entry) = {
      .own = add_track(
          entry,
          fmt::format("{} {:#x}", services.at(static_cast<std::size_t>(made.service)), made.queue_pair),
          (latest_track_ + 1) * ranks_of_queue_pair)};
}

void Trace::on(const Entry& entry, const activity::Unmade& /*unmade*/) {
  discard_work(entry);
  write(entry, tracks_of(entry).own, phase::mark, "destroyed");
  tracks_.erase(entry.queue_pair->key);
}

void Trace::on(const Entry& entry, const activity::StateChanged& /*change*/) {
  const auto [state, cause] = split_at_newline(entry.activity.data);
  if (state == "RESET") {
    discard_work(entry);
  } else if (state == "ERR") {
    end_wait(entry);
  }
  write(entry, tracks_of(entry).own, phase::mark, state,
        cause.empty() ? "" : R"("cause":)" + json_string(cause));
}

void Trace::on(const Entry& entry, const activity::Posted& posted) {
  constexpr std::array operations{"write",
                                  "write with immediate",
                                  "send",
                                  "send with immediate",
                                  "read",
                                  "compare and swap",
                                  "fetch and add",
                                  "send with invalidate",
                                  "bind or invalidate"};
  Tracks& tracks = tracks_of(entry);
  if (tracks.free_lanes.empty()) {
    const std::uint64_t rank = std::min<std::uint64_t>(++tracks.lanes, ranks_of_queue_pair - 1);
    tracks.free_lanes.insert(add_track(entry,
                                       fmt::format("{:#x} request {}", posted.queue_pair, tracks.lanes),
                                       (tracks.own * ranks_of_queue_pair) + rank));
  }
  const Track lane = tracks.free_lanes.extract(tracks.free_lanes.begin()).value();
  tracks.bars.push_back({.position = posted.position, .track = lane});
  write(entry, lane, phase::begin, operations.at(static_cast<std::size_t>(posted.message.operation)),
        fmt::format(R"("id":"{:#x}","bytes":{})", posted.id, posted.message.length));
}

// Only on a reliable connection does the n-th message fill the n-th receive.
void Trace::on(const Entry& entry, const activity::Started& started) {
  const Ledger::QueuePair& queue_pair = *entry.queue_pair;
  const std::deque<Bar>& bars = tracks_of(entry).bars;
  const std::size_t index = bars.empty() ? 0 : started.position - bars.front().position;
  if (index < bars.size() && started.piece.offset == 0 && started.message.uses_receive() &&
      queue_pair.flow.service == activity::Service::reliable) {
    write(entry, bars[index].track, phase::arrow_tail, "message", {},
          arrow_name(queue_pair.connection, queue_pair.messages_sent));
  }
}

void Trace::on(const Entry& entry, const activity::Finished& finished) {
  Tracks& tracks = tracks_of(entry);
  if (!tracks.bars.empty() && tracks.bars.front().position == finished.position) {
    write(entry, tracks.bars.front().track, phase::end, {},
          fmt::format(R"("status":"{}")", to_string(finished.status)));
    tracks.free_lanes.insert(tracks.bars.front().track);
    tracks.bars.pop_front();
  }
}

void Trace::on(const Entry& entry, const activity::ReceivePosted& /*posted*/) {
  count_receives(entry, tracks_of(entry).receives + 1);
}

void Trace::on(const Entry& entry, const activity::ReceiveMissed& /*missed*/) {
  if (Tracks& tracks = tracks_of(entry); !std::exchange(tracks.waits_for_receive, true)) {
    write(entry, tracks.own, phase::begin, "a message waits for a receive");
  }
}

void Trace::on(const Entry& entry, const activity::Received& received) {
  const Ledger::QueuePair& queue_pair = *entry.queue_pair;
  const Tracks& tracks = tracks_of(entry);
  end_wait(entry);
  if (received.is_shared == 0) {
    count_receives(entry, tracks.receives - 1);
  }
  if (received.status == CompletionStatus::flushed) {
    return;
  }
  write(entry, tracks.own, phase::whole, "receive",
        fmt::format(R"("id":"{:#x}","bytes":{},"status":"{}")", received.id, received.length,
                    to_string(received.status)),
        R"(,"dur":0.5)");
  if (queue_pair.peer && queue_pair.flow.service == activity::Service::reliable) {
    write(entry, tracks.own, phase::arrow_head, "message", {},
          arrow_name(queue_pair.peers_connection, queue_pair.messages_received));
  }
}

Trace::Track Trace::events_of(const Entry& entry) {
  Track& track = event_tracks_[entry.process];
  if (track == 0) {
    track = add_track(entry, "events", 0);
  }
  return track;
}

Trace::Track Trace::add_track(const Entry& entry, std::string_view name, std::uint64_t rank) {
  const Track track = ++latest_track_;
  write(entry, track, phase::metadata, "thread_name", R"("name":)" + json_string(name));
  write(entry, track, phase::metadata, "thread_sort_index", fmt::format(R"("sort_index":{})", rank));
  return track;
}

void Trace::count_receives(const Entry& entry, std::uint32_t count) {
  Tracks& tracks = tracks_of(entry);
  if (std::exchange(tracks.receives, count) != count) {
    write(entry, tracks.own, phase::counter, fmt::format("{:#x} receives", entry.queue_pair->key.second),
          fmt::format(R"("posted":{})", count));
  }
}

void Trace::end_wait(const Entry& entry) {
  if (Tracks& tracks = tracks_of(entry); std::exchange(tracks.waits_for_receive, false)) {
    write(entry, tracks.own, phase::end, {});
  }
}

void Trace::discard_work(const Entry& entry) {
  Tracks& tracks = tracks_of(entry);
  for (const Bar& bar : std::exchange(tracks.bars, {})) {
    write(entry, bar.track, phase::end, {}, R"("status":"discarded")");
    tracks.free_lanes.insert(bar.track);
  }
  end_wait(entry);
  count_receives(entry, 0);
}

void Trace::write(const Entry& entry, Track track, char phase, std::string_view name,
                  std::string_view arguments, std::string_view more) {
  const std::chrono::duration<double, std::micro> time = entry.activity.time - began_;
  output_.append(
      fmt::format(",\n"
                  R"({{"ph":"{}",{}"cat":"rdma","pid":{},"tid":{},"ts":{:.3f},"args":{{{}}}{}}})",
                  phase, name.empty() ? "" : R"("name":)" + json_string(name) + ',', entry.process, track,
                  time.count(), arguments, more));
}

}  // namespace verbena::cli
