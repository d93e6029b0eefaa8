#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "base/fifo.hpp"
#include "messages/gather.hpp"
#include "messages/receiver.hpp"
#include "verbena/detail/request_tracker.hpp"

namespace verbena::messages {

/// The sending half of a channel: messages, the application's own requests, and the knowledge of what the
/// peer has. For one thread at a time.
///
/// A message costs a credit, which comes back once the peer's application has released it. Calls fail with
/// Errc::queue_full where only a completion can help.
class Sender {
 public:
  /// Beside each of the application's requests, the tracker keeps how many bytes it moves.
  using Requests = detail::RequestTracker<std::uint64_t>;
  /// Whether finished requests are kept for take_finished().
  enum class Reporting : std::uint8_t { none, each_request };

  /// Every frame carries what `receiver` has to tell the peer.
  Sender(Receiver& receiver, Reporting reporting) : receiver_(receiver), reporting_(reporting) {}

  void set_up(const Endpoint& endpoint, std::uint32_t window, std::uint32_t max_body);
  /// The connection is up. `on_memory_kept` is called whenever there is reason to plan a trim().
  void start(const QueuePair& queue_pair, const MessageOptions& own, const MessageOptions& peer,
             bool uses_eager_rings, std::function<void()> on_memory_kept);
  /// Either side is closing, so nothing more is accepted.
  void close() noexcept { state_ = State::closed; }
  [[nodiscard]] bool is_closed() const noexcept { return state_ == State::closed; }
  /// Gives back the memory of large messages, as far as it can.
  void trim() noexcept;
  /// After a trim(): whether a later completion may let another give back more.
  [[nodiscard]] bool holds_memory() const noexcept {
    return !ring_->is_stopped() && (has_unfetched() || eager_.is_open() || eager_.has_staging());
  }
  /// An empty handle until start().
  [[nodiscard]] const ProtectionDomain& domain() const noexcept { return domain_; }
  [[nodiscard]] SendRing& ring() noexcept { return *ring_; }
  [[nodiscard]] const SendRing& ring() const noexcept { return *ring_; }

  // Sending.

  /// Whether a message of `size` bytes needs nothing but send_small().
  [[nodiscard]] bool can_send_small(std::size_t size) const noexcept {
    return state_ == State::open && credits_ != 0 && size <= small_size_ && ring_->can_post() &&
           unanswered_ == 0;
  }
  template <typename Body>
  [[gnu::always_inline]] Errc send_small(const Body& message) noexcept {
    return spend_credit(post_frame(FrameKind::message, message));
  }
  Errc send(const Gather& message) noexcept;
  Errc post(const SendRequest& request) noexcept;
  /// Posts the released receives again, and tells the peer.
  [[gnu::noinline]] void send_update() noexcept;
  /// Needs ring().can_post().
  void send_goodbye() noexcept;

  // What the peer and the device say.

  /// Whether the peer can rightly return that many.
  [[nodiscard]] bool has_spent(std::uint64_t credits) const noexcept {
    return credits <= peer_.window - credits_;
  }
  void add_credits(std::uint32_t credits) noexcept {
    credits_ += credits;
    if (refusal_ == Refusal::waiting && credits != 0) [[unlikely]] {
      note_progress();
    }
  }
  /// Takes the credits and the count of fetches from one of the peer's frames.
  [[nodiscard]] Violation on_header(const FrameHeader& header) noexcept;
  [[nodiscard]] Violation on_grant(std::span<const std::byte> body) noexcept;
  /// Returns false if `id` is not that of one of the ring's requests.
  [[nodiscard]] bool on_completed(std::uint64_t id) noexcept;
  void on_failed(std::uint64_t id) noexcept;

  // Calls that had to wait.

  /// Returns Errc::queue_full, and remembers that for take_writable().
  Errc refuse() noexcept;
  /// Whether a call that was refused may now get further. It says so once.
  [[nodiscard]] bool take_writable() noexcept;
  [[nodiscard]] bool has_credit() const noexcept { return credits_ != 0; }
  [[nodiscard]] bool has_unfetched() const noexcept { return !offers_.empty(); }

  // The application's requests.

  [[nodiscard]] bool has_requests() const noexcept { return !requests_.empty(); }
  /// Whether the device or the peer may still touch the memory of one.
  [[nodiscard]] bool uses_application_memory() const noexcept;
  /// How many there are, from the oldest one that is not done.
  [[nodiscard]] std::uint64_t requests_under_way() const noexcept;
  /// The request whose completion has this id, or null.
  [[nodiscard]] const Requests::Request* find_request(std::uint64_t id) noexcept {
    return requests_.find(id);
  }
  /// Fails with Errc::queue_full until the latest request is done, and the peer has what it wrote.
  Errc finish_last() noexcept;
  /// What the latest atomic found.
  [[nodiscard]] std::uint64_t last_old_value() const noexcept { return last_old_value_; }
  /// Takes the oldest request if it is done.
  std::optional<Requests::Request> take_finished() noexcept;

