#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::software {
namespace {

constexpr std::string_view unanswered =
    "the peer never answered: its queue pair failed, was reset or was destroyed, or the connection broke";

}  // namespace

void QueuePair::open(std::function<void()> on_destroyed) {
  on_destroyed_ = std::move(on_destroyed);
  engine_.listen_to_shared_receives(std::static_pointer_cast<Driver>(shared_from_this()));
  follow_seams();
  join_poll_sets();
  reactor_.add_unowned(*this);
  engine_.tell(happening::QueuePairMade{*this, engine_});
}

QueuePair::QueuePair(std::uint32_t number, provider::QueuePairSetup setup, Service service)
    : provider::QueuePair(std::move(setup), number),
      Driver(this->setup(), number, std::move(service)),
      presence_(DeviceCore::of(domain()->device()).seams(), "a queue pair", &engine_) {}

QueuePair::~QueuePair() {
  {
    const base::Held lock(lock_);
    retire_link(Link::Ending::closed);
  }
  leave_poll_sets();
  reactor_.remove(*this);
  if (on_destroyed_) {
    on_destroyed_();
  }
}

void QueuePair::follow(std::unique_ptr<Schedule> schedule) noexcept {
  const base::Held lock(lock_);
  engine_.follow(std::move(schedule));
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

Errc QueuePair::post_local(std::uint64_t id, SendFlags flags, LocalRequest request) {
  const base::Held lock(lock_);
  const Errc outcome = engine_.post_local(id, flags, std::move(request));
  if (link_ && engine_.is_ready()) {
    guard([this] { link_->transmit(); });  // The link is to find out when the requests before it are done.
  }
  settle();
  return outcome;
}

void QueuePair::stand_down() noexcept {
  const base::Held lock(lock_);
  engine_.stand_down();
}

void QueuePair::set_remote_access(Access access) noexcept {
  const base::Held lock(lock_);
  engine_.set_remote_access(access);
}

void QueuePair::set_route(base::Reactor::Key route) noexcept {
  const base::Held lock(lock_);
  route_ = route;
}

bool QueuePair::is_waiting_for_link() const noexcept {
  return (!is_established_ || engine_.is_stranded()) && !is_unplugged() && awaits_peer();
}

bool QueuePair::awaits_peer() const noexcept {
  return engine_.is_ready() && !is_abandoned_ &&
         (engine_.sent() != engine_.posted() || engine_.owes_completion());
}

bool QueuePair::needs_link() const noexcept {
  const base::Held lock(lock_);
  return is_waiting_for_link() && !engine_.is_stranded();
}

bool QueuePair::has_link() const noexcept {
  const base::Held lock(lock_);
  return link_ || unplugged_;
}

// Links that come and go do not put the deadline off, unless the request that was waiting succeeds.
void QueuePair::wait_for_link() noexcept {
  if (is_unplugged()) {
    return wait_out_partition();
  }
  if (is_waiting_for_link() && (link_due_ == Deadline::max() || engine_.done() != oldest_waiting_)) {
    link_due_ = engine_.terms().link_timeout.deadline();
    oldest_waiting_ = engine_.done();
    reactor_.set_timer(*this, DeviceTimer::deadline, link_due_);
    reactor_.set_timer(route_, DeviceTimer::link, Deadline());
  }
}

void QueuePair::on_link_overdue() noexcept {
  if (is_unplugged()) {
    return on_partition_overdue();
  }
  if (Clock::now() < link_due_) {
    return;
  }
  if (!is_waiting_for_link() || engine_.done() != oldest_waiting_) {
    link_due_ = Deadline::max();
  } else if (engine_.is_stranded()) {
    fail_for_want_of_link(unanswered);
  } else if (route_ != 0) {
    reactor_.set_timer(route_, DeviceTimer::deadline, Deadline());
  } else {
    fail_for_want_of_link({});
  }
}

void QueuePair::fail_for_want_of_link(std::string_view reason) noexcept {
  if (is_waiting_for_link() && Clock::now() >= link_due_) {
    link_due_ = Deadline::max();
    if (engine_.is_reliable()) {
      engine_.fail_request(engine_.done(), CompletionStatus::retry_exceeded, reason);
    } else {
      engine_.drop_sends();
    }
  }
}

void QueuePair::give_up(std::string_view reason) noexcept {
  const base::Held lock(lock_);
  run_link_dry();  // The peer may have come, and its word be on its way.
  fail_for_want_of_link(reason);
  settle();
}

void QueuePair::run_link_dry() noexcept {
  constexpr int most_turns = 64;
  guard([this] {
    for (int turn = 0; turn < most_turns && link_ && engine_.is_ready() && link_->progress(); ++turn) {
    }
  });
  engine_.release_completions(Engine::Release::all);
}

void QueuePair::announce_end() noexcept {
  engine_.tell(happening::Ending{engine_});
  if (engine_.is_observed() && link_ && engine_.is_ready()) {
    guard([this] { link_->transmit(); });
  }
}

void QueuePair::catch_up() noexcept {
  const base::Held lock(lock_);
  run_link_dry();
  settle();
}

void QueuePair::lose_link(std::optional<Error> error) noexcept {
  const base::Held lock(lock_);
  run_link_dry();
  settle();
  plug_in();
  if (link_) {
    retire_lost_link(std::move(error));
  }
}

void QueuePair::attach(const LinkFactory& make_link, Attachment attachment) {
  auto linger = base::make_owned<Linger>(DeviceCore::of(domain()->device()));
  const base::Held lock(lock_);
  if (link_ || unplugged_ || engine_.state() == QueuePairState::closed) {
    throw Error(link_ || unplugged_ ? Errc::invalid_state : Errc::closed, "attach a link");
  }
  std::erase_if(lingers_, [](const auto& earlier) { return earlier->has_finished_cleanly(); });
  lingers_.push_back(linger);
  engine_.prepare_for_link(attachment.peer_name);
  if (engine_.is_stranded() && engine_.terms().retries_in_vain) {
    wait_for_link();
    reactor_.set_timer(*this, DeviceTimer::deadline, link_due_);  // It may have been left to the route.
  } else if (engine_.is_stranded()) {
    engine_.fail_request(engine_.done(), CompletionStatus::retry_exceeded, unanswered);
  }
  reactor_.add(*linger);
  try {
    is_established_ = true;
    install_link(make_link(*this));
  } catch (...) {
    is_established_ = false;
    reactor_.remove(*linger);
    throw;
  }
  attachment_ = std::move(attachment);
  if (is_unplugged()) {
    unplug(!is_peer_told_);
    return settle();
  }
  guard([this] {
    if (engine_.is_ready()) {
      link_->transmit();
    }
    link_->on_ready();
  });
  settle();
}

bool QueuePair::retire_link(Link::Ending ending) noexcept {
  plug_in();
  if (!link_) {
    return false;
  }
  stop_link(ending);
  lingers_.back()->start(release_link(), nullptr);
  return true;
}

void QueuePair::fail_what_was_in_flight() noexcept {
  if (!engine_.is_reliable()) {
    engine_.complete_until(engine_.sent());
  } else if (engine_.done() != engine_.sent() && engine_.owes_completion() &&
             !engine_.terms().retries_in_vain) {
    engine_.fail_request(engine_.done(), CompletionStatus::retry_exceeded, unanswered);
  }
}

void QueuePair::detach() noexcept {
  const base::Held lock(lock_);
  announce_end();
  if (retire_link(Link::Ending::closed)) {
    attachment_ = {};
    fail_what_was_in_flight();
    wait_for_link();
  }
}

void QueuePair::disconnect() noexcept {
  const base::Held lock(lock_);
  announce_end();
  close_link_and_flush();
}

void QueuePair::close_link_and_flush() noexcept {
  plug_in();
  if (!link_) {
    engine_.end(std::nullopt);
    return;
  }
  stop_link(Link::Ending::closed);
  engine_.end(std::nullopt);
  lingers_.back()->start(release_link(), std::exchange(attachment_, {}).handler);
}

void QueuePair::retire_lost_link(std::optional<Error> error) noexcept {
  retire_link(Link::Ending::lost);
  const Attachment attachment = std::exchange(attachment_, {});
  if (link_due_ != Deadline::max()) {
    reactor_.set_timer(route_, Clock::now() < link_due_ ? DeviceTimer::link : DeviceTimer::deadline,
                       Deadline());
  }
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
  announce_end();
  run_link_dry();  // What the peer has taken is not flushed, and what it has sent is not lost.
  settle();
  plug_in();
  if (!error && link_ && link_->polls_socket()) {
    return close_link_and_flush();  // iWARP has no stream without a queue pair, and nothing has gone wrong.
  }
  engine_.end(error);
  settle();
}

void QueuePair::reset() noexcept {
  const base::Held lock(lock_);
  announce_end();
  run_link_dry();
  retire_link(Link::Ending::closed);
  attachment_ = {};
  link_due_ = retries_end_ = silence_end_ = Deadline::max();
  engine_.reset();
}

void QueuePair::admit(Posts posts) noexcept {
  const base::Held lock(lock_);
  engine_.admit(posts);
}

void QueuePair::stop() noexcept {
  const base::Held lock(lock_);
  announce_end();
  retire_link(Link::Ending::closed);
  attachment_ = {};
  engine_.close();
}

Errc QueuePair::wait_for_links() noexcept {
  std::vector<std::shared_ptr<Linger>> lingers;
  {
    const base::Held lock(lock_);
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
  return link_ && engine_.is_ready() && !engine_.is_observed() && link_->try_write(bytes, address, key);
}

bool QueuePair::try_write_ahead(std::span<const std::byte> bytes, std::uint64_t address,
                                std::uint32_t key) noexcept {
  const base::Held lock(lock_);
  return link_ && engine_.is_ready() && !engine_.is_observed() && link_->try_write_ahead(bytes, address, key);
}

Position QueuePair::posted() const noexcept {
  const base::Held lock(lock_);
  return engine_.posted();
}

bool QueuePair::has_been_polled_until(Position end) const noexcept {
  const base::Held lock(lock_);
  const std::uint32_t unpolled = engine_.limits().sends - engine_.free_send_slots();
  return unpolled <= engine_.posted() - end ||
         (!engine_.owes_completion() && engine_.send_completions().is_drained());
}

VerbsState QueuePair::verbs_state() const noexcept {
  const base::Held lock(lock_);
  return engine_.verbs_state();
}

SendTerms QueuePair::terms() const noexcept {
  const base::Held lock(lock_);
  return engine_.terms();
}

PathTerms QueuePair::current_path() const noexcept {
  PathTerms path;
  look([&](const Engine& engine, const Link* /*link*/) { path = engine.current_path(); });
  return path;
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
  QueuePairCounters counters;
  look([&](const Engine& engine, const Link* /*link*/) { counters = engine.counters(); });
  return counters;
}

std::optional<Error> QueuePair::error() const {
  const base::Held lock(lock_);
  return engine_.error();
}

}  // namespace verbena::software
