#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "verbena/asio/library.hpp"

// Not API. The operations of sockets, endpoints, channels and acceptors are all made of what is here.

namespace VERBENA_ASIO_DETAIL {

/// What operations belong to: a group, or one socket. Its lock guards them, and the objects that start them.
class AsioOwner {
 public:
  explicit AsioOwner(asio::any_io_executor executor) : executor_(std::move(executor)) {}
  AsioOwner(const AsioOwner&) = delete;
  AsioOwner& operator=(const AsioOwner&) = delete;
  virtual ~AsioOwner() = default;

  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }
  /// Where handlers run, unless they name an executor of their own.
  [[nodiscard]] const asio::any_io_executor& executor() const noexcept { return executor_; }

  /// These bracket each operation, under the lock.
  virtual void begin_operation() {}
  virtual void end_operation() {}

 private:
  const asio::any_io_executor executor_;
  std::recursive_mutex mutex_;
};

/// An operation that has started, without the type of its handler. Its calls need the owner's lock.
template <typename Value>
class AsioOperation {
 public:
  AsioOperation() = default;
  AsioOperation(const AsioOperation&) = delete;
  AsioOperation& operator=(const AsioOperation&) = delete;
  virtual ~AsioOperation() = default;

  /// What it completes with.
  struct Outcome {
    AsioErrorCode code;
    Value value{};
  };
  /// Has the operation's effect, or returns nothing if that must wait.
  using Attempt = std::function<std::optional<Outcome>()>;

  /// Posts the handler. Call it once.
  virtual void complete(AsioErrorCode code, Value value = {}) = 0;
  /// Runs `attempt` on the handler's executor, unless it has completed by then. The handler follows an
  /// outcome at once, so that no other handler can come between the effect and the news of it.
  virtual void complete_in_handler(Attempt attempt) = 0;

  /// Whether its attempts go through complete_in_handler(). That is so if its handler has a cancellation
  /// slot.
  bool attempts_on_executor = false;
  /// Set by whoever will complete the operation. It can run until the handler does.
  std::function<void(asio::cancellation_type_t)> on_cancel;
};

template <typename Value>
using AsioOperationPointer = std::shared_ptr<AsioOperation<Value>>;

/// What a handler gets after the error code: nothing.
struct DropValue {
  template <typename Value>
  std::tuple<> operator()(const Value& /*value*/) const {
    return {};
  }
};

/// What a handler gets after the error code: the value itself.
struct KeepValue {
  template <typename Value>
  std::tuple<Value> operator()(Value value) const {
    return {std::move(value)};
  }
};

/// Keeps an executor from running out of work, and posts to it.
template <typename Executor>
class AsioWork {
 public:
  explicit AsioWork(const Executor& executor) {
    // Each use of a type-erased executor makes several copies of what it holds, and each tracked copy counts
    // itself atomically. So the usual one is taken out.
    if constexpr (std::is_same_v<Executor, asio::any_io_executor>) {
      if (executor.target_type() == typeid(Plain)) {
        plain_.emplace(*executor.template target<Plain>());
        return;
      }
    }
    other_.emplace(asio::prefer(executor, asio::execution::outstanding_work.tracked));
  }

  template <typename Function>
  void post(Function function) {
    if (plain_) {
      asio::post(plain_->get_executor(), std::move(function));
    } else {
      asio::post(*other_, std::move(function));
    }
  }

 private:
  using Plain = asio::io_context::executor_type;
  using Tracked = std::decay_t<
      typename asio::prefer_result<Executor, asio::execution::outstanding_work_t::tracked_t>::type>;

  std::optional<asio::executor_work_guard<Plain>> plain_;
  std::optional<Tracked> other_;
};

