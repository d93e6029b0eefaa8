// The frames of a handshake are short, so a fresh socket takes them whole.

#include "provider/software/iwarp/handshake.hpp"

#include <sys/socket.h>

#include <system_error>

#include "base/kernel.hpp"
#include "provider/software/iwarp/parser.hpp"

namespace verbena::software::iwarp {
namespace {

[[noreturn]] void fail_for_markers() {
  throw Error(Errc::unsupported, "shake hands", "the peer asks for MPA markers",
              "turn markers off on the peer");
}

[[noreturn]] void fail_handshake(Errc code, std::string_view cause) {
  throw Error(code, "shake hands", cause);
}

}  // namespace

Handshake::Handshake(Side side, base::Descriptor socket, const ConnectionOptions& options,
                     std::uint8_t revision)
    : options_(options),
      setup_{.socket = std::make_unique<Socket>(std::move(socket)),
             .side = side,
             .keepalive = keepalive_interval(options)},
      input_(setup_.socket->input),
      output_(setup_.socket->output),
      state_(side == Side::initiator ? State::unstarted : State::awaiting_request),
      revision_(revision) {
  configure_socket(setup_.socket->descriptor, options);
}

Handshake::~Handshake() {
  if (setup_.socket) {
    // Closing with unread input would reset the connection, and might cost the peer our reason.
    output_.flush();
    kernel::shutdown(setup_.socket->descriptor.get(), SHUT_WR);
    input_.discard();
  }
}

ConnectionParameters Handshake::take_request() {
  constexpr int most_reads = 16;  // The kernel may be short of memory.
  for (int reads = 0; reads < most_reads && state_ == State::awaiting_request; ++reads) {
    advance();
  }
  if (state_ != State::awaiting_decision) {
    throw handshake_hang_up();
  }
  const auto depth = [](std::uint16_t reads) {
    return static_cast<std::uint8_t>(std::min(reads, max_inbound_reads));
  };
  const EnhancedHeader asked = request_.enhanced.value_or(
      EnhancedHeader{.inbound_reads = max_inbound_reads, .outbound_reads = max_inbound_reads});
  return {.private_data = request_.private_data,
          .initiator_depth = depth(asked.outbound_reads),
          .responder_resources = depth(asked.inbound_reads)};
}

Handshake::Step Handshake::propose(const ConnectionParameters& parameters) {
  parameters_ = parameters;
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

void Handshake::reject(const PrivateData& private_data) {
  output_.append(make_rejection(request_, private_data.bytes()).encode());
}

Handshake::Step Handshake::advance() {
  // No state leaves as much as an FPDU pending, so there is room.
  const bool moved = static_cast<bool>(input_.read(Input::usual_read));
  Step step;
  if (state_ == State::awaiting_request || state_ == State::awaiting_reply) {
    step = take_frame();
  } else if (moved && state_ != State::awaiting_fpdu) {
    fail_handshake(Errc::protocol_error, "the peer does not speak iWARP: it spoke out of turn");
  }
  if (state_ == State::awaiting_fpdu) {
    step = inspect_first_fpdu();
  }
  return input_.has_ended() && std::holds_alternative<Pending>(step) ? on_hang_up() : step;
}

Preferences Handshake::preferences() const noexcept {
  return {.crc = options_.crc,
          .extension = options_.iwarp_extension,
          .inbound_reads = parameters_.responder_resources,
          .outbound_reads = parameters_.initiator_depth,
          .private_data = parameters_.private_data.bytes()};
}

Handshake::Step Handshake::wait_in(State state) noexcept {
  state_ = state;
  output_.flush();
  return Pending();
}

Handshake::Step Handshake::established() const {
  const bool extension = setup_.terms.extension;
  return Established{.private_data = reply_data_,
                     .terms = {.capabilities = {.atomics = extension,
                                                .immediate_data = extension,
                                                .receiver_not_ready_retry = extension,
                                                .iwarp_framing = true,
                                                .confirms_delivery = extension},
                               .initiator_depth = setup_.terms.outbound_reads,
                               .receiver_not_ready_retries = peer_hello_.retries}};
}

Handshake::Step Handshake::take_frame() {
  const bool is_request = state_ == State::awaiting_request;
  MpaParse parse = parse_mpa_frame(is_request ? Side::initiator : Side::responder, input_.pending());
  if (!parse.problem.empty()) {
    fail_handshake(Errc::protocol_error, parse.problem);
  }
  if (!parse.frame) {
    return Pending();
  }
  input_.pending() = input_.pending().subspan(parse.size);
  return is_request ? on_request(std::move(*parse.frame)) : on_reply(*parse.frame);
}

Handshake::Step Handshake::on_request(MpaFrame request) {
  request_ = std::move(request);
  if (request_.markers) {
    reject({});
    fail_for_markers();
  }
  if (request_.revision == 1 && request_.extension_offered && options_.iwarp_extension) {
    // Accepting would silently cost both sides the extension.
    fail_handshake(Errc::connection_reset,
                   "the peer took an earlier hang-up for a refusal of MPA revision 2");
  }
  if (!input_.pending().empty()) {
    fail_handshake(Errc::protocol_error, "the peer sent data before its request was answered");
  }
  state_ = State::awaiting_decision;
  return Pending();
}

Handshake::Step Handshake::on_reply(const MpaFrame& reply) {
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
Handshake::Step Handshake::inspect_first_fpdu() {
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
    fail_handshake(Errc::connection_reset,
                   "the peer terminated the connection: " + describe(Terminate::decode(parser.payload())));
  }
  const std::optional<Hello> hello = terms.extension ? Hello::decode(first) : std::nullopt;
  terms.extension = hello.has_value();
  peer_hello_ = hello.value_or(Hello{.version = 0, .retries = retry_forever});
  if (hello && hello->version < extension_version) {
    fail_handshake(Errc::unsupported, "the peer runs a release of verbena before 0.2.0");
  }
  if (hello && setup_.side == Side::responder) {
    put_hello();
  }
  if (terms.ready == MessageType::send && first.type == MessageType::send && first.payload_size == 0) {
    setup_.ignored = MessageType::send;
  }
  return established();
}

Handshake::Step Handshake::on_hang_up() const {
  if (state_ == State::awaiting_reply && input_.pending().empty()) {
    return Unanswered();
  }
  if (input_.error() != 0) {
    fail_handshake(Errc::connection_reset, std::generic_category().message(input_.error()));
  }
  throw handshake_hang_up();
}

void Handshake::put_hello() {
  output_.append_fpdu(Hello{.retries = setup_.own_retries}.encode().encode(), {}, setup_.terms.crc);
}

void Handshake::terminate(const Terminate& reason) {
  output_.append_fpdu({.type = MessageType::terminate, .sequence = 1}, reason.encode(), setup_.terms.crc);
  fail_handshake(Errc::protocol_error, describe(reason));
}
}  // namespace verbena::software::iwarp
