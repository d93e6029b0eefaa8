#pragma once

#include "provider/software/queue_pair/link.hpp"

namespace verbena::software {

/// The link of `path.transport` over a connected socket. It calls `host` only from later calls.
std::unique_ptr<Link> make_link(Role role, base::Descriptor socket, const provider::Path& path,
                                LinkHost& host);

}  // namespace verbena::software
