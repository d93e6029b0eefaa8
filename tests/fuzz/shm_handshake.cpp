// What goes over an shm connection's socket: the handshake, and the offers of arenas after it. The input's
// first byte says whether the real end is the client or the server. Packets follow, each with its length and
// the kind of descriptor that goes with it.

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "base/mapping.hpp"
#include "fuzz/fuzz.hpp"
#include "fuzz/script.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/messages.hpp"
#include "provider/software/shm/rendezvous.hpp"
#include "support/verbs/side.hpp"

namespace verbena::fuzz {
namespace {

using namespace test;
namespace shm = software::shm;

constexpr std::size_t most_packets = 16;
/// What the real end then writes to and reads from, in case it has been offered.
constexpr RemoteBuffer offered{.address = 4096, .key = 1, .length = 4096};

enum class Attachment : std::uint8_t { none, good, short_file, unsealed, unwritable, no_file, count };

base::Descriptor file_with(int seals) {
  auto file = base::Descriptor::open("make a file",
                                     [] { return ::memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  require(::ftruncate(file.get(), sizeof(shm::Segment)) == 0 && ::fcntl(file.get(), F_ADD_SEALS, seals) == 0);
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
  Liar(base::Descriptor socket, Script& script) : socket_(std::move(socket)), script_(script) {}

  void send_next() {
    const auto kind = static_cast<Attachment>(script_.below(static_cast<std::size_t>(Attachment::count)));
    const base::Descriptor file = make_attachment(kind);
    const std::size_t high = script_.below(2);
    shm::send_packet(socket_, script_.bytes(256 * high + script_.below(256)), file.get());
    if (kind == Attachment::unsealed) {
      require(::ftruncate(file.get(), 0) == 0);  // Whoever has mapped it now dies at a touch.
    }
  }

  /// Returns once the real end has read them, or hung up.
  void send_the_rest() {
    for (std::size_t count = 0; count < most_packets && !script_.is_over(); ++count) {
      send_next();
    }
    const Deadline deadline = Clock::now() + patience;
    for (int unread = 0; ::ioctl(socket_.get(), SIOCOUTQ, &unread) == 0 && unread != 0;) {
      require(Clock::now() < deadline);
      std::this_thread::sleep_for(10us);
    }
  }

  /// Whether an event comes before a hang-up. One of them must.
  [[nodiscard]] bool causes_event(const EventChannel& events) const {
    std::array<pollfd, 2> both{{{events.descriptor(), POLLIN, 0}, {socket_.get(), POLLRDHUP, 0}}};
    require(base::poll_until(both, Clock::now() + patience));
    return both[0].revents != 0;
  }

  void hang_up() { socket_.reset(); }

 private:
  base::Descriptor socket_;
  Script& script_;
};

struct World {
  World() {
    port_holder.bind(target.address());
    door = shm::bind_name(shm::PortSpace::tcp, port_holder.local_address().value(), false);
    require(::listen(door.get(), 1) == 0);
  }

  Target target = Target::parse("shm=shm@127.0.0.1");
  ProtectionDomain domain{Device::software()};
  SideOptions options{.domain = domain, .queue = {.sizes = {.sends = 4, .receives = 4}}};
  std::vector<std::byte> bytes = std::vector<std::byte>(offered.length);
  MemoryRegion memory = domain.register_memory(bytes);
  Listener listener{target};
  ConnectionId port_holder{listener.events, {.transports = Transport::tcp}};
  base::Descriptor door;
};

/// Whatever was said, the connection ends with its peer, and reports each request once.
void run_to_the_end(const World& world, const Side& side, Liar& liar) {
  liar.send_the_rest();
  side.post({write(world.memory, offered).signaled(), read(world.memory, offered).signaled(),
             fetch_add(world.memory.slice(0, 8), offered, 1).signaled()});
  liar.hang_up();
  side.await_end();
  require(drain(side.sends).size() == 3);
}

void lie_to_server(const World& world, Script& script) {
  base::Descriptor socket;
  require(shm::connect_by_name(shm::PortSpace::tcp, world.listener.id.local_address().value(), socket) ==
          shm::ConnectResult::connected);
  Liar liar(std::move(socket), script);
  liar.send_next();
  if (!liar.causes_event(world.listener.events)) {
    return;
  }
  const ConnectionEvent request = await_event(world.listener.events, EventType::connect_request);
  require(request.private_data.size() <= max_connect_private_data);
  require(!request.id.remote_address().value().to_string().empty());
  const Side server(world.listener.events, request.id, world.options);
  server.id.accept();
  server.await(EventType::established);
  run_to_the_end(world, server, liar);
}

void lie_to_client(const World& world, Script& script) {
  const Side client = Side::resolve(world.target, world.port_holder.local_address().value(), world.options);
  client.id.connect(patience);
  Liar liar(base::Descriptor::open(
                "accept", [&] { return ::accept4(world.door.get(), nullptr, nullptr, SOCK_CLOEXEC); }),
            script);
  liar.send_next();
  const ConnectionEvent answer = next_event(client.events);
  require(answer.private_data.size() <= max_accept_private_data);
  require(answer.type != EventType::unreachable);
  if (answer.type == EventType::established) {
    run_to_the_end(world, client, liar);
  }
}

void append_packet(std::vector<std::byte>& seed, const shm::Message& message, Attachment attachment) {
  std::visit(
      [&](const auto& body) {
        constexpr std::size_t size = 1 + sizeof body;
        seed.insert(seed.end(),
                    {static_cast<std::byte>(attachment), static_cast<std::byte>(size / 256),
                     static_cast<std::byte>(size % 256), static_cast<std::byte>(message.index())});
        const auto bytes = std::as_bytes(std::span(&body, 1));
        seed.insert(seed.end(), bytes.begin(), bytes.end());
      },
      message);
}

}  // namespace

std::vector<std::vector<std::byte>> seeds() {
  shm::Parameters parameters = shm::parameters_with("hello");
  parameters.responder_resources = 16;
  shm::ConnectRequest request{.parameters = parameters};
  request.source.sin6_family = AF_INET;
  request.destination.sin6_family = AF_INET6;
  // A fresh file is all zeros, so those are the id and the token that stay valid.
  const shm::Offer offer{.arena_size = 2 * offered.length,
                         .address = offered.address,
                         .length = offered.length,
                         .offset = offered.length,
                         .cell = 1,
                         .key = offered.key,
                         .access = static_cast<std::uint32_t>(Access::all),
                         .writable = 1};

  std::vector<std::vector<std::byte>> all{{std::byte{0}}, {std::byte{1}}, {std::byte{1}}};
  append_packet(all[0], request, Attachment::good);
  append_packet(all[1], shm::ConnectReply{parameters}, Attachment::none);
  append_packet(all[2], shm::ConnectReject{parameters}, Attachment::none);
  for (std::vector<std::byte>& seed : std::span(all).first(2)) {
    append_packet(seed, offer, Attachment::good);
    append_packet(seed, shm::WakeUp{}, Attachment::none);
    append_packet(seed, shm::Mapped{1}, Attachment::none);
    append_packet(seed, offer, Attachment::none);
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
