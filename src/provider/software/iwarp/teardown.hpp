#pragma once

#include "provider/software/iwarp/tcp_socket.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::iwarp {

/// A close that loses nothing. Closing a socket with unread input resets it, and drops what is still in
/// flight. So this sends the last bytes and a FIN, and reads on until the peer's FIN.
class Teardown {
 public:
  explicit Teardown(Socket& socket) noexcept : socket_(socket) {}

  Link::Closing advance() noexcept;

 private:
  Socket& socket_;
  Deadline settled_by_ = Clock::now() + Link::settling_time;
  Deadline given_up_at_;
  int unacknowledged_ = -1;
  bool sent_fin_ = false;
};

}  // namespace verbena::software::iwarp
