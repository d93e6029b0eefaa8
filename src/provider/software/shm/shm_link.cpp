#include "provider/software/shm/shm_link.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "provider/software/shm/session.hpp"

namespace verbena::software::shm {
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
    throw_nonsense("an address that is not IP");
  }
  return SocketAddress::from_native(reinterpret_cast<const sockaddr&>(packed));
}

std::shared_ptr<const base::Mapping> map_segment(const base::Descriptor& file) {
  auto segment = std::make_shared<const base::Mapping>(base::Mapping::of_file(file, sizeof(Segment), true));
  segment->hide_from_children();
  return segment;
}

/// The handshake and the ending, which go over the socket. Between them the Session does the work.
class ShmLink final : public Link {
 public:
  ShmLink(Role role, base::Descriptor socket, const provider::Path& path, LinkHost& host) noexcept
      : host_(host), socket_(std::move(socket)), role_(role), local_(path.local), remote_(path.remote) {}

  [[nodiscard]] int descriptor() const noexcept override { return socket_.get(); }
  [[nodiscard]] Interest interest() const noexcept override { return {}; }
  [[nodiscard]] Capabilities capabilities() const noexcept override {
    return {.atomics = true,
            .immediate_data = true,
            .receiver_not_ready_retry = true,
            .confirms_delivery = true,
            .direct_write = true};
  }

  void connect(Engine& engine, const ConnectionParameters& parameters) override {
    const base::Descriptor file = base::create_shared_file("verbena-link", sizeof(Segment));
    segment_ = map_segment(file);
    const Hello hello{.introduction = introduce_self(engine, parameters),
                      .source = pack_address(local_),
                      .destination = pack_address(remote_)};
    phase_ = Phase::awaiting_answer;
    say(hello, file.get());
  }

  void accept(Engine& engine, const ConnectionParameters& parameters) override {
    if (say(Welcome{.introduction = introduce_self(engine, parameters)})) {
      establish({});
    }
  }

  void reject(const PrivateData& private_data) override {
    send_message(socket_, Refusal{.introduction = introduce(private_data)});
  }

  [[gnu::flatten]] const detail::SendWr* take_shortcut(const detail::SendWr* chain) noexcept override {
    return session_->take_shortcut(chain);
  }
  bool try_write(std::span<const std::byte> bytes, std::uint64_t address,
                 std::uint32_t key) noexcept override {
    return session_->try_write(bytes, address, key);
  }
  void transmit() override { session_->transmit(); }
  void on_receives_posted() override { session_->on_receives_posted(); }
  bool poll(Outlet& outlet) override {
    return session_->has_frame() ? deliver(outlet) : !session_->skip_if_idle() && progress();
  }
  [[gnu::noinline]] bool progress() override {
    const bool moved = session_->progress();
    if (moved && session_->peer_has_closed()) [[unlikely]] {
      end_in_good_order();
    }
    return moved;
  }
  bool arm() override { return session_->arm(); }
  void disarm() noexcept override { session_->disarm(); }
  void on_engine_failed() override {}  // The session told the peer before the flush.
  void update_counters() noexcept override {
    const std::uint32_t count = session_->receiver_not_ready();
    engine_->count_receiver_not_ready(count - std::exchange(receiver_not_ready_, count));
  }
  void trim() noexcept override { session_->trim(); }

  bool on_ready() override {
    read_socket();
    if (phase_ == Phase::outwaiting_peer && !session_->peer_is_copying()) {
      finish();
    }
    return phase_ == Phase::established && progress();
  }

  void on_timer() override {
    read_socket();
    if (phase_ == Phase::established) {
      session_->on_timer();
    }
  }

  void shut_down() override {
    if (phase_ != Phase::established) {
      finish();
      return;
    }
    session_->collect();
    update_counters();
    session_->stop(EndState::closed);
    // While the link lives, the blocks that the peer may be writing are not reused.
    phase_ = Phase::outwaiting_peer;
    if (!session_->peer_is_copying()) {
      finish();
    }
  }

  bool outlives_error() noexcept override {
    if (phase_ != Phase::established && phase_ != Phase::outwaiting_peer) {
      return false;
    }
    phase_ = Phase::outwaiting_peer;
    ::shutdown(socket_.get(), SHUT_WR);  // The peer hangs up in turn, once it is out of its copy.
    return session_->peer_is_copying();
  }

  [[nodiscard]] Unsettled unsettled() const noexcept override {
    return phase_ == Phase::outwaiting_peer ? Unsettled::peer_copying : Unsettled::nothing;
  }

 private:
  enum class Phase : std::uint8_t {
    fresh,
    awaiting_answer,
    requested,
    established,
    outwaiting_peer,
    finished
  };

  [[gnu::noinline, gnu::flatten]] bool deliver(Outlet& outlet) {
    return session_->deliver_at_once(outlet) || progress();
  }

  Introduction introduce_self(Engine& engine, const ConnectionParameters& parameters) {
    engine_ = &engine;
    initiator_depth_ = parameters.initiator_depth;
    terms_.role = role_;
    terms_.receiver_not_ready_retries = parameters.receiver_not_ready_retries;
    Introduction introduction = introduce(parameters.private_data);
    introduction.can_fence = base::can_fence_all_processes() ? 1 : 0;
    introduction.shares_receives = engine.shares_receives() ? 1 : 0;
    introduction.responder_resources = parameters.responder_resources;
    return introduction;
  }

