#include "supervision/uplink.hpp"

#include <sys/un.h>

#include <cerrno>
#include <cstdlib>

#include "base/kernel.hpp"

namespace verbena::supervision {

Uplink::Uplink(const char* variable) {
  constexpr std::string_view operation = "reach `verbena run`";
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): read once.
  const std::string_view text = value != nullptr ? value : "";
  const std::size_t separator = text.find(address_separator);
  if (separator == std::string_view::npos) {
    base::fail(Errc::invalid_argument, operation, "{} is not as the command set it", variable);
  }
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  text.substr(separator + 1).copy(&address.sun_path[0], sizeof address.sun_path - 1);
  socket_ = base::Descriptor::open(operation,
                                   [] { return kernel::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); });
  while (kernel::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno != EINTR) {
      base::throw_errno(operation);
    }
  }
  send({std::string(text.substr(0, separator))});
}

void Uplink::send(const Record& record) const {
  const base::CancellationGuard no_cancel;
  const std::string packet = to_packet(record);
  while (::send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL) < 0 && errno == EINTR) {
  }
}

}  // namespace verbena::supervision
