#include "provider/software/iwarp/handshake.hpp"

#include <algorithm>
#include <system_error>

#include "provider/software/iwarp/parser.hpp"

namespace verbena::software::iwarp {

Wishes Handshake::wishes() const noexcept {
  return {.crc = host_.options().crc,
          .extension = host_.options().iwarp_extension,
          .inbound_reads = parameters_.responder_resources,
          .outbound_reads = parameters_.initiator_depth,
          .private_data = parameters_.private_data.bytes()};
}

void Handshake::connect(const ConnectionParameters& parameters) {
  parameters_ = parameters;
  request_ = make_request(wishes(), host_.has_started_over() ? 1 : 2);
  output_.append(request_.encode());
  state_ = State::awaiting_reply;
}

void Handshake::accept(const ConnectionParameters& parameters) {
  parameters_ = parameters;
  const MpaFrame reply = make_reply(request_, wishes());
  outcome_.terms = settle(side_, wishes(), request_, reply);
  output_.append(reply.encode());
  state_ = outcome_.terms.ready ? State::awaiting_fpdu : State::done;
}

void Handshake::reject(const PrivateData& private_data) {
  output_.append(make_rejection(request_, private_data.bytes()).encode());
  state_ = State::failed;
}

bool Handshake::advance() {
  // No state leaves as much as an FPDU pending, so there is room.
  const bool moved = static_cast<bool>(input_.read(Input::usual_read));
  if (state_ == State::awaiting_request) {
    if (std::optional<MpaFrame> request = take_frame(Side::initiator)) {
      on_request(std::move(*request));
    }
  } else if (state_ == State::awaiting_reply) {
    if (const std::optional<MpaFrame> reply = take_frame(Side::responder)) {
      on_reply(*reply);
    }
  } else if (moved && state_ != State::awaiting_fpdu) {
    fail(Errc::protocol_error, "the peer does not speak iWARP: it spoke out of turn");
  }
  if (state_ == State::awaiting_fpdu) {
    inspect_first_fpdu();
  }
  if (input_.has_ended() && state_ < State::done) {
    on_hang_up();
  }
  return moved;
}

std::optional<MpaFrame> Handshake::take_frame(Side sender) {
  MpaParse parse = parse_mpa_frame(sender, input_.pending());
  if (!parse.problem.empty()) {
    fail(Errc::protocol_error, parse.problem);
  } else if (parse.frame) {
    input_.pending() = input_.pending().subspan(parse.size);
  }
  return std::move(parse.frame);
}

void Handshake::on_request(MpaFrame request) {
  request_ = std::move(request);
  if (request_.markers) {
    reject({});
    fail(Errc::unsupported, "the peer asks for MPA markers", "turn markers off on the peer");
  } else if (request_.revision == 1 && request_.extension_offered && host_.options().iwarp_extension) {
    // Accepting would silently cost both sides the extension.
    fail(Errc::connection_reset, "the peer took an earlier hang-up for a refusal of MPA revision 2");
  } else if (!input_.pending().empty()) {
    fail(Errc::protocol_error, "the peer sent data before its request was answered");
  } else {
    state_ = State::awaiting_decision;
    host_.on_request(request_.private_data);
  }
}

void Handshake::on_reply(const MpaFrame& reply) {
  if (reply.rejected) {
    fail(Errc::rejected, {}, {}, reply.private_data);
    return;
  }
  if (reply.markers) {
    fail(Errc::unsupported, "the peer asks for MPA markers", "turn markers off on the peer");
    return;
  }
  outcome_.terms = settle(side_, wishes(), request_, reply);
  outcome_.private_data = reply.private_data;
  const Terms& terms = outcome_.terms;
  if (const Fault fault = check_reply(request_, reply); fault != Fault::none) {
    terminate({.fault = fault});
  } else if (terms.extension) {
    put_hello();
    state_ = State::awaiting_fpdu;
  } else if (terms.ready == MessageType::read_request) {
    // The application's reads must wait for its response, since it counts toward the depth.
    output_.append_fpdu({.type = MessageType::read_request, .sequence = 1},
                        ReadRequest{.sink_key = blank_key, .source_key = blank_key}.encode(), terms.crc);
    outcome_.ignored = MessageType::read_response;
    state_ = State::awaiting_fpdu;
  } else {
    if (terms.ready) {
      output_.append_fpdu({.type = MessageType::write, .key = blank_key}, {}, terms.crc);
    }
    state_ = State::done;
  }
}

void Handshake::inspect_first_fpdu() {
  // The bytes stay pending, for the data path's parser to begin with.
  Terms& terms = outcome_.terms;
  Bytes bytes = input_.pending();
  Parser parser(terms.crc);
  const Parser::Step step = parser.next(bytes);
  if (step == Parser::Step::need_more) {
    return;
  }
  if (step == Parser::Step::fault) {
    terminate({.fault = parser.fault(), .segment = parser.culprit()});
    return;
  }
  if (parser.segment().type == MessageType::terminate) {
    fail(Errc::connection_reset,
         "the peer terminated the connection: " + describe(Terminate::decode(parser.payload())));
    return;
  }

  const std::optional<Hello> hello = terms.extension ? Hello::decode(parser.segment()) : std::nullopt;
  terms.extension = hello.has_value();
  if (hello) {
    outcome_.peer_retries = std::min(hello->retries, retry_forever);
  }
  if (hello && side_ == Side::responder) {
    put_hello();
  }
  if (terms.ready == MessageType::send && parser.segment().type == MessageType::send &&
      parser.segment().payload_size == 0) {
    outcome_.ignored = MessageType::send;
  }
  state_ = State::done;
}

void Handshake::on_hang_up() {
  // That is how a responder that knows only revision 1 answers revision 2 (RFC 6581 section 10).
  if (state_ == State::awaiting_reply && request_.revision == 2 && input_.pending().empty()) {
    state_ = State::failed;
    host_.start_over(parameters_);
  } else if (input_.error() != 0) {
    fail(Errc::connection_reset, std::generic_category().message(input_.error()));
  } else {
    fail(Errc::connection_reset, "the peer hung up during the handshake");
  }
}

void Handshake::put_hello() {
  const Hello hello{.retries = parameters_.receiver_not_ready_retries};
  output_.append_fpdu(hello.encode().encode(), {}, outcome_.terms.crc);
}

void Handshake::terminate(const Terminate& terminate) {
  output_.append_fpdu({.type = MessageType::terminate, .sequence = 1}, terminate.encode(),
                      outcome_.terms.crc);
  fail(Errc::protocol_error, describe(terminate));
}

void Handshake::fail(Errc code, std::string_view cause, std::string_view remedy, PrivateData private_data) {
  state_ = State::failed;
  host_.on_ended(Error(code, "shake hands with " + host_.peer_name(), cause, remedy),
                 std::move(private_data));
}

}  // namespace verbena::software::iwarp
