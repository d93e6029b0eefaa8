#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queue_pair/linger.hpp"

namespace verbena::software {

/// A reliable queue pair. It takes receives from the start, and sends once it is started. It has at most one
/// link at a time, and knows nothing of how that came to be. With none, its requests wait for
/// SendTerms::link_timeout. Thread-safe.
class QueuePair final : public provider::QueuePair, public Driver {
 public:
  static constexpr std::uint32_t max_inline_bytes = 1024;

  /// Called under the queue pair's lock.
  using LinkFactory = std::function<std::unique_ptr<Link>(LinkHost& host)>;

  enum class OnLoss : std::uint8_t {
    flush,
    stay_ready,  ///< As detach() does.
  };
  struct Attachment {
    std::string peer_name{};
    OnLoss on_loss = OnLoss::flush;
    /// Gets `queue_pair_error`, and `disconnected` when the link is lost, under the queue pair's lock.
    provider::EventHandler handler{};
  };

  static std::shared_ptr<QueuePair> create(provider::QueuePairSetup setup, std::uint32_t number,
                                           Service service = {});
  QueuePair(provider::QueuePairSetup setup, std::uint32_t number, Service service);
  ~QueuePair() override;

  /// What capabilities() says until start().
  void expect(const Capabilities& capabilities) noexcept;
  /// Makes it ready, or changes the terms.
  void start(const SendTerms& terms) noexcept;
  void set_remote_access(Access access) noexcept;
  /// For the error of a request that waits for a link in vain.
  void explain_missing_link(std::string reason) noexcept;
  /// It has been started, and has no link.
  void attach(const LinkFactory& make_link, Attachment attachment);
  /// Closes the link in good order, with no event. The queue pair stays ready, but a request that was in
  /// flight fails it: at the next attach(), or if it owes a completion, after the link timeout or at once
  /// without one.
  void detach() noexcept;
  /// Closes the link in good order, and flushes. If there was a link, `disconnected` follows.
  void disconnect() noexcept;
  /// Flushes, and keeps the link. With an `error`, the oldest request fails as if the peer were silent.
  void flush(const std::optional<Error>& error) noexcept;
  /// As ConnectionId::close().
  Errc close() noexcept;
  /// Back to the start, with no link, request or completion. It first serves those of the peer's requests
  /// that an adapter would have by now. The link winds down in the background. Posts may come meanwhile.
  void reset() noexcept;
  /// After reset().
  void admit(Posts posts) noexcept;

  detail::PostEntry<detail::SendWr> send_entry() noexcept override;
  detail::PostEntry<detail::ReceiveWr> receive_entry() noexcept override;
  bool try_write(std::span<const std::byte> bytes, std::uint64_t address,
                 std::uint32_t key) noexcept override;
  [[nodiscard]] QueuePairState state() const noexcept override { return engine_.state(); }
  [[nodiscard]] std::uint32_t free_send_slots() const noexcept override;
  [[nodiscard]] Capabilities capabilities() const noexcept override;
  [[nodiscard]] QueuePairCounters counters() const noexcept override;
  [[nodiscard]] std::optional<Error> error() const override;

 private:
  [[nodiscard]] bool outlives_link() const noexcept override {
    return attachment_.on_loss == OnLoss::stay_ready;
  }
  void on_engine_failed() noexcept override;
  void wait_for_link() noexcept override;
  void on_link_overdue() noexcept override;
  void retire_lost_link(std::optional<Error> error) noexcept override;
  /// Returns whether there was a link.
  bool retire_link(Link::Ending ending) noexcept;
  void fail_what_was_in_flight() noexcept;

  Attachment attachment_;
  std::string why_no_link_;
  Deadline link_due_ = Deadline::max();           // A link that comes and goes does not put it off,
  Position next_to_leave_ = 0;                    // unless it takes this request.
  std::vector<std::shared_ptr<Linger>> lingers_;  // The last is for the current link.
};

}  // namespace verbena::software
