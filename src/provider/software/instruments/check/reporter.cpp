#include "provider/software/instruments/check/reporter.hpp"

#include <bit>

namespace verbena::software::check {

Reporter::Tally& Reporter::tally_of(Headline headline, std::span<const Place> places) {
  const Key key{headline.kind, places.front().stack, places.size() > 1 ? places[1].stack : nullptr,
                headline.opcode};
  if (latest_ != nullptr && latest_->first == key) {
    return latest_->second;
  }
  const auto [entry, is_new] = tallies_.try_emplace(key);
  latest_ = &*entry;
  if (is_new) {
    entry->second.finding.kind = headline.kind;
    entry->second.finding.opcode = headline.opcode;
    for (const Place& place : places) {
      if (place.stack != nullptr) {
        entry->second.finding.places.push_back({.label = place.label, .stack = place.stack->calls});
      }
    }
  }
  return entry->second;
}

// So a process that is killed has had at least half of them counted.
void Reporter::count(Tally& tally) {
  ++tally.finding.count;
  if (std::has_single_bit(++tally.total)) {
    send(tally);
  }
}

void Reporter::send(Tally& tally) {
  uplink_.send(tally.finding.to_record());
  tally.finding.count = 0;
}

void Reporter::flush() {
  for (auto& [key, tally] : tallies_) {
    if (tally.finding.count != 0) {
      send(tally);
    }
  }
}

}  // namespace verbena::software::check
