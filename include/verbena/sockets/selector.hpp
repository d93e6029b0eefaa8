#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <span>

#include "verbena/base/flags.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena {

namespace sockets {
class KeyState;
class SelectorState;
}  // namespace sockets

/// What a key waits for. A channel that has ended or failed is ready for all of them, so that the next call
/// on it tells why.
enum class Interest : std::uint8_t {
  none = 0,     ///< Nothing, for now.
  accept = 1,   ///< A connection waits in a ServerSocketChannel.
  connect = 2,  ///< Connecting has an outcome that finish_connect() has not yet reported as success.
  read = 4,     ///< A read would not wait.
  write = 8,    ///< A write would not wait.
};

/// Interest values combine with `|`.
template <>
inline constexpr bool is_flag_set<Interest> = true;

/// The place of one channel or descriptor in a Selector. A shared handle; thread-safe but for the attachment.
/// It stays in the selector until it is cancelled or its channel is closed, whether or not a copy is kept.
class VERBENA_API SelectionKey {
 public:
  /// An empty handle, which acts as cancelled.
  SelectionKey() noexcept = default;

  /// What it waits for.
  [[nodiscard]] Interest interests() const noexcept;
  /// Changes that, also for a select() that is under way. Throws Errc::closed once cancelled, and
  /// Errc::invalid_argument for an interest that its channel cannot have.
  void set_interests(Interest interests) const;
  /// Whether the latest select() that returned it found it ready for any of `interests`. False once
  /// cancelled.
  [[nodiscard]] bool is_ready(Interest interests) const noexcept;
  /// The caller's own. It lives as long as any copy of the key. Throws Errc::closed for an empty handle.
  [[nodiscard]] std::any& attachment() const;

  /// Takes it out of its selector: no select() that starts later returns it. Idempotent.
  void cancel() const noexcept;
  /// False once it is cancelled, or its channel or selector is closed.
  [[nodiscard]] bool is_valid() const noexcept;
  /// Whether both are the same key.
  bool operator==(const SelectionKey&) const noexcept = default;

 private:
  friend class sockets::SelectorState;

  std::shared_ptr<sockets::KeyState> state_;
};

/// Waits for any of many channels and file descriptors. It is level-triggered, and a select() costs what the
/// recently ready ones cost. open_selector() makes it. It has one owner: it moves, and its destructor closes
/// it. One thread at a time selects; every other call is thread-safe.
class VERBENA_API Selector {
 public:
  /// A closed selector.
  Selector() noexcept = default;
  /// Takes over `other`, and leaves it closed.
  Selector(Selector&& other) noexcept = default;
  /// Closes this selector, and takes over `other`.
  Selector& operator=(Selector&& other) noexcept;
  Selector(const Selector&) = delete;
  Selector& operator=(const Selector&) = delete;
  ~Selector();

  /// Adds a channel, which may be moved afterwards, for connect, read or write. Throws Errc::closed,
  /// Errc::invalid_argument for another interest, or Errc::invalid_state if it is blocking or is here
  /// already.
  SelectionKey add(SocketChannel& channel, Interest interests, std::any attachment = {});
  /// Adds a listening channel, for accept. Throws as the other does.
  SelectionKey add(ServerSocketChannel& channel, Interest interests, std::any attachment = {});
  /// Adds a descriptor, which stays the caller's, for read or write. Its key lasts until it is cancelled, or
  /// the number is added again for another file. Throws Errc::closed, Errc::invalid_argument for another
  /// interest or a descriptor that epoll does not take, or Errc::invalid_state if it is here already.
  SelectionKey add(int descriptor, Interest interests, std::any attachment = {});

  /// The keys that are ready; none if the time is up or wake_up() was called. The span is good until the next
  /// select. Throws Errc::closed, or Errc::invalid_state if another thread is selecting.
  std::span<const SelectionKey> select(Timeout timeout = forever);
  /// select() that does not sleep. Once descriptor() has been called, it spins for up to 50 us before it
  /// finds none, for as long as that has been finding keys.
  std::span<const SelectionKey> select_now() { return select(Clock::duration::zero()); }
  /// Makes the select() that is under way, or else the next, return at once.
  void wake_up() noexcept;

  /// For the caller's own poll or epoll: readable when a key may be ready, until a select_now() finds none.
  /// Do not read or close it. Throws Errc::closed.
  [[nodiscard]] int descriptor();

  /// Cancels every key, and makes a select() that is under way throw Errc::closed. Idempotent.
  void close() noexcept;
  /// False once close() has been called.
  [[nodiscard]] bool is_open() const noexcept;

 private:
  friend struct sockets::Internals;

  std::shared_ptr<sockets::SelectorState> state_;
};

namespace detail {
/// Selector::select_now() for a loop that has other work, such as Asio's. Where that would spin, this
/// returns, and leaves the descriptor readable.
VERBENA_API std::span<const SelectionKey> select_in_shared_loop(Selector& selector);
/// Whether a selector would find `channel` ready for `interest`. Throws Errc::closed.
[[nodiscard]] VERBENA_API bool is_ready(BasicSocket& channel, Interest interest);
}  // namespace detail

/// A new selector, which takes channels on any transport. Throws as open_socket() does.
[[nodiscard]] VERBENA_API Selector open_selector(TransportSet transports = {});

}  // namespace verbena
