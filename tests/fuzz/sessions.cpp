// What goes over a session on one host: the connection manager's messages, segments and their offers, and the
// notes of a link. The input's first byte says whether the real end is the client or the server. Messages
// follow, each with its length and the kind of descriptor that goes with it.

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/mapping.hpp"
#include "fuzz/fuzz.hpp"
#include "fuzz/script.hpp"
#include "provider/software/connect/port_table.hpp"
#include "provider/software/session/message_stream.hpp"
#include "provider/software/session/names.hpp"
#include "support/resources.hpp"
#include "support/verbs/side.hpp"

namespace verbena::fuzz {
namespace {

using namespace test;
using namespace software;

constexpr std::size_t most_packets = 16;
/// What the real end then writes to and reads from, in case it has been offered.
constexpr RemoteBuffer offered{.address = 4096, .key = 1, .length = 4096};

enum class Attachment : std::uint8_t { none, good, short_file, unsealed, unwritable, no_file, count };

base::Descriptor file_with(int seals) {
  auto file = base::Descriptor::open("make a file",
                                     [] { return ::memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  // As a segment, it has a maker that runs.
  constexpr std::array<std::uint32_t, 2> status{1, static_cast<std::uint32_t>(shm::EndState::running)};
  require(::ftruncate(file.get(), sizeof(shm::Segment)) == 0 &&
          ::write(file.get(), status.data(), sizeof status) == sizeof status &&
          ::fcntl(file.get(), F_ADD_SEALS, seals) == 0);
  return file;
}

base::Descriptor make_attachment(Attachment kind) {
  switch (kind) {
    case Attachment::good:
      return file_with(F_SEAL_SHRINK);
    case Attachment::short_file:
      return base::create_shared_file("fuzz", 4096);
    case Attachment::unsealed:
      return file_with(0);
    case Attachment::unwritable:
      return file_with(F_SEAL_SHRINK | F_SEAL_WRITE);
    case Attachment::no_file:
      return base::Descriptor::open("make an eventfd", [] { return ::eventfd(0, EFD_CLOEXEC); });
    default:
      return {};
  }
}

/// The end that follows the script.
class Liar {
 public:
  Liar(base::Descriptor socket, Script& script) : stream_(std::move(socket), 0), script_(script) {
    stream_.flush();
  }

  /// Returns once the real end has dealt with them, or hung up.
  void send(std::size_t most) {
    for (std::size_t count = 0; count < most && !script_.is_over(); ++count) {
      send_next();
    }
    // The second answer comes after the tasks that the messages have posted.
    ping();
    ping();
  }

  /// The script's numbers then count from those of the real end.
  void await_request() {
    read_until([&](const Message& message) {
      const auto* request = std::get_if<message::Management>(&message);
      if (request != nullptr) {
        connection_ = request->connection;
        queue_pair_ = request->proposal.queue_pair;
      }
      return request != nullptr;
    });
  }

  void hang_up() { stream_.close(); }

 private:
  void send_next() {
    const auto kind = static_cast<Attachment>(script_.below(static_cast<std::size_t>(Attachment::count)));
    const base::Descriptor file = make_attachment(kind);
    const std::size_t high = script_.below(2);
    const std::span<const std::byte> body = script_.bytes((256 * high) + script_.below(256));
    std::vector<std::byte> bytes(sizeof(std::uint16_t));
    base::store(bytes.data(), static_cast<std::uint16_t>(bytes.size() + body.size()));
    bytes.insert(bytes.end(), body.begin(), body.end());
    try {
      std::span<const std::byte> rest = bytes;
      Message message = decode(rest).value();
      if (auto* management = std::get_if<message::Management>(&message)) {
        management->connection += connection_;
      }
      if (auto* offer = std::get_if<message::LinkOffer>(&message)) {
        offer->destination += queue_pair_;
      }
      stream_.send(message, file.get());
    } catch (const Error&) {
      ::send(stream_.socket().get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    if (kind == Attachment::unsealed) {
      require(::ftruncate(file.get(), 0) == 0);  // Whoever has mapped it now dies at a touch.
    }
  }

  void ping() {
    const std::uint32_t mark = ++pings_ | 0xf000'0000U;
    stream_.send(message::Ping{.source = mark}, -1);
    read_until([&](const Message& message) {
      const auto* pong = std::get_if<message::Pong>(&message);
      return pong != nullptr && pong->destination == mark;
    });
  }

  void read_until(const std::function<bool(const Message&)>& is_awaited) {
    for (bool has_come = false; !has_come && !stream_.failure();) {
      require(base::wait_readable(stream_.socket().get(), Clock::now() + patience));
      stream_.read([&](const Message& message) {
        stream_.take_file();
        has_come |= is_awaited(message);
      });
    }
  }

  MessageStream stream_;
  Script& script_;
  std::uint32_t connection_ = 0;
  std::uint32_t queue_pair_ = 0;
  std::uint32_t pings_ = 0;
};

struct World {
  World() {
    port_holder.bind(target.address());
    door = names::listen_as(names_covering(PortSpace::tcp, port_holder.local_address().value())[0]);
  }

  Target target = Target::parse("shm=shm@127.0.0.1");
  ProtectionDomain domain{Device::software()};
  SideOptions options{.domain = domain, .queue = {.sizes = {.sends = 4, .receives = 4}}};
  std::vector<std::byte> bytes = std::vector<std::byte>(offered.length);
  MemoryRegion memory = domain.register_memory(bytes);
  EventChannel events = EventChannel::create();
  ConnectionId port_holder{events, {.transports = Transport::tcp}};
  base::Descriptor door;
};

/// Whatever was said, the connection ends with its peer, and reports each request once.
void run_to_the_end(const World& world, const Side& side, Liar& liar) {
  liar.send(most_packets);
  side.post({write(world.memory, offered).signaled(), read(world.memory, offered).signaled(),
             fetch_add(world.memory.slice(0, 8), offered, 1).signaled()});
  liar.hang_up();
  side.await_end();
  require(drain(side.sends).size() == 3);
}

void lie_to_server(const World& world, Script& script) {
  const Listener listener(world.target);
  base::Descriptor socket;
  require(names::call(names_covering(PortSpace::tcp, listener.id.local_address().value())[0], socket) ==
          names::Answer::connected);
  Liar liar(std::move(socket), script);
  liar.send(1);
  if (!is_readable(listener.events.descriptor(), 0ms)) {
    return;
  }
  const ConnectionEvent request = await_event(listener.events, EventType::connect_request);
  require(!request.id.remote_address().value().to_string().empty());
  const Side server(listener.events, request.id, world.options);
  server.id.accept();
  server.await(EventType::established);
  run_to_the_end(world, server, liar);
}

void lie_to_client(const World& world, Script& script) {
  const Side client = Side::resolve(world.target, world.port_holder.local_address().value(), world.options);
  client.id.connect(patience);
  const auto accept = [&] {
    return base::Descriptor::try_open(
        [&] { return ::accept4(world.door.get(), nullptr, nullptr, SOCK_CLOEXEC); });
  };
  Liar liar(accept(), script);
  liar.await_request();
  liar.send(3);
  if (is_readable(client.events.descriptor(), 0ms)) {
    const ConnectionEvent answer = next_event(client.events);
    require(answer.type != EventType::unreachable);
    if (answer.type == EventType::established) {
      run_to_the_end(world, client, liar);
    }
  }
  // The client may have dialled again.
  client.id.close();
  while (accept()) {
  }
}

void append_packet(std::vector<std::byte>& seed, const Message& message,
                   Attachment attachment = Attachment::none) {
  Encoded encoded;
  encode(message, encoded);
  const auto body = std::as_bytes(std::span(encoded.data(), encoded.size())).subspan(sizeof(std::uint16_t));
  seed.insert(seed.end(), {static_cast<std::byte>(attachment), static_cast<std::byte>(body.size() / 256),
                           static_cast<std::byte>(body.size() % 256)});
  seed.insert(seed.end(), body.begin(), body.end());
}

}  // namespace

std::vector<std::vector<std::byte>> seeds() {
  using Kind = message::Management::Kind;
  const Proposal proposal{.parameters = {.private_data = "hello"}, .queue_pair = 4097};
  // All but the start of a fresh file is zeros, so those are the token and the cell that stay valid.
  const shm::ArenaInvitation invitation{.arena_size = 2 * offered.length,
                                        .address = offered.address,
                                        .length = offered.length,
                                        .offset = offered.length,
                                        .cell = 1,
                                        .key = offered.key,
                                        .access = static_cast<std::uint32_t>(Access::all),
                                        .writable = 1};

  std::vector<std::vector<std::byte>> all{{std::byte{0}}, {std::byte{1}}, {std::byte{1}}};
  append_packet(all[0], message::Management{.is_from_client = true, .proposal = proposal});
  append_packet(all[1], message::Chunk{.count = 1}, Attachment::good);
  append_packet(all[1], message::LinkOffer{.line = 1, .source = proposal.queue_pair});
  append_packet(all[1], message::Management{.kind = Kind::reply, .proposal = proposal});
  append_packet(all[2], message::Management{.kind = Kind::reject, .proposal = proposal});
  for (const message::LineNumber line : {0U, 1U}) {
    append_packet(all[line], message::Note{.line = line, .note = invitation}, Attachment::good);
    append_packet(all[line], message::Note{.line = line});
    append_packet(all[line], message::Note{.line = line, .note = shm::ArenaMapped{1}});
    append_packet(all[line], message::Note{.line = line, .note = invitation});
    append_packet(all[line], message::Release{.line = line});
  }
  return all;
}

void try_input(std::span<const std::byte> input) {
  static const World world;
  Script script(input);
  script.below(2) == 0 ? lie_to_server(world, script) : lie_to_client(world, script);

  // A descriptor that came with a packet and was kept would soon push the lowest free number past this.
  constexpr int most_descriptors = 64;
  require(make_attachment(Attachment::no_file).get() < most_descriptors);
}

}  // namespace verbena::fuzz
