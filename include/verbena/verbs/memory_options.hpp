#pragma once

#include <cstddef>
#include <cstdint>

#include "verbena/base/flags.hpp"

namespace verbena {

/// Who may do what with registered memory. Sending from it is always allowed.
enum class Access : std::uint32_t {
  none = 0,           ///< Only as the source of sends and writes.
  local_write = 1,    ///< As the place for receives, and for the results of reads and atomics.
  remote_write = 2,   ///< A peer with the key may write. Needs local_write too.
  remote_read = 4,    ///< A peer with the key may read.
  remote_atomic = 8,  ///< A peer with the key may run atomics. Needs local_write too.
  all = 15,           ///< All of these.
};

/// Access values combine with `|`.
template <>
inline constexpr bool is_flag_set<Access> = true;

/// How to register memory that the caller owns.
struct RegisterOptions {
  Access access = Access::local_write;  ///< No remote access unless it is asked for.
};

/// How to allocate registered memory. It starts out as zeros.
struct AllocateOptions {
  Access access = Access::local_write;  ///< No remote access unless it is asked for.
  std::size_t alignment = 64;           ///< A power of two.
  bool huge_pages = false;              ///< Align to huge pages, and ask the kernel to use them if it can.
  bool prefault = false;                ///< Take every page now, not on first touch.
};

}  // namespace verbena
