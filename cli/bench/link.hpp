#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "bench/plan.hpp"
#include "mailbox.hpp"

namespace verbena::cli {

/// One side of a connection during a test of verbs: its memory, the peer's, and its completions.
///
/// Besides data, the sides exchange notices, of one byte, and the client's end mark, of none.
class Link {
 public:
  /// Makes the memory that `plan` needs, with `rights` for the peer.
  Link(Mailbox& endpoint, const Plan& plan, Access rights);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  /// Closes the connection, so that nothing touches the memory any more.
  ~Link();

  /// Tells the peer where the memory is. The server does so once it is ready for the test.
  void introduce();
  void set_peer(const RemoteBuffer& memory) { peer_ = memory; }

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Mailbox& endpoint() const { return endpoint_; }

  /// The place of message number `sequence`, where it leaves and where it arrives.
  [[nodiscard]] std::span<std::byte> outgoing(std::uint64_t sequence) const {
    return bytes_.subspan(offset(sequence), plan_.size);
  }
  [[nodiscard]] std::span<std::byte> incoming(std::uint64_t sequence) const {
    return bytes_.subspan(incoming_start_ + offset(sequence), plan_.size);
  }
  /// An unsignaled request that moves message number `sequence`, inline if it fits.
  [[nodiscard]] SendRequest request(Opcode opcode, std::uint64_t sequence = 0) const;
  /// A receive for message number `sequence`.
  [[nodiscard]] ReceiveRequest data_receive(std::uint64_t sequence = 0) const;

  [[nodiscard]] SendRequest notice() const;
  [[nodiscard]] ReceiveRequest notice_receive() const;
  [[nodiscard]] static bool is_end_mark(const WorkCompletion& arrival) {
    return arrival.length() == 0 && arrival.opcode() == Opcode::receive;
  }
  /// Sends the end mark, and waits for the server to disconnect.
  void finish();

  /// What the plan wants done to a message before it leaves, and after it has arrived.
  void produce(std::uint64_t sequence) const;
  void consume(std::uint64_t sequence) const;

  /// Waits, in the way that the plan says, for at least one completion. Throws unless all succeeded.
  [[gnu::always_inline]] std::span<const WorkCompletion> take() {
    const std::span<const WorkCompletion> completions = plan_.wait == WaitMode::spin ? spin() : wait();
    for (const WorkCompletion& completion : completions) {
      if (!completion.is_success()) [[unlikely]] {
        endpoint_.throw_ended(completion.status());
      }
    }
    return completions;
  }
  /// For a loop that spins: throws once the peer has gone, or been silent for too long. `deadline` starts as
  /// zero.
  void check_patience(Deadline& deadline) const;

 private:
  struct Free {
    void operator()(std::byte* memory) const noexcept { std::free(memory); }
  };

  [[nodiscard]] std::uint64_t offset(std::uint64_t sequence) const {
    return sequence % slots_ * plan_.stride();
  }
  [[gnu::always_inline]] std::span<const WorkCompletion> spin() {
    Deadline deadline{};
    for (std::uint32_t polls = 1; poll_.execute().throw_if_failed() == 0; ++polls) {
      if (polls % (1U << 16U) == 0) [[unlikely]] {
        check_patience(deadline);
      }
    }
    return poll_.completions();
  }
  std::span<const WorkCompletion> wait();

  Mailbox& endpoint_;
  Plan plan_;
  std::uint64_t slots_;
  std::uint64_t incoming_start_;
  std::unique_ptr<std::byte, Free> ordinary_;
  Buffer memory_;
  Buffer control_;  // The introduction, and then the place for notices.
  std::span<std::byte> bytes_;
  RemoteBuffer peer_;
  CompletionQueue queue_;
  std::vector<WorkCompletion> waited_;
  PollCqMethod poll_;
  Clock::duration patience_;
};

}  // namespace verbena::cli
