#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "sockets/stream.hpp"

namespace verbena::sockets {

/// The one implementation behind ServerSocket and ServerSocketChannel. The service answers requests up to the
/// backlog, so that clients connect without waiting for accept(). Thread-safe.
class Listener final : public SocketState {
 public:
  using SocketState::SocketState;

  void bind(const Address& address, std::uint32_t backlog);
  /// Null if it is non-blocking and no connection waits.
  std::shared_ptr<Stream> accept(Timeout timeout);
  Result close() noexcept override;

 private:
  [[nodiscard]] std::span<const SocketOptionId> supported_options() const noexcept override;
  [[nodiscard]] Progress progress() const noexcept override;
  [[nodiscard]] Interest readiness() const noexcept override;
  [[nodiscard]] std::uint64_t arrivals() const noexcept override { return arrivals_; }
  void on_connection_event(const ConnectionEvent& event) override;

  void answer(const ConnectionEvent& request);
  void on_outcome(const std::shared_ptr<Stream>& stream, bool established);

  std::uint32_t backlog_ = 0;
  std::uint32_t answered_ = 0;  // Not yet established. They count against the backlog too.
  std::deque<std::shared_ptr<Stream>> established_;
  std::uint64_t arrivals_ = 0;
  std::optional<Error> failure_;  // For the next accept() that finds no connection.
  std::optional<Error> loss_;     // For all of those: its device has gone.
};

}  // namespace verbena::sockets
