#pragma once

#include <array>
#include <functional>
#include <list>
#include <string>

#include "base/descriptor.hpp"
#include "provider/software/session/messages.hpp"

namespace verbena::software {

/// Messages and files over a non-blocking stream socket. Each end first sends a greeting: "verbena", the
/// layout's version in one byte, and a service in four.
class MessageStream {
 public:
  enum class Obstacle : std::uint8_t { none, no_room, shortage };

  static constexpr std::size_t greeting_size = 12;
  /// Whether these first bytes of a stream are, or may yet become, a greeting.
  static bool may_be_greeting(std::span<const std::byte> bytes) noexcept;

  /// flush() follows.
  MessageStream(base::Descriptor socket, std::uint32_t service);

  [[nodiscard]] const base::Descriptor& socket() const noexcept { return socket_; }
  [[nodiscard]] bool is_greeted() const noexcept { return is_greeted_; }
  /// Set once nothing more will be read. The socket is then readable.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }
  /// The bytes of messages that the kernel has not taken yet, and what keeps those or the greeting back.
  [[nodiscard]] std::size_t backlog() const noexcept { return backlog_; }
  [[nodiscard]] Obstacle obstacle() const noexcept { return obstacle_; }

  /// If `more` is to come, it may keep the message until the next that has none, or until push().
  void send(const Message& message, int file, bool more = false) noexcept;
  void push() noexcept;
  void flush() noexcept;
  /// Reads once, and returns whether anything came. If `take` throws std::bad_alloc, the next call offers it
  /// that message again, for a while. Anything else fails the stream.
  bool read(const std::function<void(Message)>& take) noexcept;
  [[nodiscard]] bool is_short_of_memory() const noexcept { return is_short_of_memory_; }
  /// For a message that comes with a file. Empty if this process had no descriptor left for it.
  base::Descriptor take_file() noexcept;
  void close() noexcept;

 private:
  struct Unsent {
    std::string bytes;
    base::Descriptor file{};
    bool is_message = true;
  };

  /// Returns how much the kernel has taken. The file goes with the first byte.
  std::size_t write(std::string_view bytes, int file) noexcept;
  void write_or_queue(std::string_view bytes, int file);
  std::size_t receive(std::span<std::byte> bytes);
  void check_greeting(std::span<const std::byte> theirs);
  void keep(std::span<const std::byte> rest) noexcept;
  void fail(const Error& error) noexcept;

  base::Descriptor socket_;
  std::array<std::byte, greeting_size> greeting_{};
  std::list<Unsent> unsent_;
  std::array<char, 256> kept_{};  // It comes after those.
  std::size_t kept_size_ = 0;
  std::size_t backlog_ = 0;
  Obstacle obstacle_ = Obstacle::none;
  int write_failure_ = 0;
  std::array<std::byte, 2 * longest_message> input_{};
  std::size_t input_size_ = 0;
  // A read ends with the first byte that has a file, so only the message of the one before can be incomplete.
  std::array<base::Descriptor, 2> files_;
  std::size_t file_count_ = 0;
  bool is_short_of_memory_ = false;
  Deadline short_since_;
  bool is_greeted_ = false;
  std::optional<Error> failure_;
};

}  // namespace verbena::software
