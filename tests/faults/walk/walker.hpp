#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <optional>
#include <vector>

#include "faults/dice.hpp"
#include "support/verbs/side.hpp"

namespace verbena::test {

/// Registered memory, and a model of what it holds once all that has been posted is done.
struct Area {
  std::vector<std::byte> storage{};  ///< Behind an ordinary region.
  MemoryRegion region{};
  std::vector<std::byte> model{};
};

/// One thread's random walk in one direction of a connection: it posts the initiator's requests and the
/// responder's receives, and checks each completion and every byte against its model. Another walker takes
/// the other direction at the same time. What contradicts the model throws `std::runtime_error`.
class Walker {
 public:
  /// The most requests in a batch. The responder needs as many receive slots.
  static constexpr std::uint32_t batch_size = 48;

  /// `ending` is set by whichever walker first breaks the connection; only then may a request fail.
  Walker(const Side& initiator, const Side& responder, std::atomic<bool>& ending, std::uint64_t seed);

  /// Runs some batches, and breaks the connection in the middle of the last, unless it has ended before.
  void walk();
  /// Checks that everything has been reported. Call it once both ends are closed.
  void settle();
  /// How many completions reported success.
  [[nodiscard]] std::size_t successes() const { return successes_; }

 private:
  /// A stretch of an area, and what must be in it when its request is reported.
  struct Piece {
    const Area* area;
    std::size_t offset;
    std::size_t length;
  };
  /// What a request's completion must say.
  struct Expected {
    std::uint64_t id = 0;
    Opcode opcode = Opcode::send;
    bool signaled = true;
    bool doomed = false;
    std::optional<std::uint32_t> length{};
    std::optional<std::uint32_t> immediate{};
    std::vector<Piece> filled{};
  };
  struct Payload {
    std::vector<Slice> slices;
    std::vector<std::byte> bytes;
  };

  void renew(Area& area, const Side& owner, std::size_t size);
  void run_batch(bool last);
  void break_connection();
  void compare_memory() const;

  SendRequest plan_request(Expected& expected);
  SendRequest plan_send();
  SendRequest plan_write();
  SendRequest plan_read(Expected& expected);
  SendRequest plan_atomic(Expected& expected);
  void plan_receive(Expected expected, const std::vector<std::byte>& bytes);
  void add(SendRequest request, Expected expected);
  SendRequest decorate(SendRequest request, std::size_t size);
  std::vector<std::size_t> split(std::size_t size, std::uint32_t most_pieces);
  Payload gather(std::size_t size);
  std::vector<Slice> scatter(Area& area, std::size_t& used, std::size_t room, std::uint32_t most_pieces,
                             std::span<const std::byte> bytes, Expected& expected);

  void post_chain();
  PostResult post_some(std::span<const SendRequest> requests);
  void post_receives(std::size_t count);
  void await_send();
  void check_send(const WorkCompletion& completion);
  void check_receive(const WorkCompletion& completion);
  void check(const WorkCompletion& completion, const Expected& expected, bool& queue_failed);

  const Side& initiator_;
  const Side& responder_;
  std::atomic<bool>& ending_;
  Dice dice_;
  Capabilities offered_;

  std::array<Area, 2> sources_;  // The initiator's; never written.
  Area results_;                 // The initiator's, for reads and atomics.
  std::array<Area, 2> targets_;  // The responder's, for one-sided requests.
  Area inbox_;                   // The responder's, for receives.
  std::size_t results_used_ = 0;
  std::size_t inbox_used_ = 0;

  std::uint64_t next_id_ = 0;
  std::uint32_t unsignaled_run_ = 0;
  bool needs_fence_ = false;
  std::vector<SendRequest> chain_;                        // Planned, not posted.
  std::deque<Expected> planned_;                          // One for each of those.
  std::deque<std::pair<ReceiveRequest, Expected>> owed_;  // Receives that are planned, not posted.
  std::deque<Expected> sends_;                            // Posted, not reported.
  std::deque<Expected> receives_;
  bool sends_failed_ = false;
  bool receives_failed_ = false;
  bool closed_ = false;
  std::size_t successes_ = 0;
};

}  // namespace verbena::test
