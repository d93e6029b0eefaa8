#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "provider/connection.hpp"
#include "provider/software/queues/device_thread.hpp"
#include "provider/software/shm/rendezvous.hpp"

namespace verbena::software {

/// Chooses a client's link and connects its socket, without blocking. Thread-safe.
class Dialer final : public base::Reactor::Client {
 public:
  struct Outcome {
    provider::Path path{};  // Also after a refusal, but without its device.
    base::Descriptor socket{};
    std::optional<Error> error{};
  };
  /// Called once, with no lock held, maybe from start(). It may still come just after cancel(). It must not
  /// throw.
  using Handler = std::function<void(Outcome outcome)>;

  Dialer(const std::optional<SocketAddress>& source, const SocketAddress& destination, TransportSet allowed,
         shm::PortSpace space);

  void start(Deadline deadline, Handler handler);
  void cancel() noexcept;

  void on_ready() noexcept override;
  void on_timer(base::Reactor::Timer timer) noexcept override;

 private:
  /// `step` returns whether the outcome is complete, or throws.
  template <typename Step>
  void advance(Step step) noexcept;
  bool dial();
  bool dial_shm();
  void take_shm_address();
  [[nodiscard]] base::Descriptor open_tcp_socket() const;
  [[nodiscard]] Error address_conflict() const;
  bool dial_tcp(std::string reason);
  bool finish_tcp(int failure);
  void withdraw() noexcept;

  const std::optional<SocketAddress> source_;
  const SocketAddress destination_;
  const TransportSet allowed_;
  const shm::PortSpace space_;
  const std::string operation_;
  base::Reactor& reactor_ = device_thread();

  std::mutex mutex_;
  Handler handler_;
  Outcome outcome_;
  base::Descriptor reservation_;  // Holds the TCP port of an shm client that bound one, until cancel().
  int shm_attempts_ = 0;
  bool watching_ = false;
};

}  // namespace verbena::software
