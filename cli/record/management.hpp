#pragma once

#include <cstdint>
#include <string_view>

#include "record/roce.hpp"

namespace verbena::cli::roce {

/// A message of the connection manager, as the management datagram of chapter 12 and annex 11 of InfiniBand's
/// specification. `ends` goes from its sender to its receiver. Private data that does not fit is cut.
Frame management(const Flow& ends, const supervision::activity::Managed& managed,
                 std::string_view private_data, std::uint32_t psn);

}  // namespace verbena::cli::roce
