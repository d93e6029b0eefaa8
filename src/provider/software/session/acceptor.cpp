#include "provider/software/session/acceptor.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/kernel.hpp"
#include "base/logging.hpp"
#include "base/socket.hpp"
#include "provider/software/iwarp/mpa.hpp"
#include "provider/software/session/message_stream.hpp"
#include "provider/software/session/names.hpp"

namespace verbena::software {
namespace {

using std::chrono::milliseconds;

/// How long a caller gets before a new one pushes it out. New ones wait in the kernel meanwhile.
constexpr milliseconds shortest_grace{100};
constexpr milliseconds longest_grace{1000};
/// After running out of descriptors or memory.
constexpr milliseconds accept_retry_pause{50};
constexpr int accepts_per_turn = 32;

/// On failure the result is empty, and `errno` says why.
base::Descriptor accept_caller(const base::Descriptor& listening, sockaddr_storage& remote,
                               base::Numbering numbering) {
  socklen_t size = sizeof remote;
  return base::Descriptor::try_open(
      [&] {
        return kernel::accept4(listening.get(), reinterpret_cast<sockaddr*>(&remote), &size,
                               SOCK_NONBLOCK | SOCK_CLOEXEC);
      },
      numbering);
}

/// A descriptor that is given up for a moment to turn a caller away, when there is no other.
class Spare {
 public:
  void keep() noexcept {
    const std::scoped_lock lock(mutex_);
    refill();
  }
  /// Returns whether it could.
  bool turn_away(const base::Descriptor& listening) noexcept {
    const std::scoped_lock lock(mutex_);
    descriptor_.reset();
    sockaddr_storage remote{};
    const bool has_accepted = static_cast<bool>(accept_caller(listening, remote, base::Numbering::lowest));
    refill();
    return has_accepted;
  }

 private:
  void refill() noexcept {
    if (!descriptor_) {
      descriptor_ = base::Descriptor::try_open([] { return ::eventfd(0, EFD_CLOEXEC); });
    }
  }

  std::mutex mutex_;
  base::Descriptor descriptor_;
};

bool has_hung_up(const base::Descriptor& socket) noexcept {
  pollfd state{.fd = socket.get(), .events = POLLRDHUP, .revents = 0};
  return base::poll_until({&state, 1}, Deadline::min());
}

}  // namespace

base::Descriptor listen_on_tcp(const SocketAddress& address, bool ipv6_only, PortUse use) {
  const std::string operation = "listen on " + address.to_string();
  base::Descriptor socket = base::open_socket(address.family(), SOCK_STREAM, operation);
  if (address.family() == AddressFamily::ipv6) {
    base::set_socket_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, ipv6_only ? 1 : 0, operation);
  }
  base::set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, operation);
  if (use == PortUse::shared) {
    base::set_socket_option(socket, SOL_SOCKET, SO_REUSEPORT, 1, operation);
  }
  try {
    base::bind_socket(socket, address, operation);
    base::check_call(kernel::listen(socket.get(), SOMAXCONN), operation);
  } catch (const Error& error) {
    if (error.code() != Errc::address_in_use) {
      throw;
    }
    socket.reset();
  }
  return socket;
}

base::Descriptor listen_on_network(const Network& network, std::uint16_t port, PortUse use) {
  if (network.is_confined()) {
    return listen_on_tcp(network.host.with_port(port), false, use);
  }
  try {
    return listen_on_tcp(SocketAddress::wildcard(AddressFamily::ipv6, port), false, use);
  } catch (const Error&) {  // The kernel may have no IPv6.
    return listen_on_tcp(SocketAddress::wildcard(AddressFamily::ipv4, port), false, use);
  }
}

Acceptor::Pending::Pending(Acceptor& acceptor, Caller its_caller)
    : caller(std::move(its_caller)),
      watch(acceptor.device_, [&acceptor, this](auto) { acceptor.look_at(*this); }) {
  watch.watch_socket(caller.socket,
                     EPOLLIN | EPOLLRDHUP | EPOLLET);  // What has been looked at stays readable.
}

