#pragma once

#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::shm {

/// The link over shared memory. `socket` is a connected Unix socket whose peer is the same user.
std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, const provider::Path& path,
                                LinkHost& host);

}  // namespace verbena::software::shm
