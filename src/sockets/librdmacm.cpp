#include "sockets/librdmacm.hpp"

#include "sockets/selector_state.hpp"
#include "sockets/stream.hpp"

namespace verbena::sockets {

void note_input_seen(const SelectionKey& key) noexcept {
  if (const KeyState* const state = SelectorState::state_of(key)) {
    state->socket->note_input_seen(*state);
  }
}

std::span<const SelectionKey> select_now(Selector& selector, const std::function<void()>& before_spinning) {
  return Internals::live<SelectorState>(selector, "select").select(Clock::duration::zero(), before_spinning);
}

void set_options(BasicSocket& socket, const Options& options) {
  Internals::live<SocketState>(socket, "set a socket's options").set_options(options);
}

std::uint16_t mappings_within(std::uint32_t wanted) noexcept {
  return decode_mappings(encode_mappings(wanted));
}

IoResult peek(SocketChannel& channel, std::span<std::byte> buffer, std::size_t skip) noexcept {
  auto* stream = Internals::live_or_null<Stream>(channel);
  return stream != nullptr ? stream->peek(buffer, skip) : Errc::closed;
}

void disconnect(SocketChannel& channel) {
  Internals::live<Stream>(channel, "shut a socket down").disconnect();
}

void drop(SocketChannel& channel) {
  channel.set_blocking(true);
  Internals::live<Stream>(channel, "close a socket").drop();
}

void deliver_before_exit() noexcept { service::deliver_before_exit(); }

bool map_memory(SocketChannel& channel, std::span<std::byte> memory, std::uint64_t offset, bool is_writable) {
  return Internals::live<Stream>(channel, "map memory").map(memory, offset, is_writable);
}

bool unmap_memory(SocketChannel& channel, std::span<std::byte> memory) {
  return Internals::live<Stream>(channel, "unmap memory").unmap(memory);
}

IoResult write_mapped(SocketChannel& channel, std::span<const std::byte> bytes, std::uint64_t offset) {
  return Internals::live<Stream>(channel, "write to mapped memory").write_mapped(bytes, offset);
}

IoResult Stream::peek(std::span<std::byte> buffer, std::size_t skip) noexcept {
  available();  // It fetches what has come, and asks for what waits at the peer.
  const Lock lock(mutex_);
  const bool has_input = is_open() && has_connected() && !connection_->discards_input();
  const std::size_t count = has_input ? connection_->peek(buffer, skip) : 0;
  return {count != 0 ? Errc::none : read_error(), count};
}

void Stream::disconnect() {
  shutdown(Shutdown::both);
  const Lock lock(mutex_);
  if (is_open() && !connection_->has_queued_closing()) {
    connection_->queue_closing();
    advance();
  }
}

bool Stream::map(std::span<std::byte> memory, std::uint64_t offset, bool is_writable) {
  const Lock lock(mutex_);
  drive();
  require_connected("map memory");
  const bool is_done = connection_->map(memory, offset, is_writable);
  advance();
  return is_done;
}

bool Stream::unmap(std::span<std::byte> memory) {
  const Lock lock(mutex_);
  drive();
  require_connected("unmap memory");
  const bool is_done = connection_->unmap(memory);
  advance();
  return is_done;
}

IoResult Stream::write_mapped(std::span<const std::byte> bytes, std::uint64_t offset) {
  const Lock lock(mutex_);
  if (phase_ == Phase::connected && !connection_->can_write_directly()) {
    drive();
  }
  if (const Errc code = write_error(); code != Errc::none) {
    return code;
  }
  const std::optional<std::size_t> count = connection_->write_mapped(bytes, offset);
  advance();
  return {count ? Errc::none : Errc::invalid_argument, count.value_or(0)};
}

}  // namespace verbena::sockets
