#pragma once

#include "base/bytes.hpp"

namespace verbena::software::iwarp {

using Bytes = std::span<const std::byte>;

// Every field but the CRC is big-endian.
using base::load;
using base::pack;
using base::store;
using base::unpack;

}  // namespace verbena::software::iwarp
