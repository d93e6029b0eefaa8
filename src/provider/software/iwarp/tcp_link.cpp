#include "provider/software/iwarp/tcp_link.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "base/kernel.hpp"
#include "provider/software/iwarp/coalescer.hpp"
#include "provider/software/iwarp/host_watch.hpp"
#include "provider/software/iwarp/receiver.hpp"
#include "provider/software/iwarp/sender.hpp"
#include "provider/software/iwarp/teardown.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software::iwarp {
namespace {

using namespace std::chrono_literals;

/// A responder may not speak first without a ready-to-receive message (RFC 5044 section 7.1.2). siw offers
/// none, and would wait for ever for a server that greets; by this time it has long dealt with the Reply.
constexpr auto responder_silence = 500ms;
/// siw sends its Reply before it listens, so a prompt first FPDU may lie unread until more bytes come.
constexpr auto first_probe_interval = 50ms;
constexpr auto last_probe_interval = 3200ms;
/// Beyond this, the system call is no longer most of what a request costs. It leaves room for a page
/// with a header, as a message channel sends.
constexpr std::uint32_t longest_coalesced = 8192;

class TcpLink final : public Link {
 public:
  TcpLink(Setup setup, LinkHost& host)
      : socket_(std::move(setup.socket)),
        side_(setup.side),
        host_watch_(socket_->descriptor, setup.keepalive),
        session_{.engine = host.engine(),
                 .host = host,
                 .terms = setup.terms,
                 .max_payload =
                     setup.terms.extension ? max_sent_payload : payload_per_tcp_segment(socket_->descriptor),
                 .own_retries = setup.own_retries},
        sender_(session_, socket_->output),
        receiver_(session_, socket_->input, sender_, setup.ignored) {
    if (!setup.terms.extension) {
      prepare_for_foreign_peer();
    }
  }

  [[nodiscard]] pollfd interest() const noexcept override {
    const bool writes = socket_->output.is_blocked() || (!teardown_ && sender_.has_more());
    return {.fd = socket_->descriptor.get(),
            .events = static_cast<short>((socket_->input.has_ended() ? 0 : POLLIN) | (writes ? POLLOUT : 0)),
            .revents = 0};
  }
  [[nodiscard]] bool polls_socket() const noexcept override { return true; }

  bool try_write_ahead(Bytes bytes, std::uint64_t address, std::uint32_t key) noexcept override {
    return has_had_request_ && sender_.put_write_ahead(bytes, address, key);
  }

  void transmit() override {
    const Engine& engine = session_.engine;
    if (engine.sent() != engine.posted() && may_have_missed_the_end()) [[unlikely]] {
      constexpr int most_reads = 4;  // The end shows only in the read after the last bytes.
      for (int reads = 0; reads < most_reads && receive(); ++reads) {
      }
      progress();
      if (engine.sent() == engine.posted() || has_peer_left() || !engine.is_ready()) {
        return;
      }
    }
    const bool may_wait = engine.sent() != engine.posted() && engine.free_send_slots() != 0 &&
                          engine.request(engine.posted() - 1).length <= longest_coalesced;
    if (!may_wait || !coalescer_.defers_post()) {
      send();
      coalescer_.on_sent();
    } else {
      session_.host.set_work_in_hand(true);
    }
  }

  void on_receives_posted() override {
    receiver_.deliver_early_sends();
    if (session_.receive_credit.is_demanded()) {
      send();
    }
  }

  bool progress() override {
    const bool heard = receive();
    if (has_peer_left() && session_.engine.is_ready()) [[unlikely]] {
      session_.host.on_link_lost(why_the_peer_left());
      return true;
    }
    session_.receipts.on_poll(!heard);
    const bool moved = (heard || !coalescer_.expects_more()) && (send() || heard);
    sender_.leave_receipt_with_kernel();
    return moved;
  }

