// A route's links on one host.

#include <algorithm>

#include "provider/software/connect/route.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {

// An offer that is not taken is kept until its maker lets go. Dropping it would end the link that the maker
// has put on it, which may be just making way for ours.
void Route::take_offer(Session& session, std::uint32_t source, Session::Delivery delivery) {
  constexpr std::size_t most_offers = 4;  // One is wanted. The others are from peers that have been given up.
  refused_offer_ = std::move(delivery.refusal);
  if (!delivery.line) {
    return base::log(LogLevel::warning, "queue pair {:#x} was offered a link: {}", queue_pair_.number(),
                     refused_offer_->what());
  }
  std::erase_if(offers_, [](const Offer& offer) { return offer.line->has_hung_up(); });
  if (offers_.size() == most_offers) {
    offers_.erase(offers_.begin());
  }
  delivery.line->set_owner(watch_.key());
  offers_.push_back({.source = source, .session = &session, .line = std::move(delivery.line)});
  if (offers_.back().line->has_hung_up()) {
    offers_.pop_back();
  }
  attach_offer();
}

bool Route::attach_offer() {
  if (!terms_ || !terms_->obstacle.empty()) {
    return false;
  }
  const auto found = std::ranges::find_if(offers_, [this](const Offer& offer) {
    return offer.source == terms_->peer.number && offer.line->is_open_offer() && !offer.line->has_hung_up() &&
           (terms_->session != nullptr ? offer.session == terms_->session
                                       : directory_.is_local(terms_->peer.host));
  });
  if (found == offers_.end() || !make_way_for(*found->line)) {
    return false;
  }
  const std::shared_ptr<shm::Line> line = std::move(found->line);
  offers_.erase(found);
  attach([&](LinkHost& host) { return shm::make_link(line, host); });
  return true;
}

// When offers cross, one word of the lower number's segment decides: either the higher claims that offer, or
// the lower withdraws it and claims the other. So neither end waits for the other, which may be stopped.
bool Route::make_way_for(shm::Line& offered) {
  queue_pair_.catch_up();  // The peer may have been reset, and its earlier link have ended.
  if (queue_pair_.state() != QueuePairState::ready) {
    return false;
  }
  if (!queue_pair_.has_link()) {
    return offered.claim();
  }
  const std::shared_ptr<shm::Line> own = own_offer_.lock();
  const bool is_lower = queue_pair_.number() < terms_->peer.number;
  if (!own || !(is_lower ? own->withdraw() : own->is_open_offer() && offered.claim())) {
    return false;
  }
  queue_pair_.detach();
  if (!is_lower || offered.claim()) {
    return true;
  }
  watch_.set_timer(DeviceTimer::ready, Deadline());
  return false;
}

void Route::make_offer(Session& session) {
  const std::shared_ptr<shm::Line> line = session.make_line();
  attach([&](LinkHost& host) { return shm::make_link(line, host); });
  own_offer_ = line;
  session.send(message::LinkOffer{.line = session.number_for_offer(*line),
                                  .source = queue_pair_.number(),
                                  .destination = terms_->peer.number});
  if (queue_pair_.needs_link()) {
    pause();
  }
}

}  // namespace verbena::software
