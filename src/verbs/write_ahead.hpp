#pragma once

#include <cstddef>
#include <span>

#include "verbena/verbs/queue_pair.hpp"

namespace verbena::verbs {

/// QueuePair::try_write() for a caller that posts a request next, and needs the bytes to be there only when
/// that request is. So it also works on tcp, where it spares the caller a copy to registered memory. There a
/// bad `target` ends the connection.
[[nodiscard]] bool try_write_ahead(const QueuePair& queue_pair, std::span<const std::byte> bytes,
                                   const RemoteBuffer& target) noexcept;

}  // namespace verbena::verbs
