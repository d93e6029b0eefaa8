#pragma once

#include <deque>
#include <memory>

#include "provider/software/connect/dial_queue.hpp"
#include "provider/software/connect/link_call.hpp"
#include "provider/software/iwarp/handshake.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"
#include "provider/software/session/directory.hpp"

namespace verbena::software {

/// Finds links for one connected queue pair, from the address of its peer. It needs the device's lock.
///
/// On one host, each end offers the other a segment as it reaches RTR, unless it has an offer to take.
/// Between hosts, an end dials once it has a request, and a callee that is not ready says so, and is dialled
/// again. After a link is lost, the next request looks for another. So an idle queue pair outlasts an outage,
/// or its peer's reset.
class Route {
 public:
  struct Terms {
    QueuePairAddress peer{};
    std::optional<Host> source{};  ///< The address by which the peer knows this end, if not the device's.
    std::string doubt{};           ///< Why `peer` may not be what the program meant.
    std::string obstacle{};        ///< If set, the address leads nowhere, for this reason.
    /// These two are for a queue pair that the connection manager drives, which has one link for life.
    Session* session = nullptr;
    std::optional<QueuePair::Attachment> attachment{};
  };

  Route(Directory& directory, DialQueue& dials, QueuePair& queue_pair);

  /// The queue pair has been started. This throws if something has run out. A peer that cannot be reached
  /// only makes requests time out.
  void connect(Terms terms);
  /// No link is attached after this.
  void disconnect() noexcept;

  [[nodiscard]] std::optional<QueuePairAddress> peer() const noexcept {
    return terms_ ? std::optional(terms_->peer) : std::nullopt;
  }

  /// Null unless it is connected.
  [[nodiscard]] const Terms* terms() const noexcept { return terms_ ? &*terms_ : nullptr; }

  void take_offer(Session& session, std::uint32_t source, Session::Delivery delivery);
  void take_pong(bool has_queue_pair);
  /// `handshake` has yielded `call`, from `source`.
  void take_call(const LinkCall& call, const Host& source, std::unique_ptr<iwarp::Handshake> handshake);

 private:
  static constexpr std::string_view hangs_up = "its process hangs up, and may have run out of descriptors";

  struct Offer {
    std::uint32_t source;
    const Session* session;
    std::shared_ptr<shm::Line> line;
  };
  /// A link over tcp in the making, which either end may have begun.
  struct Attempt {
    std::unique_ptr<DialQueue::Ticket> ticket{};  // If this end has.
    base::Descriptor connecting{};
    std::unique_ptr<iwarp::Handshake> handshake{};
    std::uint64_t link = 0;
    std::optional<PathTerms> callers_path{};  // If the other end has.
    bool is_last = false;                     // It began after the request's time was up.
  };

  // route.cpp
  void on_timer(base::Reactor::Timer timer);
  void advance();
  void seek(bool may_dial);
  void attach(const QueuePair::LinkFactory& make_link);
  void give_up(std::string_view why);
  void pause() noexcept;

  // route_shm.cpp
  bool attach_offer();
  [[nodiscard]] bool make_way_for(shm::Line& offered);
  void make_offer(Session& session);

  // route_tcp.cpp
  void advance_attempt();
  void dial(Attempt& attempt);
  void take(Attempt& attempt, const iwarp::Handshake::Step& step);
  /// `is_final` unless the failure shows that the peer may be ready.
  void fail_attempt(std::string_view why, bool is_final);
  void end_attempt() noexcept;
  [[nodiscard]] std::optional<LinkRefusal> check(const LinkCall& call, const Host& source);

  Directory& directory_;
  DialQueue& dials_;
  QueuePair& queue_pair_;
  std::optional<Terms> terms_;
  Session::Use session_;  // The one of the terms, or the one that has been pinged.
  bool is_overdue_ = false;
  bool awaits_pong_ = false;
  std::uint8_t hang_ups_ = 0;
  std::chrono::microseconds pause_{};
  Deadline not_before_;

  std::vector<Offer> offers_;  // Oldest first.
  std::optional<Error> refused_offer_;
  std::weak_ptr<shm::Line> own_offer_;

  std::unique_ptr<Attempt> attempt_;
  std::uint64_t latest_link_ = 0;
  Watch watch_;
};

}  // namespace verbena::software
