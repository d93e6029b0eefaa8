#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "record/ledger.hpp"
#include "record/output.hpp"

namespace verbena::cli {

/// A timeline in the Trace Event format. It is an array, which viewers read without its closing bracket too,
/// and a bar's beginning is written at once. So it shows what was unfinished, however the job has ended.
class Trace final : public View {
 public:
  explicit Trace(std::string path);

  void take(const Entry& entry) override;
  void flush() override { output_.flush(); }
  void finish() override;

 private:
  /// The format calls it a thread.
  using Track = std::uint32_t;

  struct Bar {
    std::uint32_t position;
    Track track;
  };
  /// The bars of one track must nest. So a queue pair has a further one for each request that it has at once.
  struct Tracks {
    Track own = 0;
    std::uint32_t lanes = 0;
    std::set<Track> free_lanes{};
    std::deque<Bar> bars{};
    std::uint32_t receives = 0;
    bool waits_for_receive = false;
  };

  template <typename Other>
  void on(const Entry& /*entry*/, const Other& /*what*/) noexcept {}
  void on(const Entry& entry, const activity::Opened& opened);
  void on(const Entry& entry, const activity::Raised& raised);
  void on(const Entry& entry, const activity::Injected& injected);
  void on(const Entry& entry, const activity::Managed& managed);
  void on(const Entry& entry, const activity::Made& made);
  void on(const Entry& entry, const activity::Unmade& unmade);
  void on(const Entry& entry, const activity::StateChanged& change);
  void on(const Entry& entry, const activity::Posted& posted);
  void on(const Entry& entry, const activity::Started& started);
  void on(const Entry& entry, const activity::Finished& finished);
  void on(const Entry& entry, const activity::ReceivePosted& posted);
  void on(const Entry& entry, const activity::ReceiveMissed& missed);
  void on(const Entry& entry, const activity::Received& received);

  Tracks& tracks_of(const Entry& entry) { return tracks_[entry.queue_pair->key]; }
  Track events_of(const Entry& entry);
  Track add_track(const Entry& entry, std::string_view name, std::uint64_t rank);
  void count_receives(const Entry& entry, std::uint32_t count);
  void end_wait(const Entry& entry);
  /// Ends the bars of requests that will never complete.
  void discard_work(const Entry& entry);
  /// `arguments` and `more` are members of JSON objects. The latter starts with a comma.
  void write(const Entry& entry, Track track, char phase, std::string_view name,
             std::string_view arguments = {}, std::string_view more = {});

  Output output_;
  const supervision::Activity::Clock::time_point began_ = supervision::Activity::Clock::now();
  std::map<Ledger::Key, Tracks> tracks_;
  std::map<pid_t, Track> event_tracks_;
  Track latest_track_ = 0;
};

}  // namespace verbena::cli