/// `Select` turns the value into a tuple of the handler's arguments after the error code.
template <typename Value, typename Select, typename Handler>
class AsioHandlerOperation final
    : public AsioOperation<Value>,
      public std::enable_shared_from_this<AsioHandlerOperation<Value, Select, Handler>> {
 public:
  /// Starts an operation: `begin` runs under the owner's lock, and sees to it that it completes.
  template <typename Begin>
  static void start(std::shared_ptr<AsioOwner> owner, Handler handler, Begin& begin) {
    auto slot = asio::get_associated_cancellation_slot(handler);
    const auto operation = std::make_shared<AsioHandlerOperation>(std::move(owner), std::move(handler));
    if (slot.is_connected()) {
      operation->attempts_on_executor = true;
      slot.assign([weak = std::weak_ptr(operation)](asio::cancellation_type_t type) {
        if (const auto alive = weak.lock(); alive && type != asio::cancellation_type::none) {
          alive->cancel(type);
        }
      });
    }
    const auto lock = operation->owner_->lock();
    operation->owner_->begin_operation();
    try {
      begin(AsioOperationPointer<Value>(operation));
    } catch (const Error& error) {
      operation->complete(error.code(), {});
    }
  }

  AsioHandlerOperation(std::shared_ptr<AsioOwner> owner, Handler handler)
      : owner_(std::move(owner)),
        work_(std::in_place, asio::get_associated_executor(handler, owner_->executor())),
        handler_(std::move(handler)) {}

  void complete(AsioErrorCode code, Value value) override {
    // A cancellation may still come, until the handler runs.
    auto self = this->attempts_on_executor ? this->shared_from_this() : nullptr;
    work_->post([self = std::move(self), handler = std::move(*handler_), code,
                 value = std::move(value)]() mutable { call(std::move(handler), code, std::move(value)); });
    retire();
  }

  void complete_in_handler(typename AsioOperation<Value>::Attempt attempt) override {
    work_->post([self = this->shared_from_this(), attempt = std::move(attempt)] {
      auto lock = self->owner_->lock();
      if (auto outcome = self->handler_ ? attempt() : std::nullopt) {
        Handler handler = std::move(*self->handler_);
        self->on_cancel = nullptr;
        self->retire();
        lock.unlock();
        call(std::move(handler), outcome->code, std::move(outcome->value));
      }
    });
  }

 private:
  // NOLINTNEXTLINE(performance-unnecessary-value-param): a handler is called as an rvalue.
  static void call(Handler handler, AsioErrorCode code, Value value) {
    asio::get_associated_cancellation_slot(handler).clear();
    std::apply(std::move(handler), std::tuple_cat(std::tuple(code), Select()(std::move(value))));
  }

  void retire() {
    handler_.reset();
    work_.reset();
    owner_->end_operation();
  }

  void cancel(asio::cancellation_type_t type) {
    const auto lock = owner_->lock();
    if (const auto action = this->on_cancel) {  // A copy, since it may drop itself.
      action(type);
    }
  }

  std::shared_ptr<AsioOwner> owner_;
  std::optional<AsioWork<asio::associated_executor_t<Handler, asio::any_io_executor>>> work_;
  std::optional<Handler> handler_;
};

/// Makes an operation of `Signature` for any completion token. `begin` owns what it needs, since some tokens
/// start the operation later.
template <typename Signature, typename Value, typename Select, typename Token, typename Begin>
auto initiate(std::shared_ptr<AsioOwner> owner, Token&& token, Begin begin) {
  return asio::async_initiate<Token, Signature>(
      [](auto handler, std::shared_ptr<AsioOwner> its_owner, Begin its_begin) {
        AsioHandlerOperation<Value, Select, decltype(handler)>::start(std::move(its_owner),
                                                                      std::move(handler), its_begin);
      },
      token, std::move(owner), std::move(begin));
}

/// Operations that wait their turn, and until then cancel cleanly. It needs the owner's lock.
template <typename Value, typename Request>
class AsioOperationQueue {
 public:
  struct Entry {
    AsioOperationPointer<Value> operation;
    Request request;
    std::function<void()> undo;
    std::function<void()> after_cancel;
  };

  AsioOperationQueue() = default;
  AsioOperationQueue(const AsioOperationQueue&) = delete;
  AsioOperationQueue& operator=(const AsioOperationQueue&) = delete;
  ~AsioOperationQueue() = default;

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }
  [[nodiscard]] Entry& front() noexcept { return entries_.front(); }

  /// If this one is cancelled, `undo` runs before it completes, and `after_cancel` afterwards.
  void push(AsioOperationPointer<Value> operation, Request request, std::function<void()> undo = {},
            std::function<void()> after_cancel = {}) {
    operation->on_cancel = [this, self = operation.get()](auto /*type*/) { cancel(*self); };
    entries_.push_back({std::move(operation), std::move(request), std::move(undo), std::move(after_cancel)});
  }

  AsioOperationPointer<Value> pop() {
    AsioOperationPointer<Value> operation = std::move(entries_.front().operation);
    entries_.pop_front();
    operation->on_cancel = nullptr;
    return operation;
  }

  /// Cancels them all, the latest first, so that none gets its turn meanwhile.
  void cancel_all() {
    while (!empty()) {
      cancel(*entries_.back().operation);
    }
  }

  void fail_all(AsioErrorCode code) {
    while (!empty()) {
      pop()->complete(code);
    }
  }

 private:
  void cancel(AsioOperation<Value>& operation) {
    operation.on_cancel = nullptr;
    const auto place =
        std::ranges::find(entries_, &operation, [](const Entry& entry) { return entry.operation.get(); });
    const Entry left = std::move(*place);  // It may be all that keeps this queue alive.
    entries_.erase(place);
    if (left.undo) {
      left.undo();
    }
    operation.complete(asio::error::operation_aborted);
    if (left.after_cancel) {
      left.after_cancel();
    }
  }

  std::deque<Entry> entries_;
};

