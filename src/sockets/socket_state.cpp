#include "sockets/socket_state.hpp"

#include <algorithm>

#include "base/cancellation.hpp"
#include "base/candidates.hpp"
#include "base/logging.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::sockets {
namespace {

constexpr std::chrono::seconds local_look_up_time{10};

std::string_view name_of(AddressFamily family) { return family == AddressFamily::ipv4 ? "IPv4" : "IPv6"; }

}  // namespace

void keep_family(std::vector<SocketAddress>& addresses, std::optional<AddressFamily> family,
                 std::string_view operation) {
  if (!family) {
    return;
  }
  const AddressFamily first = addresses.front().family();
  std::erase_if(addresses, [&](const SocketAddress& candidate) { return candidate.family() != *family; });
  if (addresses.empty()) {
    throw Error(Errc::invalid_argument, operation,
                fmt::format("the address is {}, but the socket is {}", name_of(first), name_of(*family)),
                "open the socket with the address's family, or with none");
  }
}

TransportSet require_available(TransportSet transports, std::string_view operation) {
  const TransportSet allowed = transports.or_default();
  std::optional<Error> missing;
  // Hardware comes last, since asking about it loads rdma-core.
  for (const Transport transport : {Transport::tcp, Transport::shm, Transport::hardware}) {
    if (allowed.contains(transport)) {
      missing = why_unavailable(transport);
      if (!missing) {
        return allowed;
      }
    }
  }
  throw Error(Errc::unsupported, operation, missing.value().cause(), missing.value().remedy());
}

void SocketState::require_open(std::string_view operation) const {
  if (!is_open()) {
    throw Error(Errc::closed, operation, "the socket is closed");
  }
}

void SocketState::require_supported(SocketOptionId id, std::string_view verb) const {
  const std::string operation = fmt::format("{} the socket option {}", verb, to_string(id));
  require_open(operation);
  const std::span<const SocketOptionId> supported = supported_options();
  if (std::ranges::find(supported, id) == supported.end()) {
    throw Error(Errc::unsupported, operation, "this kind of socket has no such option",
                "see supported_options()");
  }
}

void SocketState::set_option(SocketOptionId id, std::int64_t value) {
  const Lock lock(mutex_);
  require_supported(id, "set");
  options_.set(id, value, progress());
  on_option_changed();
}

void SocketState::set_options(const Options& options) {
  const Lock lock(mutex_);
  require_open("set a socket's options");
  options_ = options;
  on_option_changed();
}

std::int64_t SocketState::option(SocketOptionId id) const {
  const Lock lock(mutex_);
  require_supported(id, "get");
  return options_.get(id);
}

SocketAddress SocketState::local_address() const {
  const Lock lock(mutex_);
  if (!local_) {
    throw Error(Errc::invalid_state, "get a socket's local address", "it is neither bound nor connected");
  }
  return *local_;
}

void SocketState::set_blocking(bool blocking) {
  constexpr std::string_view operation = "change a channel's blocking mode";
  const Lock lock(mutex_);
  require_open(operation);
  if (blocking && !watches_.empty()) {
    throw Error(Errc::invalid_state, operation, "it is in a selector", "cancel its keys first");
  }
  blocking_.store(blocking, std::memory_order_relaxed);
}

std::vector<SocketAddress> SocketState::resolve_local(const Address& address) const {
  std::vector<SocketAddress> found = address.resolve(local_look_up_time);
  keep_family(found, family_, "bind to " + address.to_string());
  return found;
}

void SocketState::open_id(std::span<const SocketAddress> local) {
  ConnectionId id(service::Service::get().event_channel(),
                  {.transports = transports_,
                   .keepalive = options_[socket_option::keepalive],
                   .crc = options_[socket_option::crc],
                   .reuse_address = options_[socket_option::reuse_address],
                   .ipv6_only = options_.ipv6_only});
  base::bind_first(local, [&](const SocketAddress& candidate) { id.bind(candidate); });
  adopt_id(std::move(id));
}

void SocketState::adopt_id(ConnectionId id) {
  close_id();  // With a new key, events of an earlier id are no longer delivered.
  service::Service::get().add(*this);
  id_context_ = key();
  id_ = std::move(id);
  id_.set_context(key());
  local_ = id_.local_address();
}

void SocketState::close_id() noexcept {
  if (id_context_.exchange(0) != 0) {
    std::exchange(id_, {}).close();
    service::Service::get().remove(*this);
  }
}

