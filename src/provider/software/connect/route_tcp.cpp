// A route's links to other hosts, and to other users.

#include <sys/epoll.h>

#include "base/random.hpp"
#include "base/socket.hpp"
#include "provider/software/connect/route.hpp"

namespace verbena::software {
namespace {

/// The depths that matter are the queue pair's own.
ConnectionParameters link_parameters(PrivateData data) {
  return {.private_data = std::move(data),
          .initiator_depth = iwarp::max_inbound_reads,
          .responder_resources = iwarp::max_inbound_reads};
}

}  // namespace

void Route::end_attempt() noexcept {
  watch_.forget_socket();
  attempt_.reset();
}

void Route::fail_attempt(std::string_view why, bool is_final) {
  constexpr std::uint8_t most_hang_ups = 16;
  const bool was_last = attempt_ ? attempt_->is_last : is_overdue_;
  end_attempt();
  if (was_last && terms_ && (is_final || ++hang_ups_ >= most_hang_ups)) {
    give_up(why);
  } else {
    pause();
  }
}

void Route::dial(Attempt& attempt) {
  const SocketAddress& address = attempt.ticket->address();
  const std::string operation = "connect to " + address.to_string();
  if (!attempt.connecting) {
    attempt.is_last = is_overdue_;
    attempt.connecting = base::open_socket(address.family(), SOCK_STREAM, operation, base::Numbering::aside);
    if (const int failure = base::connect_socket(attempt.connecting, address);
        failure != 0 && failure != EINPROGRESS) {
      throw base::errno_error(failure, operation);
    }
    watch_.watch_socket(attempt.connecting, EPOLLOUT);
  }
  if (const int outcome = base::outcome_of_connect(attempt.connecting); outcome == ECONNREFUSED) {
    fail_attempt("no process there has that number, or it runs without --network", true);
  } else if (outcome == 0) {
    attempt.ticket->note_connected();
    attempt.link = base::random_nonzero<std::uint64_t>();
    watch_.forget_socket();
    attempt.handshake = std::make_unique<iwarp::Handshake>(
        iwarp::Side::initiator, std::move(attempt.connecting), ConnectionOptions());
    watch_.watch_socket(attempt.handshake->socket(), EPOLLIN);
    const LinkCall call{.caller = {.number = queue_pair_.number(),
                                   .host = terms_->source.value_or(directory_.network().host)},
                        .callee = terms_->peer.number,
                        .path = queue_pair_.current_path(),
                        .link = attempt.link,
                        .previous = latest_link_};
    attempt.handshake->propose(link_parameters(call.encode()));
  } else if (outcome != EINPROGRESS) {
    throw base::errno_error(outcome, operation);
  }
}

// A host that has taken the TCP connection is waited for, however slow its process is.
void Route::advance_attempt() {
  constexpr std::chrono::seconds silence_of_dead_host{2};
  if (attempt_->handshake) {
    iwarp::Handshake::Step step;
    try {
      step = attempt_->handshake->advance();
    } catch (const Error& error) {
      return fail_attempt(error.cause(), false);
    }
    return take(*attempt_, step);
  }
  if (attempt_->ticket->has_turn()) {
    dial(*attempt_);
  }
  if (attempt_ && !attempt_->handshake && is_overdue_) {
    const Deadline verdict = attempt_->ticket->latest_sign_of_life() + silence_of_dead_host;
    if (Clock::now() < verdict) {
      return watch_.set_timer(DeviceTimer::resume, verdict);
    }
    end_attempt();
    give_up("its host does not answer");
  }
}

void Route::take(Attempt& attempt, const iwarp::Handshake::Step& step) {
  if (const auto* rejected = std::get_if<iwarp::Handshake::Rejected>(&step)) {
    const LinkRefusal refusal = LinkRefusal::decode(rejected->private_data);
    fail_attempt(refusal.explain(queue_pair_.current_path().first_sent_psn),
                 refusal.cause != LinkRefusal::Cause::crossed);
  } else if (std::holds_alternative<iwarp::Handshake::Unanswered>(step)) {
    fail_attempt(hangs_up, false);
  } else if (const auto* established = std::get_if<iwarp::Handshake::Established>(&step)) {
    if (!established->terms.capabilities.confirms_delivery) {
      return fail_attempt("something other than verbena has the TCP port of its number", true);
    }
    const std::unique_ptr<iwarp::Handshake> handshake = std::move(attempt.handshake);
    const PathTerms path = attempt.callers_path.value_or(LinkAnswer::decode(established->private_data).path);
    latest_link_ = attempt.link;
    end_attempt();
    is_overdue_ = false;
    hang_ups_ = 0;
    attach([&](LinkHost& host) {
      host.engine().set_peer_path(path);
      return handshake->make_link(host);
    });
  }
}

std::optional<LinkRefusal> Route::check(const LinkCall& call, const Host& source) {
  using Cause = LinkRefusal::Cause;
  queue_pair_.catch_up();
  if (!terms_ || terms_->session != nullptr || queue_pair_.state() != QueuePairState::ready ||
      call.caller.number != terms_->peer.number ||
      (call.caller.host != terms_->peer.host && source != terms_->peer.host)) {
    return LinkRefusal{.cause = Cause::not_ready};
  }
  // Only the peer of the latest link may take that link's place. Its PSN is left for its own engine to judge.
  const bool resumes = latest_link_ != 0 && call.previous == latest_link_;
  if (const std::uint32_t expected = queue_pair_.current_path().first_expected_psn;
      !resumes && queue_pair_.is_reliable() && call.path.first_sent_psn != expected) {
    return LinkRefusal{.cause = Cause::wrong_psn, .expected_psn = expected};
  }
  if (!resumes && queue_pair_.has_link()) {
    return LinkRefusal{.cause = Cause::is_linked};
  }
  const bool has_called = attempt_ && attempt_->ticket && attempt_->handshake;
  return has_called && attempt_->link < call.link ? std::optional(LinkRefusal{.cause = Cause::crossed})
                                                  : std::nullopt;
}

void Route::take_call(const LinkCall& call, const Host& source, std::unique_ptr<iwarp::Handshake> handshake) {
  if (const std::optional<LinkRefusal> refusal = check(call, source)) {
    return handshake->reject(refusal->encode());
  }
  end_attempt();
  queue_pair_.detach();
  watch_.set_timer(DeviceTimer::ready, Deadline());  // Should the rest throw, this end dials for itself.
  handshake->propose(link_parameters(LinkAnswer{queue_pair_.current_path()}.encode()));
  auto attempt = std::make_unique<Attempt>(
      Attempt{.handshake = std::move(handshake), .link = call.link, .callers_path = call.path});
  watch_.watch_socket(attempt->handshake->socket(), EPOLLIN);
  attempt_ = std::move(attempt);
}

}  // namespace verbena::software
