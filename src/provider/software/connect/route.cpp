#include "provider/software/connect/route.hpp"

#include <algorithm>

#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {

Route::Route(Directory& directory, DialQueue& dials, QueuePair& queue_pair)
    : directory_(directory),
      dials_(dials),
      queue_pair_(queue_pair),
      watch_(directory.switchboard().device(), [this](base::Reactor::Timer timer) { on_timer(timer); }) {
  queue_pair.set_route(watch_.key());
}

void Route::connect(Terms terms) {
  disconnect();
  if (terms.session != nullptr) {
    session_ = Session::Use(*terms.session);
    if (refused_offer_) {
      throw Error(*refused_offer_);
    }
  }
  terms_ = std::move(terms);
  try {
    if (terms_->session == nullptr && terms_->obstacle.empty() &&
        terms_->peer.number == queue_pair_.number() && directory_.is_local(terms_->peer.host)) {
      const auto line = shm::make_loopback_line(directory_.switchboard().device().reactor());
      attach([&](LinkHost& host) { return shm::make_link(line, host); });
    } else if (!attach_offer()) {
      seek(false);
    }
  } catch (...) {
    disconnect();
    throw;
  }
}

void Route::disconnect() noexcept {
  end_attempt();
  terms_.reset();
  session_ = {};
  own_offer_.reset();
  is_overdue_ = awaits_pong_ = false;
  pause_ = {};
  not_before_ = {};
}

void Route::attach(const QueuePair::LinkFactory& make_link) {
  const auto on_event = [&reactor = directory_.switchboard().device().reactor(),
                         key = watch_.key()](const provider::Event& event) {
    if (event.type == EventType::disconnected) {
      reactor.set_timer(key, DeviceTimer::ready, Deadline());
    }
  };
  own_offer_.reset();
  terms_->doubt.clear();  // The address has led to a device, so it is not why the peer goes missing later.
  queue_pair_.attach(make_link, terms_->attachment
                                    ? *terms_->attachment
                                    : QueuePair::Attachment{.peer_name = directory_.name_of(terms_->peer),
                                                            .on_loss = QueuePair::OnLoss::stay_ready,
                                                            .handler = on_event});
}

void Route::on_timer(base::Reactor::Timer timer) {
  is_overdue_ |= timer == DeviceTimer::deadline;
  try {
    advance();
  } catch (const std::exception&) {
    fail_attempt(base::current_error("link a queue pair").what(), true);
  }
}

void Route::advance() {
  std::erase_if(offers_, [](const Offer& offer) { return offer.line->has_hung_up(); });
  if (!terms_ || queue_pair_.state() != QueuePairState::ready) {
    return end_attempt();
  }
  if (attach_offer() || terms_->session != nullptr) {
    return;
  }
  if (attempt_) {
    return advance_attempt();
  }
  if (!queue_pair_.needs_link()) {
    is_overdue_ = false;
    pause_ = {};
  } else if (awaits_pong_) {
    if (session_->failure()) {
      awaits_pong_ = false;
      session_ = {};
      fail_attempt(hangs_up, false);
    }
  } else if (Clock::now() < not_before_ && !(is_overdue_ && hang_ups_ == 0)) {
    watch_.set_timer(DeviceTimer::resume, not_before_);
  } else {
    seek(true);
  }
}

void Route::seek(bool may_dial) {
  awaits_pong_ = false;
  const Directory::Way way = terms_->session != nullptr  ? Directory::Way{.session = terms_->session}
                             : !terms_->obstacle.empty() ? Directory::Way{.obstacle = terms_->obstacle}
                                                         : directory_.find(terms_->peer);
  if (way.session != nullptr) {
    // Finding the session has read it, and may have brought the peer's offer.
    if (!queue_pair_.has_link()) {
      make_offer(*way.session);
    }
    if (is_overdue_) {
      // The peer may only be slow to look at the offer. Once it has answered this, it has looked.
      session_ = Session::Use(*way.session, watch_.key());
      session_->send(message::Ping{.source = queue_pair_.number(), .destination = terms_->peer.number});
      awaits_pong_ = true;
    }
  } else if (way.remote && may_dial) {
    attempt_ = std::make_unique<Attempt>(
        Attempt{.ticket = std::make_unique<DialQueue::Ticket>(dials_, *way.remote, watch_)});
    advance_attempt();
  } else if (is_overdue_) {
    give_up(way.obstacle.empty() ? Directory::explain_absence(terms_->peer.number) : way.obstacle);
  } else if (may_dial) {
    pause();
  }
}

void Route::take_pong(bool has_queue_pair) {
  if (std::exchange(awaits_pong_, false)) {
    session_ = {};
    attach_offer();
    give_up(LinkRefusal{.cause = has_queue_pair ? LinkRefusal::Cause::not_ready
                                                : LinkRefusal::Cause::no_queue_pair}
                .explain());
  }
}

void Route::give_up(std::string_view why) {
  is_overdue_ = false;
  hang_ups_ = 0;
  queue_pair_.give_up(!terms_->obstacle.empty()
                          ? terms_->obstacle
                          : fmt::format("{} was not reached: {}{}{}", directory_.name_of(terms_->peer), why,
                                        terms_->doubt.empty() ? "" : "; ", terms_->doubt));
}

// The pause grows, for the sake of a peer that stays away.
void Route::pause() noexcept {
  constexpr std::chrono::microseconds shortest{100};
  constexpr std::chrono::microseconds longest{50'000};
  pause_ = std::clamp(2 * pause_, shortest, longest);
  not_before_ = Clock::now() + pause_;
  watch_.set_timer(DeviceTimer::resume, not_before_);
}

}  // namespace verbena::software
