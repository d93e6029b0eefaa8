#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/io_context.hpp>

#include "support/support.hpp"
#include "verbena/asio.hpp"

namespace verbena::test {

/// One operation, as a test sees it: a handler that can be cancelled, and what it was called with.
template <typename... Values>
class Awaited {
 public:
  [[nodiscard]] auto handler() {
    return asio::bind_cancellation_slot(state_->signal.slot(), Handler{state_});
  }
  void cancel(asio::cancellation_type_t type) { state_->signal.emit(type); }

  [[nodiscard]] bool is_done() const { return state_->code.has_value(); }
  [[nodiscard]] std::error_code code() const { return state_->code.value(); }
  [[nodiscard]] auto& value() { return std::get<0>(state_->values); }

 private:
  struct State {
    asio::cancellation_signal signal;
    std::optional<std::error_code> code;
    std::tuple<Values...> values;
  };
  struct Handler {
    void operator()(std::error_code code, Values... values) const {
      EXPECT_FALSE(state->code) << "a handler ran twice";
      state->code = code;
      state->values = {std::move(values)...};
    }
    std::shared_ptr<State> state;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// The base of the suites: a context that the test's own thread runs, and a connected pair of `E`.
template <typename E>
class AsioTest : public TargetTest {
 protected:
  /// Runs the context until `awaited` is done, and returns its code.
  template <typename... Values>
  std::error_code finish(const Awaited<Values...>& awaited) {
    const Deadline deadline = Clock::now() + patience;
    while (!awaited.is_done()) {
      context.restart();
      if (context.run_one_until(deadline) == 0 || Clock::now() > deadline) {
        throw std::runtime_error("an operation never completed");
      }
    }
    return awaited.code();
  }

  /// Whether `awaited` is still outstanding after a moment.
  template <typename... Values>
  bool stays_pending(const Awaited<Values...>& awaited) {
    context.restart();
    context.run_for(a_moment);
    return !awaited.is_done();
  }

  AsioAcceptor<E> listen() {
    return group.listen(target().address(),
                        {.connection = {.transports = target().server}, .queue_sizes = sizes});
  }

  [[nodiscard]] ConnectOptions connect_options() const {
    return {.connection = {.transports = target().client}, .queue_sizes = sizes};
  }

  void connect_pair() {
    AsioAcceptor<E> acceptor = listen();
    Awaited<> connected;
    Awaited<std::shared_ptr<E>> accepted;
    client = group.create_endpoint();
    client->async_connect(acceptor.local_address(), patience, connect_options(), connected.handler());
    acceptor.async_accept(accepted.handler());
    if (finish(connected) || finish(accepted)) {
      throw std::runtime_error("the pair did not connect");
    }
    server = std::move(accepted.value());
  }

  asio::io_context context;
  AsioGroup<E> group{context.get_executor()};
  QueueSizes sizes;
  std::shared_ptr<E> client;
  std::shared_ptr<E> server;
};

inline const std::error_code success;
inline const std::error_code aborted = asio::error::operation_aborted;

}  // namespace verbena::test
