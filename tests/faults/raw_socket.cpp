#include "faults/raw_socket.hpp"

#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include <system_error>

#include "support/verbs/side.hpp"

namespace verbena::test {
namespace {

struct NativeAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] char* unix_path() { return reinterpret_cast<sockaddr_un*>(&storage)->sun_path; }
};

// All of an shm name but the port. It is read from a listener of our own, since it holds a version.
std::string shm_name_stem() {
  const Listener listener(Target::parse("shm=shm@127.0.0.1"));
  const std::string port = std::to_string(listener.port());
  for (int descriptor = 0; descriptor < ::getdtablesize(); ++descriptor) {
    if (NativeAddress own;
        ::getsockname(descriptor, own.get(), &own.size) == 0 && own.storage.ss_family == AF_UNIX) {
      const std::string name(own.unix_path(), own.size - offsetof(sockaddr_un, sun_path));
      if (name.ends_with(':' + port)) {
        return name.substr(0, name.size() - port.size());
      }
    }
  }
  throw std::runtime_error("an shm listener has no Unix socket");
}

NativeAddress place_of(Transport transport, std::uint16_t port) {
  NativeAddress address;
  if (transport == Transport::tcp) {
    address.size = SocketAddress::loopback(AddressFamily::ipv4, port).to_native(address.storage);
    return address;
  }
  static const std::string stem = shm_name_stem();
  const std::size_t length =
      (stem + std::to_string(port)).copy(address.unix_path(), sizeof(sockaddr_un::sun_path));
  address.storage.ss_family = AF_UNIX;
  address.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
  return address;
}

int open_socket_for(Transport transport) {
  return transport == Transport::tcp ? ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)
                                     : ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

}  // namespace

RawSocket RawSocket::dial(Transport transport, std::uint16_t port) {
  NativeAddress place = place_of(transport, port);
  RawSocket socket(open_socket_for(transport));
  if (::connect(socket.descriptor_, place.get(), place.size) == 0) {
    return socket;
  }
  if (errno != EAGAIN) {
    throw std::system_error(errno, std::generic_category(), "connect a plain socket");
  }
  return RawSocket(-1);
}

RawSocket RawSocket::squat(std::uint16_t port) {
  NativeAddress place = place_of(Transport::shm, port);
  RawSocket socket(open_socket_for(Transport::shm));
  if (::bind(socket.descriptor_, place.get(), place.size) != 0 || ::listen(socket.descriptor_, 0) != 0) {
    throw std::system_error(errno, std::generic_category(), "take an shm name");
  }
  return socket;
}

RawSocket::~RawSocket() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
}

void RawSocket::say(std::span<const std::byte> bytes) const {
  EXPECT_EQ(::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

bool RawSocket::is_hung_up_on(std::chrono::milliseconds timeout) const {
  pollfd entry{.fd = descriptor_, .events = POLLRDHUP, .revents = 0};
  return ::poll(&entry, 1, static_cast<int>(timeout.count())) == 1;
}

}  // namespace verbena::test
