// Whom a link wakes while no thread polls it.

#include <sys/epoll.h>

#include <algorithm>

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"

namespace verbena::software {

void Driver::join_hub(const PollSet::Entry& entry, PollingQueue& hub) {
  Twin& twin = twin_of(entry);
  twin.entry = {.driver = this, .queue = &hub};
  hub.poll_set().add(twin.entry);
  switch_twin(twin, true);
}

void Driver::leave_hub(const PollSet::Entry& entry) noexcept {
  if (Twin& twin = twin_of(entry); twin.is_active) {
    switch_twin(twin, false);
    twin.entry.queue->poll_set().remove(twin.entry);
  }
}

void Driver::switch_twin(Twin& twin, bool is_active) noexcept {
  const base::Held lock(lock_);
  if (mode_ == Mode::polled) {
    enter(Mode::armed);
  }
  move_to(Place::unlisted);
  leave_wait_set();
  twin.is_active = is_active;
  if (link_) {
    on_traffic(most_listed() == 0);
    settle();
  }
}

std::uint32_t Driver::most_listed() noexcept {
  return std::max(heard_as(entries_[0]).queue->poll_set().listed(),
                  heard_as(entries().back()).queue->poll_set().listed());
}

bool Driver::may_be_polled() noexcept {
  return mode_ == Mode::armed && is_established_ &&
         std::ranges::all_of(entries(), [this](PollSet::Entry& entry) {
           return !entry.queue->is_awaited() && !entry.queue->expects_sleep() &&
                  !heard_as(entry).queue->is_awaited();
         });
}

void Driver::move_to(Place place) noexcept {
  const bool was_listed = std::exchange(place_, place) == Place::listed;
  const auto update_list = [&](PollSet::Entry& entry) {
    if (was_listed != (place == Place::listed)) {
      was_listed ? entry.queue->poll_set().announce_leaving() : entry.queue->poll_set().list(entry);
    }
  };
  waits_in_vain_ = 0;
  for (PollSet::Entry& entry : entries()) {
    if (twin_of(entry).is_active) {
      update_list(twin_of(entry).entry);
    } else if (place == Place::parked) {
      entry.queue->open_wait_set();
    }
    update_list(entry);
  }
}

Waker Driver::waker_for(Waker::Kind kind) noexcept {
  if (link_->polls_socket()) {
    return {};  // route_socket() sees to it.
  }
  const PollSet::Entry& own = heard_as(entry_of(kind));
  const bool is_in_hub = twin_of(entry_of(kind)).is_active;
  const Bell::Token token = Waker::token_for(own.number, kind);
  // A sleeper takes both kinds, since what it waits for may hang on the other: two ends that each wait for a
  // send's completion must each take the other's message.
  for (const PollingQueue* queue : {entry_of(kind).queue, entries_[0].queue, entries().back().queue}) {
    if (const Bell::Name bell = queue->sleepers_bell(); bell != Bell::nobody && place_ == Place::listed) {
      return {.bell = bell, .token = token};
    }
  }
  if (WaitSet* const set = own.queue->wait_set();
      set != nullptr && (is_in_hub || own.queue->is_awaited() || place_ == Place::parked)) {
    // A loop can bear a ring that has nothing behind it.
    return {.bell = set->give_out_bell(),
            .token = token,
            .stale_rings = is_in_hub ? nullptr : &set->bell().stale_rings};
  }
  const bool can_wait_for_poll =
      kind == Waker::Kind::completion && place_ == Place::listed && !own.queue->is_awaited() && !is_in_hub;
  return {.bell = can_wait_for_poll ? Bell::nobody : Bell::device_thread};
}

void Driver::arm_link() {
  for (int turn = 0; mode_ != Mode::lost; ++turn) {
    if (mode_ != Mode::failed && !engine_.is_ready()) {
      enter(Mode::failed);
      on_engine_failed();
    }
    if (mode_ == Mode::polled ||
        link_->arm(waker_for(Waker::Kind::message), waker_for(Waker::Kind::completion))) {
      if (mode_ <= Mode::failed || engine_.is_ready()) {
        return;
      }
    } else if (turn >= tuning::turns_in_a_row) {
      return resume_by(Clock::now());
    } else {
      on_traffic(link_->progress());
    }
  }
}

// The socket of a link that is polled is not in the descriptor of a channel on which the program sleeps.
CompletionChannel::Consuming Driver::begin_input() noexcept {
  return socket_.is_in_wait_set && mode_ != Mode::polled ? heard_as(entries_[0]).queue->begin_consuming()
                                                         : CompletionChannel::Consuming(nullptr);
}

void Driver::account_for_input() noexcept {
  if (PollingQueue& queue = *heard_as(entries_[0]).queue; queue.wait_set()->socket_listeners().channel) {
    queue.account_for_wake_up(queue.events_raised());
  }
}

void Driver::note_input(Input input) noexcept {
  if (socket_.is_in_wait_set) {
    account_for_input();
  }
  if (input != Input::other && mode_ == Mode::polled) {
    set_withholding(true);
  }
  if (input == Input::one_sided || input == Input::one_sided_kept_waiting) {
    socket_.messages_to_go = tuning::messages_after_one_sided;
    const bool is_late = input == Input::one_sided_kept_waiting && mode_ == Mode::polled;
    socket_.kept_waiting = is_late ? socket_.kept_waiting + 1 : 0;
  } else if (input == Input::message) {
    socket_.has_had_message = true;
    socket_.messages_to_go -= std::min(socket_.messages_to_go, 1U);
  }
  if (input == Input::one_sided_kept_waiting && socket_.kept_waiting >= tuning::absences_before_sharing) {
    socket_.shared_until = Clock::now() + tuning::sharing_spell;
    route_socket();
  } else if (socket_.shared_until != Deadline() && Clock::now() >= socket_.shared_until) {
    socket_.shared_until = {};
    route_socket();
  }
}

void Driver::leave_wait_set() noexcept {
  if (std::exchange(socket_.is_in_wait_set, false)) {
    const PollingQueue& queue = *heard_as(entries_[0]).queue;
    const int socket = link_->interest().fd;
    const auto consuming = queue.begin_consuming();
    queue.wait_set()->remove_socket(socket);
    if (base::wait_readable(socket, {})) {  // As it is once the peer has hung up.
      account_for_input();
    }
  }
}

// Once in the wait set of the queue for receives, a socket stays there, so that a wait costs no call for
// each.
void Driver::route_socket() noexcept {
  static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);
  const PollSet::Entry& entry = heard_as(entries_[0]);
  PollingQueue& receives = *entry.queue;
  const pollfd interest = link_->interest();
  const bool is_in_hub = twins_[0].is_active;
  const bool is_heard = receives.is_awaited() || place_ == Place::parked || is_in_hub;
  // A loop can bear a wake-up for nothing, so it need not wait for a first message to tell.
  const bool is_for_application = socket_.messages_to_go == 0 && (socket_.has_had_message || is_in_hub);
  if (mode_ < Mode::armed || !is_for_application) {
    leave_wait_set();
  } else if (!socket_.is_in_wait_set && is_heard && receives.wait_set() != nullptr) {
    socket_.is_in_wait_set = receives.add_socket(interest.fd, entry.number);
  }

  // What the application sees to. The hang-up is never among that.
  std::uint32_t seen_to = 0;
  if (mode_ == Mode::polled) {
    seen_to = socket_.shared_until == Deadline() ? EPOLLIN | EPOLLOUT : EPOLLOUT;
  } else if (socket_.sleepers > 0) {
    seen_to = EPOLLIN;
  } else if (socket_.is_in_wait_set && is_heard) {
    seen_to = entries().size() == 1 || !engine_.owes_completion() ? EPOLLIN : 0U;
  }
  const std::uint32_t events = (static_cast<std::uint32_t>(interest.events) & ~seen_to) | EPOLLRDHUP;
  if (std::exchange(socket_.device_events, events) != events) {
    reactor_.change(*this, interest.fd, events);
  }
}

}  // namespace verbena::software