  void on_timer() override {
    progress();  // What the timer waited for may be in the socket.
    const Deadline now = Clock::now();
    if (now >= session_.retry_deadline) {
      session_.retry_deadline = Deadline::max();
      session_.terms.extension ? session_.send_credit.on_time_up()
                               : session_.refuse({.fault = Fault::no_receive});
    }
    if (now >= start_deadline_) {
      help_foreign_peer_to_start(now);
    }
    if (now >= host_watch_.next_look()) {
      check_peer_host(now);
    }
    send();
    session_.host.wake_by(std::min({session_.retry_deadline, start_deadline_, host_watch_.next_look()}));
  }

  void send_receipt() override {
    if (session_.receipts.hurry()) {
      send();
    }
  }

  // All that can be waited for is the socket's or the timer's to report.
  bool arm(const Waker& /*message*/, const Waker& /*completion*/) override {
    if (const bool owes_receipt = session_.receipts.hurry(); owes_receipt || coalescer_.is_holding()) {
      send();
    }
    if (!session_.engine.is_ready()) {
      session_.host.on_link_lost(session_.engine.error());  // iWARP has no stream without a queue pair.
    }
    return true;
  }

  void trim() override {
    socket_->input.trim();
    socket_->output.trim();
  }

  void stop(Ending ending) noexcept override {
    if (ending == Ending::closed) {
      finish_what_is_under_way();
    }
    Output& output = socket_->output;
    output.flush();  // Lets go of the application's memory.
    sender_.put_receipt();
    const bool has_failed = !session_.engine.is_ready();
    if (has_failed && session_.terminate) {
      std::array<std::byte, Terminate::max_size> bytes{};
      output.append_fpdu({.type = MessageType::terminate, .sequence = 1}, session_.terminate->encode(bytes),
                         session_.terms.crc);
    }
    const bool is_orderly = ending == Ending::closed && !has_failed;
    std::optional<DeliveryCheck> check;
    // A peer that has said goodbye first may have done so with bytes of ours still on their way.
    const bool peer_left_first = !has_failed && has_peer_left();
    if (auto plan = sender_.plan_delivery_check(); plan && (is_orderly || peer_left_first)) {
      plan->depth = peer_left_first ? 0 : plan->depth;
      check.emplace(*socket_, session_.terms, receiver_.parser(), *plan);
    }
    teardown_.emplace(*socket_, is_orderly && session_.terms.extension, session_.terms.crc, check);
  }
  Closing wind_down() noexcept override { return teardown_ ? teardown_->advance() : Closing(); }

 private:
  [[nodiscard]] bool has_peer_left() const noexcept {
    return receiver_.has_heard_goodbye() || socket_->input.has_ended();
  }

  // A peer that has been reset is back with another link, which can take only what has not left. So the first
  // request looks at the input first, and so does one that follows a pause.
  bool may_have_missed_the_end() noexcept {
    return !std::exchange(has_had_request_, true) ||
           (session_.engine.done() == session_.engine.sent() && session_.host.outlives_link() &&
            Clock::now() - latest_read_ > tuning::absence);
  }

  bool receive() {
    const Engine& engine = session_.engine;
    const std::uint64_t served = engine.requests_served();
    const std::uint32_t messages = session_.receive_credit.consumed();
    const Position done = engine.done();
    const Deadline previous_read = std::exchange(latest_read_, Clock::now());
    const auto consuming = session_.host.begin_input();
    if (!receiver_.pump()) {
      return false;
    }
    host_watch_.note_input(latest_read_);
    if (receiver_.has_heard_peer()) {
      sender_.hold(false);
    }
    using enum LinkHost::Input;
    // A write with a message behind it is how iWARP says "write with immediate", and is for the application.
    if (engine.requests_served() != served && receiver_.has_served_last()) {
      session_.host.note_input(latest_read_ - previous_read > tuning::absence ? one_sided_kept_waiting
                                                                              : one_sided);
    } else {
      session_.host.note_input(
          session_.receive_credit.consumed() != messages || engine.done() != done ? message : other);
    }
    return true;
  }

  bool send() {
    const bool has_sent = sender_.pump();
    if (coalescer_.is_holding()) {
      coalescer_.on_sent();
      session_.host.set_work_in_hand(false);
    }
    if (has_sent && host_watch_.is_resting()) [[unlikely]] {
      host_watch_.start(session_.engine.terms().link_timeout);
      session_.host.wake_by(host_watch_.next_look());
    }
    return has_sent;
  }

