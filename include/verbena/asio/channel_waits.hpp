#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "verbena/asio/library.hpp"
#include "verbena/sockets/selector.hpp"

// How Asio waits for socket channels. Each execution context has one Selector, whose descriptor Asio watches.
// An operation that must wait does so on a timer that never expires, and readiness cancels that timer. So
// Asio itself keeps the handler, its executor and its cancellation slot.

namespace VERBENA_ASIO_DETAIL {

/// The waiting operations of one channel.
struct ChannelWaits {
  explicit ChannelWaits(const asio::any_io_executor& executor)
      : input(executor, Deadline::max()), output(executor, Deadline::max()) {}

  asio::steady_timer& timer_for(Interest interest) { return interest == Interest::write ? output : input; }

  asio::steady_timer input;  // For accept, connect and read.
  asio::steady_timer output;
  SelectionKey key;
  Interest awaited = Interest::none;
};

/// An execution context's selector. Thread-safe.
class SelectorService : public asio::execution_context::service {
 public:
  using key_type = SelectorService;
  static inline asio::execution_context::id id;

  explicit SelectorService(asio::execution_context& context) : service(context) {}

  template <typename Channel>
  void add(Channel& channel, ChannelWaits& waits) {
    const std::scoped_lock lock(mutex_);
    if (!descriptor_) {
      descriptor_.emplace(waits.input.get_executor(), selector_.descriptor());
    }
    channel.set_blocking(false);
    waits.key = selector_.add(channel, Interest::none, &waits);
  }

  /// Calls `handler` when the channel may be ready for `interest`, or wake() is called.
  template <typename Handler>
  void wait(ChannelWaits& waits, Interest interest, Handler&& handler) {
    const std::scoped_lock lock(mutex_);
    waits.timer_for(interest).async_wait(std::forward<Handler>(handler));
    set_awaited(waits, waits.awaited | interest);
    watch();
  }

  /// Ends all of a channel's waits.
  void wake(ChannelWaits& waits) {
    const std::scoped_lock lock(mutex_);
    wake(waits, waits.awaited);
    if (waiting_channels_ == 0 && watching_) {
      descriptor_->cancel();  // So that the context can run out of work.
    }
  }

  void remove(ChannelWaits& waits) {
    wake(waits);
    const std::scoped_lock lock(mutex_);
    waits.key.cancel();
  }

 private:
  void shutdown() override {
    const std::scoped_lock lock(mutex_);
    watching_ = false;
    if (descriptor_) {
      descriptor_->release();  // It is the selector's.
      descriptor_.reset();
    }
  }

  void set_awaited(ChannelWaits& waits, Interest awaited) {
    waiting_channels_ -= waits.awaited != Interest::none ? 1U : 0U;
    waiting_channels_ += awaited != Interest::none ? 1U : 0U;
    waits.awaited = awaited;
    if (waits.key.is_valid()) {
      waits.key.set_interests(awaited);
    }
  }

  void wake(ChannelWaits& waits, Interest interests) {
    for (const Interest interest : {Interest::accept, Interest::connect, Interest::read, Interest::write}) {
      if (has(interests, interest)) {
        waits.timer_for(interest).cancel();
      }
    }
    set_awaited(waits, without(waits.awaited, interests));
  }

  void watch() {
    if (waiting_channels_ != 0 && !std::exchange(watching_, true)) {
      descriptor_->async_wait(asio::posix::descriptor_base::wait_read, [this](AsioErrorCode) { select(); });
    }
  }

  void select() {
    const std::scoped_lock lock(mutex_);
    watching_ = false;
    for (const SelectionKey& ready : selector_.select_now()) {
      for (const Interest interest : {Interest::accept, Interest::connect, Interest::read, Interest::write}) {
        if (ready.is_ready(interest)) {
          wake(*std::any_cast<ChannelWaits*>(ready.attachment()), interest);
        }
      }
    }
    watch();
  }

  std::mutex mutex_;
  Selector selector_ = open_selector(TransportSet::all());
  std::optional<asio::posix::stream_descriptor> descriptor_;
  std::size_t waiting_channels_ = 0;
  bool watching_ = false;
};

/// A channel and its waits, which outlive their Asio object for as long as an operation is under way.
template <typename Channel>
struct AsioChannel {
  AsioChannel(const asio::any_io_executor& executor, Channel opened)
      : channel(std::move(opened)),
        waits(executor),
        service(&asio::use_service<SelectorService>(asio::query(executor, asio::execution::context))) {
    service->add(channel, waits);
  }

  void cancel() {
    ++cancellations;
    service->wake(waits);
  }

