#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "provider/software/iwarp/input.hpp"
#include "provider/software/iwarp/output.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::software::iwarp {

/// A connected socket with its buffers, which a handshake hands on to its link.
struct Socket {
  explicit Socket(base::Descriptor connected)
      : descriptor(std::move(connected)), input(descriptor.get()), output(descriptor.get()) {}

  base::Descriptor descriptor;
  Input input;
  Output output;
};

/// Sets what a connection's socket needs: no delay, the traffic class, and the watch for a vanished host.
void configure_socket(const base::Descriptor& socket, const ConnectionOptions& options);

/// ConnectionOptions::keepalive as the kernel takes it.
std::chrono::seconds keepalive_interval(const ConnectionOptions& options) noexcept;

/// How many of TCP's tries in a row a host must leave unanswered, before it is taken for gone.
inline constexpr int unanswered_probes = 2;

struct Silence {
  std::chrono::milliseconds length;  ///< Since anything last came from the peer's host.
  bool is_retrying;                  ///< It has left data or window probes unanswered that often.
  unsigned tries;                    ///< TCP's, of the oldest data or of a window probe.
  /// It changes when the host shows that it hears this one. Data that it sends again shows the opposite.
  std::uint64_t answers;
};
Silence silence_on(const base::Descriptor& socket) noexcept;

/// The most payload with which an FPDU fits one TCP segment, as RFC 5044 section 4.5 advises.
std::uint32_t payload_per_tcp_segment(const base::Descriptor& socket) noexcept;

/// How many written bytes the peer's TCP has yet to acknowledge. A FIN counts as one.
int unacknowledged_bytes(const base::Descriptor& socket) noexcept;

}  // namespace verbena::software::iwarp