void SocketState::mark_closed() noexcept {
  open_.store(false, std::memory_order_relaxed);
  leave_selector();
  for (const Watch& watch : std::exchange(watches_, {})) {
    watch.watcher->on_closed();
  }
  parked_ = 0;
  announce();
}

void SocketState::add_watcher(Watcher& watcher) {
  constexpr std::string_view operation = "add a channel to a selector";
  const Lock lock(mutex_);
  require_open(operation);
  if (is_blocking()) {
    throw Error(Errc::invalid_state, operation, "it is in blocking mode", "call set_blocking(false) first");
  }
  watches_.push_back({.watcher = &watcher, .parked_for = Interest::none});
}

void SocketState::remove_watcher(const Watcher& watcher) noexcept {
  const Lock lock(mutex_);
  if (const auto found = std::ranges::find(watches_, &watcher, &Watch::watcher); found != watches_.end()) {
    set_parked(*found, Interest::none);
    watches_.erase(found);
  }
  if (host_ == &watcher) {
    leave_selector();
  }
}

void SocketState::set_parked(Watch& watch, Interest interests) noexcept {
  parked_ -= watch.parked_for != Interest::none ? 1U : 0U;
  parked_ += interests != Interest::none ? 1U : 0U;
  watch.parked_for = interests;
}

void SocketState::join_selector(Watcher& watcher) noexcept try {
  if (const CompletionQueue* const own = queue()) {
    watcher.queues().add(*own, watcher);
    host_ = &watcher;
    hosted_ = *own;
  }
} catch (const std::exception& error) {
  base::log(LogLevel::info, "{}; the service will pass a socket's wake-ups on", error.what());
}

void SocketState::leave_selector() noexcept {
  if (host_ != nullptr) {
    std::exchange(host_, nullptr)->queues().remove(std::exchange(hosted_, {}));
  }
}

Interest SocketState::check(Watcher& watcher, Interest wanted, bool has_completions) noexcept {
  const Lock lock(mutex_);
  const auto watch = std::ranges::find(watches_, &watcher, &Watch::watcher);
  if (watch == watches_.end()) {
    return Interest::none;
  }
  set_parked(*watch, Interest::none);
  // The queue goes to the selector that waits for it. While two do, the service tells both.
  if (host_ != &watcher && wanted != Interest::none) [[unlikely]] {
    leave_selector();
    if (parked_ == 0) {
      join_selector(watcher);
    } else {
      hand_to_service();
    }
    has_completions = true;
  }
  if (has_completions) {
    drive();
  }
  if (wanted != Interest::none && readiness_for(*watch, wanted) == Interest::none) {
    if (host_ != nullptr) {
      wake_peer();
    } else {
      hand_to_service();
    }
  }
  const Interest ready = readiness_for(*watch, wanted);
  set_parked(*watch, ready == Interest::none ? wanted : Interest::none);
  return ready;
}

Interest SocketState::readiness_for(const Watch& watch, Interest wanted) const noexcept {
  const Interest ready = readiness();
  const bool is_new = has(wanted, new_input) &&
                      (ready & (Interest::read | Interest::accept)) != Interest::none &&
                      arrivals() != watch.arrivals_seen;
  return (is_new ? ready | new_input : ready) & wanted;
}

bool SocketState::is_ready(Interest interest) {
  const Lock lock(mutex_);
  require_open("wait for a socket");
  drive();
  return has(readiness(), interest);
}

void SocketState::note_input_seen(const Watcher& watcher) noexcept {
  const Lock lock(mutex_);
  if (const auto watch = std::ranges::find(watches_, &watcher, &Watch::watcher); watch != watches_.end()) {
    watch->arrivals_seen = arrivals();
  }
}

bool SocketState::announce_to_waiters() noexcept {
  bool woke = sleepers_ != 0;
  if (woke) {
    changed_.notify_all();
  }
  for (Watch& watch : watches_) {
    if (readiness_for(watch, watch.parked_for) != Interest::none) {
      set_parked(watch, Interest::none);
      watch.watcher->on_ready();
      woke = true;
    }
  }
  return woke;
}

bool SocketState::sleep_until(Lock& lock, Deadline deadline) noexcept {
  if (Clock::now() >= deadline) {
    return false;
  }
  ++sleepers_;
  const base::CancellationGuard no_cancel;
  changed_.wait_until(lock, deadline);
  --sleepers_;
  return true;
}

}  // namespace verbena::sockets
