#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queue_pair/linger.hpp"

namespace verbena::software {

/// It takes receives from the start, and sends once it is started. It has at most one
/// link at a time, and knows nothing of how that came to be. With none, its requests wait for
/// SendTerms::link_timeout. Thread-safe.
class QueuePair : public provider::QueuePair, public Driver {
 public:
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

  /// open() follows.
  QueuePair(std::uint32_t number, provider::QueuePairSetup setup, Service service);
  ~QueuePair() override;

  /// `on_destroyed` runs as the last thing, with no lock held.
  void open(std::function<void()> on_destroyed = {});

  /// Engine::follow().
  void follow(std::unique_ptr<Schedule> schedule) noexcept;

  /// What capabilities() says until start().
  void expect(const Capabilities& capabilities) noexcept;
  /// Makes it ready, or changes the terms.
  void start(const SendTerms& terms) noexcept;
  /// Undoes the start() of one that has had no link and no send.
  void stand_down() noexcept;
  void set_remote_access(Access access) noexcept;
  /// The client of the device thread that finds its links. It gets DeviceTimer::link when a request waits and
  /// no link is established. Once that has lasted for the link timeout it gets DeviceTimer::deadline, and is
  /// to call give_up(), unless the peer is only slow. With no route, the request just fails.
  void set_route(base::Reactor::Key route) noexcept;
  /// Whether a request waits, and no link is established.
  [[nodiscard]] bool needs_link() const noexcept;
  [[nodiscard]] bool has_link() const noexcept;
  /// If it still needs a link, its oldest request fails for that reason. An unreliable one's are dropped.
  void give_up(std::string_view reason) noexcept;
  /// Runs the link until it has nothing more, as far as that can be.
  void catch_up() noexcept;
  /// Asks the gate again for the request that it holds. The caller has none of the device's locks.
  virtual void resume() noexcept { on_timer(DeviceTimer::resume); }

  // These are for injected faults.

  /// The device's seams have changed. resume() follows.
  void follow_seams() noexcept;
  /// A peer without a port leaves one with a port in place, until reset().
  void name_peer(const Peer& peer) noexcept;
  [[nodiscard]] Peer peer() const noexcept;
  /// While it is cut off, a reliable queue pair does not run its link, so nothing is lost. Its requests fail
  /// after SendTerms::retry_time. A peer that is not told is left to find that TCP gets no answers.
  void set_cut_off(bool is_cut_off, bool is_peer_told) noexcept;
  /// Engine::fail_as_injected(), after it has taken what the peer has really sent.
  void fail_as_injected(Failure::Cause cause, const Error& error) noexcept;
  /// Its device has gone. It loses its link, and no request completes any more unless it is flushed.
  void abandon() noexcept;

  /// Engine::post_local().
  Errc post_local(std::uint64_t id, SendFlags flags, LocalRequest request);

  /// It has been started, and has no link.
  void attach(const LinkFactory& make_link, Attachment attachment);
  /// Closes the link in good order, with no event. The queue pair stays ready, but a request that was in
  /// flight fails it, as SendTerms::retries_in_vain says. If it owes no completion, that is put off until the
  /// next request or link.
  void detach() noexcept;
  /// Closes the link in good order, and flushes. If there was a link, `disconnected` follows.
  void disconnect() noexcept;
  /// The peer has ended the connection: in good order, if there is no `error`. What it has sent is taken
  /// first.
  void lose_link(std::optional<Error> error) noexcept;
  /// Flushes. With an `error`, the oldest request fails as if the peer were silent.
  void flush(const std::optional<Error>& error) noexcept;
  /// These two make up ConnectionId::close(). The first does not wait.
  void stop() noexcept;
  Errc wait_for_links() noexcept;
  /// Back to the start, with no link, request or completion. It first serves those of the peer's requests
  /// that an adapter would have by now. The link winds down in the background. Posts may come meanwhile.
  void reset() noexcept;
  /// After reset().
  void admit(Posts posts) noexcept;

  detail::PostEntry<detail::SendWr> send_entry() noexcept override;
  detail::PostEntry<detail::ReceiveWr> receive_entry() noexcept override;
  bool try_write(std::span<const std::byte> bytes, std::uint64_t address,
                 std::uint32_t key) noexcept override;
  bool try_write_ahead(std::span<const std::byte> bytes, std::uint64_t address,
                       std::uint32_t key) noexcept override;
  [[nodiscard]] QueuePairState state() const noexcept override { return engine_.state(); }
  [[nodiscard]] Position posted() const noexcept;
  /// Whether the program has taken every completion that the requests before `end` have.
  [[nodiscard]] bool has_been_polled_until(Position end) const noexcept;
  [[nodiscard]] bool is_reliable() const noexcept { return engine_.is_reliable(); }
  [[nodiscard]] VerbsState verbs_state() const noexcept;
  [[nodiscard]] SendTerms terms() const noexcept;
  /// Engine::current_path().
  [[nodiscard]] PathTerms current_path() const noexcept;
  [[nodiscard]] std::uint32_t free_send_slots() const noexcept override;
  [[nodiscard]] Capabilities capabilities() const noexcept override;
  [[nodiscard]] QueuePairCounters counters() const noexcept override;
  [[nodiscard]] std::optional<Error> error() const override;
  /// Calls `see(engine, link)` under its lock, with the counters up to date. The link may be null.
  template <typename See>
  void look(See see) const {
    const base::Held lock(lock_);
    if (link_) {
      link_->update_counters();
    }
    see(engine_, link_.get());
  }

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
  void close_link_and_flush() noexcept;
  void fail_what_was_in_flight() noexcept;
  void run_link_dry() noexcept;
  /// Gives the requests that a gate holds their last chance.
  void announce_end() noexcept;
  void fail_for_want_of_link(std::string_view reason) noexcept;
  [[nodiscard]] bool is_waiting_for_link() const noexcept;
  [[nodiscard]] bool awaits_peer() const noexcept;
  [[nodiscard]] bool is_unplugged() const noexcept {
    return engine_.is_cut_off() && engine_.is_acknowledged();
  }
  /// These two stand in for wait_for_link() and on_link_overdue() while it is.
  void wait_out_partition() noexcept;
  void on_partition_overdue() noexcept;

  Presence presence_;
  Attachment attachment_;
  base::Reactor::Key route_ = 0;
  std::function<void()> on_destroyed_;
  Deadline link_due_ = Deadline::max();
  Deadline retries_end_ = Deadline::max();  // These two run while it is cut off.
  Deadline silence_end_ = Deadline::max();
  bool is_peer_told_ = false;
  bool is_abandoned_ = false;
  Position oldest_waiting_ = 0;                   // The request that it is for.
  std::vector<std::shared_ptr<Linger>> lingers_;  // The last is for the current link.
};

}  // namespace verbena::software
