#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::software {

std::shared_ptr<QueuePair> QueuePair::create(provider::QueuePairSetup setup, std::uint32_t number,
                                             Service service) {
  if (setup.limits.inline_bytes > max_inline_bytes) {
    base::fail(Errc::invalid_argument, "create a queue pair",
               "{} inline bytes were asked for, but device software allows at most {}",
               setup.limits.inline_bytes, max_inline_bytes);
  }
  auto queue_pair = base::make_owned<QueuePair>(std::move(setup), number, std::move(service));
  queue_pair->engine_.listen_to_shared_receives(queue_pair);
  queue_pair->join_poll_sets();
  queue_pair->reactor_.add_unowned(*queue_pair);
  return queue_pair;
}

QueuePair::QueuePair(provider::QueuePairSetup setup, std::uint32_t number, Service service)
    : provider::QueuePair(std::move(setup), number), Driver(this->setup(), number, std::move(service)) {}

QueuePair::~QueuePair() {
  {
    const base::Held lock(lock_);
    retire_link(Link::Ending::closed);
  }
  leave_poll_sets();
  reactor_.remove(*this);
}

void QueuePair::expect(const Capabilities& capabilities) noexcept {
  const base::Held lock(lock_);
  engine_.set_terms({.capabilities = capabilities});
}

void QueuePair::start(const SendTerms& terms) noexcept {
  const base::Held lock(lock_);
  engine_.set_terms(terms);
  engine_.start();
  if (link_ && engine_.is_ready()) {
    guard([this] { link_->transmit(); });
    settle();
  }
}

void QueuePair::set_remote_access(Access access) noexcept {
  const base::Held lock(lock_);
  engine_.set_remote_access(access);
}

void QueuePair::explain_missing_link(std::string reason) noexcept {
  const base::Held lock(lock_);
  why_no_link_ = std::move(reason);
}

void QueuePair::wait_for_link() noexcept {
  if (link_due_ == Deadline::max() && engine_.is_ready() &&
      (engine_.sent() != engine_.posted() || engine_.owes_completion())) {
    link_due_ = engine_.terms().link_timeout.deadline();
    next_to_leave_ = engine_.sent();
    reactor_.set_timer(*this, DeviceTimer::deadline, link_due_);
  }
}

void QueuePair::on_link_overdue() noexcept {
  if (Clock::now() < link_due_) {
    return;
  }
  link_due_ = Deadline::max();
  if (link_ || engine_.sent() != next_to_leave_) {
    return;
  }
  if (engine_.is_reliable()) {
    engine_.fail_request(engine_.done(), CompletionStatus::retry_exceeded, why_no_link_);
  } else {
    engine_.drop_sends();
  }
}

void QueuePair::attach(const LinkFactory& make_link, Attachment attachment) {
  auto linger = base::make_owned<Linger>();
  const base::Held lock(lock_);
  if (link_ || engine_.state() == QueuePairState::closed) {
    throw Error(link_ ? Errc::invalid_state : Errc::closed, "attach a link");
  }
  std::erase_if(lingers_, [](const auto& earlier) { return earlier->has_finished_cleanly(); });
  lingers_.push_back(linger);
  engine_.prepare_for_link(attachment.peer_name);
  reactor_.add(*linger);
  try {
    install_link(make_link(*this));
  } catch (...) {
    reactor_.remove(*linger);
    throw;
  }
  attachment_ = std::move(attachment);
  guard([this] {
    if (engine_.is_ready()) {
      link_->transmit();
    }
    link_->progress();
  });
  settle();
}

bool QueuePair::retire_link(Link::Ending ending) noexcept {
  if (!link_) {
    return false;
  }
  link_->stop(ending);
  lingers_.back()->start(release_link(), nullptr);
  return true;
}

void QueuePair::fail_what_was_in_flight() noexcept {
  if (!engine_.is_reliable()) {
    engine_.complete_until(engine_.sent());
  } else if (engine_.done() != engine_.sent() && engine_.owes_completion() &&
             engine_.terms().link_timeout.deadline() == Deadline::max()) {
    engine_.fail_request(engine_.done(), CompletionStatus::retry_exceeded, "the peer has gone");
  }
}

