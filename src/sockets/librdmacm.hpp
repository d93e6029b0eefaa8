#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "sockets/options.hpp"
#include "verbena/sockets/selector.hpp"

// What the r* calls of the drop-in librdmacm need of sockets, beyond the public API. None of these waits,
// unless it says so. Those that are not `noexcept` throw Errc::closed.

namespace verbena::sockets {

/// A channel's key may also wait until nothing more will come to read, and until nothing can be written
/// either.
inline constexpr Interest end_of_input{16};
inline constexpr Interest hang_up{32};
/// Any key may wait for data or a connection that has come since its last note_input_seen().
inline constexpr Interest new_input{64};
void note_input_seen(const SelectionKey& key) noexcept;

/// Selector::select_now(), which calls `before_spinning` if it finds nothing at once.
std::span<const SelectionKey> select_now(Selector& selector, const std::function<void()>& before_spinning);

/// Replaces all options. Those that come too late have no effect, but a listener passes them on.
void set_options(BasicSocket& socket, const Options& options);

/// The largest value of Options::mappings that is not above `wanted`, and that a greeting can tell.
std::uint16_t mappings_within(std::uint32_t wanted) noexcept;

/// As a read from `skip` bytes on, which leaves them unread.
IoResult peek(SocketChannel& channel, std::span<std::byte> buffer, std::size_t skip) noexcept;

/// Shuts both ways down, and has the peer's writes fail as after a close.
void disconnect(SocketChannel& channel);

/// Closes it as the destructor of a blocking socket would, which waits. It must be in no selector.
void drop(SocketChannel& channel);

/// Waits as exit() does, until the peers have all that this process's sockets have accepted.
void deliver_before_exit() noexcept;

// Direct placement. The first two return false, with nothing done, until the channel is ready for writing.

/// Lets the peer write to `memory` at `offset`, if it `is_writable`. Throws Errc::not_connected, or
/// Errc::limit_reached if the peer's table is full.
bool map_memory(SocketChannel& channel, std::span<std::byte> memory, std::uint64_t offset, bool is_writable);
/// Throws Errc::not_connected, or Errc::invalid_argument unless just that memory is mapped.
bool unmap_memory(SocketChannel& channel, std::span<std::byte> memory);
/// As a write, to what the peer has mapped at `offset`. It fails with Errc::invalid_argument where nothing
/// is.
IoResult write_mapped(SocketChannel& channel, std::span<const std::byte> bytes, std::uint64_t offset);

}  // namespace verbena::sockets
