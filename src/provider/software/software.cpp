#include "provider/software/software.hpp"

namespace verbena::software {

std::optional<Error> why_shm_is_unavailable() {
  return Error(Errc::unsupported, "open the software device", "this build has none");
}

std::shared_ptr<provider::Device> device() { throw why_shm_is_unavailable().value(); }

std::shared_ptr<provider::Listener> bind(const SocketAddress& /*address*/,
                                         const ConnectionOptions& /*options*/, bool /*port_is_held*/) {
  throw why_shm_is_unavailable().value();
}

std::shared_ptr<provider::Connection> open(const std::optional<SocketAddress>& /*source*/,
                                           const SocketAddress& /*destination*/,
                                           const ConnectionOptions& /*options*/) {
  throw why_shm_is_unavailable().value();
}

}  // namespace verbena::software
