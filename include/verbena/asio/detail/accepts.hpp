#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "verbena/asio/detail/operation.hpp"
#include "verbena/endpoints/server_endpoint.hpp"

namespace VERBENA_ASIO_DETAIL {

/// An active group keeps its endpoints. This pointer closes one when the application lets go, as a socket
/// would.
template <typename E>
std::shared_ptr<E> close_when_dropped(std::shared_ptr<E> endpoint) {
  E* const pointer = endpoint.get();
  return {pointer,
          [kept = std::move(endpoint)](E* /*same*/) mutable { std::exchange(kept, nullptr)->close(); }};
}

/// The accepts that wait on one listener. It needs the driver's lock.
template <typename E>
struct AsioAccepts {
  using Queue = AsioAttemptQueue<std::shared_ptr<E>>;

  std::shared_ptr<ServerEndpoint<E>> listener;
  Queue waiting{};
  std::deque<std::shared_ptr<E>> taken{};  // From the listener, for accepts whose handlers are about to run.
  bool has_lost_device = false;

  std::optional<typename Queue::Outcome> attempt() {
    if (listener->is_closed()) {
      return {{.code = Errc::closed}};
    }
    if (taken.empty()) {
      return has_lost_device ? std::optional(typename Queue::Outcome{.code = Errc::device_failure})
                             : std::nullopt;
    }
    typename Queue::Outcome outcome{.code = {}, .value = std::move(taken.front())};
    taken.pop_front();
    return outcome;
  }

  // Connections stay with the listener until they are asked for, so that its backlog holds.
  // Call it only in a round: elsewhere try_accept() would run a round itself.
  void serve() {
    if (listener->is_closed()) {
      return stop();
    }
    while (taken.size() < waiting.size()) {
      std::shared_ptr<E> endpoint;
      try {
        endpoint = listener->try_accept();
      } catch (const Error& error) {
        if (error.code() != Errc::device_failure) {
          throw;
        }
        has_lost_device = true;
        waiting.serve();
      }
      if (!endpoint) {
        return;
      }
      taken.push_back(close_when_dropped(std::move(endpoint)));
      waiting.serve();
    }
  }

  /// The listener is closed.
  void stop() {
    taken.clear();
    waiting.close();
  }
};

}  // namespace VERBENA_ASIO_DETAIL
