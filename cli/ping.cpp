// The exchange of rdma-core's rping. In each round the client names its text, which the server reads; then it
// names a second buffer, into which the server writes the text back. The server answers each step with a
// message whose content means nothing.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "command.hpp"
#include "console.hpp"
#include "mailbox.hpp"
#include "peer.hpp"
#include "text.hpp"
#include "wire.hpp"

namespace verbena::cli {
namespace {

constexpr std::array<std::byte, 16> go_ahead{};
constexpr std::chrono::seconds ping_patience{30};

std::vector<std::byte> encode_ping_buffer(const RemoteBuffer& buffer) {
  return WireWriter()
      .number(buffer.address)
      .number(buffer.key)
      .number(static_cast<std::uint32_t>(buffer.length))
      .finish();
}

RemoteBuffer decode_ping_buffer(std::span<const std::byte> message) {
  WireReader reader(message);
  const RemoteBuffer buffer{.address = reader.number<std::uint64_t>(),
                            .key = reader.number<std::uint32_t>(),
                            .length = reader.number<std::uint32_t>()};
  reader.expect_end();
  return buffer;
}

void write_ping_text(std::span<std::byte> text, std::uint64_t round) {
  constexpr std::uint64_t letters = 'z' - 'A' + 1;
  const std::string prefix = fmt::format("rdma-ping-{}: ", round);
  for (std::size_t index = 0; index < text.size(); ++index) {
    text[index] = index < prefix.size()
                      ? static_cast<std::byte>(prefix[index])
                      : static_cast<std::byte>('A' + (round + index - prefix.size()) % letters);
  }
  text.back() = std::byte{0};
}

std::string_view text_before_nul(std::span<const std::byte> bytes) {
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return all.substr(0, all.find('\0'));
}

class PingCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    peer_.declare(arguments, "Serve one client there", "Be the client of that server");
    peer_.declare_operands(arguments);
    arguments.flag("-s,--server", server_, "Serve one client");
    arguments.flag("-c,--client", client_, "Be the client");
    arguments.option("-a,--address", "HOST", "Where to listen (default: everywhere) or connect (loopback)",
                     [this](const auto& text) { host_ = text; });
    arguments.option("-p,--port", "PORT", "The port (default: 7174)",
                     [this](const auto& text) { port_ = parse_port(text); });
    arguments.option("-C,--count", "ROUNDS", "How many rounds (default, or 0: no end); a server expects them",
                     [this](const auto& text) { rounds_ = parse_number(text, 0, INT64_MAX); });
    arguments.option("-S,--size", "SIZE", "Bytes in a ping, the same on both sides (default: 64)",
                     [this](const auto& text) { size_ = parse_size(text, 1, UINT16_MAX); });
    arguments.flag("-V,--validate", validate_, "Have the client compare what came back");
    arguments.flag("-v,--verbose", verbose_, "Print each ping");
    arguments.footer(
        "Example:\n  verbena ping -s -a 127.0.0.1 &\n  verbena ping -c -a 127.0.0.1 -C 10 -V -v");
  }

  void run(const ConnectionOptions& connection) override {
    peer_.resolve();
    if ((peer_.listen || peer_.to) && (!host_.empty() || port_)) {
      throw UsageError("give the address either with -a and -p, or whole");
    }
    server_ = server_ || peer_.listen;
    if (server_ == (client_ || peer_.to)) {
      throw UsageError("give -s to be the server, or -c to be the client; or else --listen or --to ADDRESS");
    }
    EndpointGroup<Mailbox> group({.transports = connection.transports});
    if (server_) {
      serve(*accept_client(group, connection));
    } else {
      ping(*connect_patiently(group, address(), {.connection = connection}));
    }
  }