  void meet(const Introduction& peer) noexcept {
    terms_.both_can_fence = peer.can_fence != 0 && base::can_fence_all_processes();
    terms_.peer_shares_receives = peer.shares_receives != 0;
    peer_responder_resources_ = peer.responder_resources;
  }

  /// Returns false if the peer has gone, which ends the link.
  bool say(const Message& message, int file = -1) {
    const int failure = send_message(socket_, message, file);
    if (failure == EPIPE || failure == ECONNRESET) {
      on_hang_up();
    } else if (failure != 0) {
      throw base::errno_error(failure == ETOOMANYREFS ? EMFILE : failure, "send the shm handshake");
    }
    return failure == 0;
  }

  void establish(PrivateData private_data) {
    session_.emplace(std::move(segment_), socket_, terms_, *engine_, host_);
    phase_ = Phase::established;
    host_.on_established({.private_data = std::move(private_data),
                          .initiator_depth = std::min(initiator_depth_, peer_responder_resources_)});
  }

  void finish() noexcept {
    phase_ = Phase::finished;
    host_.on_finished();
  }

  void end(std::optional<Error> error, PrivateData private_data = {}) {
    if (phase_ == Phase::established) {
      update_counters();
    }
    finish();
    host_.on_ended(std::move(error), std::move(private_data));
  }

  [[gnu::noinline]] void end_in_good_order() { end(std::nullopt); }

  void on_hang_up() {
    if (phase_ == Phase::outwaiting_peer) {
      finish();
    } else if (phase_ == Phase::awaiting_answer) {
      end(Error(Errc::rejected, "connect",
                "the listener closed, or ran out of resources, without answering"));
    } else if (phase_ != Phase::established) {
      end(Error(Errc::connection_reset, "shake hands", "the peer hung up during the handshake"));
    } else if (session_->drain(); session_->peer_has_closed()) {
      end_in_good_order();
    } else {
      end(Error(Errc::connection_reset, "keep the connection with " + host_.peer_name(),
                "connection reset: the peer's process died, or exited without closing"));
    }
  }

  void read_socket() {
    constexpr int most_at_once = 64;
    for (int count = 0; count < most_at_once && phase_ != Phase::finished; ++count) {
      const Received received = receive_message(socket_);
      if (received.kind == Received::Kind::hang_up) {
        on_hang_up();
      } else if (received.kind == Received::Kind::message && phase_ != Phase::outwaiting_peer) {
        std::visit([&](const auto& message) { take(message, received.file); }, received.message);
      } else if (received.kind == Received::Kind::nothing) {
        return;
      }
    }
  }

  void expect(bool expected) const {
    if (!expected) {
      throw_nonsense("a message out of turn");
    }
  }

  void take(const WakeUp& /*message*/, const base::Descriptor& /*file*/) const {
    expect(phase_ == Phase::established);
  }

  void take(const Hello& hello, const base::Descriptor& file) {
    expect(role_ == Role::server && phase_ == Phase::fresh);
    if (!file) {
      throw base::errno_error(EMFILE, "receive the client's shared memory");
    }
    segment_ = map_segment(file);
    meet(hello.introduction);
    phase_ = Phase::requested;
    host_.on_addresses(unpack_address(hello.destination), unpack_address(hello.source));
    host_.on_request(private_data_of(hello.introduction, max_connect_private_data));
  }

  void take(const Welcome& welcome, const base::Descriptor& /*file*/) {
    expect(phase_ == Phase::awaiting_answer);
    meet(welcome.introduction);
    establish(private_data_of(welcome.introduction, max_accept_private_data));
  }

  void take(const Refusal& refusal, const base::Descriptor& /*file*/) {
    expect(phase_ == Phase::awaiting_answer);
    end(Error(Errc::rejected, "connect"), private_data_of(refusal.introduction, max_reject_private_data));
  }

  void take(const Offer& offer, const base::Descriptor& file) {
    expect(phase_ == Phase::established);
    session_->take(offer, file);
  }

  void take(const Mapped& mapped, const base::Descriptor& /*file*/) {
    expect(phase_ == Phase::established);
    session_->take(mapped);
  }

  LinkHost& host_;
  base::Descriptor socket_;
  std::optional<Session> session_;  // From `established` on.
  Phase phase_ = Phase::fresh;
  Role role_;
  Engine* engine_ = nullptr;
  std::uint32_t receiver_not_ready_ = 0;

  // For the handshake.
  SocketAddress local_;
  SocketAddress remote_;
  std::shared_ptr<const base::Mapping> segment_;
  Session::Terms terms_;
  std::uint8_t initiator_depth_ = 0;
  std::uint8_t peer_responder_resources_ = 0;
};

}  // namespace

std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, const provider::Path& path,
                                LinkHost& host) {
  return std::make_unique<ShmLink>(role, std::move(socket), path, host);
}

}  // namespace verbena::software::shm
