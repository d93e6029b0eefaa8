#pragma once

#include <poll.h>

#include <span>

namespace verbena::dropin {

/// poll() with no timeout, for a call that is a read() of a descriptor in rdma-core. So a signal ends it only
/// if the handler was installed without SA_RESTART, and it then returns false. It is a cancellation point.
bool poll_as_read_would(std::span<pollfd> descriptors);

}  // namespace verbena::dropin
