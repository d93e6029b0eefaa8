#include "sockets/selector_state.hpp"

#include <array>

#include "base/epoll.hpp"
#include "base/scope_exit.hpp"
#include "base/tuning.hpp"

namespace verbena::sockets {
namespace {

constexpr Interest descriptor_interests = Interest::read | Interest::write;

void check_interests(Interest interests, Interest possible, std::string_view operation) {
  if (!has(possible, interests)) {
    throw Error(Errc::invalid_argument, operation, "it cannot have one of those interests",
                "use accept for a listening channel, connect for other channels, and read or write");
  }
}

std::uint32_t events_of(Interest interests) noexcept {
  return (has(interests, Interest::read) ? EPOLLIN : 0U) | (has(interests, Interest::write) ? EPOLLOUT : 0U);
}

Interest interests_of(std::uint32_t events) noexcept {
  constexpr std::uint32_t trouble = EPOLLERR | EPOLLHUP;
  return ((events & (EPOLLIN | trouble)) != 0 ? Interest::read : Interest::none) |
         ((events & (EPOLLOUT | trouble)) != 0 ? Interest::write : Interest::none);
}

}  // namespace

bool KeyState::is_valid() const noexcept { return !selector->is_inherited() && !cancelled.load(); }
verbs::QueueSet& KeyState::queues() const noexcept { return selector->queues(); }

void KeyState::on_completions() noexcept {
  if (!has_completions.exchange(true)) {
    selector->enqueue(*this);
  }
}

void KeyState::on_ready() noexcept { selector->enqueue(*this); }
void KeyState::on_closed() noexcept { selector->retire(*this); }

/// Marks the one thread that selects, until end_selecting().
void SelectorState::begin_selecting() {
  const Lock lock(mutex_);
  require_open("select");
  if (selecting_) {
    throw Error(Errc::invalid_state, "select", "another thread is selecting", "give each thread a selector");
  }
  selecting_ = true;
}

void SelectorState::end_selecting(bool stays_readable) noexcept {
  Lock lock(mutex_);
  selecting_ = false;
  if (closed_) {
    lock.unlock();
    close();  // It left the rest to this thread.
  } else if (exported_) {
    set_signal(stays_readable || !queued_.empty() || woken_);
  }
}

SelectorState::SelectorState()
    : epoll_(base::open_epoll("open a selector")), signal_(std::in_place), queues_([this](int descriptor) {
        const Lock lock(mutex_);
        require_open("watch a completion queue");
        base::add_to_epoll(epoll_, descriptor, EPOLLIN, {.fd = descriptor});
      }) {
  base::add_to_epoll(epoll_, signal_->descriptor(), EPOLLIN, {.fd = signal_->descriptor()});
}

SelectionKey SelectorState::handle(std::shared_ptr<KeyState> key) noexcept {
  SelectionKey wrapped;
  wrapped.state_ = std::move(key);
  return wrapped;
}

bool SelectorState::is_open() const noexcept {
  const Lock lock(mutex_);
  return !closed_;
}

void SelectorState::require_open(std::string_view operation) const {
  if (closed_) {
    throw Error(Errc::closed, operation, "the selector is closed");
  }
}

/// So that enqueue() never allocates.
void SelectorState::reserve_for_one_more() {
  if (const std::size_t needed = channels_.size() + queued_.size() + 1; queued_.capacity() < needed) {
    queued_.reserve(2 * needed);
  }
}

SelectionKey SelectorState::add(std::shared_ptr<SocketState> socket, Interest possible, Interest interests,
                                std::any attachment) {
  constexpr std::string_view operation = "add a channel to a selector";
  check_interests(interests, possible, operation);
  const auto key = base::make_owned<KeyState>(shared_from_this(), possible, std::move(attachment));
  key->socket = std::move(socket);
  key->interests = interests;
  key->socket->add_watcher(*key);
  // Declared before the lock, since a socket's lock comes first.
  base::ScopeExit undo([&] { key->socket->remove_watcher(*key); });
  const Lock lock(mutex_);
  require_open(operation);
  reserve_for_one_more();
  if (!key->cancelled && !channels_.emplace(key->socket.get(), key).second) {
    throw Error(Errc::invalid_state, operation, "it is there already", "change the interests of its key");
  }
  enqueue_locked(*key);
  undo.dismiss();
  return handle(key);
}

SelectionKey SelectorState::add(int descriptor, Interest interests, std::any attachment) {
  const std::string operation = fmt::format("add descriptor {} to a selector", descriptor);
  check_interests(interests, descriptor_interests, operation);
  const auto key =
      base::make_owned<KeyState>(shared_from_this(), descriptor_interests, std::move(attachment));
  key->descriptor = descriptor;
  key->interests = interests;
  std::shared_ptr<KeyState> stale;  // Its attachment is destroyed without the lock.
  const Lock lock(mutex_);
  require_open(operation);
  // epoll has forgotten a descriptor that was closed, and the number may now be another file's.
  if (const auto old = descriptors_.find(descriptor);
      old != descriptors_.end() && old->second->interests != Interest::none &&
      base::control_epoll(epoll_, EPOLL_CTL_MOD, descriptor, events_of(old->second->interests),
                          {.fd = descriptor}) != 0) {
    stale = std::move(old->second);
    stale->cancelled = true;
    descriptors_.erase(old);
  }
  if (!descriptors_.emplace(descriptor, key).second) {
    throw Error(Errc::invalid_state, operation, "it is there already", "change the interests of its key");
  }
  base::ScopeExit undo([&] { descriptors_.erase(descriptor); });
  watch_descriptor(*key, Interest::none, interests);
  undo.dismiss();
  descriptor_count_ = descriptors_.size();
  return handle(key);
}

/// One with no interests stays out of epoll, which would still report its hang-up.
void SelectorState::watch_descriptor(const KeyState& key, Interest before, Interest after) {
  if (before == after) {
    return;
  }
  const int change =
      before == Interest::none ? EPOLL_CTL_ADD : (after == Interest::none ? EPOLL_CTL_DEL : EPOLL_CTL_MOD);
  if (base::control_epoll(epoll_, change, key.descriptor, events_of(after), {.fd = key.descriptor}) == 0 ||
      change == EPOLL_CTL_DEL) {
    return;
  }
  const int number = errno;
  const std::string operation = fmt::format("watch descriptor {}", key.descriptor);
  if (number == EPERM || number == EBADF) {
    throw Error(Errc::invalid_argument, operation,
                number == EBADF ? "it is not open" : "it cannot be waited for, as a regular file cannot");
  }
  throw base::errno_error(number, operation);
}

void SelectorState::set_interests(KeyState& key, Interest interests) {
  constexpr std::string_view operation = "change a key's interests";
  check_interests(interests, key.possible, operation);
  const Lock lock(mutex_);
  if (key.cancelled) {
    throw Error(Errc::closed, operation, "the key is cancelled");
  }
  if (!key.socket) {
    watch_descriptor(key, key.interests, interests);
  }
  // A parked key that loses an interest is at worst woken for nothing.
  if (!has(key.interests.exchange(interests), interests) && key.socket) {
    enqueue_locked(key);
  }
}

void SelectorState::cancel(KeyState& key) noexcept {
  if (key.socket) {
    key.socket->remove_watcher(key);
    retire(key);
    return;
  }
  const Lock lock(mutex_);
  if (!key.cancelled.exchange(true) && epoll_) {
    watch_descriptor(key, key.interests, Interest::none);
    descriptors_.erase(key.descriptor);  // The caller has a reference.
    descriptor_count_ = descriptors_.size();
  }
}

// The socket's lock may be held, and the attachment may own that socket. So the key goes through the queue,
// and the next select() drops it.
void SelectorState::retire(KeyState& key) noexcept {
  const Lock lock(mutex_);
  key.cancelled = true;
  const auto found = channels_.find(key.socket.get());
  if (found != channels_.end() && found->second.get() == &key) {
    if (!std::exchange(key.queued, true)) {
      queued_.push_back(found->second);
    }
    has_news_.store(true, std::memory_order_relaxed);
    channels_.erase(found);
  }
}

void SelectorState::enqueue(KeyState& key) noexcept {
  const Lock lock(mutex_);
  enqueue_locked(key);
}

void SelectorState::enqueue_locked(KeyState& key) noexcept {
  if (!closed_ && !key.cancelled) {
    if (!std::exchange(key.queued, true)) {
      queued_.push_back(key.shared_from_this());
    }
    alert();
  }
}

void SelectorState::alert() noexcept {
  has_news_.store(true, std::memory_order_relaxed);
  if (asleep_ || (exported_ && !selecting_)) {
    set_signal(true);
  }
}

void SelectorState::set_signal(bool raised) noexcept {
  if (!signal_ || std::exchange(raised_, raised) == raised) {
    return;
  }
  if (raised) {
    signal_->raise();
  } else {
    signal_->clear();
  }
}

void SelectorState::wake_up() noexcept {
  const Lock lock(mutex_);
  woken_ = true;
  alert();
}

int SelectorState::descriptor() {
  const Lock lock(mutex_);
  require_open("get a selector's descriptor");
  if (!exported_.exchange(true) && (!channels_.empty() || woken_)) {
    alert();  // Some keys may be hot, and only a select can park them.
  }
  return epoll_.get();
}

void SelectorState::close() noexcept {
  // Declared before the lock, so that attachments are destroyed without it.
  decltype(channels_) channels;
  decltype(descriptors_) descriptors;
  Keys queued;
  Keys hot;
  Lock lock(mutex_);
  closed_ = true;
  alert();
  channels.swap(channels_);
  descriptors.swap(descriptors_);
  queued.swap(queued_);
  for (const auto& [descriptor, key] : descriptors) {
    key->cancelled = true;
  }
  if (!selecting_) {
    hot.swap(hot_);
    epoll_.reset();
    signal_.reset();
  }
  lock.unlock();
  for (const auto& [socket, key] : channels) {
    cancel(*key);
  }
}

/// Makes the queued keys hot. Returns whether wake_up() was called.
bool SelectorState::take_news() {
  if (!has_news_.load(std::memory_order_relaxed)) {
    return false;
  }
  Lock lock(mutex_);
  require_open("select");
  arrived_.assign(queued_.begin(), queued_.end());
  for (const auto& key : queued_) {
    key->queued = false;
  }
  queued_.clear();
  has_news_.store(false, std::memory_order_relaxed);
  const bool woken = std::exchange(woken_, false);
  lock.unlock();
  for (const auto& key : arrived_) {
    if (!std::exchange(key->hot, true)) {
      hot_.push_back(key);
    }
  }
  arrived_.clear();
  return woken;
}

void SelectorState::report(const std::shared_ptr<KeyState>& key, Interest ready) {
  key->ready.store(ready, std::memory_order_relaxed);
  selected_.push_back(handle(key));
}

/// Returns whether select() has anything to say.
bool SelectorState::check_channels() {
  const bool woken = take_news();
  std::erase_if(hot_, [&](const std::shared_ptr<KeyState>& key) {
    const bool has_completions =
        key->has_completions.load(std::memory_order_relaxed) && key->has_completions.exchange(false);
    const Interest ready =
        key->cancelled ? Interest::none : key->socket->check(*key, key->interests, has_completions);
    key->hot = ready != Interest::none;
    if (key->hot) {
      report(key, ready);
    }
    return !key->hot;
  });
  return woken || !selected_.empty();
}

bool SelectorState::poll(bool with_descriptors) {
  queues_.run();
  const bool has_news = check_channels();
  if (with_descriptors) {
    poll_descriptors();
  }
  return has_news || !selected_.empty();
}

/// Returns whether select() has anything to say after all. Otherwise a key is queued, or the descriptor tells
/// of what comes.
bool SelectorState::arm() {
  queues_.arm();
  return check_channels();
}

void SelectorState::poll_descriptors() {
  if (descriptor_count_.load(std::memory_order_relaxed) == 0) {
    return;
  }
  std::array<epoll_event, 256> events;  // epoll takes turns when more are ready.
  const auto taken = base::take_events(epoll_, events);
  const Lock lock(mutex_);
  for (const epoll_event& event : taken) {
    const auto found = descriptors_.find(int{event.data.fd});
    const Interest ready = found == descriptors_.end()
                               ? Interest::none
                               : interests_of(event.events) & found->second->interests.load();
    if (ready != Interest::none) {
      report(found->second, ready);
    }
  }
}

/// Returns false if the deadline came first.
bool SelectorState::sleep(Deadline deadline) {
  Lock lock(mutex_);
  if (has_news_.load(std::memory_order_relaxed)) {
    return true;
  }
  set_signal(false);
  asleep_ = true;
  lock.unlock();
  const bool readable = base::wait_readable(epoll_.get(), deadline);
  lock.lock();
  asleep_ = false;
  return readable;
}

void SelectorState::forget_selected() noexcept { selected_.clear(); }

std::span<const SelectionKey> SelectorState::select(Timeout timeout,
                                                    const std::function<void()>& before_spinning) {
  begin_selecting();
  bool has_news = true;
  const base::ScopeExit selecting([&] { end_selecting(has_news); });
  selected_.clear();
  std::uint32_t round = 0;
  const auto poll_once = [&] {
    return has_news = poll(round++ % base::tuning::polls_per_descriptor_poll == 0);
  };
  if (!timeout.is_zero()) {
    const auto arm_and_sleep = [&](Deadline until) {
      round = 0;
      return (has_news = arm()) || !sleep(until);
    };
    base::Spinner(timeout).wait(WaitMode::spin_then_sleep, poll_once, arm_and_sleep);
  } else if (!exported_) {
    poll_once();
  } else {
    // The caller is about to sleep, and could not spin by itself without making a system call in each round.
    if (!poll_once() && before_spinning) {
      before_spinning();
    }
    while (!has_news && spinner_.keep_spinning()) {
      poll_once();
    }
    has_news = has_news || arm();
    if (has_news) {
      spinner_.on_work();
    }
  }
  return selected_;
}

std::span<const SelectionKey> SelectorState::select_in_shared_loop() {
  begin_selecting();
  bool stays_readable = true;
  const base::ScopeExit selecting([&] { end_selecting(stays_readable); });
  selected_.clear();
  if (poll(true)) {
    spinner_.on_work();
  } else {
    stays_readable = spinner_.keep_spinning() || arm();
  }
  return selected_;
}

}  // namespace verbena::sockets
