#include "endpoints/completion_worker.hpp"

#include <algorithm>

#include "base/spinner.hpp"
#include "base/timerfd.hpp"
#include "endpoints/endpoint_core.hpp"

namespace verbena::detail {

CompletionWorker::Drain::Drain(const PolledQueue* source) noexcept
    : source_(source),
      taken_(source != nullptr ? source->taken : 0),
      empty_polls_(source != nullptr ? source->empty_polls : 0) {}

bool CompletionWorker::Drain::is_done() const {
  return source_ == nullptr || source_->failed || source_->empty_polls != empty_polls_ ||
         source_->taken - taken_ >= source_->account->queue.capacity();
}

CompletionWorker::CompletionWorker(const ActiveGroupOptions& options, const ActiveDispatcher::Tools& tools)
    : reporter_(options.group.on_error),
      run_hook_(tools.run_hook),
      wait_mode_(options.wait_mode),
      wakeup_(options.group.threadless ? std::nullopt : std::make_optional<base::Signal>()),
      queues_(options.queue_capacity, options.group.threadless ? tools.completion_channel : nullptr),
      has_thread_(!options.group.threadless) {
  if (options.group.threadless) {
    timer_ = base::open_timerfd();
    GroupCore::of(*tools.group)->loop().watch(timer_.get(), [] {});
  }
}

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

void CompletionWorker::post_event(std::shared_ptr<Member> member, EventType event) {
  send({.member = std::move(member), .event = event});
}

void CompletionWorker::send(Command command) {
  const std::scoped_lock lock(commands_mutex_);
  commands_.push_back(std::move(command));
  wake();
}

void CompletionWorker::finish() noexcept {
  const std::scoped_lock lock(commands_mutex_);
  commands_have_ended_ = true;
  wake();
}

void CompletionWorker::wake() noexcept {
  if (!has_commands_.exchange(true, std::memory_order_relaxed) && wakeup_) {
    wakeup_->raise();
    first_queue_.interrupt();
  }
}

void CompletionWorker::on_next_alarm(Deadline next) noexcept {
  if (timer_) {
    base::set_timerfd(timer_, next);
  } else if (!is_this_thread()) {
    const std::scoped_lock lock(commands_mutex_);
    wake();
  }
}

void CompletionWorker::run() {
  thread_ = std::this_thread::get_id();
  while (!is_done()) {
    reporter_.guard("deliver completions", [this] {
      if (run_round() == 0) {
        idle();
      }
    });
  }
  has_thread_ = false;
}

bool CompletionWorker::is_responsive() noexcept {
  const std::scoped_lock lock(commands_mutex_);
  const bool has_answered = !has_commands_.load(std::memory_order_relaxed);
  wake();
  return has_answered;
}

std::size_t CompletionWorker::progress() {
  if (std::exchange(in_progress_, true)) {
    return 0;  // A callback is destroying the group. The outer call finishes the work.
  }
  std::size_t handled = 0;
  do {
    reporter_.guard("deliver completions", [&] { handled += run_round(); });
  } while (has_commands_.load(std::memory_order_relaxed) || (finishing_ && !is_done()));
  in_progress_ = false;
  return handled;
}

std::size_t CompletionWorker::run_round() {
  std::size_t handled = has_commands_.load(std::memory_order_relaxed) ? run_commands() : 0;
  for (PolledQueue& source : polled_queues_) {
    if (!source.failed) {
      handled += deliver_batch(source, source.account->queue.poll(batch_));
    }
  }
  handled += alarms_.run_due(reporter_);
  return departures_.empty() ? handled : handled + advance_departures();
}

std::size_t CompletionWorker::run_commands() {
  std::vector<Command> commands;
  {
    const std::scoped_lock lock(commands_mutex_);
    commands.swap(commands_);
    finishing_ = commands_have_ended_;
    has_commands_.store(false, std::memory_order_relaxed);
    if (wakeup_) {
      wakeup_->clear();
    }
  }
  for (Command& command : commands) {
    if (command.event) {
      take_event(command.member, *command.event);
    } else {
      add_route(command);
    }
  }
  return commands.size() + (finishing_ ? 1 : 0);
}

void CompletionWorker::add_route(Command& command) {
  Member& member = *command.member;
  const std::uint32_t number = *member.reservation.number;
  const auto found = std::ranges::find(polled_queues_, member.reservation.account, &PolledQueue::account);
  PolledQueue& source = found != polled_queues_.end()
                            ? *found
                            : polled_queues_.emplace_back(PolledQueue{.account = member.reservation.account});
  if (polled_queues_.size() == 1) {
    const std::scoped_lock lock(commands_mutex_);
    first_queue_ = source.account->queue;
  }
  for (const Drain drain(&source); command.number_is_free && !drain.is_done();) {
    deliver_batch(source, source.account->queue.poll(batch_));
  }
  member.source = &source;
  source.routes.insert_or_assign(number, command.member);
  const auto is_its = [number](const WorkCompletion& completion) {
    return completion.queue_pair_number() == number;
  };
  std::ranges::copy_if(source.unrouted, std::back_inserter(member.deferred), is_its);
  std::erase_if(source.unrouted, is_its);
  if (source.failed) {
    member.endpoint->close();  // It got its room just before the queue failed.
  }
  if (command.number_is_free) {
    command.number_is_free->set_value();
  }
}

void CompletionWorker::take_event(const std::shared_ptr<Member>& member, EventType event) {
  if (event == EventType::address_resolved) {
    departures_.push_back({.member = member, .event = event, .drain = Drain(member->source), .closed = true});
    return;
  }
  if (event == EventType::disconnected || event == EventType::connect_error) {
    departures_.push_back({.member = member, .event = event, .drain = Drain(member->source)});
  } else {
    run_hook_(*member->endpoint, event);
  }
  if (event == EventType::established) {
    EndpointCore::of(*member->endpoint).tasks().start(alarms_);
  }
  member->started = true;
  deliver_deferred(*member);
}

// One at a time, since a callback may lead to feed_protocols().
void CompletionWorker::deliver_deferred(Member& member) {
  while (!member.deferred.empty()) {
    const WorkCompletion completion = member.deferred.front();
    member.deferred.erase(member.deferred.begin());
    deliver(member, completion);
  }
}

void CompletionWorker::feed_protocols() {
  const auto feed = [](PolledQueue& source, std::span<const WorkCompletion> completions) {
    for (const WorkCompletion& completion : completions) {
      const auto route = source.routes.find(completion.queue_pair_number());
      (route == source.routes.end() ? source.unrouted : route->second->deferred).push_back(completion);
    }
  };
  if (!undelivered_.empty()) {
    feed(*batch_queue_, std::exchange(undelivered_, {}));
  }
  for (PolledQueue& source : polled_queues_) {
    decltype(batch_) batch;
    for (const Drain drain(&source); !drain.is_done();) {
      const std::uint32_t count = source.account->queue.poll(batch).count();
      source.count(count);
      feed(source, std::span(batch).first(count));
    }
    for (const auto& [number, member] : source.routes) {
      if (const auto protocol = member->deferred.empty() ? nullptr : member->protocol.lock()) {
        for (const WorkCompletion& completion : std::exchange(member->deferred, {})) {
          protocol->take_completion(completion);
        }
      }
    }
  }
}

std::size_t CompletionWorker::deliver_batch(PolledQueue& source, PollResult polled) {
  if (!polled) [[unlikely]] {
    fail_queue(source, Error(polled.code(), "poll a shared completion queue"));
    return 1;
  }
  source.count(polled.count());
  batch_queue_ = &source;
  for (undelivered_ = std::span(batch_).first(polled.count()); !undelivered_.empty();) {
    const WorkCompletion& completion = undelivered_.front();
    undelivered_ = undelivered_.subspan(1);
    const auto route = source.routes.find(completion.queue_pair_number());
    if (route == source.routes.end()) [[unlikely]] {
      source.unrouted.push_back(completion);
    } else if (!route->second->started || !route->second->deferred.empty()) [[unlikely]] {
      route->second->deferred.push_back(completion);
    } else {
      deliver(*route->second, completion);
    }
  }
  return polled.count();
}

void CompletionWorker::deliver(Member& member, const WorkCompletion& completion) {
  if (member.endpoint) [[likely]] {
    reporter_.guard("run on_completion", [&] { member.endpoint->on_completion(completion); });
  } else if (const auto protocol = member.protocol.lock()) {
    protocol->take_completion(completion);
  }
}

void CompletionWorker::fail_queue(PolledQueue& source, const Error& error) {
  reporter_.report(error);
  source.failed = true;
  queues_.retire(*source.account);
  for (const auto& [number, member] : source.routes) {
    if (member->endpoint) {
      member->endpoint->close();
    }
  }
}

// A departure drains its queue twice. The first time, callbacks can still repost as they always do. Closing
// then stops all posting, so after the second time nothing more can come.
std::size_t CompletionWorker::advance_departures() {
  const std::size_t count = departures_.size();
  std::erase_if(departures_, [this](Departure& departure) {
    if (!departure.drain.is_done()) {
      return false;
    }
    if (std::exchange(departure.closed, true)) {
      end(departure);
      return true;
    }
    departure.member->endpoint->close();
    departure.drain = Drain(departure.member->source);
    return false;
  });
  return count;
}

void CompletionWorker::end(const Departure& departure) {
  Member& member = *departure.member;
  const bool is_withdrawn = departure.event == EventType::address_resolved;
  if (!is_withdrawn) {
    deliver_deferred(member);
    EndpointCore::of(*member.endpoint).tasks().finish(reporter_);
  }
  // A connection that goes on in the background keeps its route. Its group is closed, so that is no leak.
  if (member.source != nullptr && !EndpointCore::of(*member.endpoint).is_in_background()) {
    auto& routes = member.source->routes;
    const auto route = routes.find(*member.reservation.number);
    if (route != routes.end() && route->second == departure.member) {
      routes.erase(route);
    }
  }
  queues_.release(member.reservation);
  if (!is_withdrawn) {
    run_hook_(*member.endpoint, departure.event);
  }
  member.endpoint.reset();
}

void CompletionWorker::idle() {
  if (polled_queues_.size() == 1 && !polled_queues_.front().failed) {
    // A queue's own wait is woken by the peer directly, which a channel may not be.
    const PollResult waited = polled_queues_.front().account->queue.wait(batch_, alarms_.next(), wait_mode_);
    if (waited.code() != Errc::interrupted && waited.code() != Errc::timed_out) {
      deliver_batch(polled_queues_.front(), waited);
    }
    return;
  }
  base::Spinner(forever).wait(
      polled_queues_.empty() ? WaitMode::sleep : wait_mode_, [this] { return run_round() != 0; },
      [this](Deadline until) {
        if (until != Deadline()) {
          sleep();
        }
        return true;
      });
}

void CompletionWorker::sleep() {
  watched_.assign({{.fd = wakeup_->descriptor(), .events = POLLIN, .revents = 0}});
  for (PolledQueue& source : polled_queues_) {
    if (source.failed) {
      continue;
    }
    try {
      // Old events are taken before arming: one taken later could be the only word of a new completion.
      const CompletionChannel channel = source.account->queue.channel();
      if (std::ranges::find(watched_, channel.descriptor(), &pollfd::fd) == watched_.end()) {
        while (channel.get_event(Clock::duration::zero())) {
        }
        watched_.push_back({.fd = channel.descriptor(), .events = POLLIN, .revents = 0});
      }
      source.account->queue.request_notify().throw_if_failed();
    } catch (const Error& error) {
      fail_queue(source, error);
    }
  }
  if (run_round() == 0) {
    base::poll_until(watched_, alarms_.next());
  }
}

}  // namespace verbena::detail
