#include "provider/software/links.hpp"

#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {

std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, const provider::Path& path,
                                LinkHost& host) {
  if (path.transport == Transport::shm) {
    return shm::make_link(role, std::move(socket), path, host);
  }
  throw Error(Errc::unsupported, "connect over tcp", "this build has no iWARP link");
}

}  // namespace verbena::software
