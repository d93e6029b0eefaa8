#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "base/descriptor.hpp"

namespace verbena::software {

/// A descriptor that another process can make readable with one system call, knowing only its name.
///
/// It is a Unix datagram socket in the abstract namespace. Each ring brings a token that says which link has
/// work. Any user could send to such a name, so a filter in the kernel drops what lacks the process's secret,
/// which only its peers can read. Thread-safe.
class Bell {
 public:
  using Name = std::uint32_t;
  using Token = std::uint32_t;
  using Secret = std::uint32_t;

  // No bell has these names.
  static constexpr Name nobody = 0;
  static constexpr Name device_thread = 1;

  Bell();

  [[nodiscard]] Name name() const noexcept { return name_; }
  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }

  /// The part of `storage` that the waiting tokens fill.
  [[nodiscard]] std::span<const Token> take(std::span<Token> storage) const noexcept;

  /// Makes it readable from within the process.
  void ring() const noexcept;

  /// Returns false if the bell has gone, or has too many tokens waiting.
  static bool ring(Name name, Secret secret, Token token) noexcept;

  /// That of this process's bells. The first call prepares the process to ring those of others.
  static Secret own_secret();

  /// How many rings are known to be on their way here for work that has been done already. While there are
  /// any, the descriptor may become readable with nothing behind it.
  std::atomic<std::uint32_t> stale_rings = 0;

 private:
  base::Descriptor socket_;
  Name name_ = nobody;
};

}  // namespace verbena::software
