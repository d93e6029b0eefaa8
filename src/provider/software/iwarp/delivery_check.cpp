#include "provider/software/iwarp/delivery_check.hpp"

#include "provider/software/iwarp/extension.hpp"
#include "provider/software/iwarp/messages.hpp"

namespace verbena::software::iwarp {

DeliveryCheck::State DeliveryCheck::advance() noexcept {
  constexpr int most_reads = 16;
  consume();
  for (int reads = 0; reads < most_reads && is_open() && socket_.input.read(Input::usual_read); ++reads) {
    consume();
  }
  if (is_open() && socket_.input.has_ended()) {
    state_ = has_ended_well() ? State::confirmed : State::failed;
  }
  if (state_ == State::awaiting_response && !has_asked_ && plan_.unanswered < plan_.depth) {
    socket_.output.append_fpdu({.type = MessageType::read_request, .sequence = plan_.sequence},
                               ReadRequest{.sink_key = blank_key, .source_key = blank_key}.encode(),
                               terms_.crc);
    has_asked_ = true;
    ++plan_.unanswered;
  }
  return state_;
}

void DeliveryCheck::consume() noexcept {
  while (is_open()) {
    const Parser::Step step = parser_.next(socket_.input.pending());
    if (step == Parser::Step::need_more) {
      return;
    }
    if (step == Parser::Step::fault) {
      state_ = State::failed;
    } else if (step == Parser::Step::whole || step == Parser::Step::end) {
      on_segment(parser_.segment());
    }
  }
}

void DeliveryCheck::on_segment(const Segment& segment) noexcept {
  if (segment.type == MessageType::terminate) {
    state_ = State::failed;
  } else if (segment.type == MessageType::read_response || segment.type == MessageType::atomic_response) {
    if (segment.last && --plan_.unanswered == 0 && has_asked_) {
      state_ = State::confirmed;
    }
  } else if (segment.type == MessageType::read_request) {
    // The peer may be closing too, and would wait for our answer in vain.
    state_ = State::awaiting_end;
  }
}

bool DeliveryCheck::has_ended_well() const noexcept {
  // What may follow the data: the Read Request and the FIN.
  const std::size_t after_data =
      (has_asked_ ? Segment{.type = MessageType::read_request, .payload_size = ReadRequest::size}.fpdu_size()
                  : 0) +
      (state_ == State::awaiting_end ? 1 : 0);
  return socket_.input.error() == 0 && socket_.output.is_empty() &&
         static_cast<std::size_t>(unacknowledged_bytes(socket_.descriptor)) <= after_data;
}

}  // namespace verbena::software::iwarp
