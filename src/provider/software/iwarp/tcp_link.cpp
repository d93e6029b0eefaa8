#include "provider/software/iwarp/tcp_link.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "provider/software/iwarp/handshake.hpp"
#include "provider/software/iwarp/receiver.hpp"
#include "provider/software/iwarp/sender.hpp"
#include "provider/software/iwarp/tcp_socket.hpp"

namespace verbena::software::iwarp {
namespace {

using namespace std::chrono_literals;

/// A responder may not speak first without a ready-to-receive message (RFC 5044 section 7.1.2). siw offers
/// none, and would wait for ever for a server that greets; by this time it has long dealt with the Reply.
constexpr auto responder_silence = 500ms;
/// siw sends its Reply before it listens, so a prompt first FPDU may lie unread until more bytes come.
constexpr auto first_nudge = 50ms;
constexpr auto last_nudge = 3200ms;
/// How long a closed connection waits for a peer that neither takes data nor closes too.
constexpr auto linger = 10s;
/// How much of that close() waits for. It counts from the disconnect, so a close() long after one is prompt.
constexpr auto closing_grace = 250ms;

/// The data path, which exists from the end of the handshake until the connection ends.
struct Stream {
  Stream(const Session& agreed, Input& input, Output& output, std::optional<MessageType> ignored)
      : session(agreed), sender(session, output), receiver(session, input, sender, ignored) {}

  Session session;
  Sender sender;
  Receiver receiver;
};

/// A connection's life: the handshake, the stream, and a close that loses nothing. Closing a socket with
/// unread input resets it, and drops what is still in flight. So the link sends its last bytes and a FIN,
/// and reads on until the peer's FIN shows that it has taken them all.
class TcpLink final : public Link {
 public:
  TcpLink(Role role, base::Descriptor socket, LinkHost& host)
      : host_(host),
        socket_(std::move(socket)),
        input_(socket_.get()),
        output_(socket_.get()),
        handshake_(role, host, input_, output_) {
    configure_socket(socket_, host.options());
  }

  [[nodiscard]] int descriptor() const noexcept override { return socket_.get(); }

  [[nodiscard]] Interest interest() const noexcept override {
    return {.input = !input_.has_ended(),
            .output = output_.is_blocked() || (stream_ && stream_->sender.has_more())};
  }

  [[nodiscard]] Capabilities capabilities() const noexcept override {
    const bool extension = stream_ && stream_->session.terms.extension;
    return {.atomics = extension,
            .immediate_data = extension,
            .receiver_not_ready_retry = extension,
            .iwarp_framing = true};
  }

  void connect(Engine& engine, const ConnectionParameters& parameters) override {
    engine_ = &engine;
    handshake_.connect(parameters);
    follow_handshake();
  }

  void accept(Engine& engine, const ConnectionParameters& parameters) override {
    engine_ = &engine;
    handshake_.accept(parameters);
    follow_handshake();
  }

  void reject(const PrivateData& private_data) override { handshake_.reject(private_data); }

  void transmit() override { stream_->sender.pump(); }

  void on_receives_posted() override {
    stream_->receiver.deliver_early_sends();
    if (stream_->session.receive_credit.is_demanded()) {
      stream_->sender.pump();
    }
  }

  bool progress() override { return answer(stream_->receiver.pump()); }

  // All that can be waited for is the socket's or the timer's to report.
  bool arm() override { return true; }
  void disarm() noexcept override {}

  void on_engine_failed() override {
    const Session& session = stream_->session;
    if (session.last_words) {
      output_.flush();
      output_.append_fpdu({.type = MessageType::terminate, .sequence = 1}, session.last_words->encode(),
                          session.terms.crc);
    }
    end(engine_->error().value_or(Error(Errc::connection_reset, operation())));
  }

  void trim() noexcept override {
    input_.trim();
    output_.trim();
  }

  bool on_ready() override {
    if (stream_) {
      return progress();
    }
    if (closing_) {
      return wind_down();
    }
    const bool moved = handshake_.advance();
    follow_handshake();
    return moved;
  }

  void on_timer() override {
    if (closing_) {
      on_linger_timer();
    } else if (stream_) {
      on_stream_timer();
    }
  }

  void shut_down() override {
    if (stream_ && stream_->session.terms.extension) {
      output_.append_fpdu(Notice{.kind = Notice::Kind::goodbye}.encode(), {}, stream_->session.terms.crc);
    }
    start_closing();
  }

  [[nodiscard]] Unsettled unsettled() const noexcept override {
    const bool delivered =
        output_.is_empty() && unacknowledged_bytes(socket_) <= 1;  // The FIN counts as one.
    return delivered || Clock::now() >= grace_ends_ ? Unsettled::nothing : Unsettled::data_in_flight;
  }

 private:
  [[nodiscard]] std::string operation() const { return "talk to " + host_.peer_name(); }

  void follow_handshake() {
    if (handshake_.state() == Handshake::State::done) {
      establish();
    } else if (handshake_.state() == Handshake::State::failed) {
      start_closing();
    } else {
      output_.flush();
    }
  }

