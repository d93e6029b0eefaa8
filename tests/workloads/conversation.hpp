#pragma once

#include <utility>

#include "workloads/workload.hpp"

namespace verbena::test {

/// The workload of a layer that delivers what it has accepted. A `Stream` has put() and take(), each for a
/// step, and close(), all of which give an Errc. has_ended() says whether its connection has failed.
template <typename Stream>
class Conversation {
 public:
  explicit Conversation(Stream stream) : stream_(std::move(stream)) {}

  Account as_client() {
    for (std::size_t step = 0; step < all_steps && send() && (step >= echoed_steps || receive()); ++step) {
    }
    while (account_.has_failed && account_.received < echoed_steps && receive()) {
    }
    return close();
  }

  Account as_server() {
    while (receive()) {
      if (account_.received <= echoed_steps && !account_.has_failed) {
        send();
      }
    }
    return close();
  }

 private:
  bool send() {
    const std::size_t step = account_.attempted++;
    Errc code = stream_.put(step);
    while (code == Errc::limit_reached && !stream_.has_ended()) {  // Nothing was sent.
      code = stream_.put(step);
    }
    const bool is_sent = succeeds(code);
    account_.accepted += is_sent ? 1 : 0;
    return is_sent;
  }

  bool receive() {
    const Errc code = stream_.take(account_.received);
    account_.has_all = code == Errc::disconnected;
    account_.received += code == Errc::none ? 1 : 0;
    return !account_.has_all && succeeds(code);
  }

  Account close() {
    if (succeeds(stream_.close()) && !account_.has_failed) {
      account_.confirmed = account_.accepted;
    }
    return account_;
  }

  bool succeeds(Errc code) {
    EXPECT_TRUE(code != Errc::timed_out || stream_.has_ended()) << "a wait ran out";
    account_.has_failed |= code != Errc::none;
    return code == Errc::none;
  }

  Stream stream_;
  Account account_;
};

}  // namespace verbena::test
