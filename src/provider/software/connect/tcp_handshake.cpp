#include <sys/socket.h>

#include <system_error>

#include "provider/software/connect/handshake.hpp"
#include "provider/software/iwarp/extension.hpp"
#include "provider/software/iwarp/parser.hpp"
#include "provider/software/iwarp/tcp_link.hpp"
#include "provider/software/iwarp/terminate.hpp"

namespace verbena::software {
namespace iwarp {
namespace {

/// The MPA frames and the first FPDU. They are short, so a fresh socket takes them whole.
class TcpHandshake final : public Handshake {
 public:
  TcpHandshake(Role role, base::Descriptor socket, const ConnectionOptions& options, bool downgraded)
      : options_(options),
        setup_{.socket = std::make_unique<Socket>(std::move(socket)),
               .side = role == Role::client ? Side::initiator : Side::responder,
               .keepalive = keepalive_interval(options)},
        input_(setup_.socket->input),
        output_(setup_.socket->output),
        state_(role == Role::client ? State::unstarted : State::awaiting_request),
        revision_(downgraded ? 1 : 2) {
    configure_socket(setup_.socket->descriptor, options);
  }

  ~TcpHandshake() override {
    if (setup_.socket) {
      // Closing with unread input would reset the connection, and might cost the peer our reason.
      output_.flush();
      ::shutdown(setup_.socket->descriptor.get(), SHUT_WR);
      input_.discard();
    }
  }

  [[nodiscard]] int descriptor() const noexcept override { return setup_.socket->descriptor.get(); }

  Step propose(const Proposal& proposal) override {
    parameters_ = proposal.parameters;
    setup_.own_retries = parameters_.receiver_not_ready_retries;
    if (setup_.side == Side::initiator) {
      request_ = make_request(preferences(), revision_);
      output_.append(request_.encode());
      return wait_in(State::awaiting_reply);
    }
    const MpaFrame reply = make_reply(request_, preferences());
    setup_.terms = settle(setup_.side, preferences(), request_, reply);
    output_.append(reply.encode());
    return setup_.terms.ready ? wait_in(State::awaiting_fpdu) : established();
  }

  void reject(const PrivateData& private_data) override {
    output_.append(make_rejection(request_, private_data.bytes()).encode());
  }

  Step advance() override {
    // No state leaves as much as an FPDU pending, so there is room.
    const bool moved = static_cast<bool>(input_.read(Input::usual_read));
    Step step;
    if (state_ == State::awaiting_request || state_ == State::awaiting_reply) {
      step = take_frame();
    } else if (moved && state_ != State::awaiting_fpdu) {
      fail(Errc::protocol_error, "the peer does not speak iWARP: it spoke out of turn");
    }
    if (state_ == State::awaiting_fpdu) {
      step = inspect_first_fpdu();
    }
    return input_.has_ended() && std::holds_alternative<Pending>(step) ? on_hang_up() : step;
  }

  std::unique_ptr<Link> make_link(LinkHost& host) override {
    return iwarp::make_link(std::move(setup_), host);
  }

 private:
  enum class State : std::uint8_t {
    unstarted,          // A client, until it proposes.
    awaiting_request,   // A server.
    awaiting_decision,  // A server, until it proposes or rejects.
    awaiting_reply,     // A client.
    awaiting_fpdu,      // The ready-to-receive message, or the answer to it.
  };

  [[nodiscard]] Preferences preferences() const noexcept {
    return {.crc = options_.crc,
            .extension = options_.iwarp_extension,
            .inbound_reads = parameters_.responder_resources,
            .outbound_reads = parameters_.initiator_depth,
            .private_data = parameters_.private_data.bytes()};
  }

  Step wait_in(State state) noexcept {
    state_ = state;
    output_.flush();
    return Pending();
  }

  [[nodiscard]] Step established() const {
    const bool extension = setup_.terms.extension;
    return Established{.server = {.parameters = {.private_data = reply_data_}},
                       .terms = {.capabilities = {.atomics = extension,
                                                  .immediate_data = extension,
                                                  .receiver_not_ready_retry = extension,
                                                  .iwarp_framing = true,
                                                  .confirms_delivery = setup_.terms.receipts},
                                 .initiator_depth = setup_.terms.outbound_reads,
                                 .receiver_not_ready_retries = peer_hello_.retries}};
  }

  Step take_frame() {
    const bool is_request = state_ == State::awaiting_request;
    MpaParse parse = parse_mpa_frame(is_request ? Side::initiator : Side::responder, input_.pending());
    if (!parse.problem.empty()) {
      fail(Errc::protocol_error, parse.problem);
    }
    if (!parse.frame) {
      return Pending();
    }
    input_.pending() = input_.pending().subspan(parse.size);
    return is_request ? on_request(std::move(*parse.frame)) : on_reply(*parse.frame);
  }