  void establish() {
    const Handshake::Outcome& outcome = handshake_.outcome();
    const Terms& terms = outcome.terms;
    stream_.emplace(
        Session{.engine = *engine_,
                .host = host_,
                .terms = terms,
                .max_payload = terms.extension ? max_sent_payload : payload_per_tcp_segment(socket_),
                .peer_retries = outcome.peer_retries,
                .own_retries = handshake_.parameters().receiver_not_ready_retries},
        input_, output_, outcome.ignored);
    if (terms.crc) {
      output_.keep_batches_in_cache();
    }
    if (!terms.extension) {
      prepare_for_foreign_peer(terms);
    }
    host_.on_established({.private_data = outcome.private_data, .initiator_depth = terms.outbound_reads});
    stream_->receiver.consume();
    answer(true);
  }

  void prepare_for_foreign_peer(const Terms& terms) {
    output_.keep_batches_apart();
    if (handshake_.side() == Side::responder) {
      if (!terms.ready) {
        stream_->sender.hold(true);
        host_.set_timer(Clock::now() + responder_silence);
      }
    } else if (terms.ready == MessageType::read_request) {
      stream_->sender.skip_read();
    } else {
      host_.set_timer(Clock::now() + nudge_);
    }
  }

  /// Sends what the input has made possible or necessary, and notices the end of the stream.
  bool answer(bool heard) {
    Stream& stream = *stream_;
    if (heard && stream.receiver.has_heard_peer()) {
      stream.sender.hold(false);
    }
    const bool leaving = stream.receiver.has_heard_goodbye() || input_.has_ended();
    if (leaving && engine_->is_ready()) [[unlikely]] {
      end(why_the_peer_left());
      return true;
    }
    return stream.sender.pump() || heard;
  }

  [[nodiscard]] std::optional<Error> why_the_peer_left() const {
    if (stream_->receiver.has_heard_goodbye()) {
      return std::nullopt;
    }
    const int number = input_.error() != 0 ? input_.error() : output_.error();
    if (number == EFAULT || number == ENOMEM) {
      return Error(Errc::connection_reset, operation(),
                   "the kernel could not copy a message: " + std::generic_category().message(number));
    }
    if (number != 0 && number != ECONNRESET && number != EPIPE) {
      return Error(Errc::connection_reset, operation(),
                   "the peer's host no longer answers: " + std::generic_category().message(number));
    }
    if (stream_->session.terms.extension) {
      return Error(Errc::connection_reset, operation(), "the peer died, or broke the connection off");
    }
    if (!stream_->receiver.is_between_messages()) {
      return Error(Errc::connection_reset, operation(), "the peer hung up in the middle of a message");
    }
    if (input_.error() == ECONNRESET) {
      return Error(Errc::connection_reset, operation(), "the peer reset the connection");
    }
    return std::nullopt;  // Plain iWARP has no other way to say goodbye.
  }

  void on_stream_timer() {
    progress();  // What the timer waited for may be in the socket.
    if (!stream_) {
      return;
    }
    Stream& stream = *stream_;
    const bool out_of_patience = Clock::now() >= stream.session.patience_ends;
    if (stream.session.terms.extension) {
      if (out_of_patience) {
        stream.session.send_credit.on_time_up();
      }
    } else if (out_of_patience) {
      stream.session.refuse({.fault = Fault::no_receive});
    } else if (handshake_.side() == Side::responder) {
      stream.sender.hold(false);
    } else if (!stream.receiver.has_heard_peer() && output_.is_empty() && !stream.sender.has_more()) {
      output_.append_fpdu({.type = MessageType::write, .key = blank_key}, {}, stream.session.terms.crc);
      nudge_ *= 4;
      host_.set_timer(nudge_ <= last_nudge ? Clock::now() + nudge_ : Deadline::max());
    }
    stream.sender.pump();
  }

  void end(std::optional<Error> error) {
    output_.flush();  // Lets go of the application's memory.
    host_.on_ended(std::move(error));
    start_closing();
  }

  void start_closing() {
    stream_.reset();
    closing_ = true;
    grace_ends_ = Clock::now() + closing_grace;
    wind_down();
    start_lingering();
    // A handshake that broke down has no data to protect, and its peer must not tie up a descriptor.
    if (handshake_.state() != Handshake::State::done) {
      host_.on_finished();
    }
  }

  void start_lingering() {
    lingering_bytes_ = unacknowledged_bytes(socket_);
    linger_deadline_ = Clock::now() + linger;
    host_.set_timer(linger_deadline_);
  }

  void on_linger_timer() {
    if (Clock::now() < linger_deadline_) {
      host_.set_timer(linger_deadline_);  // This was the stream's timer, which had already fired.
    } else if (unacknowledged_bytes(socket_) != lingering_bytes_) {
      start_lingering();  // The path is slow, but it moves.
    } else {
      host_.on_finished();
    }
  }

  bool wind_down() {
    if (output_.flush() && !std::exchange(sent_fin_, true)) {
      ::shutdown(socket_.get(), SHUT_WR);
    }
    const bool moved = !input_.has_ended() && input_.discard();
    if (input_.has_ended() && output_.is_empty()) {
      host_.on_finished();
    }
    return moved;
  }

  LinkHost& host_;
  Engine* engine_ = nullptr;
  base::Descriptor socket_;
  Input input_;
  Output output_;
  std::optional<Stream> stream_;
  Handshake handshake_;
  std::chrono::milliseconds nudge_ = first_nudge;
  Deadline grace_ends_ = Deadline::max();
  Deadline linger_deadline_;
  int lingering_bytes_ = 0;
  bool closing_ = false;
  bool sent_fin_ = false;
};

}  // namespace

std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, LinkHost& host) {
  return std::make_unique<TcpLink>(role, std::move(socket), host);
}

}  // namespace verbena::software::iwarp
