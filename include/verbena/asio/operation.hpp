#pragma once

#include <asio/associated_cancellation_slot.hpp>
#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/error.hpp>
#include <asio/execution.hpp>
#include <asio/post.hpp>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>
#include <tuple>
#include <utility>

#include "verbena/asio/driver.hpp"

namespace verbena::detail {

/// An operation that has started, without the type of its handler. Its calls need the driver's lock.
template <typename Value>
class AsioOperation {
 public:
  AsioOperation() = default;
  AsioOperation(const AsioOperation&) = delete;
  AsioOperation& operator=(const AsioOperation&) = delete;
  virtual ~AsioOperation() = default;

  /// Posts the handler. Call it once.
  virtual void complete(std::error_code code, Value value = {}) = 0;

  /// Set by whoever will complete the operation, and dropped when it does.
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

/// `Select` turns the value into a tuple of the handler's arguments after the error code.
template <typename Value, typename Select, typename Handler>
class AsioHandlerOperation final : public AsioOperation<Value> {
 public:
  /// Starts an operation: `begin` runs under the driver's lock, and sees to it that it completes.
  template <typename Begin>
  static void start(const std::shared_ptr<AsioDriver>& driver, Handler handler, Begin& begin) {
    auto slot = asio::get_associated_cancellation_slot(handler);
    const auto operation = std::make_shared<AsioHandlerOperation>(driver, std::move(handler));
    if (slot.is_connected()) {
      slot.assign([weak = std::weak_ptr(operation)](asio::cancellation_type_t type) {
        if (const auto alive = weak.lock(); alive && type != asio::cancellation_type::none) {
          alive->cancel(type);
        }
      });
    }
    const auto lock = driver->lock();
    driver->begin_operation();
    try {
      begin(AsioOperationPointer<Value>(operation));
    } catch (const Error& error) {
      operation->complete(error.code(), {});
    }
  }

  AsioHandlerOperation(std::shared_ptr<AsioDriver> driver, Handler handler)
      : driver_(std::move(driver)),
        work_(asio::prefer(asio::get_associated_executor(handler, driver_->executor()),
                           asio::execution::outstanding_work.tracked)),
        handler_(std::move(handler)) {}

  void complete(std::error_code code, Value value) override {
    this->on_cancel = nullptr;
    asio::post(*work_, [handler = std::move(*handler_), code, value = std::move(value)]() mutable {
      asio::get_associated_cancellation_slot(handler).clear();
      std::apply(std::move(handler), std::tuple_cat(std::tuple(code), Select()(std::move(value))));
    });
    handler_.reset();
    work_.reset();
    driver_->end_operation();
  }

 private:
  using Work =
      std::decay_t<typename asio::prefer_result<asio::associated_executor_t<Handler, asio::any_io_executor>,
                                                asio::execution::outstanding_work_t::tracked_t>::type>;

  void cancel(asio::cancellation_type_t type) {
    const auto lock = driver_->lock();
    if (const auto action = this->on_cancel) {  // A copy, since completing drops it.
      action(type);
    }
  }

  std::shared_ptr<AsioDriver> driver_;
  std::optional<Work> work_;
  std::optional<Handler> handler_;
};

/// Makes an operation of `Signature` for any completion token. `begin` owns what it needs, since some tokens
/// start the operation later.
template <typename Signature, typename Value, typename Select, typename Token, typename Begin>
auto initiate(std::shared_ptr<AsioDriver> driver, Token&& token, Begin begin) {
  return asio::async_initiate<Token, Signature>(
      [](auto handler, const std::shared_ptr<AsioDriver>& its_driver, Begin its_begin) {
        AsioHandlerOperation<Value, Select, decltype(handler)>::start(its_driver, std::move(handler),
                                                                      its_begin);
      },
      token, std::move(driver), std::move(begin));
}

/// Operations that wait their turn, and until then cancel cleanly. It needs the driver's lock.
template <typename Value, typename Request = std::tuple<>>
class AsioWaitingLine {
 public:
  struct Entry {
    AsioOperationPointer<Value> operation;
    Request request;
  };

  AsioWaitingLine() = default;
  AsioWaitingLine(const AsioWaitingLine&) = delete;
  AsioWaitingLine& operator=(const AsioWaitingLine&) = delete;
  ~AsioWaitingLine() = default;

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] Request& next_request() noexcept { return entries_.front().request; }

  /// `after_cancel` runs if this one leaves early, which may let those behind it go on.
  void push(AsioOperationPointer<Value> operation, Request request = {},
            std::function<void()> after_cancel = {}) {
    operation->on_cancel = [this, self = operation.get(), after = std::move(after_cancel)](auto /*type*/) {
      self->complete(asio::error::operation_aborted);
      std::erase_if(entries_, [self](const Entry& entry) { return entry.operation.get() == self; });
      if (after) {
        after();
      }
    };
    entries_.push_back({std::move(operation), std::move(request)});
  }

  AsioOperationPointer<Value> pop() {
    AsioOperationPointer<Value> operation = std::move(entries_.front().operation);
    entries_.pop_front();
    return operation;
  }

  void fail_all(std::error_code code) {
    while (!empty()) {
      pop()->complete(code);
    }
  }

 private:
  std::deque<Entry> entries_;
};

}  // namespace verbena::detail
