#include "provider/software/session/switchboard.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/kernel.hpp"
#include "base/scope_exit.hpp"
#include "base/socket.hpp"

namespace verbena::software {
namespace {

void send_without_delay(const base::Descriptor& socket) {
  base::set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1, "open a session");
}

std::pair<base::Descriptor, base::Descriptor> open_socket_pair() {
  constexpr std::string_view operation = "open a pair of Unix sockets";
  const base::OpeningScope scope;
  std::array<int, 2> ends{};
  base::check_call(kernel::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()),
                   operation);
  base::Descriptor first = base::Descriptor::try_open([&] { return ends[0]; });
  base::Descriptor second = base::Descriptor::open(operation, [&] { return ends[1]; });
  base::check_call(first.get(), operation);
  return {std::move(first), std::move(second)};
}

/// The same name means another listener in another network namespace, and a thread may change its own.
std::string in_this_namespace(const std::string& name) {
  std::array<char, 32> space{};  // The link's text has its number, and is quicker than stat().
  const ssize_t size = ::readlink("/proc/thread-self/ns/net", space.data(), space.size());
  return fmt::format("{}@{}", name,
                     std::string_view(space.data(), size > 0 ? static_cast<std::size_t>(size) : 0));
}

}  // namespace

Switchboard::Door::Door(Switchboard& switchboard, Setup setup, const ConnectionOptions& options)
    : switchboard_(switchboard),
      number_(++switchboard.latest_door_),
      acceptor_(switchboard.device_, std::move(setup.socket), setup.is_local, std::move(setup.name), options,
                [this, is_local = setup.is_local, service = setup.service,
                 on_iwarp_caller = std::move(setup.on_iwarp_caller)](Acceptor::Caller caller) {
                  if (caller.is_session ? !service : !on_iwarp_caller) {
                    throw Error(Errc::protocol_error, "shake hands", "the peer speaks another protocol");
                  }
                  if (!caller.is_session) {
                    return on_iwarp_caller(std::move(caller));
                  }
                  Session::Setup session{.is_local = is_local, .service = *service, .door = number_};
                  if (!is_local) {
                    send_without_delay(caller.socket);
                    session.addresses = {base::local_address_of(caller.socket), caller.remote};
                  }
                  session.socket = std::move(caller.socket);
                  switchboard_.open(std::move(session)).catch_up();
                }) {}

Switchboard::Door::~Door() {
  for (const auto& [key, entry] : switchboard_.sessions_) {
    if (entry.session->door() == number_) {
      entry.session->retire();
    }
  }
}

Session& Switchboard::open(Session::Setup setup) {
  const auto session = base::make_owned<Session>(device_, static_cast<Owner&>(*this), std::move(setup));
  sessions_.emplace(session.get(), Entry{.session = session});
  base::ScopeExit undo([&] { sessions_.erase(session.get()); });
  session->start();
  undo.dismiss();
  return *session;
}

void Switchboard::on_retired(Session& session) noexcept {
  if (const auto found = sessions_.find(&session); found != sessions_.end()) {
    found->second.is_retired = true;
    for (const std::string& name : std::exchange(found->second.names, {})) {
      known_.erase(name);
    }
  }
}

void Switchboard::on_closed(Session& session) noexcept {
  on_retired(session);
  sessions_.erase(&session);
}

Session* Switchboard::find(const std::string& name) noexcept {
  auto found = known_.find(name);
  if (found != known_.end()) {
    found->second->catch_up();
    found = known_.find(name);
  }
  return found != known_.end() ? found->second : nullptr;
}

void Switchboard::remember(const std::string& name, Session& session) {
  const auto found = sessions_.find(&session);
  if (found != sessions_.end() && !found->second.is_retired && !known_.contains(name)) {
    found->second.names.push_back(name);
    known_.emplace(name, &session);
  }
}

void Switchboard::remember_local(const std::string& name, Session& session) {
  remember(in_this_namespace(name), session);
}

std::pair<Session*, names::Answer> Switchboard::call(const std::string& name) {
  const std::string key = in_this_namespace(name);
  if (Session* const known = find(key)) {
    return {known, names::Answer::connected};
  }
  base::Descriptor socket;
  const names::Answer answer = names::call(name, socket);
  if (answer != names::Answer::connected) {
    return {nullptr, answer};
  }
  Session& session = open({.socket = std::move(socket)});
  remember(key, session);
  return {&session, answer};
}

Session& Switchboard::call(const SocketAddress& address, std::uint32_t service, const SocketAddress& source) {
  const std::string name = fmt::format("{}/{}/{}", address.to_string(), service, source.host());
  if (Session* const known = find(name)) {
    return *known;
  }
  const std::string operation = "connect to " + address.to_string();
  base::Descriptor socket =
      base::open_socket(address.family(), SOCK_STREAM, operation, base::Numbering::aside);
  send_without_delay(socket);
  if (!source.is_wildcard()) {
    base::set_socket_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1, operation);
    base::bind_socket(socket, source, operation);
  }
  if (const int failure = base::connect_socket(socket, address); failure != 0 && failure != EINPROGRESS) {
    throw base::errno_error(failure, operation);
  }
  Session& session = open({.socket = std::move(socket), .is_local = false, .service = service});
  remember(name, session);
  return session;
}

Session& Switchboard::call_self() {
  const std::string name = "self";
  if (const auto far_end = own_far_end_.lock()) {
    far_end->catch_up();
  }
  if (Session* const known = find(name)) {
    return *known;
  }
  auto [near, far] = open_socket_pair();
  own_far_end_ = sessions_.at(&open({.socket = std::move(far)})).session;
  Session& session = open({.socket = std::move(near)});
  remember(name, session);
  return session;
}

}  // namespace verbena::software