  Step on_request(MpaFrame request) {
    request_ = std::move(request);
    if (request_.markers) {
      reject({});
      fail_for_markers();
    }
    if (request_.revision == 1 && request_.extension_offered && options_.iwarp_extension) {
      // Accepting would silently cost both sides the extension.
      fail(Errc::connection_reset, "the peer took an earlier hang-up for a refusal of MPA revision 2");
    }
    if (!input_.pending().empty()) {
      fail(Errc::protocol_error, "the peer sent data before its request was answered");
    }
    state_ = State::awaiting_decision;
    return Request{.client = {.parameters = {.private_data = request_.private_data}}};
  }

  Step on_reply(const MpaFrame& reply) {
    if (reply.rejected) {
      return Rejected{.private_data = reply.private_data};
    }
    if (reply.markers) {
      fail_for_markers();
    }
    const Terms& terms = setup_.terms = settle(setup_.side, preferences(), request_, reply);
    reply_data_ = reply.private_data;
    if (const Fault fault = check_reply(request_, reply); fault != Fault::none) {
      terminate({.fault = fault});
    }
    if (terms.extension) {
      put_hello();
      return wait_in(State::awaiting_fpdu);
    }
    if (terms.ready == MessageType::read_request) {
      // The application's reads must wait for its response, since it counts toward the depth.
      output_.append_fpdu({.type = MessageType::read_request, .sequence = 1},
                          ReadRequest{.sink_key = blank_key, .source_key = blank_key}.encode(), terms.crc);
      setup_.ignored = MessageType::read_response;
      return wait_in(State::awaiting_fpdu);
    }
    if (terms.ready) {
      output_.append_fpdu({.type = MessageType::write, .key = blank_key}, {}, terms.crc);
    }
    return established();
  }

  /// The bytes stay pending, for the link's parser to begin with.
  Step inspect_first_fpdu() {
    Terms& terms = setup_.terms;
    Bytes bytes = input_.pending();
    Parser parser(terms.crc);
    const Parser::Step step = parser.next(bytes);
    if (step == Parser::Step::need_more) {
      return Pending();
    }
    if (step == Parser::Step::fault) {
      terminate({.fault = parser.fault(), .segment = parser.culprit()});
    }
    const Segment& first = parser.segment();
    if (first.type == MessageType::terminate) {
      fail(Errc::connection_reset,
           "the peer terminated the connection: " + describe(Terminate::decode(parser.payload())));
    }
    const std::optional<Hello> hello = terms.extension ? Hello::decode(first) : std::nullopt;
    terms.extension = hello.has_value();
    peer_hello_ = hello.value_or(Hello{.version = 0, .retries = retry_forever});
    terms.receipts = peer_hello_.version >= first_version_with_receipts;
    if (hello && setup_.side == Side::responder) {
      put_hello();
    }
    if (terms.ready == MessageType::send && first.type == MessageType::send && first.payload_size == 0) {
      setup_.ignored = MessageType::send;
    }
    return established();
  }

  [[nodiscard]] Step on_hang_up() const {
    // That is how a responder that knows only revision 1 answers revision 2 (RFC 6581 section 10).
    if (state_ == State::awaiting_reply && revision_ == 2 && input_.pending().empty()) {
      return Downgrade();
    }
    if (input_.error() != 0) {
      fail(Errc::connection_reset, std::generic_category().message(input_.error()));
    }
    throw handshake_hang_up();
  }

  void put_hello() {
    output_.append_fpdu(Hello{.retries = setup_.own_retries}.encode().encode(), {}, setup_.terms.crc);
  }

  [[noreturn]] void terminate(const Terminate& reason) {
    output_.append_fpdu({.type = MessageType::terminate, .sequence = 1}, reason.encode(), setup_.terms.crc);
    fail(Errc::protocol_error, describe(reason));
  }
  [[noreturn]] static void fail_for_markers() {
    throw Error(Errc::unsupported, "shake hands", "the peer asks for MPA markers",
                "turn markers off on the peer");
  }
  [[noreturn]] static void fail(Errc code, std::string_view cause) {
    throw Error(code, "shake hands", cause);
  }

  const ConnectionOptions options_;
  Setup setup_;
  Input& input_;
  Output& output_;
  State state_;
  std::uint8_t revision_;
  ConnectionParameters parameters_;
  MpaFrame request_;
  PrivateData reply_data_;
  Hello peer_hello_{.version = 0, .retries = retry_forever};
};

}  // namespace
}  // namespace iwarp

std::unique_ptr<Handshake> make_tcp_handshake(Role role, base::Descriptor socket,
                                              const ConnectionOptions& options, bool downgraded) {
  return std::make_unique<iwarp::TcpHandshake>(role, std::move(socket), options, downgraded);
}

}  // namespace verbena::software
