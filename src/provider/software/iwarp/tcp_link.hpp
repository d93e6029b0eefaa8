#pragma once

#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::iwarp {

/// iWARP over a connected TCP socket.
std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, LinkHost& host);

}  // namespace verbena::software::iwarp