/// Operations that take turns to attempt their effect. It needs the owner's lock.
///
/// Of two operations that race, the one whose handler runs first cancels the other, and that one's result is
/// thrown away. So one that can be cancelled has its effect only as its handler is about to run.
template <typename Value>
class AsioAttemptQueue {
 public:
  using Outcome = typename AsioOperation<Value>::Outcome;
  using Attempt = typename AsioOperation<Value>::Attempt;

  [[nodiscard]] std::size_t size() const noexcept { return waiting_.size(); }

  /// `operation` or `attempt` keeps this queue alive. If the operation is cancelled, `undo` takes back what
  /// its attempts have left under way.
  template <typename Function, typename Undo = std::nullptr_t>
  void push(AsioOperationPointer<Value> operation, Function attempt, Undo undo = nullptr) {
    // Most sends succeed at once, and a place in the queue would cost more than they do.
    const bool goes_first = waiting_.empty() && !is_closed_ && !operation->attempts_on_executor;
    if (std::optional<Outcome> outcome = goes_first ? attempt() : std::nullopt) {
      return operation->complete(outcome->code, std::move(outcome->value));
    }
    waiting_.push(std::move(operation), {.attempt = std::move(attempt)}, std::move(undo),
                  [this] { serve(); });
    if (is_closed_) {
      close();
    } else if (size() == 1 && !goes_first) {
      serve();
    }
  }

  /// For whenever the first attempt may succeed.
  void serve() {
    while (!waiting_.empty() && !waiting_.front().operation->attempts_on_executor && attempt_now()) {
    }
    if (waiting_.empty()) {
      return;
    }
    const AsioOperationPointer<Value>& operation = waiting_.front().operation;
    Turn& turn = waiting_.front().request;
    if (operation->attempts_on_executor && !std::exchange(turn.is_posted, true)) {
      operation->complete_in_handler([this, self = operation.get(), attempt = turn.attempt] {
        if (waiting_.empty() || waiting_.front().operation.get() != self) {
          return std::optional<Outcome>();  // close() has posted it again.
        }
        waiting_.front().request.is_posted = false;
        std::optional<Outcome> outcome = attempt();
        if (outcome) {
          waiting_.pop();
          serve();
        }
        return outcome;
      });
    }
  }

  /// Makes the first attempt at once, and returns whether it has completed.
  bool attempt_now() {
    std::optional<Outcome> outcome = waiting_.empty() ? std::nullopt : waiting_.front().request.attempt();
    if (outcome) {
      waiting_.pop()->complete(outcome->code, std::move(outcome->value));
    }
    return outcome.has_value();
  }

  /// Completes them all with `asio::error::operation_aborted`.
  void cancel_all() { waiting_.cancel_all(); }

  /// From now on every attempt has an outcome. The executor gets them all, so that it can free their handlers
  /// if it never runs again.
  void close() {
    is_closed_ = true;
    while (!waiting_.empty()) {
      Attempt attempt = std::move(waiting_.front().request.attempt);
      const AsioOperationPointer<Value> operation = waiting_.pop();
      operation->on_cancel = [self = operation.get()](auto /*type*/) {
        self->on_cancel = nullptr;
        self->complete(asio::error::operation_aborted);
      };
      operation->complete_in_handler(std::move(attempt));
    }
  }

 private:
  struct Turn {
    Attempt attempt;
    bool is_posted = false;
  };

  AsioOperationQueue<Value, Turn> waiting_;
  bool is_closed_ = false;
};

}  // namespace VERBENA_ASIO_DETAIL
