#include "endpoints/completion_worker.hpp"

#include <algorithm>

#include "base/spinner.hpp"

namespace verbena::detail {

CompletionWorker::Drain::Drain(const Lane* lane) noexcept
    : lane_(lane),
      taken_(lane != nullptr ? lane->taken : 0),
      empty_polls_(lane != nullptr ? lane->empty_polls : 0) {}

bool CompletionWorker::Drain::is_done() const {
  return lane_ == nullptr || lane_->failed || lane_->empty_polls != empty_polls_ ||
         lane_->taken - taken_ >= lane_->account->queue.capacity();
}

CompletionWorker::CompletionWorker(const ActiveGroupOptions& options, const ActiveDispatcher::Tools& tools)
    : reporter_(options.group.on_error),
      run_hook_(tools.run_hook),
      wait_mode_(options.wait_mode),
      wakeup_(options.group.threadless ? std::nullopt : std::make_optional<base::Signal>()),
      queues_(options.queue_capacity, options.group.threadless ? tools.completion_channel : nullptr) {}

void CompletionWorker::attach(const std::shared_ptr<Member>& member, std::uint32_t queue_pair_number) {
  if (queues_.claim_number(member->reservation, queue_pair_number)) {
    send({.member = member});
    return;
  }
  // The device has reused the number of a closed queue pair. Before the new one may post, the worker has to
  // take the old one's completions, or it could not tell them apart.
  std::promise<void> number_is_free;
  const std::future<void> freed = number_is_free.get_future();
  send({.member = member, .number_is_free = std::move(number_is_free)});
  if (!wakeup_) {
    progress();
  }
  // A closed endpoint posts nothing. And the callback that holds the worker up may be waiting for this
  // thread, if it is destroying the group.
  constexpr std::chrono::milliseconds between_looks{10};
  while (freed.wait_for(between_looks) != std::future_status::ready && !member->endpoint->is_closed()) {
  }
}

void CompletionWorker::send_event(std::shared_ptr<Member> member, EventType event) {
  send({.member = std::move(member), .event = event});
}

void CompletionWorker::send(Mail mail) {
  const std::scoped_lock lock(mail_mutex_);
  mail_.push_back(std::move(mail));
  wake();
}

void CompletionWorker::finish() noexcept {
  const std::scoped_lock lock(mail_mutex_);
  mail_has_ended_ = true;
  wake();
}

void CompletionWorker::wake() noexcept {
  if (!has_mail_.exchange(true, std::memory_order_relaxed) && wakeup_) {
    wakeup_->raise();
    first_queue_.interrupt();
  }
}

void CompletionWorker::run() {
  while (!is_done()) {
    reporter_.guard("deliver completions", [this] {
      if (run_round() == 0) {
        idle();
      }
    });
  }
}

std::size_t CompletionWorker::progress() {
  if (std::exchange(in_progress_, true)) {
    return 0;  // A callback is destroying the group. The outer call finishes the work.
  }
  std::size_t handled = 0;
  do {
    reporter_.guard("deliver completions", [&] { handled += run_round(); });
  } while (has_mail_.load(std::memory_order_relaxed) || (finishing_ && !is_done()));
  in_progress_ = false;
  return handled;
}

std::size_t CompletionWorker::run_round() {
  std::size_t handled = has_mail_.load(std::memory_order_relaxed) ? read_mail() : 0;
  for (Lane& lane : lanes_) {
    if (!lane.failed) {
      handled += deliver_batch(lane, lane.account->queue.poll(batch_));
    }
  }
  return endings_.empty() ? handled : handled + advance_endings();
}

std::size_t CompletionWorker::read_mail() {
  std::vector<Mail> mail;
  {
    const std::scoped_lock lock(mail_mutex_);
    mail.swap(mail_);
    finishing_ = mail_has_ended_;
    has_mail_.store(false, std::memory_order_relaxed);
    if (wakeup_) {
      wakeup_->clear();
    }
  }
  for (Mail& letter : mail) {
    if (letter.event) {
      take_event(letter.member, *letter.event);
    } else {
      add_route(letter);
    }
  }
  return mail.size() + (finishing_ ? 1 : 0);
}

void CompletionWorker::add_route(Mail& mail) {
  Member& member = *mail.member;
  const std::uint32_t number = *member.reservation.number;
  const auto found = std::ranges::find(lanes_, member.reservation.account, &Lane::account);
  Lane& lane =
      found != lanes_.end() ? *found : lanes_.emplace_back(Lane{.account = member.reservation.account});
  if (lanes_.size() == 1) {
    const std::scoped_lock lock(mail_mutex_);
    first_queue_ = lane.account->queue;
  }
  for (const Drain drain(&lane); mail.number_is_free && !drain.is_done();) {
    deliver_batch(lane, lane.account->queue.poll(batch_));
  }
  member.lane = &lane;
  lane.routes.insert_or_assign(number, mail.member);
  const auto is_its = [number](const WorkCompletion& stray) { return stray.queue_pair_number() == number; };
  std::ranges::copy_if(lane.strays, std::back_inserter(member.early), is_its);
  std::erase_if(lane.strays, is_its);
  if (lane.failed) {
    member.endpoint->close();  // It got its room just before the queue failed.
  }
  if (mail.number_is_free) {
    mail.number_is_free->set_value();
  }
}

void CompletionWorker::take_event(const std::shared_ptr<Member>& member, EventType event) {
  if (event == EventType::disconnected || event == EventType::connect_error) {
    endings_.push_back({.member = member, .event = event, .drain = Drain(member->lane)});
  } else {
    run_hook_(*member->endpoint, event);
  }
  member->started = true;
  for (const WorkCompletion& completion : std::exchange(member->early, {})) {
    deliver(*member, completion);
  }
}

std::size_t CompletionWorker::deliver_batch(Lane& lane, PollResult polled) {
  if (!polled) [[unlikely]] {
    fail_lane(lane, Error(polled.code(), "poll a shared completion queue"));
    return 1;
  }
  lane.taken += polled.count();
  lane.empty_polls += polled.count() == 0 ? 1U : 0U;
  for (const WorkCompletion& completion : std::span(batch_).first(polled.count())) {
    const auto route = lane.routes.find(completion.queue_pair_number());
    if (route == lane.routes.end()) [[unlikely]] {
      lane.strays.push_back(completion);
    } else if (!route->second->started) [[unlikely]] {
      route->second->early.push_back(completion);
    } else {
      deliver(*route->second, completion);
    }
  }
  return polled.count();
}

void CompletionWorker::deliver(Member& member, const WorkCompletion& completion) {
  reporter_.guard("run on_completion", [&] { member.endpoint->on_completion(completion); });
}

void CompletionWorker::fail_lane(Lane& lane, const Error& error) {
  reporter_.report(error);
  lane.failed = true;
  queues_.retire(*lane.account);
  for (const auto& [number, member] : lane.routes) {
    member->endpoint->close();
  }
}

// An ending drains its queue twice. The first time, callbacks can still repost as they always do. Closing
// then stops all posting, so after the second time nothing more can come.
std::size_t CompletionWorker::advance_endings() {
  const std::size_t count = endings_.size();
  std::erase_if(endings_, [this](Ending& ending) {
    if (!ending.drain.is_done()) {
      return false;
    }
    if (std::exchange(ending.closed, true)) {
      end(ending);
      return true;
    }
    ending.member->endpoint->close();
    ending.drain = Drain(ending.member->lane);
    return false;
  });
  return count;
}

void CompletionWorker::end(const Ending& ending) {
  Member& member = *ending.member;
  if (member.lane != nullptr) {
    auto& routes = member.lane->routes;
    const auto route = routes.find(*member.reservation.number);
    if (route != routes.end() && route->second == ending.member) {
      routes.erase(route);
    }
  }
  queues_.release(member.reservation);
  run_hook_(*member.endpoint, ending.event);
  member.endpoint.reset();
}

void CompletionWorker::idle() {
  if (lanes_.size() == 1 && !lanes_.front().failed) {
    // A queue's own wait is woken by the peer directly, which a channel may not be.
    const PollResult waited = lanes_.front().account->queue.wait(batch_, forever, wait_mode_);
    if (waited.code() != Errc::interrupted) {
      deliver_batch(lanes_.front(), waited);
    }
    return;
  }
  if (wait_mode_ != WaitMode::sleep && !lanes_.empty()) {
    for (base::Spinner spinner(forever); spinner.keep_spinning();) {
      if (run_round() != 0) {
        return;
      }
    }
    if (wait_mode_ == WaitMode::spin) {
      return;
    }
  }
  sleep();
}

void CompletionWorker::sleep() {
  watched_.assign({{.fd = wakeup_->descriptor(), .events = POLLIN, .revents = 0}});
  for (Lane& lane : lanes_) {
    if (lane.failed) {
      continue;
    }
    try {
      // Old events are taken before arming: one taken later could be the only word of a new completion.
      const CompletionChannel channel = lane.account->queue.channel();
      if (std::ranges::find(watched_, channel.descriptor(), &pollfd::fd) == watched_.end()) {
        while (channel.get_event(Clock::duration::zero())) {
        }
        watched_.push_back({.fd = channel.descriptor(), .events = POLLIN, .revents = 0});
      }
      lane.account->queue.request_notify().throw_if_failed();
    } catch (const Error& error) {
      fail_lane(lane, error);
    }
  }
  if (run_round() == 0) {
    base::poll_until(watched_, Deadline::max());
  }
}

}  // namespace verbena::detail
