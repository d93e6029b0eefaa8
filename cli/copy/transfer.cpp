#include "copy/transfer.hpp"

#include <fmt/format.h>

#include "console.hpp"
#include "copy/progress.hpp"
#include "copy/protocol.hpp"
#include "mailbox.hpp"

namespace verbena::cli::copy {
namespace {

// Each chunk is a write and a message, and the end or a failure comes on top.
constexpr std::uint32_t mailbox_depth = 2 * slots + 2;
constexpr std::chrono::seconds last_message_timeout{2};

static_assert(max_failure_size < Mailbox::message_size);

EndpointGroup<Mailbox> make_group(const TransferOptions& options) {
  return EndpointGroup<Mailbox>([] { return std::make_shared<Mailbox>(mailbox_depth); },
                                {.transports = options.connection.transports});
}

std::size_t slot_offset(std::uint64_t chunk) { return chunk % slots * slot_size; }

// Disconnecting could flush the message, so that is left to the peer, once it has read it.
void send_last(Mailbox& peer, const Message& message) {
  try {
    peer.set_patience(last_message_timeout);
    peer.send(encode(message));
    static_cast<void>(peer.wait_for_disconnect(last_message_timeout));
  } catch (const Error&) {
    peer.close();
  }
}

// Runs one side's part, and tells the peer if that fails here.
template <typename Part>
std::string run_reporting_failure(Mailbox& peer, const TransferOptions& options, Part part) {
  peer.set_patience(options.timeout);
  try {
    return part();
  } catch (const PeerFailure&) {
    throw;
  } catch (const Error& error) {
    if (error.code() == Errc::timed_out) {
      throw Error(error.code(), error.operation(), error.cause(), "a slow peer needs a longer --timeout");
    }
    send_last(peer, Failure{error.what()});
    throw;
  } catch (const std::exception& error) {
    send_last(peer, Failure{error.what()});
    throw;
  }
}

class Sender {
 public:
  Sender(Mailbox& receiver, const InputFile& file)
      : receiver_(receiver), file_(file), slots_(receiver.allocate(window_size)) {}

  std::string run() {
    receiver_.send(encode(Offer{file_.expected_size(), file_.mode(), file_.name()}));
    window_ = expect<Grant>(decode(receiver_.receive())).window;
    Progress progress(file_.expected_size());
    while (send_chunk()) {
      progress.update(tally_.bytes);
    }
    file_.check_unchanged();
    receiver_.send(encode(End{tally_}));
    while (credits_ < chunks_) {
      take_credit();
    }
    expect<Stored>(decode(receiver_.receive()));
    return fmt::format("sent {} over {}", progress.summary(), to_string(receiver_.transport()));
  }

 private:
  bool send_chunk() {
    if (chunks_ - credits_ == slots) {
      take_credit();
    }
    wait_for_input();
    const std::size_t offset = slot_offset(chunks_);
    const std::size_t length = file_.read(slots_.bytes().subspan(offset, slot_size));
    if (length == 0) {
      return false;
    }
    tally_.add(slots_.bytes().subspan(offset, length));
    receiver_.post(write(slots_.slice(offset, length), window_.slice(offset, length)));
    receiver_.send(encode(Chunk{static_cast<std::uint32_t>(length)}));
    ++chunks_;
    return true;
  }

  // A pipe may be quiet for long, and must neither hide the receiver's death nor pass for ours.
  void wait_for_input() {
    while (!file_.is_ready(std::chrono::milliseconds(100))) {
      while (receiver_.has_mail(Clock::duration::zero())) {
        take_credit();
      }
      if (credits_ == chunks_) {
        receiver_.send(encode(Heartbeat{}));
        ++chunks_;
      }
    }
  }

  void take_credit() {
    expect<Credit>(decode(receiver_.receive()));
    if (++credits_ > chunks_) {
      throw ProtocolError("the peer freed a slot that was not in use");
    }
  }

  Mailbox& receiver_;
  const InputFile& file_;
  Buffer slots_;
  RemoteBuffer window_;
  Tally tally_;
  std::uint64_t chunks_ = 0;
  std::uint64_t credits_ = 0;
};

std::string store(Mailbox& sender, const Buffer& window, const Offer& offer, OutputFile& file) {
  file.set_source_name(offer.name);
  if (offer.mode) {
    file.set_source_mode(*offer.mode);
  }
  sender.send(encode(Grant{sender.remote(window)}));
  Progress progress(offer.expected_size);
  Tally tally;
  Message message = decode(sender.receive());
  for (std::uint64_t chunk = 0; !std::holds_alternative<End>(message); ++chunk) {
    const std::size_t length = std::holds_alternative<Heartbeat>(message) ? 0 : expect<Chunk>(message).length;
    const auto data = window.bytes().subspan(slot_offset(chunk), length);
    tally.add(data);
    file.write(data);
    sender.send(encode(Credit{}));
    progress.update(tally.bytes);
    message = decode(sender.receive());
  }
  if (std::get<End>(message).tally != tally) {
    throw std::runtime_error("the checksum of what arrived is not the sender's");
  }
  file.commit();
  return fmt::format("received {} over {}", progress.summary(), to_string(sender.transport()));
}

void screen_sender(ConnectRequest& request) {
  if (request.private_data.text() != greeting) {
    reject_with_reason(request, "this listener serves only `verbena copy`, of its own version");
  }
}

}  // namespace

std::string send_file(const InputFile& file, const TransferOptions& options) {
  EndpointGroup<Mailbox> group = make_group(options);
  const auto receiver = connect_patiently(
      group, options.address, {.connection = options.connection, .parameters = {.private_data = greeting}});
  Sender sender(*receiver, file);
  return run_reporting_failure(*receiver, options, [&] { return sender.run(); });
}

std::string receive_file(OutputFile& file, const TransferOptions& options) {
  EndpointGroup<Mailbox> group = make_group(options);
  const auto listener = group.create_server_endpoint();
  listener->bind(options.address, {.connection = options.connection,
                                   .parameters = {.private_data = revision},
                                   .backlog = 64,
                                   .screen = screen_sender});
  announce_listener(options.address, listener->local_address());

  Offer offer;
  const auto sender = accept_first_to_speak(
      *listener, forever, [&offer](Mailbox& client) { offer = expect<Offer>(decode(client.receive())); });
  listener->close();
  // It outlives a failure here, or the sender's next write would end the connection before it hears why.
  const Buffer window = sender->allocate(window_size, {.access = Access::local_write | Access::remote_write});
  std::string summary =
      run_reporting_failure(*sender, options, [&] { return store(*sender, window, offer, file); });
  send_last(*sender, Stored{});
  return summary;
}

}  // namespace verbena::cli::copy
