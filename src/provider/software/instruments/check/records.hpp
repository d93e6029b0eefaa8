#pragma once

#include <fmt/format.h>

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "provider/software/instruments/check/regions.hpp"
#include "provider/software/instruments/check/snapshot.hpp"

// What the checker remembers of requests and queues.
namespace verbena::software::check {

/// Such as "4,096".
inline std::string grouped(std::uint64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

/// A request or a receive, from its post until the program has polled its completion or a later one.
struct Work {
  struct Piece {
    detail::Sge element;
    AddressRange memory;              // Empty if its key does not open it.
    RangeIndex<Work>::Entry entry{};  // Of a target: where data is yet to land, or has.
  };
  enum class Stage : std::uint8_t {
    held,     ///< The device has not touched its memory.
    started,  ///< The device has read its source, or has asked the peer for its data.
    over,
    reported,  ///< It is over, and has a completion.
  };
  /// What is cleared when the record is used again.
  struct Facts {
    std::uint64_t id = 0;
    std::uint32_t queue_pair = 0;  // 0 while a receive is in a shared queue.
    Position position = 0;
    Opcode opcode = Opcode::receive;
    Stage stage = Stage::held;
    bool is_signaled = true;
    bool is_target = true;  // The device writes its memory.
    bool is_to_be_held = false;
    // How many reads and atomics an adapter may have outstanding as it leaves.
    std::uint32_t reads_with_it = 0;
    const Stack* posted_at = nullptr;
    Moment posted = 0;
    std::uint64_t unmappings_before = 0;
    Deadline held_until{};  // It is set once the request is the next to leave.
    const Stack* freed_at = nullptr;
    AddressRange freed{};
  };

  /// Such as "queue pair 0x5c1000, request id 7".
  [[nodiscard]] std::string name() const {
    return fmt::format("queue pair {:#x}, request id {}", facts.queue_pair, facts.id);
  }

  Facts facts;
  std::vector<Piece> pieces;
  Snapshot snapshot;
};

/// A queue of records. They mostly leave at its front.
class WorkList {
 public:
  using Iterator = std::vector<Work*>::const_iterator;

  [[nodiscard]] Iterator begin() const noexcept { return items_.begin() + first_; }
  [[nodiscard]] Iterator end() const noexcept { return items_.end(); }
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end() - begin()); }

  void push(Work& work) {
    if (std::cmp_greater(first_, size())) {
      items_.erase(items_.begin(), items_.begin() + std::exchange(first_, 0));
    }
    items_.push_back(&work);
  }
  Work& take(Iterator place) noexcept {
    Work& work = **place;
    if (place == begin()) {
      ++first_;
    } else {
      items_.erase(place);
    }
    return work;
  }

 private:
  std::vector<Work*> items_;
  std::ptrdiff_t first_ = 0;
};

struct ReceiveQueueRecord;

struct CompletionQueueRecord {
  std::weak_ptr<provider::CompletionQueue> handle{};  // Once a queue pair reports to it.
  const Stack* made_at = nullptr;
  std::uint32_t capacity = 0;
  std::uint64_t slots = 0;  // Of the work queues that have used it.
  std::map<const ReceiveQueueRecord*, std::uint32_t> shared_queues{};  // Those among them, with their slots.
};

/// The receives of a queue pair or of a shared receive queue.
struct ReceiveQueueRecord {
  /// A message is waiting.
  struct Miss {
    std::uint32_t queue_pair;
    std::chrono::microseconds delay;
  };

  WorkList posted{};
  std::optional<Miss> miss{};
};

struct QueuePairRecord {
  /// One of its work queues, as its completion queue counts it.
  struct Share {
    CompletionQueueRecord* queue = nullptr;
    std::uint32_t slots = 0;
    bool is_counted = false;
  };

  std::uint32_t number = 0;
  std::weak_ptr<provider::QueuePair> handle{};
  const Stack* made_at = nullptr;
  std::optional<happening::SizesAsked> asked{};
  Share send_share{};
  Share receive_share{};

  WorkList sends{};
  Moment latest_fence = 0;
  std::uint32_t reads = 0;  // These two count the reads and atomics that have not finished.
  std::uint32_t reads_since_fence = 0;
  Moment released_until = 0;               // What was posted by then is held no longer.
  std::vector<std::thread::id> posters{};  // Those whose next wait releases it.

  ReceiveQueueRecord own_receives{};
  ReceiveQueueRecord* receives = &own_receives;
  WorkList received{};  // They wait to be polled.

  std::string failure{};                // Why it has failed, in the device's words.
  std::optional<detail::Sge> denied{};  // What the peer was refused.
};

struct ThreadRecord {
  std::deque<std::uint32_t> held;  // The queue pairs to which it has posted since it last waited.
  std::deque<std::weak_ptr<provider::CompletionQueue>> armed;  // The latest that it has armed.
};

}  // namespace verbena::software::check
