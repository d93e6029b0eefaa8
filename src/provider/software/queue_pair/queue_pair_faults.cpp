// What injected faults do to a queue pair as a whole.

#include <algorithm>

#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::software {

void QueuePair::follow_seams() noexcept {
  const base::Held lock(lock_);
  engine_.use_seams(DeviceCore::of(domain()->device()).seams(), [this](Deadline time) { resume_by(time); });
}

void QueuePair::name_peer(const Peer& peer) noexcept {
  const base::Held lock(lock_);
  if (peer.is_managed() || !engine_.peer().is_managed()) {
    engine_.name_peer(peer);
  }
}

Peer QueuePair::peer() const noexcept {
  const base::Held lock(lock_);
  return engine_.peer();
}

void QueuePair::set_cut_off(bool is_cut_off, bool is_peer_told) noexcept {
  const base::Held lock(lock_);
  is_peer_told_ = is_peer_told;
  if (engine_.is_cut_off() == is_cut_off) {
    return;
  }
  run_link_dry();  // What has come by now belongs to the time before the change.
  settle();
  engine_.set_cut_off(is_cut_off);
  link_due_ = retries_end_ = silence_end_ = Deadline::max();
  if (!is_unplugged()) {
    plug_in();
  } else if (link_ && engine_.is_ready()) {
    unplug(!is_peer_told_);
  }
  guard([this] {
    if (link_ && engine_.is_ready()) {
      link_->on_ready();
    }
    if (link_ && engine_.is_ready()) {
      link_->transmit();
    }
  });
  settle();
}

void QueuePair::wait_out_partition() noexcept {
  if (unplugged_ && !engine_.is_ready()) {
    plug_in();  // The link has to let go of the program's memory.
    return settle();
  }
  if (retries_end_ == Deadline::max() && awaits_peer()) {
    retries_end_ = engine_.terms().retry_time.deadline();
  }
  if (silence_end_ == Deadline::max() && unplugged_) {
    silence_end_ = engine_.terms().longest_silence.deadline();
  }
  reactor_.set_timer(*this, DeviceTimer::deadline, std::min(retries_end_, silence_end_));
}

void QueuePair::on_partition_overdue() noexcept {
  constexpr std::string_view why = "the peer does not answer: an injected fault has cut it off";
  const Deadline now = Clock::now();
  if (now >= retries_end_) {
    retries_end_ = Deadline::max();
    if (awaits_peer()) {
      engine_.fail_request(engine_.done(), CompletionStatus::retry_exceeded, why);
    }
  } else if (now >= silence_end_) {
    silence_end_ = Deadline::max();
    if (unplugged_) {
      retire_lost_link(base::error_from(
          [&] { return Error(Errc::connection_reset, "talk to " + engine_.peer_name(), why); }));
    }
  }
}

void QueuePair::fail_as_injected(Failure::Cause cause, const Error& error) noexcept {
  const base::Held lock(lock_);
  run_link_dry();
  engine_.fail_as_injected(cause, error);
  settle();
}

void QueuePair::abandon() noexcept {
  const base::Held lock(lock_);
  is_abandoned_ = true;
  retire_link(Link::Ending::lost);
  attachment_ = {};
}

}  // namespace verbena::software
