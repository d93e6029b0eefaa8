#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "support/scale.hpp"
#include "support/target.hpp"
#include "verbena/cm/connection_event.hpp"

// The ends of a connection at the level of verbs, for tests and their peers. A step that goes wrong or runs
// out of patience throws, which fails the test.

namespace verbena::test {

/// Where registered memory comes from. Over `shm` the two take different paths.
enum class Placement : std::uint8_t { allocated, ordinary };

/// Both of them.
inline constexpr std::array placements{Placement::allocated, Placement::ordinary};

/// How to make a Side. Handles that are left empty are made to fit.
struct SideOptions {
  Placement placement = Placement::allocated;  ///< For Side::memory().
  ConnectionOptions connection{};              ///< With no transports, the target's.
  ConnectionParameters parameters{};
  ProtectionDomain domain{};
  QueuePairOptions queue{};
};

/// One end, with all that it needs. Sends and receives report to separate queues, on one channel.
class Side {
 public:
  /// An end that is not there yet.
  Side() = default;
  /// A client that has resolved `address` and made its queue pair, but has not connected.
  static Side resolve(const Target& target, const Address& address, const SideOptions& options = {});
  /// A connected client.
  static Side dial(const Target& target, std::uint16_t port, const SideOptions& options = {});
  /// Gives `connection`, which reports to `reports`, a queue pair.
  Side(EventChannel reports, ConnectionId connection, const SideOptions& options);

  Side(Side&&) = default;
  Side& operator=(Side&&) = default;
  ~Side() = default;

  /// Zeros, registered in this side's domain. They stay valid for as long as this object.
  MemoryRegion memory(std::size_t size, Access access = Access::all);
  /// memory() that holds the pattern `seed`.
  MemoryRegion pattern(std::size_t size, std::uint64_t seed, Access access = Access::all);

  /// Posts, and throws if that is refused.
  void post(Chain<SendRequest> requests) const { queue.post_send(requests).throw_if_failed(); }
  /// Posts, and throws if that is refused.
  void post(Chain<ReceiveRequest> requests) const { queue.post_receive(requests).throw_if_failed(); }
  /// Waits for a completion of the send queue.
  [[nodiscard]] WorkCompletion next_send() const;
  /// Waits for a completion of the receive queue.
  [[nodiscard]] WorkCompletion next_receive() const;
  /// Posts `request` signaled, and waits for it. Throws unless it succeeds.
  WorkCompletion run(const SendRequest& request) const;  // NOLINT(modernize-use-nodiscard)
  /// Waits for the next event. Throws unless it is a `type`.
  ConnectionEvent await(EventType type) const;  // NOLINT(modernize-use-nodiscard)
  /// Waits for `disconnected`, passing over a `queue_pair_error` before it.
  ConnectionEvent await_end() const;  // NOLINT(modernize-use-nodiscard)
  /// Whether the queue pair comes to the error state.
  [[nodiscard]] bool fails() const;

  EventChannel events;
  ConnectionId id;
  ProtectionDomain domain;
  CompletionChannel channel;
  CompletionQueue sends;
  CompletionQueue receives;
  QueuePair queue;

 private:
  struct Block;

  Placement placement_ = Placement::allocated;
  std::vector<std::shared_ptr<Block>> blocks_;
};

/// A listening id with a channel of its own, to which its connections report too.
class Listener {
 public:
  /// Listens on the target's host.
  explicit Listener(const Target& target, const ConnectionOptions& options = {}, std::uint16_t port = 0);

  [[nodiscard]] std::uint16_t port() const { return id.local_address().value().port(); }
  /// Waits for a request, and gives it a queue pair without accepting it.
  [[nodiscard]] Side next_request(const SideOptions& options = {}) const;
  /// Waits for a request, and accepts it.
  [[nodiscard]] Side accept(const SideOptions& options = {}) const;

  EventChannel events = EventChannel::create();
  ConnectionId id;
};

/// Two ends in this process.
struct Pair {
  Side client;
  Side server;
};

/// Connects two ends in this process.
Pair connect_pair(const Target& target, const SideOptions& client = {}, const SideOptions& server = {});

/// Waits for the next event on `events`.
ConnectionEvent next_event(const EventChannel& events);
/// Waits for the next event on `events`. Throws unless it is a `type`.
ConnectionEvent await_event(const EventChannel& events, EventType type);
/// Waits for a completion.
WorkCompletion next_completion(const CompletionQueue& queue, WaitMode mode = WaitMode::spin_then_sleep);
/// Takes what `queue` holds now.
std::vector<WorkCompletion> drain(const CompletionQueue& queue);

/// Sends an empty message, and waits for both its completions. All that `from` wrote before is then in place.
void hand_over(const Side& from, const Side& to);

/// The 64-bit word at `offset` in `region`.
std::uint64_t load_word(const MemoryRegion& region, std::size_t offset = 0);
/// Sets the 64-bit word at `offset` in `region`.
void store_word(const MemoryRegion& region, std::uint64_t value, std::size_t offset = 0);

/// `remote` as one line of text, to pass between processes.
std::string to_line(const RemoteBuffer& remote);
/// Reads what to_line() wrote.
RemoteBuffer remote_from_line(const std::string& line);
/// Reads a port that another process wrote.
inline std::uint16_t port_from_line(const std::string& line) {
  return static_cast<std::uint16_t>(std::stoul(line));
}

}  // namespace verbena::test
