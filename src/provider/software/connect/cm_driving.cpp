// An id in TCP's port space, which readies its queue pair by itself, and ends with its link.

#include "provider/software/connect/cm_id.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {

std::shared_ptr<QueuePair> CmId::queue_pair() const noexcept { return manager_.port().find(own_.queue_pair); }

std::shared_ptr<QueuePair> CmId::start_queue_pair(SendTerms terms) const {
  std::shared_ptr<QueuePair> driven = queue_pair();
  if (!driven) {
    throw Error(Errc::invalid_state, "connect", "the queue pair does not exist, or has been destroyed");
  }
  terms.path = {.first_expected_psn = own_.first_psn, .first_sent_psn = peer_.first_psn};
  // These two matter only in a partition, where the queue pair is to act as an adapter's would.
  constexpr std::uint8_t usual_ack_timeout = 14;
  constexpr int unanswered_probes = 3;
  const ConnectionOptions& options = setup_.options;
  const std::uint8_t retries = own_.parameters.retry_count;
  terms.retry_time = options.acknowledgement_timeout ? *options.acknowledgement_timeout * (retries + 1)
                                                     : retry_time(usual_ack_timeout, retries);
  terms.longest_silence =
      options.keepalive.count() > 0 ? Timeout(unanswered_probes * options.keepalive) : forever;
  driven->admit(Posts::all);
  driven->set_remote_access(Access::all);
  driven->start(terms);
  return driven;
}

// The queue pair speaks under its own lock, which comes after the device's. So it leaves a note.
QueuePair::Attachment CmId::make_attachment() {
  link_news_ = std::make_shared<LinkNews>();
  // As on InfiniBand, a queue pair that the program has moved stays as it is until the program disconnects
  // too.
  return {.peer_name = path_.remote.to_string(),
          .on_loss = has_found_iwarp_ ? QueuePair::OnLoss::stay_ready : QueuePair::OnLoss::flush,
          .handler = [news = link_news_, &reactor = manager_.switchboard().device().reactor(),
                      key = watch_.key()](provider::Event event) {
            const std::scoped_lock lock(news->mutex);
            if (event.type == EventType::disconnected) {
              news->end = std::move(event);
            } else {
              news->failure = std::move(event.error);
            }
            reactor.set_timer(key, DeviceTimer::ready, Deadline());
          }};
}

void CmId::link_through_session() {
  start_queue_pair(
      {.capabilities = shm::capabilities,
       .initiator_depth = std::min(own_.parameters.initiator_depth, peer_.parameters.responder_resources),
       .receiver_not_ready_retries = std::min(peer_.parameters.receiver_not_ready_retries, retry_forever)});
  manager_.port().connect(
      own_.queue_pair,
      {.peer = {.number = peer_.queue_pair}, .session = session_.get(), .attachment = make_attachment()});
}

void CmId::link_through_handshake() {
  manager_.port().disconnect(
      own_.queue_pair);  // The program may have given it the peer's address, which has no number.
  manager_.switchboard().device().seams().tell(happening::Connected{
      .queue_pair = own_.queue_pair, .peer = 0, .local = path_.local, .remote = path_.remote});
  start_queue_pair(link_terms_)
      ->attach([this](LinkHost& host) { return handshake_->make_link(host); }, make_attachment());
  handshake_.reset();
}

void CmId::take(const iwarp::Handshake::Step& step) {
  if (const auto* established = std::get_if<iwarp::Handshake::Established>(&step)) {
    CmEvent event{.type = CmEvent::Type::established, .private_data = established->private_data};
    peer_.parameters.initiator_depth = own_.parameters.responder_resources;
    peer_.parameters.responder_resources = static_cast<std::uint8_t>(established->terms.initiator_depth);
    if (is_client_) {
      tell_taken(Kind::reply, established->private_data);
    }
    watch_.forget_socket();
    watch_.set_timer(DeviceTimer::deadline, deadline_ = Deadline::max());
    link_terms_ = established->terms;
    state_ = State::reply_received;
    if (has_found_iwarp_) {
      event.type = CmEvent::Type::reply;
    } else {
      establish();
    }
    raise(std::move(event));
  } else if (const auto* rejected = std::get_if<iwarp::Handshake::Rejected>(&step)) {
    tell_taken(Kind::reject, rejected->private_data, RejectReason::by_program);
    on_reject(RejectReason::by_program, rejected->private_data);
  } else if (std::holds_alternative<iwarp::Handshake::Unanswered>(step)) {
    // A crowded listener drops a caller after 100 ms or more. One that does not know revision 2 hangs up at
    // once.
    constexpr std::chrono::milliseconds grace{90};
    constexpr std::uint8_t most_redials = 3;
    if (mpa_revision_ == 1) {
      throw iwarp::handshake_hang_up();
    }
    mpa_revision_ = Clock::now() - dialed_at_ >= grace && redials_++ < most_redials ? 2 : 1;
    has_been_hung_up_on_ = true;
    dial(Transport::tcp);
  }
}

void CmId::end_link(const std::optional<Error>& error) {
  if (const std::shared_ptr<QueuePair> driven = queue_pair()) {
    driven->lose_link(error);
  }
  take_link_news();
  on_link_ended(error);
}

void CmId::take_link_news() noexcept {
  if (!link_news_ || state_ < State::established) {
    return;
  }
  std::unique_lock lock(link_news_->mutex);
  std::optional<Error> failure = std::exchange(link_news_->failure, std::nullopt);
  std::optional<provider::Event> end = std::exchange(link_news_->end, std::nullopt);
  lock.unlock();
  if (failure && state_ < State::time_wait) {
    raise({.type = CmEvent::Type::queue_pair_failed, .error = std::move(failure)});
  }
  if (end) {
    on_link_ended(std::move(end->error));
  }
}

void CmId::on_link_ended(std::optional<Error> error) noexcept {
  if (state_ < State::time_wait) {
    // A peer that sees its link end needs no more. This is for one whose queue pair is its own business.
    take_leave(RejectReason::none);
    hang_up(State::ended);
    raise({.type = CmEvent::Type::disconnected, .error = std::move(error)});
  }
}

}  // namespace verbena::software
