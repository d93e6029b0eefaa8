#include "dropin/rsocket/watch.hpp"

#include <sys/epoll.h>

#include <array>

#include "sockets/librdmacm.hpp"

namespace verbena::dropin {
namespace {

constexpr std::uint32_t input_events = EPOLLIN | EPOLLRDNORM;
constexpr std::uint32_t output_events = EPOLLOUT | EPOLLWRNORM;
constexpr Interest input_interests = Interest::read | Interest::accept;

struct Meaning {
  Interest interest;
  std::uint32_t events;
};

constexpr std::array meanings{
    Meaning{input_interests | sockets::new_input, input_events}, Meaning{Interest::write, output_events},
    Meaning{sockets::end_of_input, input_events | EPOLLRDHUP}, Meaning{sockets::hang_up, EPOLLHUP}};

}  // namespace

Watch::Watch(std::shared_ptr<Rsocket> socket, int number, Selector& selector)
    : socket_(std::move(socket)), number_(number), selector_(selector) {
  const std::scoped_lock lock(socket_->mutex);
  socket_->watches.reserve(socket_->watches.size() + 1);
  join();
  socket_->watches.push_back(this);
}

Watch::~Watch() {
  const std::scoped_lock lock(socket_->mutex);
  key_.cancel();
  std::erase(socket_->watches, this);
}

void Watch::join() {
  if (!socket_->is_closed && socket_->channel().is_open()) {
    key_ = socket_->role == Rsocket::Role::listener ? selector_.add(socket_->server, Interest::none, number_)
                                                    : selector_.add(socket_->stream, Interest::none, number_);
    update();
  }
}

void Watch::update() {
  Interest wanted = Interest::none;
  for (const auto& [interest, events] : meanings) {
    wanted |= (events_ & events) != 0 ? interest : Interest::none;
  }
  wanted = socket_->role == Rsocket::Role::listener ? wanted & (Interest::accept | sockets::new_input)
                                                    : without(wanted, Interest::accept);
  if (key_.is_valid()) {
    key_.set_interests(without(wanted, told_));
  }
}

void Watch::ask(std::uint32_t events) {
  const std::scoped_lock lock(socket_->mutex);
  if ((events & EPOLLET) != 0) {
    socket_->has_edge_watch = true;
  }
  if (socket_->is_closed) {
    selector_.wake_up();  // The close has come since the caller looked.
  }
  events_ = events | EPOLLHUP | EPOLLERR;
  told_ = Interest::none;
  update();
}

// NOLINTNEXTLINE(bugprone-exception-escape): a key can always lose its interests.
void Watch::rest() noexcept {
  const std::scoped_lock lock(socket_->mutex);
  events_ = 0;
  update();
}

std::uint32_t Watch::take_events() {
  const std::scoped_lock lock(socket_->mutex);
  Interest ready = Interest::none;
  std::uint32_t found = 0;
  for (const auto& [interest, events] : meanings) {
    if (key_.is_ready(interest)) {
      ready |= interest;
      found |= events;
    }
  }
  if ((found & EPOLLHUP) != 0) {
    found = input_events | output_events | EPOLLRDHUP;
    // Programs such as rstream give up at a hang-up, so one that reads hears of it after the last byte.
    if ((events_ & input_events) == 0 || socket_->stream.available() == 0) {
      found |= socket_->failure() != 0 ? EPOLLHUP | EPOLLERR : EPOLLHUP;
    }
  }
  found &= events_;
  if (found != 0 && (events_ & (EPOLLET | EPOLLONESHOT)) != 0) {
    told_ |= without(ready, sockets::new_input);
    if ((found & input_events) != 0) {  // Otherwise input that has come since the select would lose its edge.
      sockets::note_input_seen(key_);
    }
    events_ = (events_ & EPOLLONESHOT) != 0 ? 0 : events_;
    update();
  }
  return found;
}

void Watch::on_closed() noexcept {
  key_.cancel();
  if (events_ != 0) {
    selector_.wake_up();
  }
}

void Watch::expect_edge(Rsocket::Direction direction) {
  const Interest used =
      direction == Rsocket::Direction::in ? input_interests | sockets::hang_up : Interest::write;
  if ((told_ & used) != Interest::none) {
    told_ = without(told_, used);
    update();
  }
}

}  // namespace verbena::dropin
