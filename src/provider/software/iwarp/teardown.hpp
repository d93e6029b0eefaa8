#pragma once

#include <optional>

#include "provider/software/iwarp/delivery_check.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::iwarp {

/// A close that loses nothing. Closing a socket with unread input resets it, and drops what is still in
/// flight. So this sends the last bytes and a FIN, and reads on until the peer's FIN.
class Teardown {
 public:
  Teardown(Socket& socket, bool says_goodbye, bool with_crc,
           const std::optional<DeliveryCheck>& check) noexcept
      : socket_(socket), check_(check), owes_goodbye_(says_goodbye), with_crc_(with_crc) {}

  Link::Closing advance() noexcept;

 private:
  Socket& socket_;
  std::optional<DeliveryCheck> check_;  // Until it has an outcome.
  Errc outcome_ = Errc::none;
  Deadline settled_by_ = Clock::now() + Link::settling_time;
  Deadline given_up_at_;
  int unacknowledged_ = -1;
  bool owes_goodbye_;
  bool with_crc_;
  bool sent_fin_ = false;
};

}  // namespace verbena::software::iwarp
