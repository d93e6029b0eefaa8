#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "provider/software/instruments/stacks.hpp"
#include "supervision/uplink.hpp"

namespace verbena::software::check {

using supervision::Kind;

struct Place {
  const char* label;
  const Stack* stack;  // If it is null, the place is left out.
};

/// What a finding's headline is made from.
struct Headline {
  // NOLINTNEXTLINE(google-explicit-constructor): most headlines follow from the kind alone.
  Headline(Kind its_kind, std::string_view its_opcode = {}) noexcept : kind(its_kind), opcode(its_opcode) {}

  Kind kind;
  std::string_view opcode;  // It is never freed.
};

/// Sends findings to the command. One that repeats is only counted, and sent again now and then.
class Reporter {
 public:
  void report_opened() const { uplink_.send({std::string(supervision::opened_topic)}); }

  /// `describe()` gives the detail. It runs only for the first finding with that headline and those places.
  template <typename Describe>
  [[gnu::noinline]] void report(Headline headline, std::initializer_list<Place> places, Describe describe) {
    Tally& tally = tally_of(headline, places);
    if (tally.total == 0) {
      tally.finding.detail = describe();
    }
    count(tally);
  }

  /// Sends the counts that the command lacks.
  void flush();

 private:
  using Key = std::tuple<Kind, const Stack*, const Stack*, std::string_view>;
  struct Tally {
    supervision::Finding finding{.count = 0};
    std::uint64_t total = 0;
  };

  Tally& tally_of(Headline headline, std::span<const Place> places);
  void count(Tally& tally);
  void send(Tally& tally);

  supervision::Uplink uplink_;
  std::map<Key, Tally> tallies_;
  std::pair<const Key, Tally>* latest_ = nullptr;
};

}  // namespace verbena::software::check
