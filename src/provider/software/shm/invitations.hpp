#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "provider/software/memory/key_table.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/line.hpp"

namespace verbena::software::shm {

/// Runs a step of making or taking an invitation, and returns whether it finished. Invitations only make the
/// link faster, so it does without one that there is no memory for.
template <typename Step>
bool if_memory_allows(Step&& step) {
  try {
    std::forward<Step>(step)();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

/// What of this end's allocated memory the peer has been invited to. The data path only notes what would
/// help; the background thread makes the invitations, since that takes system calls and memory.
class Invitations {
 public:
  /// The peer used `key` through the ring. Returns whether there is now an invitation to make.
  bool suggest_key(std::uint32_t key) noexcept {
    return suggest({.key = key, .with_key = true, .name = key});
  }
  /// A send from `registration` went through the ring.
  bool suggest_arena(const Registration& registration) noexcept {
    return suggest(
        {.key = registration.key, .with_key = false, .name = registration.allocation->arena().id()});
  }

  [[nodiscard]] bool is_mapped(const Arena& arena) const noexcept {
    return std::ranges::find(mapped_, arena.id()) != mapped_.end();
  }
  void note_mapped(std::uint64_t arena);

  /// `marker` is the peer's.
  void send(Line& line, const KeyTable& keys, const std::shared_ptr<const CopyMarker>& marker);

 private:
  struct Suggestion {
    std::uint32_t key = 0;
    bool with_key = false;
    bool pending = true;
    std::uint64_t name = 0;  // What makes two of them the same.
  };

  bool suggest(const Suggestion& suggestion) noexcept {
    Suggestion& oldest = recent_[next_ % recent_.size()];
    if ((oldest.pending && oldest.name != 0) ||
        std::ranges::find(recent_, suggestion.name, &Suggestion::name) != recent_.end()) {
      return false;
    }
    oldest = suggestion;
    ++next_;
    return true;
  }

  // Remembering the latest few keeps us from inviting again while an invitation is on its way, or if it did
  // not take.
  std::array<Suggestion, 16> recent_{};
  std::size_t next_ = 0;
  std::vector<std::uint64_t> mapped_;
};

}  // namespace verbena::software::shm
