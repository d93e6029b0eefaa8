// The public selector classes, which only forward to their state.

#include "verbena/sockets/selector.hpp"

#include "sockets/librdmacm.hpp"
#include "sockets/selector_state.hpp"

namespace verbena {
namespace {

using sockets::SelectorState;

SelectionKey add_channel(const Selector& selector, const BasicSocket& channel, Interest possible,
                         Interest interests, std::any attachment) {
  constexpr std::string_view operation = "add a channel to a selector";
  auto& socket = sockets::Internals::live<sockets::SocketState>(channel, operation);
  return sockets::Internals::live<SelectorState>(selector, operation)
      .add(socket.shared(), possible, interests, std::move(attachment));
}

}  // namespace

Selector open_selector(TransportSet transports) {
  sockets::require_available(transports, "open a selector");
  return sockets::Internals::wrap<Selector>(base::make_owned<SelectorState>());
}

Interest SelectionKey::interests() const noexcept {
  return state_ ? state_->interests.load() : Interest::none;
}

void SelectionKey::set_interests(Interest interests) const {
  if (!is_valid()) {
    throw Error(Errc::closed, "change a key's interests", "the key is cancelled");
  }
  state_->selector->set_interests(*state_, interests);
}

bool SelectionKey::is_ready(Interest interests) const noexcept {
  return is_valid() && (state_->ready.load(std::memory_order_relaxed) & interests) != Interest::none;
}

std::any& SelectionKey::attachment() const {
  if (!state_) {
    throw Error(Errc::closed, "get a key's attachment", "the handle is empty");
  }
  return state_->attachment;
}

void SelectionKey::cancel() const noexcept {
  if (is_valid()) {
    state_->selector->cancel(*state_);
  }
}

bool SelectionKey::is_valid() const noexcept { return state_ && state_->is_valid(); }

Selector& Selector::operator=(Selector&& other) noexcept {
  Selector previous(std::move(other));
  state_.swap(previous.state_);
  return *this;
}

Selector::~Selector() {
  if (auto* state = sockets::Internals::live_or_null<SelectorState>(*this)) {
    state->close();
    state->forget_selected();
  }
}

SelectionKey Selector::add(SocketChannel& channel, Interest interests, std::any attachment) {
  return add_channel(*this, channel,
                     Interest::connect | Interest::read | Interest::write | sockets::end_of_input |
                         sockets::hang_up | sockets::new_input,
                     interests, std::move(attachment));
}

SelectionKey Selector::add(ServerSocketChannel& channel, Interest interests, std::any attachment) {
  return add_channel(*this, channel, Interest::accept | sockets::new_input, interests, std::move(attachment));
}

SelectionKey Selector::add(int descriptor, Interest interests, std::any attachment) {
  return sockets::Internals::live<SelectorState>(*this, "add a descriptor to a selector")
      .add(descriptor, interests, std::move(attachment));
}

std::span<const SelectionKey> Selector::select(Timeout timeout) {
  return sockets::Internals::live<SelectorState>(*this, "select").select(timeout);
}

std::span<const SelectionKey> detail::select_in_shared_loop(Selector& selector) {
  return sockets::Internals::live<SelectorState>(selector, "select").select_in_shared_loop();
}

bool detail::is_ready(BasicSocket& channel, Interest interest) {
  return sockets::Internals::live<sockets::SocketState>(channel, "wait for a socket").is_ready(interest);
}

void Selector::wake_up() noexcept {
  if (auto* state = sockets::Internals::live_or_null<SelectorState>(*this)) {
    state->wake_up();
  }
}

int Selector::descriptor() {
  return sockets::Internals::live<SelectorState>(*this, "get a selector's descriptor").descriptor();
}

bool Selector::is_open() const noexcept {
  const auto* state = sockets::Internals::live_or_null<SelectorState>(*this);
  return state != nullptr && state->is_open();
}

void Selector::close() noexcept {
  if (auto* state = sockets::Internals::live_or_null<SelectorState>(*this)) {
    state->close();
  }
}

}  // namespace verbena