  Channel release() {
    ++cancellations;
    service->remove(waits);
    return std::move(channel);
  }

  Channel channel;
  ChannelWaits waits;
  SelectorService* service;
  std::uint64_t cancellations = 0;
};

/// Calls `attempt(channel, values...)` until it returns an outcome, and waits for `interest` in between. Then
/// completes with that outcome and the values. An attempt that leaves work under way has an `undo(channel)`.
template <typename Channel, typename Attempt, typename... Values>
class RetryOperation {
 public:
  RetryOperation(std::shared_ptr<AsioChannel<Channel>> state, Interest interest, Attempt attempt)
      : state_(std::move(state)),
        attempt_(std::move(attempt)),
        cancellations_(state_->cancellations),
        interest_(interest) {}

  template <typename Self>
  void operator()(Self& self, AsioErrorCode /*from_timer*/ = {}) {
    if (!std::exchange(started_, true)) {
      self.reset_cancellation_state(
          asio::enable_total_cancellation());  // A waiting operation has done nothing.
      asio::post(state_->waits.input.get_executor(),
                 std::move(self));  // A handler never runs in its own call.
      return;
    }
    try_once(self, Values()...);
  }

 private:
  template <typename Self>
  void try_once(Self& self, Values... values) {
    const std::shared_ptr<AsioChannel<Channel>> state = state_;  // Moving `self` takes this object along.
    std::optional<AsioErrorCode> outcome;
    if (self.get_cancellation_state().cancelled() != asio::cancellation_type::none) {
      state->service->wake(state->waits);  // The channel's other operations wait again.
      outcome = asio::error::operation_aborted;
    } else if (state->cancellations != cancellations_) {
      outcome = asio::error::operation_aborted;
    } else {
      try {
        outcome = attempt_(state->channel, values...);
      } catch (const Error& error) {
        outcome = error.code();
      }
    }
    if constexpr (requires { attempt_.undo(state->channel); }) {
      if (outcome == AsioErrorCode(asio::error::operation_aborted)) {
        attempt_.undo(state->channel);
      }
    }
    if (outcome) {
      self.complete(*outcome, std::move(values)...);
    } else {
      state->service->wait(state->waits, interest_, std::move(self));
    }
  }

  std::shared_ptr<AsioChannel<Channel>> state_;
  Attempt attempt_;
  std::uint64_t cancellations_;
  Interest interest_;
  bool started_ = false;
};

/// What Asio's sockets and acceptors share.
template <typename Channel>
class AsioChannelOwner {
 public:
  /// Where handlers run unless they have an executor of their own.
  using executor_type = asio::any_io_executor;

  AsioChannelOwner(const AsioChannelOwner&) = delete;
  AsioChannelOwner& operator=(const AsioChannelOwner&) = delete;

  /// Its executor.
  [[nodiscard]] executor_type get_executor() const { return state()->waits.input.get_executor(); }
  /// The channel, for options, addresses and shutdown(). Close it only through this object.
  [[nodiscard]] Channel& channel() const { return state()->channel; }
  /// Completes every operation that is under way with `asio::error::operation_aborted`.
  void cancel() { state()->cancel(); }
  /// cancel(), and gives the channel up. It is still non-blocking.
  Channel release() { return state()->release(); }
  /// cancel(), and closes the channel, which finishes in the background. Idempotent.
  void close() {
    if (state_) {
      state_->release();
    }
  }

 protected:
  AsioChannelOwner() noexcept = default;
  AsioChannelOwner(const executor_type& executor, Channel opened)
      : state_(std::make_shared<AsioChannel<Channel>>(executor, std::move(opened))) {}
  AsioChannelOwner(AsioChannelOwner&&) noexcept = default;
  AsioChannelOwner& operator=(AsioChannelOwner&& other) noexcept {
    AsioChannelOwner previous(std::move(other));
    state_.swap(previous.state_);
    return *this;
  }
  ~AsioChannelOwner() { close(); }

  /// Starts a RetryOperation.
  template <typename... Values, typename Attempt, typename Token>
  auto retry(Interest interest, Attempt attempt, Token&& token) {
    return asio::async_compose<Token, void(AsioErrorCode, Values...)>(
        RetryOperation<Channel, Attempt, Values...>(state(), interest, std::move(attempt)), token,
        get_executor());
  }

 private:
  [[nodiscard]] const std::shared_ptr<AsioChannel<Channel>>& state() const {
    if (!state_) {
      throw_error(Errc::closed, "use an empty Asio socket");
    }
    return state_;
  }

  std::shared_ptr<AsioChannel<Channel>> state_;
};

}  // namespace VERBENA_ASIO_DETAIL
