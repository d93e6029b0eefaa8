// An id that listens, and the requests that it takes.

#include <fmt/ranges.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/kernel.hpp"
#include "base/random.hpp"
#include "base/scope_exit.hpp"
#include "base/socket.hpp"
#include "provider/software/connect/cm_id.hpp"

namespace verbena::software {

void Manager::deliver(Session& session, message::Management message) {
  const auto connection = connections_.find({&session, message.connection, !message.is_from_client});
  if (connection != connections_.end()) {
    CmId& id = *connection->second;
    return id.run([&] { id.take(std::move(message)); });
  }
  if (message.kind != CmId::Kind::request || !message.is_from_client) {
    return;  // This end has gone, and has said so.
  }
  const auto listener = listeners_.find(session.door());
  const message::Management refusal{
      .kind = CmId::Kind::reject,
      .connection = message.connection,
      .reason = static_cast<std::uint16_t>(listener == listeners_.end() ? RejectReason::no_listener
                                                                        : RejectReason::no_resources)};
  base::ScopeExit refuse([&] { session.send(refusal); });
  if (listener != listeners_.end()) {
    listener->second->take_request(session, std::move(message));
    refuse.dismiss();
  }
}

void CmId::listen(std::uint32_t backlog) {
  if (state_ == State::listening) {
    return;
  }
  if (state_ == State::idle) {
    bind(SocketAddress());
  }
  require(State::bound, "listen", "the id is a client");
  binding_.value().take_for_listening(setup_.options);
  auto listening = std::make_unique<Listening>();
  listening->places = backlog;
  open_doors(*listening);
  put_up_sign(*listening);
  listening_ = std::move(listening);
  for (const Switchboard::Door& door : listening_->doors) {
    manager_.listeners_.emplace(door.number(), this);
  }
  state_ = State::listening;
  if (listening_->for_earlier_release) {
    watch_.watch_socket(listening_->for_earlier_release, EPOLLIN);
  }
}

void CmId::open_doors(Listening& listening) {
  PortTable::Binding& binding = binding_.value();
  const auto open = [&](Switchboard::Door::Setup door) {
    door.name = path_.local.to_string();
    if (door.socket) {
      listening.doors.emplace_back(manager_.switchboard(), std::move(door), setup_.options);
    }
  };
  open({.socket = binding.listen_on_this_host(), .service = 0});
  if (drives_queue_pair()) {
    return open({.socket = binding.listen_on_tcp_port(),
                 .is_local = false,
                 .on_iwarp_caller = [this](Acceptor::Caller caller) { take_request(std::move(caller)); }});
  }
  listening.for_earlier_release = names::listen_for_earlier_release(binding.name());
  const Network& network = manager_.port().directory().network();
  const bool is_confined = network.reach == Network::Reach::any_through_host;
  const SocketAddress address = is_confined ? network.host.with_port(0) : path_.local;
  if (!network.is_open() ||
      (is_confined && !path_.local.is_wildcard() && path_.local.with_port(0) != address)) {
    return;
  }
  for (const std::uint16_t port : tcp_ports_for(setup_.space, path_.local.port())) {
    if (base::Descriptor socket = listen_on_tcp(address.with_port(port), setup_.options.ipv6_only)) {
      return open({.socket = std::move(socket),
                   .is_local = false,
                   .service = service_for(setup_.space, path_.local.port())});
    }
  }
  base::fail(Errc::address_in_use, "listen",
             "the TCP ports through which other hosts would reach port {} are all taken: {}",
             path_.local.port(), fmt::join(tcp_ports_for(setup_.space, path_.local.port()), ", "));
}

// The listeners of one port on several addresses share the sign's TCP port, so it stands until the last has
// gone. If something else has that, only the reason of a reject is lost.
void CmId::put_up_sign(Listening& listening) {
  const Network& network = manager_.port().directory().network();
  const SocketAddress& local = path_.local;
  const bool takes_all =
      network.is_confined()
          ? local.is_wildcard() || Host::of(local) == network.host
          : local.is_wildcard() && local.family() == AddressFamily::ipv6 && !setup_.options.ipv6_only;
  if (drives_queue_pair() || !network.is_open() || takes_all) {
    return;
  }
  const Sign sign = sign_for(setup_.space, local.port());
  if (base::Descriptor socket = listen_on_network(network, sign.tcp_port, PortUse::shared)) {
    listening.sign.emplace(manager_.switchboard(),
                           Switchboard::Door::Setup{.socket = std::move(socket),
                                                    .is_local = false,
                                                    .name = local.to_string(),
                                                    .service = sign.service},
                           setup_.options);
  }
}

void CmId::turn_away_earlier_release() noexcept {
  if (base::Descriptor::try_open([this] {
        return kernel::accept4(listening_->for_earlier_release.get(), nullptr, nullptr, SOCK_CLOEXEC);
      })) {
    base::log(LogLevel::warning, "turned a client away from port {}: {}", path_.local.port(),
              names::release_mismatch);
  } else if (errno != EAGAIN) {
    watch_.forget_socket();
    listening_->for_earlier_release.reset();
  }
}

void CmId::take_request(Session& session, message::Management request) {
  if (request.proposal.parameters.private_data.size() > UINT8_MAX) {
    throw Error(Errc::protocol_error, "take a connection request", "it has too much private data");
  }
  auto id = std::make_unique<CmId>(manager_, setup_);
  id->is_client_ = false;
  // On TCP, the hosts are what the socket says.
  id->path_ = {.transport = session.is_local() ? Transport::shm : Transport::tcp,
               .reason = session.is_local() ? "the client is on this host and is the same user"
                                            : "the client came over TCP",
               .local = (session.is_local() ? request.destination : session.addresses().first)
                            .with_port(path_.local.port()),
               .remote = session.is_local() ? request.source
                                            : session.addresses().second.with_port(request.source.port())};
  id->peer_ = std::move(request.proposal);
  if (!drives_queue_pair()) {
    manager_.port().directory().note(id->peer_.queue_pair, session);
  }
  id->session_ = Session::Use(session, id->watch_.key());
  manager_.connections_.emplace(Manager::ConnectionKey(&session, request.connection, false), id.get());
  id->connection_ = request.connection;
  admit(std::move(id));
}

void CmId::take_request(Acceptor::Caller caller) {
  auto id = std::make_unique<CmId>(manager_, setup_);
  id->is_client_ = false;
  id->path_ = {.reason = "the client came over TCP",
               .local = base::local_address_of(caller.socket),
               .remote = caller.remote};
  id->handshake_ =
      std::make_unique<iwarp::Handshake>(iwarp::Side::responder, std::move(caller.socket), setup_.options);
  id->peer_.parameters = id->handshake_->take_request();
  id->watch_.watch_socket(id->handshake_->socket(), EPOLLIN);
  admit(std::move(id));
}

void CmId::admit(std::unique_ptr<CmId> request) {
  constexpr std::size_t most_held = 65536;
  const ConnectionParameters& asked = request->peer_.parameters;
  request->own_ = {.parameters = {.initiator_depth = asked.responder_resources,
                                  .responder_resources = asked.initiator_depth,
                                  .retry_count = asked.retry_count},
                   .first_psn = base::random_nonzero<std::uint32_t>() & psn_mask,
                   .is_reliable = request->peer_.is_reliable};
  request->state_ = State::request_received;
  if (const DeviceCore* const serving = setup_.device_serving != nullptr && path_.local.is_wildcard()
                                            ? setup_.device_serving(request->path_.local)
                                            : nullptr) {
    request->device_ = serving;
  }
  request->follow_partition();
  request->tell_taken(Kind::request, asked.private_data);
  if (listening_->held.size() + listening_->cut_off.size() < most_held) {
    if (request->is_cut_off_) {
      std::erase_if(listening_->cut_off, [](const auto& earlier) { return earlier->state_ == State::ended; });
      listening_->cut_off.push_back(std::move(request));
      return;
    }
    listening_->held.push_back(std::move(request));
    if (listening_->held.size() == 1) {
      release_held();
    }
  }
}

// The kernel drops a request that finds the backlog full, and the client sends it again seconds later. Here
// it comes sooner, but not at once, so that a program which empties its channel sees no more than its
// backlog.
void CmId::note_request_taken() noexcept {
  constexpr std::chrono::milliseconds retransmission{10};
  if (listening_ && listening_->places++ == 0 && !listening_->held.empty()) {
    watch_.set_timer(DeviceTimer::resume, Clock::now() + retransmission);
  }
}

void CmId::release_held() {
  while (listening_->places != 0 && !listening_->held.empty()) {
    std::unique_ptr<CmId> request = std::move(listening_->held.front());
    listening_->held.pop_front();
    if (request->state_ == State::request_received) {
      PrivateData private_data = request->peer_.parameters.private_data;
      if (raise({.type = CmEvent::Type::request,
                 .private_data = std::move(private_data),
                 .request = std::move(request)}) &&
          listening_->places != any_backlog) {
        --listening_->places;
      }
    }
  }
}

}  // namespace verbena::software
