#include "provider/software/session/session.hpp"

#include <sys/epoll.h>

#include "base/logging.hpp"
#include "base/scope_exit.hpp"
#include "provider/software/session/names.hpp"

namespace verbena::software {
namespace {

/// Long enough that a client which connects again and again keeps its session.
constexpr std::chrono::milliseconds idle_before_bye{100};
/// For a peer that neither closes nor speaks.
constexpr std::chrono::seconds idle_after_bye{10};
/// After memory was short, or the kernel had too many files in flight.
constexpr std::chrono::milliseconds retry_pause{5};

constexpr message::LineNumber made_by_sender = 1;
constexpr std::uint32_t slot_of(message::LineNumber number) noexcept { return number / 2; }

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
constinit thread_local bool is_delivering = false;
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
constinit thread_local Session::Cork* outermost_cork = nullptr;

}  // namespace

class Session::SessionLine final : public shm::Line {
 public:
  SessionLine(Session& its_session, shm::Segment& segment, message::LineNumber its_number) noexcept
      : Line(segment, (its_number & made_by_sender) != 0 ? shm::Role::maker : shm::Role::taker),
        session(std::static_pointer_cast<Session>(its_session.weak_from_this().lock())),
        number(its_number) {}
  SessionLine(const SessionLine&) = delete;
  SessionLine& operator=(const SessionLine&) = delete;
  ~SessionLine() override { session->let_go(*this); }

  [[nodiscard]] pid_t peer_process() const noexcept override { return session->peer_process_; }
  void send(const shm::Note& note, int file) noexcept override {
    session->send(message::Note{.line = number, .note = note}, file);
  }

