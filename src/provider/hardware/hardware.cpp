#include "provider/hardware/hardware.hpp"

namespace verbena::hardware {
namespace {

[[noreturn]] void throw_absent() {
  throw Error(Errc::unsupported, "use RDMA hardware", "this build has none");
}

}  // namespace

std::vector<std::shared_ptr<provider::Device>> devices() { throw_absent(); }
std::shared_ptr<provider::Device> device_with_address(const SocketAddress& /*local*/) { throw_absent(); }
std::vector<SocketAddress> addresses_outside_tcp() { throw_absent(); }
std::shared_ptr<provider::Listener> bind(const SocketAddress& /*address*/,
                                         const ConnectionOptions& /*options*/) {
  throw_absent();
}
std::shared_ptr<provider::Connection> open(const SocketAddress& /*source*/,
                                           const SocketAddress& /*destination*/,
                                           const ConnectionOptions& /*options*/) {
  throw_absent();
}

}  // namespace verbena::hardware