void QueuePair::detach() noexcept {
  const base::Held lock(lock_);
  if (retire_link(Link::Ending::closed)) {
    attachment_ = {};
    fail_what_was_in_flight();
    wait_for_link();
  }
}

void QueuePair::disconnect() noexcept {
  const base::Held lock(lock_);
  if (!link_) {
    engine_.end(std::nullopt);
    return;
  }
  link_->stop(Link::Ending::closed);
  engine_.end(std::nullopt);
  lingers_.back()->start(release_link(), std::exchange(attachment_, {}).handler);
}

void QueuePair::retire_lost_link(std::optional<Error> error) noexcept {
  retire_link(Link::Ending::lost);
  const Attachment attachment = std::exchange(attachment_, {});
  attachment.on_loss == OnLoss::flush ? engine_.end(error) : fail_what_was_in_flight();
  provider::deliver(attachment.handler, {.type = EventType::disconnected, .error = std::move(error)});
}

void QueuePair::on_engine_failed() noexcept {
  if (engine_.error()) {
    provider::deliver(attachment_.handler, {.type = EventType::queue_pair_error, .error = engine_.error()});
  }
}

void QueuePair::flush(const std::optional<Error>& error) noexcept {
  const base::Held lock(lock_);
  engine_.end(error);
  settle();
}

void QueuePair::reset() noexcept {
  constexpr int most_turns = 16;
  const base::Held lock(lock_);
  guard([this] {
    for (int turn = 0; turn < most_turns && link_ && engine_.is_ready() && link_->progress(); ++turn) {
    }
  });
  retire_link(Link::Ending::closed);
  attachment_ = {};
  link_due_ = Deadline::max();
  engine_.reset();
}

void QueuePair::admit(Posts posts) noexcept {
  const base::Held lock(lock_);
  engine_.admit(posts);
}

Errc QueuePair::close() noexcept {
  std::vector<std::shared_ptr<Linger>> lingers;
  {
    const base::Held lock(lock_);
    retire_link(Link::Ending::closed);
    attachment_ = {};
    engine_.close();
    lingers.swap(lingers_);
  }
  leave_poll_sets();
  Errc result = Errc::none;
  for (const auto& linger : lingers) {
    const Errc outcome = linger->wait();
    result = result == Errc::none ? outcome : result;
  }
  return result;
}

detail::PostEntry<detail::SendWr> QueuePair::send_entry() noexcept {
  return {[](void* driver, detail::SendWr* chain, std::uint32_t count) noexcept {
            return static_cast<Driver*>(driver)->post_sends(chain, count);
          },
          static_cast<Driver*>(this)};
}

detail::PostEntry<detail::ReceiveWr> QueuePair::receive_entry() noexcept {
  return {[](void* driver, detail::ReceiveWr* chain, std::uint32_t /*count*/) noexcept {
            return static_cast<Driver*>(driver)->post_receives(chain);
          },
          static_cast<Driver*>(this)};
}

bool QueuePair::try_write(std::span<const std::byte> bytes, std::uint64_t address,
                          std::uint32_t key) noexcept {
  const base::Held lock(lock_);
  return link_ && engine_.is_ready() && link_->try_write(bytes, address, key);
}

std::uint32_t QueuePair::free_send_slots() const noexcept {
  const base::Held lock(lock_);
  return engine_.free_send_slots();
}

Capabilities QueuePair::capabilities() const noexcept {
  const base::Held lock(lock_);
  return engine_.terms().capabilities;
}

QueuePairCounters QueuePair::counters() const noexcept {
  const base::Held lock(lock_);
  if (link_) {
    link_->update_counters();
  }
  return engine_.counters();
}

std::optional<Error> QueuePair::error() const {
  const base::Held lock(lock_);
  return engine_.error();
}

}  // namespace verbena::software