 private:
  // The other subcommands take HOST:PORT, so people type that here too.
  [[nodiscard]] Address address() const {
    if (peer_.listen || peer_.to) {
      return peer_.listen ? *peer_.listen : *peer_.to;
    }
    const bool has_port = std::ranges::count(host_, ':') == 1 || host_.find("]:") != std::string::npos;
    if (!has_port) {
      return {host_, port_.value_or(7174)};
    }
    Address whole(host_);
    if (port_ && *port_ != whole.port()) {
      throw UsageError(fmt::format("-a gives port {}, and -p gives {}", whole.port(), *port_));
    }
    return whole;
  }

  std::shared_ptr<Mailbox> accept_client(EndpointGroup<Mailbox>& group,
                                         const ConnectionOptions& connection) const {
    const auto listener = group.create_server_endpoint();
    listener->bind(address(), {.connection = connection, .backlog = 16});
    announce_listener(address(), listener->local_address());
    return listener->accept(forever);
  }

  void ping(Mailbox& server) const {
    server.set_patience(ping_patience);
    const Buffer source = server.allocate(size_, {.access = Access::remote_read});
    const Buffer sink = server.allocate(size_, {.access = Access::local_write | Access::remote_write});
    for (std::uint64_t round = 0; rounds_ == 0 || round < rounds_; ++round) {
      write_ping_text(source.bytes(), round);
      for (const Buffer& buffer : {source, sink}) {
        server.send(encode_ping_buffer(server.remote(buffer)));
        if (server.receive().size() != go_ahead.size()) {
          throw ProtocolError("the server does not speak the exchange of rping");
        }
      }
      if (validate_ && !std::ranges::equal(source.bytes(), sink.bytes())) {
        throw std::runtime_error(fmt::format("round {} came back with other data", round));
      }
      if (verbose_) {
        print_line("ping data: " + printable(text_before_nul(sink.bytes())));
      }
    }
  }

  void serve(Mailbox& client) const {
    client.set_patience(ping_patience);
    const Access for_reads =
        client.capabilities().read_needs_remote_write ? Access::remote_write : Access::none;
    const Buffer text = client.allocate(size_, {.access = Access::local_write | for_reads});
    for (std::uint64_t served = 0; wants_another_round(client, served); ++served) {
      serve_round(client, text);
    }
  }

  // The client ends the exchange by disconnecting between two rounds.
  [[nodiscard]] bool wants_another_round(Mailbox& client, std::uint64_t served) const {
    try {
      if (!client.has_mail(ping_patience)) {
        client.throw_silent();
      }
      return true;
    } catch (const Error& error) {
      if (error.code() != Errc::disconnected) {
        throw;
      }
    }
    if (const auto expected = std::max<std::uint64_t>(rounds_, 1); served < expected) {
      throw std::runtime_error(
          fmt::format("the client disconnected after {} of {} rounds", served, expected));
    }
    return false;
  }

  void serve_round(Mailbox& client, const Buffer& text) const {
    const RemoteBuffer source = decode_ping_buffer(client.receive());
    if (source.length > size_) {
      throw std::runtime_error(
          fmt::format("the client pings with {} bytes, and this side has room for {}; give both the same -S",
                      source.length, size_));
    }
    client.post(read(text.slice(0, source.length), source));
    client.drain();
    const std::string_view seen = text_before_nul(text.bytes().first(source.length));
    if (verbose_) {
      print_line("server ping data: " + printable(seen));
    }
    client.send(go_ahead);

    const RemoteBuffer sink = decode_ping_buffer(client.receive());
    client.post(write(text.slice(0, std::min<std::uint64_t>(seen.size() + 1, source.length)), sink));
    client.send(go_ahead);
  }

  Peer peer_;
  bool server_ = false;
  bool client_ = false;
  bool validate_ = false;
  bool verbose_ = false;
  std::string host_;
  std::optional<std::uint16_t> port_;
  std::uint64_t rounds_ = 0;
  std::uint64_t size_ = 64;
};

}  // namespace

std::unique_ptr<Command> make_ping_command() { return std::make_unique<PingCommand>(); }

}  // namespace verbena::cli
