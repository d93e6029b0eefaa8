#include <cerrno>
#include <cstring>

#include "provider/software/connect/handshake.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/messages.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {
namespace shm {
namespace {

sockaddr_in6 pack_address(const SocketAddress& address) noexcept {
  sockaddr_storage storage{};
  address.to_native(storage);
  sockaddr_in6 packed{};
  std::memcpy(&packed, &storage, sizeof packed);
  return packed;
}

SocketAddress unpack_address(const sockaddr_in6& packed) {
  if (packed.sin6_family != AF_INET && packed.sin6_family != AF_INET6) {
    throw_protocol_error("an address that is not IP");
  }
  return SocketAddress::from_native(reinterpret_cast<const sockaddr&>(packed));
}

/// One message each way. The client's brings the shared memory.
class ShmHandshake final : public Handshake {
 public:
  ShmHandshake(Role role, base::Descriptor socket, const provider::Path& path) noexcept
      : setup_{.socket = std::move(socket), .role = role}, local_(path.local), remote_(path.remote) {}

  ~ShmHandshake() override {
    if (setup_.segment) {
      abandon(setup_);
    }
  }

  [[nodiscard]] int descriptor() const noexcept override { return setup_.socket.get(); }

  Step propose(const Proposal& proposal) override {
    const ConnectionParameters& given = proposal.parameters;
    Parameters mine = parameters_with(given.private_data);
    mine.queue_pair_number = proposal.queue_pair_number;
    mine.can_fence = base::can_fence_all_processes() ? 1 : 0;
    mine.shares_receives = proposal.shares_receives ? 1 : 0;
    mine.initiator_depth = initiator_depth_ = given.initiator_depth;
    mine.responder_resources = given.responder_resources;
    mine.retry_count = given.retry_count;
    mine.receiver_not_ready_retries = given.receiver_not_ready_retries;
    if (setup_.role == Role::server) {
      return send(ConnectReply{mine}) ? established({}) : on_hang_up();
    }
    const base::Descriptor file = create_segment();
    setup_.segment = map_segment(file);
    const ConnectRequest request{
        .parameters = mine, .source = pack_address(local_), .destination = pack_address(remote_)};
    return send(request, file.get()) ? Pending() : on_hang_up();
  }

  void reject(const PrivateData& private_data) override {
    send_message(setup_.socket, ConnectReject{parameters_with(private_data)});
  }

  Step advance() override {
    const Received received = receive_message(setup_.socket);
    if (received.kind != Received::Kind::message) {
      return received.kind == Received::Kind::nothing ? Pending() : on_hang_up();
    }
    const auto* request = std::get_if<ConnectRequest>(&received.message);
    if (request != nullptr && setup_.role == Role::server && !setup_.segment) {
      if (!received.file) {
        throw base::errno_error(EMFILE, "receive the client's shared memory");
      }
      setup_.segment = map_segment(received.file);
      return Request{.client = take(request->parameters, max_connect_private_data),
                     .local = unpack_address(request->destination),
                     .remote = unpack_address(request->source)};
    }
    if (const auto* reply = std::get_if<ConnectReply>(&received.message);
        reply != nullptr && awaits_reply()) {
      return established(take(reply->parameters, max_accept_private_data));
    }
    if (const auto* reject = std::get_if<ConnectReject>(&received.message);
        reject != nullptr && awaits_reply()) {
      return Rejected{.private_data = private_data_of(reject->parameters, max_reject_private_data)};
    }
    throw_protocol_error("a message out of turn");
  }

  std::unique_ptr<Link> make_link(LinkHost& host) override { return shm::make_link(std::move(setup_), host); }

 private:
  [[nodiscard]] bool awaits_reply() const noexcept { return setup_.role == Role::client && setup_.segment; }

  /// Returns false if the peer has gone.
  bool send(const Message& message, int file = -1) const {
    const int failure = send_message(setup_.socket, message, file);
    if (failure != 0 && failure != EPIPE && failure != ECONNRESET) {
      throw base::errno_error(failure == ETOOMANYREFS ? EMFILE : failure, "send the shm handshake");
    }
    return failure == 0;
  }

  [[nodiscard]] Step on_hang_up() const {
    if (!awaits_reply()) {
      throw handshake_hang_up();
    }
    return Rejected{.cause = "the listener closed, or ran out of resources, without answering"};
  }

  Proposal take(const Parameters& peer, std::size_t most_private_data) {
    setup_.both_can_fence = peer.can_fence != 0 && base::can_fence_all_processes();
    setup_.peer_shares_receives = peer.shares_receives != 0;
    peer_responder_resources_ = peer.responder_resources;
    retries_ = std::min(peer.receiver_not_ready_retries, retry_forever);
    return {.parameters = {.private_data = private_data_of(peer, most_private_data),
                           .initiator_depth = peer.initiator_depth,
                           .responder_resources = peer.responder_resources,
                           .retry_count = std::min(peer.retry_count, retry_forever),
                           .receiver_not_ready_retries = retries_},
            .queue_pair_number = peer.queue_pair_number,
            .shares_receives = setup_.peer_shares_receives};
  }

  [[nodiscard]] Step established(Proposal server) const {
    return Established{.server = std::move(server),
                       .terms = {.capabilities = capabilities,
                                 .initiator_depth = std::min(initiator_depth_, peer_responder_resources_),
                                 .receiver_not_ready_retries = retries_}};
  }

  Setup setup_;
  SocketAddress local_;
  SocketAddress remote_;
  std::uint8_t initiator_depth_ = 0;
  std::uint8_t peer_responder_resources_ = 0;
  std::uint8_t retries_ = retry_forever;
};

}  // namespace
}  // namespace shm

std::unique_ptr<Handshake> make_shm_handshake(Role role, base::Descriptor socket,
                                              const provider::Path& path) {
  return std::make_unique<shm::ShmHandshake>(role, std::move(socket), path);
}

}  // namespace verbena::software
