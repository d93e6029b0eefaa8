#include "provider/software/connect/links.hpp"

#include "provider/software/iwarp/tcp_link.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {

std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, const provider::Path& path,
                                LinkHost& host) {
  if (path.transport == Transport::shm) {
    return shm::make_link(role, std::move(socket), path, host);
  }
  return iwarp::make_link(role, std::move(socket), host);
}

}  // namespace verbena::software
