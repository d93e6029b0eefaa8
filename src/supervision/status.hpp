#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

// What a device tells `verbena ps`. The command dials any of the names at which a device takes sessions, and
// sends the inquiry in place of a greeting. The device answers, and hangs up. Nothing here holds a key.
namespace verbena::supervision {

/// A change to the structures needs a new number here.
inline constexpr std::string_view status_inquiry = "status 1?";

struct QueuePairStatus {
  std::uint32_t number = 0;
  std::string type{};
  std::string state{};
  std::string failure{};
  std::string transport{};     ///< Empty without a link to one peer.
  std::uint32_t peer = 0;      ///< 0 if it has none, or knows it only by its address.
  std::string peer_address{};  ///< Empty for a peer that is known by its number on this host.
  std::string peer_door{};     ///< For that one: how the name ends at which its device takes sessions.
  std::uint32_t outstanding = 0;
  std::uint64_t oldest_microseconds =
      0;                       ///< How long the oldest has been seen to wait, by earlier inquiries.
  bool needs_receive = false;  ///< One of those that are outstanding does.
  bool owes_completion = false;
  std::uint64_t receives_missed = 0;  ///< By its sends.
  std::uint32_t receives = 0;
  bool shares_receives = false;
  std::uint64_t posts = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint32_t send_queue = 0;  ///< These two count in DeviceStatus::completion_queues.
  std::uint32_t receive_queue = 0;

  auto fields() noexcept {
    return std::tie(number, type, state, failure, transport, peer, peer_address, peer_door, outstanding,
                    oldest_microseconds, needs_receive, owes_completion, receives_missed, receives,
                    shares_receives, posts, bytes_sent, bytes_received, send_queue, receive_queue);
  }
};

struct CompletionQueueStatus {
  std::uint32_t depth = 0;
  std::uint32_t waiting = 0;
  bool is_armed = false;
  bool has_overflowed = false;

  auto fields() noexcept { return std::tie(depth, waiting, is_armed, has_overflowed); }
};

struct RegionStatus {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::vector<std::string> rights{};

  auto fields() noexcept { return std::tie(address, length, rights); }
};

struct DeviceStatus {
  std::uint64_t identity = 0;  ///< It tells the devices of one process apart.
  std::string name{};
  std::vector<QueuePairStatus> queue_pairs{};
  std::vector<CompletionQueueStatus> completion_queues{};  ///< Those of its queue pairs.
  std::vector<RegionStatus> regions{};                     ///< Those in the domains of its queue pairs.
  std::vector<std::string> listeners{};

  auto fields() noexcept {
    return std::tie(identity, name, queue_pairs, completion_queues, regions, listeners);
  }
};

std::string to_answer(DeviceStatus status);
/// Empty unless the answer is whole.
std::optional<DeviceStatus> from_answer(std::string_view answer);

}  // namespace verbena::supervision