  const std::shared_ptr<Session> session;  // Which has the segment mapped.
  const message::LineNumber number;
  bool is_known_to_peer = false;
};

Session::Use::Use(Session& session, base::Reactor::Key user) {
  const std::scoped_lock lock(session.mutex_);
  place_ = session.users_.insert(session.users_.end(), user);
  session_ = std::static_pointer_cast<Session>(session.shared_from_this());
}

Session::Use& Session::Use::operator=(Use&& other) noexcept {
  Use earlier(std::move(other));
  std::swap(session_, earlier.session_);
  std::swap(place_, earlier.place_);
  return *this;
}

Session::Use::~Use() {
  if (session_) {
    const std::scoped_lock lock(session_->mutex_);
    session_->users_.erase(place_);
    session_->settle();
  }
}

Session::Cork::Cork() noexcept { outermost_cork = outermost_cork != nullptr ? outermost_cork : this; }

Session::Cork::~Cork() {
  outermost_cork = outermost_cork != this ? outermost_cork : nullptr;
  if (session_) {
    const std::scoped_lock lock(session_->mutex_);
    session_->stream_.push();
    if (session_->stream_.backlog() != 0) {
      session_->settle();
    }
  }
}

Session::Session(DeviceCore& device, Owner& owner, Setup setup)
    : device_(device),
      reactor_(device.reactor()),
      owner_(owner),
      is_local_(setup.is_local),
      peer_process_(is_local_ ? names::process_behind(setup.socket) : 0),
      door_(setup.door),
      addresses_(setup.addresses),
      stream_(std::move(setup.socket), setup.service) {}

void Session::start() {
  const std::scoped_lock lock(mutex_);
  reactor_.add(*this);
  base::ScopeExit undo([this] { reactor_.remove(*this); });
  reactor_.watch(*this, stream_.socket().get(), watched_events_ = EPOLLIN);
  undo.dismiss();
  stream_.flush();
  settle();
}

void Session::send(const Message& message, int file) noexcept {
  const std::scoped_lock lock(mutex_);
  Cork* const cork = outermost_cork;
  if (cork != nullptr && !cork->session_) {
    cork->session_ = std::static_pointer_cast<Session>(weak_from_this().lock());
  }
  stream_.send(message, file, cork != nullptr && cork->session_.get() == this);
  if (stream_.backlog() != 0) {
    settle();
  }
}

std::size_t Session::backlog() const noexcept {
  const std::scoped_lock lock(mutex_);
  return stream_.backlog();
}

bool Session::is_greeted() const noexcept {
  const std::scoped_lock lock(mutex_);
  return stream_.is_greeted();
}

bool Session::is_closed() const noexcept {
  const std::scoped_lock lock(mutex_);
  return !stream_.socket();
}

std::shared_ptr<shm::Line> Session::make_line() {
  const std::scoped_lock lock(mutex_);
  if (own_segments_.is_exhausted()) {
    const auto [file, count] = own_segments_.grow();
    send(message::Chunk{.count = count}, file.get());
  }
  const std::uint32_t slot = own_segments_.take();
  base::ScopeExit undo([&] {
    own_segments_.release(slot, false);
    own_segments_.release(slot, true);
  });
  auto line = std::make_shared<SessionLine>(*this, *own_segments_.find(slot), (2 * slot) | made_by_sender);
  undo.dismiss();
  lines_.emplace(line->number, line.get());
  if (is_closed()) {
    line->hang_up();
  }
  return line;
}

message::LineNumber Session::number_for_offer(shm::Line& line) noexcept {
  const std::scoped_lock lock(mutex_);
  auto& own = static_cast<SessionLine&>(line);
  own.is_known_to_peer = true;
  return own.number;
}

void Session::let_go(const SessionLine& line) noexcept {
  const std::scoped_lock lock(mutex_);
  lines_.erase(line.number);
  if (line.is_known_to_peer) {
    send(message::Release{.line = line.number});
  }
  if (line.role() == shm::Role::maker) {
    own_segments_.release(slot_of(line.number), false);
    if (!line.is_known_to_peer) {
      own_segments_.release(slot_of(line.number), true);
    }
  }
  settle();
}

void Session::poke(base::Reactor::Key client) const noexcept {
  reactor_.set_timer(client, DeviceTimer::ready, Deadline());
}

bool Session::is_idle() const noexcept {
  return users_.empty() && lines_.empty() && inbox_.empty() && !is_unsettled_;
}

// Brings epoll and the timers in line with the state.
void Session::settle() noexcept {
  if (const bool has_backlog = stream_.backlog() != 0;
      std::exchange(is_unsettled_, has_backlog) != has_backlog) {
    has_backlog ? ++device_.unsettled : --device_.unsettled;
  }
  if (!stream_.socket()) {
    return;
  }
  const std::uint32_t events = (stream_.is_short_of_memory() ? 0U : EPOLLIN) |
                               (stream_.obstacle() == MessageStream::Obstacle::no_room ? EPOLLOUT : 0U);
  if (std::exchange(watched_events_, events) != events) {
    reactor_.change(*this, stream_.socket().get(), events);
  }
  if (stream_.obstacle() == MessageStream::Obstacle::shortage || stream_.is_short_of_memory()) {
    reactor_.set_timer(*this, DeviceTimer::resume, Clock::now() + retry_pause);
  }
  if (is_idle()) {
    const Clock::duration patience = has_said_bye_ ? idle_after_bye : idle_before_bye;
    reactor_.set_timer(*this, DeviceTimer::deadline, has_heard_bye_ ? Deadline() : Clock::now() + patience);
  }
}

bool Session::read() noexcept {
  const bool was_greeted = stream_.is_greeted();
  const bool has_read = stream_.read([this](Message message) { take(std::move(message)); });
  if (stream_.is_greeted() && !was_greeted) {
    for (const base::Reactor::Key user : users_) {
      poke(user);
    }
  }
  return has_read;
}

void Session::take(Message message) {
  const auto line_called = [this](message::LineNumber number) {
    const auto found = lines_.find(number ^ made_by_sender);
    return found != lines_.end() ? found->second : nullptr;
  };
  if (const auto* note = std::get_if<message::Note>(&message)) {
    base::Descriptor file =
        std::holds_alternative<shm::ArenaInvitation>(note->note) ? stream_.take_file() : base::Descriptor();
    if (SessionLine* const line = line_called(note->line)) {
      line->receive({.note = note->note, .file = std::move(file)});
      poke(line->owner());
    }
  } else if (const auto* release = std::get_if<message::Release>(&message)) {
    if (SessionLine* const line = line_called(release->line)) {
      line->hang_up();
      poke(line->owner());
    }
    if ((release->line & made_by_sender) == 0) {
      if (!release->was_mapped) {
        own_segments_.abandon_file_of(slot_of(release->line));
      }
      own_segments_.release(slot_of(release->line), true);
    }
  } else if (const auto* chunk = std::get_if<message::Chunk>(&message)) {
    if (!is_local_ || chunk->count == 0 || chunk->count > SegmentPool::most_in_a_file) {
      shm::throw_protocol_error("shared memory that cannot be");
    }
    try {
      peer_segments_.map(stream_.take_file(), chunk->count);
    } catch (const Error& error) {
      mapping_failure_ = error;
    }
  } else if (const auto* link = std::get_if<message::LinkOffer>(&message)) {
    take_offer(*link, link->line);
  } else if (const auto* ring = std::get_if<message::RingOffer>(&message)) {
    take_offer(*ring, ring->line);
  } else {
    inbox_.push_back({.message = std::move(message)});
  }
}

void Session::take_offer(Message offer, message::LineNumber number) {
  const message::LineNumber own_number = number ^ made_by_sender;
  shm::Segment* const segment = peer_segments_.find(slot_of(number));
  if ((number & made_by_sender) == 0 || lines_.contains(own_number) ||
      (segment == nullptr && !mapping_failure_)) {
    shm::throw_protocol_error("an offer of a segment that it has not made, or that is in use");
  }
  // Should memory run out, nothing has happened, and the offer comes again.
  std::list<Delivery> delivery{{.message = std::move(offer)}};
  if (segment == nullptr) {
    delivery.front().refusal = mapping_failure_;
    send(message::Release{.line = own_number, .was_mapped = false});
  } else {
    const auto line = std::make_shared<SessionLine>(*this, *segment, own_number);
    lines_.emplace(own_number, line.get());
    line->is_known_to_peer = true;
    delivery.front().line = line;
  }
  inbox_.splice(inbox_.end(), delivery);
}

void Session::on_ready() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    stream_.flush();
    read();
    settle();
    if (inbox_.empty() && !stream_.failure()) {
      return;
    }
  }
  const auto lock = device_.lock();
  dispatch();
}