  // Delivery.

  /// SendRing::confirm() for all that the peer must not miss. It does not cover the fetch of large messages.
  Errc confirm() noexcept;
  /// Whether the peer is known to have every message and every write.
  [[nodiscard]] bool has_delivered() const noexcept;
  /// After the connection has failed: whether completions are still to come that may change has_delivered().
  [[nodiscard]] bool awaits_last_completions() noexcept;
  /// At most this many bytes have yet to reach the peer.
  [[nodiscard]] std::uint64_t bytes_under_way() const noexcept;

 private:
  enum class State : std::uint8_t { connecting, open, closed };
  /// What has happened since a call failed with Errc::queue_full.
  enum class Refusal : std::uint8_t { none, waiting, worth_retrying };

  /// A large message that the peer is not known to have fetched.
  struct Offer {
    MemoryRegion copy{};  // Empty if the application's own memory is offered.
    std::uint64_t size = 0;
    std::uint64_t request_tag = 0;
  };

  template <typename Body>
  [[gnu::always_inline]] void write_frame(FrameKind kind, const Body& body) noexcept;
  [[gnu::always_inline]] Errc note_frame(Errc posted) noexcept;
  template <typename Body = std::span<const std::byte>>
  [[gnu::always_inline]] Errc post_frame(FrameKind kind, const Body& body) noexcept {
    write_frame(kind, body);
    return note_frame(ring_->post_frame());
  }
  [[gnu::always_inline]] Errc spend_credit(Errc posted) noexcept;
  Errc admit_message(std::uint64_t size, bool is_offered) noexcept;
  std::optional<EagerPlace> find_eager_room(std::uint64_t size) noexcept {
    return ring_->can_post_two() ? eager_.find_room(size) : std::nullopt;
  }
  Errc send_eagerly(const Slice& source, EagerPlace place, bool is_request) noexcept;
  Errc send_offer(const RemoteBuffer& source, Offer offer) noexcept;
  Errc post_message(const SendRequest& request, Requests::Request& entry);
  Errc post_one_sided(SendRequest request, Requests::Request& entry);
  void on_fetched(std::uint32_t count) noexcept;
  void finish(Requests::Request& request) noexcept;
  void note_progress() noexcept { refusal_ = refusal_ != Refusal::none ? Refusal::worth_retrying : refusal_; }

  Receiver& receiver_;
  const Reporting reporting_;
  State state_ = State::connecting;
  Refusal refusal_ = Refusal::none;
  std::uint32_t credits_ = 0;
  std::uint32_t small_size_ = 0;        // The longest message that both sides allow in a send.
  std::uint32_t unanswered_ = 0;        // Reads and atomics. The sends and writes behind them are fenced.
  std::uint32_t unanswered_reads_ = 0;  // The atomics behind these are fenced too.
  MessageOptions peer_;

  // The ring's numbers of the latest requests that the peer must not miss.
  std::uint64_t last_message_ = 0;
  std::uint64_t last_report_ = 0;  // A goodbye, or a frame that reports a fetch.
  std::uint64_t last_write_ = 0;   // Or atomic.
  std::optional<SendRing> ring_;

  base::Fifo<Offer> offers_{max_offers};
  std::uint64_t offered_bytes_ = 0;
  std::optional<RegionPool> pool_;
  std::function<void()> on_memory_kept_;
  bool uses_eager_rings_ = false;
  EagerOutbox eager_;
  std::uint64_t last_eager_ = 0;

  ProtectionDomain domain_;
  Requests requests_;
  std::uint64_t request_bytes_ = 0;
  std::uint64_t last_old_value_ = 0;
};

/// Whether `request`, a send, can go as a message that is not copied.
bool can_be_fetched(const SendRequest& request) noexcept;

template <typename Body>
inline void Sender::write_frame(FrameKind kind, const Body& body) noexcept {
  std::byte* const frame = ring_->begin_frame(static_cast<std::uint32_t>(FrameHeader::size + body.size()));
  (kind == FrameKind::goodbye ? receiver_.goodbye_header() : receiver_.header_for(kind)).encode(frame);
  copy_body(frame + FrameHeader::size, body);
}

inline Errc Sender::note_frame(Errc posted) noexcept {
  if (posted == Errc::none) [[likely]] {
    if (receiver_.has_unreported_fetch()) [[unlikely]] {
      last_report_ = ring_->posted();
    }
    receiver_.on_reported();
  }
  return posted;
}

inline Errc Sender::spend_credit(Errc posted) noexcept {
  if (posted == Errc::none) [[likely]] {
    last_message_ = ring_->posted();
    --credits_;
    // Reposting costs no latency here, while the message is on its way.
    if (receiver_.is_repost_worthwhile() && !receiver_.repost()) {
      ring_->stop();
    }
  }
  return posted;
}

}  // namespace verbena::messages
