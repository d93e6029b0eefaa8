#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "verbena/base/address.hpp"
#include "verbena/base/error.hpp"
#include "verbena/base/timeout.hpp"

// A host name may stand for several addresses, which are tried in turn.

namespace verbena::base {

/// The end of the first of `shares` equal parts of the time that is left.
inline Deadline share_of(Deadline deadline, std::ptrdiff_t shares) noexcept {
  const Deadline now = Clock::now();
  return deadline == Deadline::max() || deadline <= now ? deadline : now + (deadline - now) / shares;
}

/// The addresses that a client has yet to try.
class Candidates {
 public:
  Candidates() = default;
  explicit Candidates(std::vector<SocketAddress> addresses) : untried_(std::move(addresses)) {
    std::ranges::reverse(untried_);
  }

  [[nodiscard]] bool empty() const noexcept { return untried_.empty(); }
  /// Needs an address to be left.
  SocketAddress take_next() {
    const SocketAddress next = untried_.back();
    untried_.pop_back();
    return next;
  }
  /// The deadline for the address that was taken last. Each gets an equal share of the time that is left
  /// until `deadline`, so that a silent one cannot use it all up.
  [[nodiscard]] Deadline attempt_deadline(Deadline deadline) const noexcept {
    return share_of(deadline, std::ssize(untried_) + 1);
  }

 private:
  std::vector<SocketAddress> untried_;  // The next to try is last.
};

/// Calls `bind` on each of `addresses` until it does not throw, and passes the last error on.
template <typename Bind>
void bind_first(std::span<const SocketAddress> addresses, Bind bind) {
  for (const SocketAddress& address : addresses) {
    try {
      bind(address);
      return;
    } catch (const Error& error) {
      // Taking a name's next address would leave the port's owner serving some of our clients.
      if (&address == &addresses.back() || error.code() == Errc::address_in_use) {
        throw;
      }
    }
  }
}

}  // namespace verbena::base