Acceptor::Acceptor(DeviceCore& device, base::Descriptor socket, bool is_local, std::string name,
                   const ConnectionOptions& options, Handler handler)
    : device_(device),
      socket_(std::move(socket)),
      is_local_(is_local),
      name_(std::move(name)),
      patience_(options.handshake_timeout),
      most_pending_(options.max_pending_handshakes),
      handler_(std::move(handler)),
      watch_(device, [this](auto) { serve(); }) {
  base::per_process<Spare>().keep();
  watch_.watch_socket(socket_, EPOLLIN);
}

bool Acceptor::hand_on(Caller& caller, Watch* watch) noexcept {
  std::array<std::byte, iwarp::MpaFrame::max_size> buffer{};
  const ssize_t size = base::uncancelled(::recv, caller.socket.get(), buffer.data(), buffer.size(), MSG_PEEK);
  if (size < 0 && base::is_transient(errno)) {
    if (watch != nullptr) {
      watch->set_timer(DeviceTimer::resume, Clock::now() + milliseconds(1));
    }
    return false;
  }
  const iwarp::Bytes bytes = std::span(buffer).first(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  try {
    if (answer_inquiry(caller, watch, bytes)) {
      return true;
    }
    caller.is_session = MessageStream::may_be_greeting(bytes);
    const iwarp::MpaParse parse =
        caller.is_session ? iwarp::MpaParse() : iwarp::parse_mpa_frame(iwarp::Side::initiator, bytes);
    const bool is_whole =
        caller.is_session ? bytes.size() >= MessageStream::greeting_size : parse.frame.has_value();
    if (!parse.problem.empty()) {
      throw Error(Errc::protocol_error, "shake hands", parse.problem);
    }
    if (!is_whole && !has_hung_up(caller.socket)) {
      return false;
    }
    if (bytes.empty()) {
      base::log(LogLevel::info, "a caller of {} hung up without a word", name_);
      return true;
    }
    if (!is_whole) {
      throw Error(Errc::connection_reset, "shake hands", "the peer hung up during the handshake");
    }
    if (watch != nullptr) {
      watch->forget_socket();
    }
    handler_(std::move(caller));
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "accept a connection on {}: {}", name_, error.what());
  }
  return true;
}

bool Acceptor::answer_inquiry(Caller& caller, Watch* watch, std::span<const std::byte> said) {
  const Seams& seams = device_.seams();
  const std::string_view words(reinterpret_cast<const char*>(said.data()), said.size());
  const bool inquires = seams.answer != nullptr && words == seams.inquiry;
  const bool orders = seams.take_order != nullptr && words.starts_with(seams.order_prefix);
  if (!is_local_ || !(inquires || orders)) {
    return false;
  }
  if (watch != nullptr) {
    watch->forget_socket();
  }
  inquires ? replies_.send(std::move(caller.socket), seams.answer(device_))
           : seams.take_order(device_, words, std::move(caller.socket));
  return true;
}

void Acceptor::look_at(const Pending& pending) noexcept {
  const auto found = std::ranges::find(pending_, &pending, [](const Pending& entry) { return &entry; });
  if (hand_on(found->caller, &found->watch)) {
    pending_.erase(found);
    pause_until(Deadline::max());
  }
}

// This process may have stalled, and the caller have spoken long since.
void Acceptor::drop_oldest(std::string_view why) noexcept {
  if (!hand_on(pending_.front().caller, &pending_.front().watch)) {
    base::log(LogLevel::warning, "dropped a client that had not said what it wants: {}", why);
  }
  pending_.pop_front();
}

