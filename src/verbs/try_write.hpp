#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbena/verbs/queue_pair.hpp"

namespace verbena::verbs {

/// Copies `bytes`, which need not be registered, to the peer's memory now. Returns false, with nothing done,
/// if the connection cannot do that for this key and range; a posted write then works, or says what is wrong.
/// With no bytes, it tells whether the connection can do this at all.
///
/// It is not a request, and has no completion. It may overtake earlier requests, but comes before all that
/// are posted later. Thread-safe. It is for the library's own layers, so it is not exported.
[[nodiscard]] bool try_write(const QueuePair& queue_pair, std::span<const std::byte> bytes,
                             std::uint64_t address, std::uint32_t key) noexcept;

}  // namespace verbena::verbs