  void check_peer_host(Deadline now) {
    constexpr std::string_view silent = "the peer's host no longer answers";
    Engine& engine = session_.engine;
    const bool awaits_peer = engine.done() != engine.posted();
    const HostWatch::Finding finding = host_watch_.look(now, awaits_peer);
    if (finding == HostWatch::Finding::needs_probe) {
      sender_.ask_for_receipt();
    } else if (finding == HostWatch::Finding::has_vanished) {
      if (awaits_peer && engine.is_reliable() && session_.host.outlives_link()) {
        engine.fail_request(engine.done(), CompletionStatus::retry_exceeded, silent);  // It has had its time.
      }
      session_.host.on_link_lost(reset(silent));
      kernel::shutdown(socket_->descriptor.get(), SHUT_RDWR);  // There is nobody to linger for.
    }
  }

  /// Sends what was held back, and completes what has a receipt waiting.
  void finish_what_is_under_way() noexcept {
    try {
      if (session_.terms.extension && session_.engine.done() != session_.engine.sent()) {
        receiver_.pump();
      }
      if (coalescer_.is_holding()) {
        sender_.pump();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those requests are flushed instead.
    }
  }

  [[nodiscard]] Error reset(std::string_view cause) const {
    return {Errc::connection_reset, "talk to " + session_.engine.peer_name(), cause};
  }

  void prepare_for_foreign_peer() {
    socket_->output.keep_batches_apart();
    if (side_ == Side::responder && !session_.terms.ready) {
      sender_.hold(true);
      start_deadline_ = Clock::now() + responder_silence;
    } else if (side_ == Side::initiator && session_.terms.ready == MessageType::read_request) {
      sender_.skip_read();
    } else if (side_ == Side::initiator) {
      start_deadline_ = Clock::now() + probe_interval_;
    }
    session_.host.wake_by(start_deadline_);
  }

  void help_foreign_peer_to_start(Deadline now) {
    start_deadline_ = Deadline::max();
    if (side_ == Side::responder) {
      sender_.hold(false);
    } else if (!receiver_.has_heard_peer() && socket_->output.is_empty() && !sender_.has_more()) {
      socket_->output.append_fpdu({.type = MessageType::write, .key = blank_key}, {}, session_.terms.crc);
      probe_interval_ *= 4;
      start_deadline_ = probe_interval_ <= last_probe_interval ? now + probe_interval_ : Deadline::max();
    }
  }

  [[nodiscard]] std::optional<Error> why_the_peer_left() const {
    if (receiver_.has_heard_goodbye()) {
      return std::nullopt;
    }
    const int number = socket_->input.error() != 0 ? socket_->input.error() : socket_->output.error();
    if (number == EFAULT) {
      return reset("the kernel could not copy a message: " + std::generic_category().message(number));
    }
    if (number != 0 && number != ECONNRESET && number != EPIPE) {
      return reset("the peer's host no longer answers: " + std::generic_category().message(number));
    }
    if (session_.terms.extension) {
      return reset("the peer died, or broke the connection off");
    }
    if (!receiver_.is_between_messages()) {
      return reset("the peer hung up in the middle of a message");
    }
    if (socket_->input.error() == ECONNRESET) {
      return reset("the peer reset the connection");
    }
    return std::nullopt;  // Plain iWARP has no other way to say goodbye.
  }

  std::unique_ptr<Socket> socket_;
  Side side_;
  HostWatch host_watch_;
  Session session_;
  Sender sender_;
  Receiver receiver_;
  Coalescer coalescer_;
  bool has_had_request_ = false;
  Deadline latest_read_;
  Deadline start_deadline_ = Deadline::max();
  std::chrono::milliseconds probe_interval_ = first_probe_interval;
  std::optional<Teardown> teardown_;
};

}  // namespace

std::unique_ptr<Link> make_link(Setup setup, LinkHost& host) {
  return std::make_unique<TcpLink>(std::move(setup), host);
}

}  // namespace verbena::software::iwarp