void Acceptor::pause_until(Deadline deadline) noexcept {
  const bool pause = deadline != Deadline::max();
  if (std::exchange(is_paused_, pause) != pause) {
    watch_.change_events(pause ? 0U : EPOLLIN);
  }
  watch_.set_timer(DeviceTimer::resume, deadline);
  watch_.set_timer(DeviceTimer::deadline,
                   pending_.empty() ? Deadline::max() : pending_.front().since + patience_);
}

// An honest caller may be slow, on a bad network or a busy host. So each gets as long as still lets the last
// one in the kernel's queue have its turn within the longest grace. A Unix socket does not say how long that
// queue is.
Deadline Acceptor::end_of_grace() const noexcept {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (is_local_ || kernel::getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) {
    return pending_.front().since + shortest_grace;
  }
  const std::size_t waiting = info.tcpi_unacked;  // That is its meaning for a listener.
  const auto turns = static_cast<milliseconds::rep>(1 + (waiting / (pending_.size() + 1)));
  return pending_.front().since + std::max(longest_grace / turns, shortest_grace);
}

void Acceptor::serve() noexcept {
  while (!pending_.empty() && Clock::now() - pending_.front().since >= patience_) {
    drop_oldest("its time is up");
  }
  // Callers that say nothing must leave most descriptors to those that do, and to the application.
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  const std::size_t most_pending = std::clamp<rlim_t>(descriptors.rlim_cur / 4, 1, most_pending_);
  try {
    base::per_process<Spare>().keep();
    for (int turn = 0; turn < accepts_per_turn && accept_one(most_pending); ++turn) {
    }
    // A queue that grows meanwhile shortens the grace.
    const Deadline grace = pending_.size() >= most_pending ? end_of_grace() : Deadline();
    pause_until(grace > Clock::now() ? std::min(grace, Clock::now() + shortest_grace) : Deadline::max());
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "{}", error.what());
    pause_until(Clock::now() + accept_retry_pause);
  }
}

bool Acceptor::accept_one(std::size_t most_pending) {
  const bool is_crowded = pending_.size() >= most_pending;
  if (is_crowded && Clock::now() < end_of_grace()) {
    return false;
  }
  sockaddr_storage remote{};
  base::Descriptor socket =
      accept_caller(socket_, remote, is_local_ ? base::Numbering::lowest : base::Numbering::aside);
  if (!socket) {
    return errno != EAGAIN && recover_from(errno);
  }
  if (is_local_ && !names::is_same_user(socket)) {
    // A caller sees the user that called listen(). If this process has since become another, this tells the
    // next caller, which then takes tcp.
    kernel::listen(socket_.get(), SOMAXCONN);
    base::log(LogLevel::info, "turned another user away from the shm link of {}", name_);
    return true;
  }
  Caller caller{
      .socket = std::move(socket),
      .remote = is_local_ ? SocketAddress() : SocketAddress::from_native(reinterpret_cast<sockaddr&>(remote)),
      .is_session = false};
  if (is_crowded) {
    drop_oldest("too many handshakes are pending");
  }
  if (!hand_on(caller, nullptr)) {
    pending_.emplace_back(*this, std::move(caller));
  }
  return true;
}

bool Acceptor::recover_from(int failure) {
  if (failure == ECONNABORTED) {
    return true;
  }
  const auto error = [&] { return base::errno_error(failure, "accept a connection on " + name_); };
  if (failure != EMFILE && failure != ENFILE) {
    throw error();  // The caller may still be queued, so trying again at once could spin.
  }
  // With the table full, accept() fails even when nobody is waiting.
  if (!base::wait_readable(socket_.get(), Deadline::min())) {
    return false;
  }
  if (!pending_.empty() && Clock::now() >= pending_.front().since + shortest_grace) {
    drop_oldest("no descriptor is left");
    return true;
  }
  // Left in the kernel's queue, the caller would hear nothing until its time was up.
  if (!base::per_process<Spare>().turn_away(socket_)) {
    throw error();
  }
  base::log(LogLevel::warning, "turned a client away: {}", error().what());
  return true;
}

}  // namespace verbena::software