void Session::catch_up() noexcept {
  constexpr int most_reads = 64;
  if (is_delivering) {
    return;
  }
  const auto keep = weak_from_this().lock();
  {
    const std::scoped_lock lock(mutex_);
    for (int reads = 0; reads < most_reads && read(); ++reads) {
    }
  }
  dispatch();
}

// The end of the stream takes effect only here, after the messages that came before it.
void Session::dispatch() noexcept {
  std::unique_lock lock(mutex_);
  while (!inbox_.empty()) {
    Delivery delivery = std::move(inbox_.front());
    inbox_.pop_front();
    const bool is_bye = std::holds_alternative<message::Bye>(delivery.message);
    has_heard_bye_ |= is_bye;
    lock.unlock();
    is_delivering = true;
    try {
      const Cork cork;
      is_bye ? owner_.on_retired(*this) : owner_.deliver(*this, std::move(delivery));
    } catch (const std::exception& error) {
      base::log(LogLevel::warning, "dropped a peer's message: {}", error.what());
    }
    is_delivering = false;
    lock.lock();
  }
  settle();
  const std::optional<Error> failure = stream_.failure();
  lock.unlock();
  if (failure) {
    close(*failure);
  }
}

void Session::retire() noexcept {
  owner_.on_retired(*this);
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_said_bye_, true)) {
    send(message::Bye());
    settle();
  }
}

void Session::on_timer(base::Reactor::Timer timer) noexcept {
  if (timer == DeviceTimer::resume) {
    return on_ready();
  }
  const auto lock = device_.lock();
  const std::scoped_lock own_lock(mutex_);
  if (!is_idle()) {
    return;
  }
  if (has_heard_bye_ || has_said_bye_ || !stream_.is_greeted()) {
    close(base::error_from(
        [] { return Error(Errc::connection_reset, "reach the peer", "the session was idle"); }));
  } else {
    retire();
  }
}

void Session::close(const Error& error) noexcept {
  const std::scoped_lock lock(mutex_);
  if (failure_) {
    return;
  }
  failure_ = error;
  reactor_.unwatch(stream_.socket().get());
  stream_.close();
  settle();
  for (const auto& [number, line] : lines_) {
    line->hang_up();
    poke(line->owner());
  }
  for (const base::Reactor::Key user : users_) {
    poke(user);
  }
  owner_.on_closed(*this);
  reactor_.remove(*this);  // Every caller holds a reference.
}

}  // namespace verbena::software
